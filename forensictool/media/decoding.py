"""Decoding packets into progressive frames, each flagged if a decoding error may have corrupted it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import av
from av.filter import Graph
from av.video.frame import PictureType

from forensictool.media.watchdog import register_decoder_call

_MAX_PENDING_FRAMES = 17  # H.264's 16 consecutive B-frames and their reference


class DecodedFrame(NamedTuple):
    source: av.VideoFrame  # the decoder's output, with its timestamp and side data
    progressive: av.VideoFrame  # `source`, deinterlaced if necessary
    is_corrupt: bool


def decode_packets(
    codec: av.VideoCodecContext,
    packets: Iterable[av.Packet],
    is_requested: Callable[[av.Packet], bool] = lambda _: True,
) -> Iterator[DecodedFrame]:
    """Decode `packets`, continuing after errors. Skip non-reference frames that fail `is_requested`."""
    return _deinterlace_frames(_flag_corrupt_frames(_decode_frames(codec, packets, is_requested)))


def _decode_frames(
    codec: av.VideoCodecContext, packets: Iterable[av.Packet], is_requested: Callable[[av.Packet], bool]
) -> Iterator[av.VideoFrame | None]:
    """Yield None for each decoding error."""
    is_interlaced = False  # the deinterlacer needs each frame's neighbours
    for packet in (packet for part in (packets, [None]) for packet in part):
        codec.skip_frame = "DEFAULT" if packet is None or is_interlaced or is_requested(packet) else "NONREF"
        try:
            with register_decoder_call():
                frames = codec.decode(packet)
        except av.FFmpegError:
            yield None
            continue
        is_interlaced = is_interlaced or any(frame.interlaced_frame for frame in frames)
        yield from frames


def _flag_corrupt_frames(frames: Iterable[av.VideoFrame | None]) -> Iterator[DecodedFrame]:
    """An error propagates to the next keyframe, and back to the B-frames displayed just before it."""
    is_corrupt = False
    pending: list[DecodedFrame] = []
    for frame in frames:
        has_error = frame is None or frame.is_corrupt or bool(frame.decode_error_flags)
        is_corrupt = has_error or (is_corrupt and not (frame and frame.key_frame))
        if frame:
            pending.append(DecodedFrame(frame, frame, is_corrupt))
        if frame is None or frame.pict_type != PictureType.B or len(pending) > _MAX_PENDING_FRAMES:
            yield from (decoded._replace(is_corrupt=decoded.is_corrupt or is_corrupt) for decoded in pending)
            pending.clear()
    yield from pending


def _deinterlace_frames(frames: Iterable[DecodedFrame]) -> Iterator[DecodedFrame]:
    deinterlacer: _Deinterlacer | None = None
    for decoded in frames:
        source = decoded.source
        if deinterlacer and deinterlacer.frame_format != _get_frame_format(source):
            yield from deinterlacer.push_frame(None)
            deinterlacer = None
        if not deinterlacer and source.interlaced_frame and min(source.width, source.height) >= 8:
            deinterlacer = _Deinterlacer(source)
        yield from deinterlacer.push_frame(decoded) if deinterlacer else [decoded]
    yield from deinterlacer.push_frame(None) if deinterlacer else ()


def _get_frame_format(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name


class _Deinterlacer:
    """Outputs one frame for each input frame, with a delay of one frame."""

    def __init__(self, first_frame: av.VideoFrame) -> None:
        self.frame_format = _get_frame_format(first_frame)
        self._pending: deque[DecodedFrame] = deque()
        self._graph = graph = Graph()
        graph.link_nodes(
            graph.add_buffer(
                width=first_frame.width,
                height=first_frame.height,
                format=first_frame.format,
                time_base=Fraction(1, 25),
            ),
            graph.add("bwdif", "mode=send_frame:deint=interlaced"),
            graph.add("buffersink"),
        ).configure()

    def push_frame(self, decoded: DecodedFrame | None) -> Iterator[DecodedFrame]:
        """Yield the frames that become ready. None flushes the filter."""
        self._pending.extend([decoded] if decoded else [])
        self._graph.vpush(decoded.source if decoded else None)
        while self._pending:
            try:
                progressive = self._graph.vpull()
            except av.BlockingIOError, av.EOFError:
                return
            yield self._pending.popleft()._replace(progressive=progressive)
