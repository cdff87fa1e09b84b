"""Encodes the videos of a report's player. Runs in a worker, since it decodes the evidence.

The suspect and the aligned original are the left and right halves of one video, and its left and right audio
channels. A browser therefore cannot let them drift apart.
"""

import base64
import io
import json
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache

import av
import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.analyses.base import Finding, Player
from forensictool.analyses.context import JobContext
from forensictool.audio import excerpts
from forensictool.concurrency import map_in_threads
from forensictool.localization.frame_map import UnpackedFrameMap, unpack_frame_map
from forensictool.media.clip import Clip, Frame, Size, limit_size
from forensictool.media.frame_reader import BufferedFrameReader
from forensictool.records import Localization, Segment, Span

_MAX_DURATION_S = 62.0  # a longer clip is cut to its findings
_UNCHANGED_DURATION_S = 15.0  # shown of a clip that has no findings
_MARGIN_S = 3.0  # shown on each side of a finding
_MAX_WINDOW_COUNT = 10
_MAX_REMOVED_CLIP_COUNT = 6
_MAX_VIDEO_BYTES = 6_500_000
_MAX_REMOVED_BYTES = 3_000_000  # of all removed clips together
_PANEL_SIDES = 480, 960  # the longer side, in pixels
_MAX_PANEL_PIXELS = 600 * 640 * 360  # over all frames; it bounds the encoding time
_SAMPLE_RATE = 24_000
_TIME_BASE = Fraction(1, 90_000)


def render_player(context: JobContext, result: Localization, findings: Sequence[Finding]) -> Player | None:
    """Return the player of `result`, whose `findings` select what it shows. None for a still image."""
    if not result.original or not result.view or not result.media or result.media.frames < 2:
        return None
    if not context.has_sha256(result.file, result.sha256):
        return None
    if not context.has_sha256(result.original, result.original_sha256):
        return None
    occurrences = [occurrence for finding in findings for occurrence in finding.occurrences]
    with context.open_decoder(result.file) as suspect, context.open_decoder(result.original) as original:
        windows_s = select_windows([occurrence.suspect_s for occurrence in occurrences], suspect.duration_s)
        windows = [
            range(*np.searchsorted(suspect.times_s, np.subtract(span_s, 1e-4))) for span_s in windows_s
        ]
        windows = [window for window in windows if window]
        frame_indices = np.array([index for window in windows for index in window])
        if len(frame_indices) < 2:
            return None
        durations_s = np.array(
            [suspect.get_end_s(int(index)) - suspect.times_s[index] for index in frame_indices]
        )
        times_s = np.cumsum(durations_s) - durations_s
        frame_map = _complete_frame_map(result, suspect, original, np.reshape(result.view.placement, (3, 3)))
        size = _select_panel_size(suspect.size, len(frame_indices))
        panels = _render_panels(suspect, original, frame_indices, frame_map, size, context.thread_count)
        windows_s = [(float(suspect.times_s[w[0]]), suspect.get_end_s(w[-1])) for w in windows]
        data_url = _encode_video(
            ((times_s[np.searchsorted(frame_indices, index)], rgb) for index, rgb in panels),
            _read_channels(result, suspect, original, windows_s),
            float(durations_s.sum()),
            _MAX_VIDEO_BYTES,
            context.thread_count,
        )
        edits = [item.edit for item in occurrences if item.edit and item.edit.kind in ("cut", "replace")]
        removed_s = [edit.original_s for edit in edits if edit.original_s][:_MAX_REMOVED_CLIP_COUNT]
        removed_clips = {
            span_s: _encode_removed_clip(original, span_s, 1 / len(removed_s), context.thread_count)
            for span_s in removed_s
        }
        matched_indices = frame_map.matched_indices[frame_indices]
        data = {
            "size": size,
            "outlineScale": size[0] / (result.compared_size or size)[0],
            "times": times_s.round(4).tolist(),
            "suspectFrames": frame_indices.tolist(),
            "suspectTimes": suspect.times_s[frame_indices].round(3).tolist(),
            "originalFrames": matched_indices.tolist(),
            "originalTimes": original.times_s[matched_indices].round(3).tolist(),
            "outlines": _select_outlines(frame_map, frame_indices),
        }
    frame_table = json.dumps(data, separators=(",", ":"))
    return Player(result.original_sha256, data_url, frame_table, size, windows_s, removed_clips)


def select_windows(spans_s: Sequence[Span], duration_s: float) -> list[Span]:
    """Return disjoint intervals in time order, of `_MAX_DURATION_S` in all, that show where `spans_s` start.

    `spans_s` are the findings' intervals, the most serious first.
    """
    if not spans_s:
        return [(0.0, min(duration_s, _UNCHANGED_DURATION_S))]
    if duration_s <= _MAX_DURATION_S:
        return [(0.0, duration_s)]
    padded = [(max(0.0, start - _MARGIN_S), min(duration_s, end + _MARGIN_S)) for start, end in spans_s]
    # Short findings come first, and leave what they do not use of their share to the long ones.
    padded = sorted(list(dict.fromkeys(padded))[:_MAX_WINDOW_COUNT], key=lambda span: span[1] - span[0])
    remaining_s, limited = _MAX_DURATION_S, []
    for index, (start_s, end_s) in enumerate(padded):
        length_s = min(end_s - start_s, remaining_s / (len(padded) - index))
        limited.append((start_s, start_s + length_s))
        remaining_s -= length_s
    windows: list[Span] = []
    for start_s, end_s in sorted(limited):
        if windows and start_s <= windows[-1][1]:
            windows[-1] = windows[-1][0], max(end_s, windows[-1][1])
        else:
            windows.append((start_s, end_s))
    return windows


def _list_shown_segments(result: Localization) -> list[Segment]:
    """Return the segments, and each replacement as one, so that it plays beside what it replaced."""
    return [
        *result.segments,
        *(
            Segment(edit.suspect_s, edit.original_s, edit.suspect_frames, edit.original_frames)
            for edit in result.edits
            if edit.kind == "replace"
            and edit.suspect_s
            and edit.original_s
            and edit.suspect_frames
            and edit.original_frames
        ),
    ]


def _complete_frame_map(
    result: Localization, suspect: Clip, original: Clip, default_transform: np.ndarray
) -> UnpackedFrameMap:
    """Frames that were not compared get their segment's time map and the nearest frame's transform."""
    matched_indices = np.full(len(suspect), -1)
    for segment in _list_shown_segments(result):
        first, last = segment.suspect_frames
        matched_indices[first : last + 1] = np.linspace(*segment.original_frames, last + 1 - first).round()
    matched_indices = matched_indices.clip(max=len(original) - 1)
    transforms, outlines = np.broadcast_to(default_transform, (len(suspect), 3, 3)), {}
    if result.frame_map:
        compared = unpack_frame_map(result.frame_map)
        outlines = compared.outlines
        if (indices := np.flatnonzero(compared.matched_indices >= 0)).size:
            matched_indices[indices] = compared.matched_indices[indices]
            nearest = np.interp(np.arange(len(suspect)), indices, np.arange(len(indices))).round().astype(int)
            transforms = compared.transforms[indices[nearest]]
    return UnpackedFrameMap(matched_indices, transforms, outlines)


def _select_outlines(frame_map: UnpackedFrameMap, frame_indices: np.ndarray) -> list[object]:
    """Return, in order, the (frame index, polygons) entries that hold at any of `frame_indices`."""
    keys = sorted(frame_map.outlines)
    positions = {bisect_right(keys, index) - 1 for index in frame_indices.tolist()} - {-1}
    return [(keys[position], frame_map.outlines[keys[position]]) for position in sorted(positions)]


def _select_panel_size(size: Size, frame_count: int) -> Size:
    side = max(size) * math.sqrt(_MAX_PANEL_PIXELS / frame_count / (size[0] * size[1]))
    return limit_size(size, int(np.clip(side, *_PANEL_SIDES)), multiple=2)


def _render_panels(
    suspect: Clip,
    original: Clip,
    frame_indices: np.ndarray,
    frame_map: UnpackedFrameMap,
    size: Size,
    thread_count: int,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each decodable frame's index, and its two panels as (H, 2W, 3) RGB."""
    reader = BufferedFrameReader(original)

    @lru_cache(4)
    def get_valid_mask(transform: tuple[float, ...]) -> np.ndarray:
        return geometry.compute_valid_mask(np.reshape(transform, (3, 3)), size).astype(np.uint8)

    def read_pairs() -> Iterator[tuple[Frame, Frame | None]]:
        for frame in suspect.read_frames(frame_indices):
            matched_index = int(frame_map.matched_indices[frame.index])
            yield frame, reader.read_frame(matched_index) if matched_index >= 0 else None

    def render_pair(pair: tuple[Frame, Frame | None]) -> tuple[int, np.ndarray]:
        frame, original_frame = pair
        rgb = frame.render(size)
        if not original_frame:
            return frame.index, cv2.hconcat([rgb, np.zeros_like(rgb)])
        transform = frame_map.transforms[frame.index].astype(float)
        source = original_frame.render(geometry.compute_source_size(original.size, transform, size))
        aligned = geometry.warp_image(source, transform, size)
        aligned = cv2.bitwise_and(aligned, aligned, mask=get_valid_mask(tuple(transform.ravel())))
        return frame.index, cv2.hconcat([rgb, aligned])

    return map_in_threads(render_pair, read_pairs(), thread_count)


def _read_channels(
    result: Localization, suspect: Clip, original: Clip, windows_s: Sequence[Span]
) -> np.ndarray | None:
    """Return (2, sample_count): the suspect's audio and the aligned original's. None if both have none."""
    if not suspect.has_audio and not original.has_audio:
        return None
    segments = _list_shown_segments(result)
    return np.hstack(
        [
            [
                excerpts.read_excerpt(suspect.probe, span_s, _SAMPLE_RATE),
                excerpts.read_aligned_excerpt(original.probe, segments, span_s, _SAMPLE_RATE),
            ]
            for span_s in windows_s
        ]
    )


def _encode_removed_clip(original: Clip, span_s: Span, share: float, thread_count: int) -> tuple[str, Span]:
    """Return a data URL, and the part of `span_s` that it holds. `share` is its fraction of the limits."""
    start_s, end_s = span_s[0], min(span_s[1], span_s[0] + share * _MAX_DURATION_S)
    first, last = original.find_frame_indices([start_s + 1e-3, end_s - 1e-3]).tolist()
    frame_indices = range(first, max(first, last) + 1)
    size = _select_panel_size(original.size, round(2 * len(frame_indices) / share))
    frames = (
        (frame.time_s - original.times_s[first], frame.render(size))
        for frame in original.read_frames(frame_indices)
    )
    samples = excerpts.read_excerpt(original.probe, (start_s, end_s), _SAMPLE_RATE)
    channels = samples[None] if original.has_audio and samples.size else None
    duration_s = max(end_s - start_s, original.frame_duration_s)
    data_url = _encode_video(frames, channels, duration_s, round(share * _MAX_REMOVED_BYTES), thread_count)
    return data_url, (start_s, end_s)


def _encode_video(
    frames: Iterable[tuple[float, np.ndarray]],
    channels: np.ndarray | None,
    duration_s: float,
    max_bytes: int,
    thread_count: int,
) -> str:
    """Return an MP4 data URL of (time in seconds, RGB) `frames` and (1 or 2, sample_count) `channels`."""
    max_kbit_per_s = max(50, min(20_000, round(max_bytes / 125 / (duration_s + 1))))
    options = {"crf": "21", "preset": "ultrafast", "g": "30", "threads": str(thread_count)}
    options["x264-params"] = "cabac=1:deblock=0,0:8x8dct=1"  # the cheapest gains over that preset
    options |= {"maxrate": f"{max_kbit_per_s}k", "bufsize": f"{max_kbit_per_s}k"}
    with av.open(buffer := io.BytesIO(), "w", "mp4") as container:
        video = container.add_stream("libx264", 25, options)
        video.cctx.time_base = _TIME_BASE
        # OpenCV converts RGB with BT.601's matrix, and browsers assume BT.709's unless it is declared.
        video.cctx.colorspace, video.cctx.color_range = 6, 1
        video.cctx.color_primaries, video.cctx.color_trc = 1, 13  # sRGB
        audio = None
        if channels is not None:
            layout = "stereo" if len(channels) == 2 else "mono"
            # Joint stereo would leak each channel into the other.
            independent = {"aac_ms": "0", "aac_is": "0", "aac_coder": "fast"}
            audio = container.add_stream("aac", _SAMPLE_RATE, independent, layout=layout)
            audio.cctx.bit_rate = 56_000 * len(channels)
            audio_frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(channels), "fltp", layout)
            audio_frame.sample_rate, audio_frame.pts = _SAMPLE_RATE, 0
        last_pts = -1
        for time_s, rgb in frames:
            frame = av.VideoFrame.from_ndarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), "yuv420p")
            if not video.cctx.is_open:
                video.cctx.width, video.cctx.height = frame.width, frame.height
            last_pts = max(last_pts + 1, round(time_s / _TIME_BASE))
            frame.pts, frame.time_base = last_pts, _TIME_BASE
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            container.mux([*audio.encode(audio_frame), *audio.encode(None)])
    return f"data:video/mp4;base64,{base64.b64encode(buffer.getvalue()).decode()}"
