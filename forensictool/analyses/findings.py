"""States a comparison's result in plain sentences: similar findings grouped, the most serious first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from forensictool.analyses.base import Finding, Occurrence
from forensictool.formatting import (
    describe_excerpt,
    format_clock,
    format_count,
    format_duration,
    join_phrases,
    split_words,
)
from forensictool.records import Box, Edit, Localization, Media, Span, Speech, compute_union_s

# The title of each kind of finding, most serious first. Those up to `mirror` make the outcome `altered`.
_TITLES = {
    "face": "Face differs",
    "cut": "Footage removed",
    "audio": "Audio differs",
    "replace": "Footage replaced",
    "insert": "Footage inserted",
    "reorder": "Footage reordered",
    "other": "Area differs",
    "repeat": "Footage repeated",
    "freeze": "Picture frozen",
    "reverse": "Footage reversed",
    "speed": "Speed changed",
    "rotate": "Part rotated",
    "mirror": "Part mirrored",
    "added-audio": "Audio added",
    "overlay": "Text or graphics added",
    "intro-card": "Opening card added",
    "end-card": "End card added",
    "original-overlay": "Watermark on the reference",
}
_KINDS = tuple(_TITLES)
_PHRASES = {  # `when` is an adverbial phrase
    "face": "A face differs from the reference video {when}.",
    "audio": "The audio differs from the reference video {when}.",
    "replace": "Footage was replaced {when}.",
    "insert": "Footage that is not in the reference video was inserted {when}.",
    "reorder": "Footage is out of order {when}.",
    "repeat": "Footage is repeated {when}.",
    "freeze": "The picture is frozen {when}.",
    "reverse": "The footage plays backwards {when}.",
    "rotate": "The picture is rotated {when}.",
    "mirror": "The picture is mirrored {when}.",
    "added-audio": "Audio that is not in the reference video was added {when}.",
    "overlay": "Text or graphics were added {when}.",
    "intro-card": "An opening card was added {when}.",
    "end-card": "An end card was added {when}.",
    "original-overlay": "Only the reference video has a watermark or logo: either this is the earlier copy, "
    "or it was erased here.",
}
_CONVERSIONS = {
    "crop": "cropped",
    "border": "given a border",
    "scale": "resized",
    "mirror": "mirrored",
    "rotate": "rotated",
    "colour": "changed in colour",
}
_MAX_QUOTE_LENGTH = 200  # characters in a sentence; the evidence has the whole transcript
_MAX_MERGED_GAP_S = 0.25  # between two intervals that a sentence gives as one
_MIN_STATED_OFFSET_S = 0.1
_MIN_STATED_PITCH_CHANGE = 0.02
_MIN_STATED_TRIM_S = 0.25


def list_findings(result: Localization) -> list[Finding]:
    """Return one finding for each kind of change, the most serious first."""
    if not result.media:
        return []
    groups: dict[str, list[Occurrence]] = defaultdict(list)
    for kind, occurrence in _list_occurrences(result, result.media):
        groups[kind].append(occurrence)
    findings = []
    for kind in sorted(groups, key=_KINDS.index):
        occurrences = tuple(sorted(groups[kind], key=_get_prominence, reverse=True))
        sentences = _describe_change(kind, occurrences, result.media), _describe_words(occurrences)
        text, is_alteration = " ".join(filter(None, sentences)), _KINDS.index(kind) <= _KINDS.index("mirror")
        findings.append(Finding(kind, _TITLES[kind], text, is_alteration, occurrences, result))
    return findings


def get_finding_rank(finding: Finding) -> int:
    return _KINDS.index(finding.kind)


def describe_conclusion(result: Localization, findings: Sequence[Finding]) -> str:
    """Return one or two sentences on the most serious of `findings`, or on why there is none."""
    name = result.original.name if result.original else "an original"
    if result.error:
        return f"It could not be compared: {result.error.message}"
    if result.outcome == "not-comparable":
        return f"It cannot be compared with {name}. {result.reason}"
    if findings:
        return findings[0].text
    if result.outcome == "inconclusive":
        return f"The comparison with {name} is inconclusive. {result.reason}"
    if result.outcome != "no-difference":
        return f"It differs from {name}."
    compared = "the picture or the audio" if result.audio.outcome == "same" else "the picture"
    sentence = f"No difference from {name} was found in {compared}."
    return " ".join([sentence, *_describe_trim(result)])


def list_observations(result: Localization) -> Iterator[str]:
    """Yield a sentence on the excerpt and on each conversion that is no alteration."""
    if not result.segments or not result.original or not result.original_media:
        return
    kinds = {finding.kind for finding in list_findings(result)}
    if kinds and kinds <= {"audio", "added-audio"} and result.compared_fraction == 1:
        yield "The picture was compared too, and no change was found in it."
    yield from _describe_trim(result)
    for speech in result.speech:
        if speech.kind in ("before", "after") and speech.original_text:
            quote = quote_words(speech.original_text, keeps_end=speech.kind == "before")
            yield f"Just {speech.kind} the excerpt, the reference video says {quote} (machine transcript)."
    if verbs := [_CONVERSIONS[edit.kind] for edit in result.edits if _is_conversion(edit)]:
        yield f"The whole picture was {join_phrases(verbs, len(verbs))}, as is common in a repost."
    if result.audio.outcome == "absent" and result.original_media.has_sound:
        yield "It is silent, whereas the reference video has an audio stream."
    if abs(offset_s := result.audio.offset_s or 0) >= _MIN_STATED_OFFSET_S:
        yield f"Its audio is {format_duration(abs(offset_s))} {'late' if offset_s > 0 else 'early'}."
    if abs(change := (result.audio.pitch_ratio or 1) - 1) >= _MIN_STATED_PITCH_CHANGE:
        yield f"Its audio is {abs(change):.0%} {'higher' if change > 0 else 'lower'} in pitch."


def list_caveats(result: Localization) -> Iterator[str]:
    if not result.segments:
        return
    if result.reason:
        yield result.reason
    if result.compared_fraction < 0.995:
        yield f"{result.compared_fraction:.0%} of the clip was compared pixel by pixel."
    if result.audio.outcome == "not-compared" and result.reason_code != "audio-not-compared":
        yield "The audio was not fully compared."
    if any(speech.original_text or speech.suspect_text for speech in result.speech):
        yield "A machine transcript can be wrong, above all at its ends. Listen before you quote it."
    yield "A comparison does not show which video came first, or who changed it."


def quote_words(text: str, keeps_end: bool = False) -> str:
    if len(text) <= _MAX_QUOTE_LENGTH:
        return f"“{text}”"
    if keeps_end:
        return f"“…{text[-_MAX_QUOTE_LENGTH:].split(' ', 1)[-1]}”"
    return f"“{text[:_MAX_QUOTE_LENGTH].rsplit(' ', 1)[0]}…”"


def _describe_trim(result: Localization) -> Iterator[str]:
    duration_s = result.original_media.duration_s if result.original_media else 0
    for edit in result.edits:
        kept_s = edit.original_s if edit.kind == "trim" else None
        if kept_s and duration_s - (kept_s[1] - kept_s[0]) > _MIN_STATED_TRIM_S:
            yield describe_excerpt(result.segments, duration_s)


def _is_conversion(edit: Edit) -> bool:
    return edit.kind in _CONVERSIONS and not edit.suspect_s


def _list_occurrences(result: Localization, media: Media) -> Iterator[tuple[str, Occurrence]]:
    def find_speech(span_s: Span, *kinds: str) -> Speech | None:
        return next((item for item in result.speech if item.kind in kinds and item.suspect_s == span_s), None)

    for region in result.regions:
        yield region.kind, Occurrence(region.suspect_s, region=region)
    for edit in result.edits:
        if edit.kind in _TITLES and not _is_conversion(edit):
            span_s = edit.suspect_s or (0, media.duration_s)
            has_words = edit.kind in ("cut", "replace", "insert", "intro-card", "end-card")
            speech = find_speech(span_s, "removed", "replaced", "inserted") if has_words else None
            yield edit.kind, Occurrence(span_s, edit=edit, speech=speech)
    for span_s in result.audio.suspect_s:
        yield "audio", Occurrence(span_s, speech=find_speech(span_s, "replaced"))
    for span_s in result.audio.added_s:
        yield "added-audio", Occurrence(span_s, speech=find_speech(span_s, "added"))


def _get_prominence(occurrence: Occurrence) -> tuple[bool, float]:
    speech, edit = occurrence.speech, occurrence.edit
    spans_s = [occurrence.suspect_s, *([edit.original_s] if edit and edit.original_s else [])]
    has_words = bool(speech and (speech.original_text or speech.suspect_text))
    return has_words, max(abs(end_s - start_s) for start_s, end_s in spans_s)


def _describe_change(kind: str, occurrences: Sequence[Occurrence], media: Media) -> str:
    when = _describe_times([occurrence.suspect_s for occurrence in occurrences], media.duration_s)
    edits = [occurrence.edit for occurrence in occurrences if occurrence.edit]
    regions = [occurrence.region for occurrence in occurrences if occurrence.region]
    if kind == "cut":
        removed_s = compute_union_s(edit.original_s for edit in edits if edit.original_s)
        times = join_phrases([format_clock(time_s) for time_s in sorted(o.suspect_s[0] for o in occurrences)])
        count = f" in {len(edits)} cuts," * (len(edits) > 1)
        return f"{format_duration(removed_s)} were removed{count} at {times}."
    if kind == "speed":
        factors = join_phrases(list(dict.fromkeys(f"{edit.factor:.0%}" for edit in edits)))
        text = f"It plays at {factors} of the reference video's speed {when}."
    elif kind == "other" and all(region.box == Box(0, 0, *media.size) for region in regions):
        text = f"The whole picture differs from the reference video {when}."
    elif kind == "other" and len(regions) == 1:
        text = f"{_describe_area(regions[0].box, media)} differs from the reference video {when}."
    elif kind == "other":
        text = f"{format_count(len(regions), 'area')} of the picture differ from the reference video {when}."
    else:
        text = _PHRASES[kind].format(when=when)
    return text.replace(" .", ".")  # a still image has no times


def _describe_area(box: Box, media: Media) -> str:
    column, row = (
        min(2, int(3 * center / side)) for center, side in zip(box.center, media.size, strict=True)
    )
    position = f"{('top', '', 'bottom')[row]} {('left', '', 'right')[column]}".strip() or "centre"
    size = "A small area" if box.area < 0.02 * media.size[0] * media.size[1] else "An area"
    return f"{size} at the {position} of the picture"


def _describe_times(spans_s: Sequence[Span], duration_s: float) -> str:
    merged: list[Span] = []
    for start_s, end_s in sorted(spans_s):
        if merged and start_s - merged[-1][1] <= _MAX_MERGED_GAP_S:
            merged[-1] = merged[-1][0], max(end_s, merged[-1][1])
        else:
            merged.append((start_s, end_s))
    if not duration_s:
        return ""
    if compute_union_s(merged) >= duration_s - min(_MAX_MERGED_GAP_S, duration_s / 20):
        return "throughout"
    return join_phrases(
        [
            f"for {format_duration(end_s - start_s)} at {format_clock(start_s)}"
            if end_s - start_s < 0.5
            else f"from {format_clock(start_s)} to {format_clock(end_s)}"
            for start_s, end_s in merged
        ]
    )


def _describe_words(occurrences: Sequence[Occurrence]) -> str:
    """Return a sentence that quotes the first occurrence, or "" if it has no words."""
    speech = occurrences[0].speech
    if not speech or not (speech.original_text or speech.suspect_text):
        return ""
    at = f" at {format_clock(speech.suspect_s[0])}" * (len(occurrences) > 1)
    original, suspect = quote_words(speech.original_text), quote_words(speech.suspect_text)
    if speech.kind != "replaced":
        quote = original if speech.kind == "removed" else suspect
        return f"The {speech.kind} words{at} were: {quote} (machine transcript)."
    if split_words(speech.original_text) == split_words(speech.suspect_text):
        return f"The words{at} are the same in both: {original} (machine transcript)."
    if not speech.suspect_text:
        return f"The reference video's words{at} were: {original} (machine transcript)."
    if not speech.original_text:
        return f"The new words{at} are: {suspect} (machine transcript)."
    return f"The words {original}{at} became {suspect} (machine transcript)."
