"""Drawing a recipe: an excerpt, at most one edit, and a chain of conversions that the edit survives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

from forensictool.evaluation import audio_conversions, audio_pairs
from forensictool.evaluation.audio_conversions import AudioConversion
from forensictool.evaluation.chains.conversions import STAGES, Conversion, VideoFormat
from forensictool.evaluation.chains.edit import DrawnEdit, EditFactory, UnsuitableExcerptError
from forensictool.evaluation.chains.excerpts import Excerpt, ExcerptCache
from forensictool.evaluation.chains.overlays import OVERLAYS
from forensictool.evaluation.chains.region_edits import REGION_EDITS
from forensictool.evaluation.chains.timeline_edits import TIMELINE_EDITS
from forensictool.records import Box

_AUDIO_PREFIX = "audio-"
# The first three would change the audio's speed without the video's, and the last discards speech.
_UNUSED_AUDIO_CONVERSIONS = ("speed-with-pitch", "tempo-overlap-add", "tempo-phase-vocoder", "advance")
_AUDIO_CONVERSION_WEIGHT = 0.5  # relative to a video conversion
_MAX_CHAIN_ATTEMPT_COUNT = 200
_ATTEMPTS_PER_EDIT_KIND = 12
_MAX_ATTEMPT_COUNT = 60


def _draw_audio_edit(random: Random, original: Excerpt, donor: Excerpt, kind: str) -> DrawnEdit:
    recordings = original.read_recording(), donor.read_recording()
    if min(recording.track.power for recording in recordings) < 1e-6:
        raise UnsuitableExcerptError
    edit = audio_pairs.draw_edit(kind, random, *recordings)
    start_s, end_s = edit.span_s
    excluded_kinds = ("audio-fades", "audio-delay") if kind in ("cut", "truncated") else ("audio-fades",)
    return DrawnEdit(
        edit.span_s,
        (max(0, start_s - 0.2), min(end_s + 0.2, start_s + 1.2, original.duration_s)),
        "overlaid" if audio_pairs.EXPECTED_FINDINGS[kind] == "added" else "altered",
        audio=edit,
        excluded_kinds=excluded_kinds + ("audio-downmix", "audio-upmix") * (kind == "one-channel-replaced"),
    )


EDITS: dict[str, EditFactory] = {
    **REGION_EDITS,
    **TIMELINE_EDITS,
    **OVERLAYS,
    **{_AUDIO_PREFIX + kind: partial(_draw_audio_edit, kind=kind) for kind in audio_pairs.EXPECTED_FINDINGS},
}
CONVERSION_KINDS = (
    *(kind for stage in STAGES.values() for kind in stage),
    *(
        _AUDIO_PREFIX + kind
        for kind in audio_conversions.CONVERSION_KINDS
        if kind not in _UNUSED_AUDIO_CONVERSIONS
    ),
)


@dataclass(frozen=True)
class Chain:
    """One to three conversions, by kind, in the order in which they are applied."""

    video: dict[str, Conversion]
    audio: dict[str, AudioConversion]


@dataclass(frozen=True)
class Recipe:
    original: Excerpt
    chain: Chain
    donor: Excerpt | None = None
    edit_kind: str | None = None
    edit: DrawnEdit | None = None


def draw_recipe(excerpts: ExcerptCache, seed: int, index: int, is_edited: bool) -> Recipe:
    """Draw the recipe of pair `index` of its class. It depends only on the arguments and the footage.

    Consecutive pairs cycle through every kind of edit or, if benign, of conversion. An edit that the
    footage does not allow is replaced by another kind.
    """
    random = Random(f"{seed} {index} {is_edited}")
    has_audio = excerpts.footage[0].has_audio
    conversion_kinds, edit_kinds = (
        [kind for kind in kinds if has_audio or not kind.startswith(_AUDIO_PREFIX)]
        for kinds in (CONVERSION_KINDS, EDITS)
    )
    if not is_edited:
        original = excerpts.draw_original(random)
        first_kind = _select_cyclically(conversion_kinds, seed, index)
        return Recipe(original, draw_chain(random, original, conversion_kinds, None, first_kind))
    kind = _select_cyclically(edit_kinds, seed, index)
    for attempt_number in range(1, _MAX_ATTEMPT_COUNT + 1):
        original = excerpts.draw_original(random)
        donor = excerpts.draw_donor(random, original)
        try:
            edit = EDITS[kind](random, original, donor)
            return Recipe(original, draw_chain(random, original, conversion_kinds, edit), donor, kind, edit)
        except UnsuitableExcerptError:
            if attempt_number % _ATTEMPTS_PER_EDIT_KIND == 0:
                kind = random.choice(edit_kinds)
    raise UnsuitableExcerptError


def _select_cyclically(kinds: Sequence[str], seed: int, index: int) -> str:
    cycle, position = divmod(index, len(kinds))
    return Random(f"{seed} {cycle}").sample(kinds, len(kinds))[position]


def draw_chain(
    random: Random,
    original: Excerpt,
    kinds: Sequence[str],
    edit: DrawnEdit | None,
    first_kind: str | None = None,
) -> Chain:
    """Draw one to three of `kinds` that `edit` survives. `first_kind`, if given, is one of them."""
    video = VideoFormat(
        original.size, original.frame_rate, original.duration_s + (edit.added_s if edit else 0)
    )
    kinds = [kind for kind in kinds if not edit or kind not in edit.excluded_kinds]
    weights = [_AUDIO_CONVERSION_WEIGHT if kind.startswith(_AUDIO_PREFIX) else 1 for kind in kinds]
    length = random.randint(1, 3)
    for _ in range(_MAX_CHAIN_ATTEMPT_COUNT):
        drawn = random.choices(kinds, weights, k=length)
        drawn[0] = first_kind or drawn[0]
        if len(set(drawn)) < length or any(len(stage.keys() & drawn) > 1 for stage in STAGES.values()):
            continue
        if edit and edit.audio and "audio-delay" in drawn and STAGES["ends"].keys() & drawn:
            continue  # the delay could move the edit into the removed end
        chain = Chain(
            {
                kind: draw(random, video)
                for stage in STAGES.values()
                for kind, draw in stage.items()
                if kind in drawn
            },
            {
                kind: audio_conversions.draw_conversion(kind.removeprefix(_AUDIO_PREFIX), random)
                for kind in drawn
                if kind.startswith(_AUDIO_PREFIX)
            },
        )
        if not edit or is_edit_preserved(edit, list(chain.video.values()), video):
            return chain
    raise UnsuitableExcerptError


def is_edit_preserved(edit: DrawnEdit, conversions: Sequence[Conversion], video: VideoFormat) -> bool:
    """Return whether no conversion crops, trims, drops or downscales `edit` out of the edited `video`."""
    for conversion in conversions:
        start_margin_s, end_margin_s = conversion.margins_s
        if start_margin_s > max(0, edit.required_s[0]):
            return False
        if end_margin_s > max(1e-6, video.duration_s - edit.required_s[1]):
            return False
        if edit.frame_count and edit.frame_count < conversion.min_frame_count:
            return False
        visible_box = Box._make(
            fraction * side for fraction, side in zip(conversion.visible_box, video.size * 2, strict=True)
        )
        if edit.box and visible_box.compute_intersection_area(edit.box) < 0.999 * edit.box.area:
            return False
    return math.prod(conversion.scale for conversion in conversions) >= edit.min_scale
