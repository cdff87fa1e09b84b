"""Edits of the timeline, from one frame upward, and title cards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

import cv2

from forensictool.evaluation.audio_conversions import RENDER_RATE
from forensictool.evaluation.audio_pairs import AudioEdit
from forensictool.evaluation.chains.conversions import STAGES, VideoFormat, draw_speed_change
from forensictool.evaluation.chains.edit import (
    DrawnEdit,
    EditFactory,
    UnsuitableExcerptError,
    build_middle_span,
)
from forensictool.evaluation.chains.excerpts import Excerpt
from forensictool.evaluation.chains.text import draw_caption_text, format_text

_CONTEXT_S = 0.4  # of unedited footage on each side, without which an edit is a trim or a card
_MIN_MOVING_FRACTION = 0.004  # of the pixels; holding or reversing stiller footage changes nothing
_MIN_MOTION_DIFFERENCE = 20  # 8-bit intensity


@dataclass(frozen=True)
class _Piece:
    """A part of the edited timeline: two filter chains that start at a labelled input or a source."""

    video: str
    audio: str
    frame_count: int


def _take_original(original: Excerpt, start: int, stop: int) -> _Piece:
    return _Piece(
        f"[original]trim=start_frame={start}:end_frame={stop}",
        f"[original]atrim={original.get_time_s(start):.5f}:{original.get_time_s(stop):.5f}",
        stop - start,
    )


def _take_donor(original: Excerpt, frame_count: int) -> _Piece:
    width, height = original.size
    return _Piece(
        f"[donor]trim=end_frame={frame_count},scale={width}:{height}:force_original_aspect_ratio=increase,"
        f"crop={width}:{height},setsar=1",
        f"[donor]atrim=1:{1 + original.get_time_s(frame_count):.5f}",
        frame_count,
    )


def _build_silent_piece(original: Excerpt, video: str, frame_count: int) -> _Piece:
    """Return a piece that shows the first frame of `video` for `frame_count` frames."""
    return _Piece(
        f"{video},trim=end_frame=1,loop={frame_count - 1}:1",
        f"anullsrc=r={RENDER_RATE},atrim=0:{original.get_time_s(frame_count):.5f}",
        frame_count,
    )


def _format_concatenation(chains: Sequence[str], split_filter: str, concat_options: str) -> str:
    """Join the outputs of `chains`. `split_filter` gives each chain that reads [original] its own copy."""
    labels = [f"[copy{index}]" for index, chain in enumerate(chains) if "[original]" in chain]
    parts = [
        f"{chain.replace('[original]', f'[copy{index}]')}[piece{index}]" for index, chain in enumerate(chains)
    ]
    outputs = "".join(f"[piece{index}]" for index in range(len(chains)))
    split = f"[original]{split_filter}={len(labels)}{''.join(labels)}"
    return ";".join([split, *parts, f"{outputs}concat={len(chains)}:{concat_options}"])


def _replace_frames(
    original: Excerpt, frames: range, pieces: Sequence[_Piece], keeps_audio: bool = False
) -> DrawnEdit:
    """Put `pieces` where `original` has `frames`. With `keeps_audio`, the audio is not edited."""
    head = _take_original(original, 0, frames.start)
    tail = _take_original(original, frames.stop, original.frame_count)
    timeline = [piece for piece in (head, *pieces, tail) if piece.frame_count]
    new_count = sum(piece.frame_count for piece in pieces)
    span_s = original.get_time_s(frames.start), original.get_time_s(frames.start + new_count)
    video = _format_concatenation([piece.video for piece in timeline], "split", "v=1:a=0")
    layout = "mono" if original.read_recording().track.channel_count == 1 else "stereo"
    audio = _format_concatenation(
        [f"{piece.audio},asetpts=N/SR/TB,aformat=channel_layouts={layout}" for piece in timeline],
        "asplit",
        "v=0:a=1",
    )
    return DrawnEdit(
        span_s,
        (span_s[0] - _CONTEXT_S, span_s[1] + _CONTEXT_S),
        video_graph=f"{video},settb=1/({original.frame_rate}),setpts=N,fps={original.frame_rate}",
        audio=None if keeps_audio else AudioEdit("timeline", span_s, audio),
        frame_count=max(len(frames), new_count),
        added_s=original.get_time_s(new_count - len(frames)),
    )


def _draw_frames(random: Random, original: Excerpt, min_count: int = 1) -> range:
    """Draw a run of `min_count` to 25 frames, log-uniform in length, away from both ends."""
    count = int(min_count * (26 / min_count) ** random.random())
    margin = round(1.5 * _CONTEXT_S * original.frame_rate)
    start = random.randint(margin, original.frame_count - margin - count)
    return range(start, start + count)


def _require_motion(original: Excerpt, frames: range) -> None:
    difference = cv2.absdiff(original.read_frame(frames[0]), original.read_frame(frames[-1]))
    if (difference.mean(2) > _MIN_MOTION_DIFFERENCE).mean() < _MIN_MOVING_FRACTION:
        raise UnsuitableExcerptError


def _draw_cut(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    return _replace_frames(original, _draw_frames(random, original), [])


def _draw_insert(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    frames = _draw_frames(random, original)
    return _replace_frames(original, frames[:0], [_take_donor(original, len(frames))])


def _draw_replacement(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    frames = _draw_frames(random, original)
    return _replace_frames(original, frames, [_take_donor(original, len(frames))], keeps_audio=True)


def _draw_repeat(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    frames = _draw_frames(random, original)
    edit = _replace_frames(original, frames, [_take_original(original, frames.start, frames.stop)] * 2)
    return replace(edit, frame_count=len(frames))


def _hold_first_frame(original: Excerpt, frames: range) -> _Piece:
    return _build_silent_piece(original, f"[original]trim=start_frame={frames.start}", len(frames))


def _draw_freeze(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    """Pause the video and the audio, which makes the clip longer."""
    frames = _draw_frames(random, original)
    return _replace_frames(original, frames[:0], [_hold_first_frame(original, frames)])


def _draw_video_freeze(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    """Hold one frame while the audio continues. A shorter hold would be the same as dropped frames."""
    frames = _draw_frames(random, original, 10)
    _require_motion(original, frames)
    return _replace_frames(original, frames, [_hold_first_frame(original, frames)], keeps_audio=True)


def _draw_reorder(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    frames = _draw_frames(random, original, 10)
    middle = frames[len(frames) // 2]
    pieces = [_take_original(original, middle, frames.stop), _take_original(original, frames.start, middle)]
    return _replace_frames(original, frames, pieces)


def _draw_reversal(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    frames = _draw_frames(random, original, 10)
    _require_motion(original, frames)
    piece = _take_original(original, frames.start, frames.stop)
    return _replace_frames(
        original, frames, [replace(piece, video=f"{piece.video},reverse")], keeps_audio=True
    )


def _draw_large_speed_change(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    speed = round(2 ** (random.choice([-1, 1]) * random.uniform(0.15, 0.8)), 3)
    change = draw_speed_change(
        random, VideoFormat(original.size, original.frame_rate, original.duration_s), speed
    )
    span_s = 0, original.duration_s / speed
    return DrawnEdit(
        span_s,
        build_middle_span(span_s),
        video_graph=f"[original]{change.video_filters},fps={original.frame_rate}",
        audio=AudioEdit("timeline", span_s, f"[original]{change.audio_filters}"),
        added_s=span_s[1] - original.duration_s,
        excluded_kinds=tuple(STAGES["rate"]),
    )


def _draw_card(random: Random, original: Excerpt, donor: Excerpt, is_intro: bool) -> DrawnEdit:
    width, height = original.size
    color = random.choice(["black", "0x101828", "0x8a1020", "0x184a90"])
    text = format_text(
        draw_caption_text(random),
        random,
        min(original.size) // 12,
        width * 0.3,
        height * 0.45,
        "fontcolor=white",
    )
    frame_count = round(random.uniform(0.6, 2) * original.frame_rate)
    card = _build_silent_piece(original, f"color={color}:{width}x{height},{text}", frame_count)
    index = 0 if is_intro else original.frame_count
    edit = _replace_frames(original, range(index, index), [card])
    boundary_s = edit.span_s[1] if is_intro else edit.span_s[0]
    return replace(edit, required_s=(boundary_s - 0.5, boundary_s + 0.5), expected_outcome="overlaid")


TIMELINE_EDITS: dict[str, EditFactory] = {
    "cut": _draw_cut,
    "insert": _draw_insert,
    "replacement": _draw_replacement,
    "repeat": _draw_repeat,
    "freeze": _draw_freeze,
    "video-freeze": _draw_video_freeze,
    "reorder": _draw_reorder,
    "reversal": _draw_reversal,
    "large-speed-change": _draw_large_speed_change,
    "intro-card": partial(_draw_card, is_intro=True),
    "end-card": partial(_draw_card, is_intro=False),
}
