"""In-memory encoding and decoding of short frame sequences as Annex B H.264."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter


def encode_frames(frames: Sequence[np.ndarray], fps: int, **options: str) -> bytes:
    """Encode (height, width, 3) uint8 RGB `frames` of one even size. `options` are passed to libx264."""
    codec = av.CodecContext.create("libx264", "w")
    assert isinstance(codec, av.VideoCodecContext)
    codec.height, codec.width = frames[0].shape[:2]
    codec.pix_fmt, codec.thread_count = "yuv420p", 1
    codec.time_base, codec.framerate = Fraction(1, fps), Fraction(fps)
    # x264's AVX-512 macroblock-tree code gives output that depends on uninitialised heap memory.
    # `cpu-independent` selects the portable version, so equal frames always give equal bytes.
    codec.options = dict(options | {"x264-params": "cpu-independent=1"})
    packets = []
    for index, rgb in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
        frame.pts = index
        packets += codec.encode(frame)
    return b"".join(bytes(packet) for packet in packets + codec.encode(None))


def decode_frames(data: bytes, pixel_format: str = "rgb24") -> np.ndarray:
    """Return the frames of `data`, stacked on a new first axis, in the FFmpeg `pixel_format`."""
    codec = av.CodecContext.create("h264", "r")
    assert isinstance(codec, av.VideoCodecContext)
    codec.thread_count = 1
    converter = VideoReformatter()
    return np.stack(
        [
            converter.reformat(frame, format=pixel_format).to_ndarray()
            for packet in (*codec.parse(data), *codec.parse(None), None)
            for frame in codec.decode(packet)
        ]
    )
