"""Detecting files that start as a still image but hold more: a sequence, previews or an embedded video."""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from forensictool.media.streams import IMAGE_SEQUENCE_BRANDS

MAX_THUMBNAIL_AREA_FRACTION = 0.25  # of the primary image

_JPEG_START = b"\xff\xd8\xff"
_JPEG_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")  # not stuffing, fill bytes or restart markers
_JPEG_END_OF_IMAGE = 0xD9
_JPEG_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_APP1, _JPEG_APP2 = 0xE1, 0xE2
_PADDED_JPEG_START = re.compile(rb"[\x00\xff\r\n]*?\xff\xd8\xff")
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_HEIF_STILL_BRANDS = (b"heic", b"heix", b"mif1", b"avif")


class _JpegLayout(NamedTuple):
    end_offset: int
    pixel_count: int
    declares_attachments: bool  # in a Multi-Picture Format segment or an XMP container directory


def detect_sequence_demuxer(path: Path) -> str | None:
    """Return the FFmpeg demuxer for raw Motion JPEG, concatenated PNG or an AVIF or HEIF sequence.

    Image libraries read only the first frame of these. Returns None for any other file.
    """
    with _map_file(path) as data:
        if data[4:8] == b"ftyp":
            brands = data[8 : min(int.from_bytes(data[:4]), 256)]
            return "mov" if any(brand.encode() in brands for brand in IMAGE_SEQUENCE_BRANDS) else None
        if data[:8] == _PNG_START:
            return "png_pipe" if data.find(_PNG_END + _PNG_START) >= 0 else None
        return "mjpeg" if data[:3] == _JPEG_START and _is_motion_jpeg(data) else None


def describe_trailing_media(path: Path) -> tuple[str, ...]:
    """Describe the images and the video that follow the primary image of a JPEG or HEIF file."""
    with _map_file(path) as data:
        if data[4:8] == b"ftyp":
            has_video = (
                data[8:12] in _HEIF_STILL_BRANDS and re.search(rb"(?s)mpvd.{4,12}ftyp", data) is not None
            )
            return ("an embedded video (motion photo)",) if has_video else ()
        if data[:3] != _JPEG_START:
            return ()
        descriptions: list[str] = []
        offset = _parse_jpeg(data, 0).end_offset
        video_offset = data.find(b"ftyp", offset)
        image_count = 0
        while (
            start := data.find(_JPEG_START, offset, video_offset if video_offset >= 0 else len(data))
        ) >= 0:
            layout = _parse_jpeg(data, start)
            image_count += layout.pixel_count > 0
            offset = layout.end_offset
        if image_count:
            descriptions.append(
                f"{image_count} embedded JPEG image{'s' * (image_count > 1)} after the primary one"
            )
        if video_offset >= 0:
            descriptions.append("an embedded video (motion photo)")
        return tuple(descriptions)


@contextmanager
def _map_file(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _is_motion_jpeg(data: mmap.mmap) -> bool:
    first = _parse_jpeg(data, 0)
    if first.declares_attachments or not (match := _PADDED_JPEG_START.match(data, first.end_offset)):
        return False
    second = _parse_jpeg(data, match.end() - len(_JPEG_START))
    return second.pixel_count > MAX_THUMBNAIL_AREA_FRACTION * first.pixel_count


def _parse_jpeg(data: mmap.mmap, start_offset: int) -> _JpegLayout:
    """Skip segments by their lengths: an EXIF thumbnail has start and end markers of its own."""
    offset, pixel_count, declares_attachments = start_offset + 2, 0, False
    while match := _JPEG_MARKER.search(data, offset):
        marker, offset = match[1][0], match.end()
        if marker == _JPEG_END_OF_IMAGE:
            return _JpegLayout(offset, pixel_count, declares_attachments)
        length = int.from_bytes(data[offset : offset + 2])
        payload = data[offset + 2 : offset + length]
        if marker in _JPEG_START_OF_FRAME:
            pixel_count = int.from_bytes(payload[1:3]) * int.from_bytes(payload[3:5])
        declares_attachments |= marker == _JPEG_APP2 and payload.startswith(b"MPF\0")
        declares_attachments |= marker == _JPEG_APP1 and b"Container:Directory" in payload
        offset += length
    return _JpegLayout(len(data), pixel_count, declares_attachments)
