"""Estimating the H.264 quantization parameter (QP) that a video in another codec is equivalent to.

FFmpeg reports no QP for HEVC and AV1, and each codec has its own scale. A key frame is therefore decoded and
encoded again with x264, to find the QP at which x264 needs as many bytes as the file spent on it.
"""

import math
from bisect import bisect_right
from dataclasses import replace
from fractions import Fraction
from itertools import islice

import av
import numpy as np

from forensictool.detection.faces.tracking import FaceTrack
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.media.clip import Clip
from forensictool.media.container import open_container, read_packets
from forensictool.media.decoding import decode_packets
from forensictool.media.video_probe import VideoProbe, get_video_stream, limit_decoded_pixels

_CODECS = ("hevc", "vp9", "av1", "libdav1d")  # decoder names
_PROBE_QPS = 22, 38  # the size is close to exponential in the QP, so two encodings determine it
_MAX_QP = 51


def attach_equivalent_qps(clip: Clip, tracks: list[FaceTrack]) -> list[FaceTrack]:
    """Return `tracks` with each `qp` estimated from a key frame, if `clip` is in HEVC, VP9 or AV1."""
    if not tracks or not isinstance(clip.probe, VideoProbe) or clip.media.codec not in _CODECS:
        return tracks
    times_s, qps = measure_key_frames(clip.probe)
    if not qps:
        return tracks
    return [
        [replace(face, qp=qps[max(0, bisect_right(times_s, face.time_s + 1e-3) - 1)]) for face in track]
        for track in tracks
    ]


def measure_key_frames(probe: VideoProbe) -> tuple[list[float], list[float]]:
    """Return the times and the equivalent QPs of up to `max_measured_key_frames` evenly spaced key frames."""
    stride = math.ceil(len(probe.keyframe_indices) / THRESHOLDS.max_measured_key_frames)
    times_s, qps = [], []
    with open_container(probe.path, probe.demuxer) as container:
        stream = get_video_stream(container, probe.video_stream_index)
        limit_decoded_pixels(stream)
        key_packets = (packet for packet in read_packets(container, stream) if packet.is_keyframe)
        for packet in islice(key_packets, 0, None, max(1, stride)):
            for decoded in list(decode_packets(stream.cctx, [packet]))[:1]:
                times_s.append((decoded.source.time or 0) - probe.first_frame_time_s)
                qps.append(_estimate_qp(decoded.source, packet.size))
            stream.cctx.flush_buffers()
    return times_s, qps


def _estimate_qp(frame: av.VideoFrame, byte_count: int) -> float:
    """Return the QP, 0 to 51, at which x264 encodes `frame` in `byte_count` bytes, plus a margin."""
    image = frame.reformat(frame.width + frame.width % 2, frame.height + frame.height % 2, "yuv420p")
    fine_size, coarse_size = (_count_encoded_bytes(image, qp) for qp in _PROBE_QPS)
    fraction = math.log(fine_size / byte_count) / max(math.log(fine_size / coarse_size), 1e-3)
    key_frame_qp = _PROBE_QPS[0] + fraction * (_PROBE_QPS[1] - _PROBE_QPS[0])
    return float(np.clip(key_frame_qp + THRESHOLDS.qp_estimate_margin, 0, _MAX_QP))


def _count_encoded_bytes(image: av.VideoFrame, qp: int) -> int:
    codec = av.CodecContext.create("libx264", "w")
    assert isinstance(codec, av.VideoCodecContext)
    codec.width, codec.height, codec.pix_fmt = image.width, image.height, "yuv420p"
    codec.time_base, codec.thread_count = Fraction(1, 25), 1
    codec.options = {"preset": "superfast", "qp": str(qp), "x264-params": "ipratio=1:cpu-independent=1"}
    data = b"".join(bytes(packet) for packet in codec.encode(image) + codec.encode(None))
    return len(data.rpartition(b"\0\0\1")[2])  # the last NAL unit is the slice; the others are headers
