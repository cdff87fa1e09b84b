"""Scanning a video: its streams, display geometry and timestamps."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type as SideDataType

from forensictool.credentials.reading import has_content_credentials
from forensictool.errors import InputError
from forensictool.media import streams
from forensictool.media.clip import MAX_FRAME_PIXELS, Size, check_frame_size
from forensictool.media.color import check_color_matrix
from forensictool.media.container import open_container, read_packets
from forensictool.media.decoding import decode_packets
from forensictool.media.probe import Probe, truncate_tags
from forensictool.media.timeline import scan_timeline
from forensictool.records import Media

MAX_DURATION_S = 48 * 3600

type Crop = tuple[int, int, int, int]  # pixels removed at the top, bottom, left and right


@dataclass(frozen=True)
class Orientation:
    """The transform from stored to displayed frames: a transposition, then a flip."""

    is_transposed: bool
    flip_code: int | None  # for `cv2.flip`; None for no flip


@dataclass(frozen=True, eq=False, kw_only=True)
class VideoProbe(Probe):
    """A `Probe` with what `Video` needs to seek and render."""

    demuxer: str | None  # FFmpeg format name; None to detect it
    video_stream_index: int
    pts: np.ndarray | None  # see `Timeline.pts`
    crop: Crop  # the container's; the decoder applies the codec's own
    orientation: Orientation


def probe_video(path: Path, demuxer: str | None = None) -> VideoProbe:
    """Decode the first frame of `path` and read all its packets. `demuxer` overrides format detection."""
    with open_container(path, demuxer) as container:
        stream = streams.select_video_stream(container)
        if stream is None:
            raise InputError("no-picture", f"{path}: it has no video stream. Give a video or an image.")
        stream_index, codec_name = stream.index, stream.cctx.name
        first_frame = _decode_first_frame(path, stream, container)
        crop, orientation = _read_crop(stream, first_frame), _read_orientation(first_frame)
        size = _compute_display_size(stream, first_frame, crop, orientation)
        check_frame_size(path, size)
        tags = container.metadata | {f"video {name}": value for name, value in stream.metadata.items()}
        audio_stream = streams.select_audio_stream(container)
        audio_stream_index = audio_stream.index if audio_stream else None
        has_audio = bool(container.streams.audio)  # even if no stream has a decoder
        unexamined_streams = streams.describe_unexamined_streams(container)
        unread_played_streams = streams.list_unread_played_streams(container)

    # Not every format can seek back to its first packet.
    with open_container(path, demuxer) as container:
        stream = get_video_stream(container, stream_index)
        timeline = scan_timeline(container, stream, first_frame.pts)
        format_name = container.format.name
        declared_duration_s = _read_declared_duration_s(stream, format_name, len(timeline.times_s))
    if timeline.duration_s > MAX_DURATION_S:
        raise InputError(
            "too-large",
            f"{path}: {timeline.duration_s / 3600:.0f} h is over the limit of "
            f"{MAX_DURATION_S // 3600} h. Split it into shorter files.",
        )
    return VideoProbe(
        path=path,
        media=Media(
            container=format_name,
            codec=codec_name,
            size=size,
            duration_s=timeline.duration_s,
            frames=len(timeline.times_s),
            has_sound=has_audio,
            tags=truncate_tags(tags),
            content_credentials=has_content_credentials(path),
        ),
        times_s=timeline.times_s,
        keyframe_indices=timeline.keyframe_indices,
        unexamined_streams=unexamined_streams,
        unread_played_streams=unread_played_streams,
        first_frame_time_s=first_frame.time or 0.0,
        audio_stream_index=audio_stream_index,
        declared_duration_s=declared_duration_s,
        demuxer=demuxer,
        video_stream_index=stream_index,
        pts=timeline.pts,
        crop=crop,
        orientation=orientation,
    )


def get_video_stream(container: InputContainer, stream_index: int) -> av.VideoStream:
    """Return the video stream at `stream_index`. Raises `ValueError` if the file has changed and has none."""
    for stream in container.streams.video:
        if stream.index == stream_index:
            return stream
    raise ValueError(f"video stream {stream_index} is missing")


def limit_decoded_pixels(stream: av.VideoStream) -> None:
    """Make the decoder refuse frames over `MAX_FRAME_PIXELS`: the size can change mid-stream."""
    stream.cctx.options = {"max_pixels": str(MAX_FRAME_PIXELS)}


def is_valid_crop(crop: Crop, frame: av.VideoFrame) -> bool:
    """Return whether `crop` leaves at least one pixel of `frame`."""
    top, bottom, left, right = crop
    return top + bottom < frame.height and left + right < frame.width


def _decode_first_frame(path: Path, stream: av.VideoStream, container: InputContainer) -> av.VideoFrame:
    check_frame_size(path, (stream.cctx.width, stream.cctx.height))
    limit_decoded_pixels(stream)
    decoded = next(decode_packets(stream.cctx, read_packets(container, stream)), None)
    if decoded is None:
        raise InputError("undecodable", f"{path}: no frame could be decoded. Obtain a complete copy.")
    check_color_matrix(path, decoded.source)
    return decoded.source


def _read_crop(stream: av.VideoStream, frame: av.VideoFrame) -> Crop:
    """FFmpeg exports MP4's `clap` box and Matroska's PixelCrop as this side data, but does not apply it."""
    crop = struct.unpack_from("<4I", stream.cctx.coded_side_data.get("frame_cropping", bytes(16)))
    return crop if is_valid_crop(crop, frame) else (0, 0, 0, 0)


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    matrix = frame.side_data.get(SideDataType.DISPLAYMATRIX)
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist() if matrix else (1, 0, 0, 0, 1)
    # The matrix maps (x, y) to (a·x + c·y, b·x + d·y); `frame.rotation` would lose a reflection.
    is_transposed = math.hypot(b, c) > math.hypot(a, d)
    x_scale, y_scale = (c, b) if is_transposed else (a, d)
    flip_codes = {(True, True): -1, (True, False): 1, (False, True): 0}
    return Orientation(is_transposed, flip_codes.get((x_scale < 0, y_scale < 0)))


def _compute_display_size(
    stream: av.VideoStream, frame: av.VideoFrame, crop: Crop, orientation: Orientation
) -> Size:
    top, bottom, left, right = crop
    width = max(1, round((frame.width - left - right) * (stream.sample_aspect_ratio or 1)))
    height = frame.height - top - bottom
    return (height, width) if orientation.is_transposed else (width, height)


def _read_declared_duration_s(stream: av.VideoStream, format_name: str, frame_count: int) -> float:
    if (end_s := streams.parse_duration_tag(stream)) is not None:
        return end_s - float((stream.start_time or 0) * (stream.time_base or 0))
    if format_name == "avi":
        return stream.frames / float(stream.average_rate or 25)
    # An edit list hides frames that the header counts, so truncation needs both frames and time missing.
    return float((stream.duration or 0) * (stream.time_base or 0)) * (stream.frames > frame_count)
