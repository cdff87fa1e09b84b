"""Selecting the streams that a player plays, and describing the others."""

import re
from typing import Literal

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

IMAGE_SEQUENCE_BRANDS = ("avis", "msf1")  # ISO BMFF brands of animated AVIF and of HEIF sequences
_TEXT_CODECS = {"ansi", "bintext", "xbin", "idf"}  # FFmpeg can render a text file as video
_COVER_ART_CODECS = {"mjpeg", "png"}
_MAX_COVER_ART_DURATION_S = 0.05


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the default video stream. Ties go to the largest, then the first, as in the ffmpeg program."""
    candidates = [
        stream
        for stream in container.streams.video
        if stream.cctx
        and stream.cctx.name not in _TEXT_CODECS
        and not stream.disposition & Disposition.attached_pic
    ]
    return max(
        candidates,
        key=lambda stream: (
            not _is_cover_art(stream),
            _is_default(stream),
            stream.cctx.width * stream.cctx.height,
        ),
        default=None,
    )


def select_audio_stream(container: InputContainer) -> av.AudioStream | None:
    """Return the default audio stream. Ties go to the most channels, then the first, as in ffmpeg."""
    return max(
        (stream for stream in container.streams.audio if stream.cctx),
        key=lambda stream: (_is_default(stream), stream.cctx.layout.nb_channels),
        default=None,
    )


def describe_unexamined_streams(container: InputContainer) -> tuple[str, ...]:
    """Describe each video, audio and subtitle stream that is not selected, by its index in the container."""
    selected = {
        stream.index for stream in (select_video_stream(container), select_audio_stream(container)) if stream
    }
    return tuple(
        _describe_stream(stream)
        for stream in container.streams
        if stream.type in ("video", "audio", "subtitle") and stream.index not in selected
    )


def list_unread_played_streams(container: InputContainer) -> tuple[Literal["audio", "subtitle"], ...]:
    """Return the types of the streams that a player presents by default, and that ftool cannot read."""
    audio_streams = container.streams.audio
    selected = select_audio_stream(container)
    plays_selected = selected and (_is_default(selected) or not any(map(_is_default, audio_streams)))
    types: list[Literal["audio", "subtitle"]] = ["audio"] if audio_streams and not plays_selected else []
    if any(map(_is_default, container.streams.subtitles)):
        types.append("subtitle")
    return tuple(types)


def parse_duration_tag(stream: Stream) -> float | None:
    """Return the end time in seconds from the Matroska DURATION tag, or None if `stream` has none."""
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, match.groups())
        return 3600 * hours + 60 * minutes + seconds
    return None


def _is_default(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.default)


def _is_cover_art(stream: av.VideoStream) -> bool:
    """Cover art does not always have the `attached_pic` disposition."""
    if stream.disposition & (Disposition.attached_pic | Disposition.timed_thumbnails):
        return True
    tags = stream.container.metadata
    brands = tags.get("major_brand", "") + tags.get("compatible_brands", "")
    if any(brand in brands for brand in IMAGE_SEQUENCE_BRANDS):
        return stream.frames == 1  # the still image for viewers that do not animate
    if stream.cctx.name not in _COVER_ART_CODECS:
        return False
    if (duration_s := parse_duration_tag(stream)) is not None:
        return duration_s <= _MAX_COVER_ART_DURATION_S
    return stream.frames == 1 or (not stream.frames and not _is_default(stream))


def _describe_stream(stream: Stream) -> str:
    details = [stream.cctx.codec.canonical_name if stream.cctx else "no decoder"]
    if isinstance(stream, av.VideoStream) and stream.cctx:
        details.append(f"{stream.cctx.width}×{stream.cctx.height}")
        if _is_cover_art(stream):
            details.append("cover art")
    if re.fullmatch(r"(?!und)[a-z]{2,3}", language := stream.language or ""):
        details.append(language)
    return f"{stream.type} stream {stream.index} ({', '.join(details)})"
