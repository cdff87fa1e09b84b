"""Presentation times of a video's frames, computed from its packets because headers are unreliable."""

from array import array
from dataclasses import dataclass

import av
import numpy as np
from av.container import InputContainer

from forensictool.media.container import read_packets

# These have a PTS on every packet, and an index that makes seeking exact.
_INDEXED_FORMATS = {"mov", "matroska"}
_NO_TIMESTAMP = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Timeline:
    times_s: np.ndarray  # (frame_count,), counted from the first frame
    duration_s: float
    pts: np.ndarray | None  # (frame_count,) in the stream's time base; None if frames must be counted instead
    keyframe_indices: np.ndarray  # frames that decoding can start from


def scan_timeline(container: InputContainer, stream: av.VideoStream, first_pts: int | None) -> Timeline:
    """Read every packet of `stream` without decoding it. `first_pts` is that of the first decodable frame."""
    rows = array("q")
    for packet in read_packets(container, stream):
        if not packet.is_discard:
            pts, dts = (_NO_TIMESTAMP if value is None else value for value in (packet.pts, packet.dts))
            rows.extend((pts, dts, packet.duration or 0, packet.is_keyframe))
    pts, dts, durations, is_keyframe = np.asarray(rows).reshape(-1, 4).T
    time_base_s = float(stream.time_base or 0)
    nominal_duration_s = 1 / float(stream.guessed_rate or 25)
    durations_s = np.where(durations > 0, durations * time_base_s, nominal_duration_s)
    format_name = container.format.name.split(",")[0]
    first_frame_only = np.zeros(1, int)

    known_dts = dts[dts != _NO_TIMESTAMP]
    is_monotonic = bool((np.diff(known_dts) >= 0).all())
    # AVI stores no PTS, and those that FFmpeg infers for it can be out of order.
    if format_name != "avi" and first_pts is not None and is_monotonic and (pts != _NO_TIMESTAMP).all():
        frame_pts = np.unique(np.append(pts[pts >= first_pts], first_pts))
        frame_pts.setflags(write=False)
        times_s = (frame_pts - first_pts) * time_base_s
        keyframes = np.union1d(first_frame_only, np.searchsorted(frame_pts, pts[is_keyframe == 1]))
        duration_s = float(times_s[-1] + durations_s[pts.argmax()])
        return Timeline(
            times_s, duration_s, frame_pts, keyframes if format_name in _INDEXED_FORMATS else first_frame_only
        )

    if len(known_dts) == len(dts) and (np.diff(dts) > 0).all():
        times_s = (dts - dts[0]) * time_base_s
    else:
        times_s = np.cumsum(durations_s) - durations_s
    return Timeline(times_s, float(times_s[-1] + durations_s[-1]), None, first_frame_only)
