"""Still images as clips of one frame, and multi-page TIFF and HEIF files as clips of several."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from forensictool.credentials.reading import has_content_credentials
from forensictool.errors import InputError
from forensictool.media import tiff
from forensictool.media.clip import Clip, Frame, Size
from forensictool.media.image_streams import MAX_THUMBNAIL_AREA_FRACTION, describe_trailing_media
from forensictool.media.pillow_images import decode_page, guard_pillow_call, open_image
from forensictool.media.probe import Probe, truncate_tags
from forensictool.records import Media

PAGES_PER_SECOND = 25  # pages have no timestamps; FFmpeg assumes this rate for such input
# Pillow and its plugins raise any of these for a corrupt file.
DECODING_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    TypeError,
    LookupError,
    struct.error,
)

_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageProbe(Probe):
    """A `Probe` with the first frame, which had to be decoded to validate the file."""

    first_frame: Image.Image
    page_indices: tuple[int, ...]  # the page in the file that holds each frame
    tiff_directories: tuple[tiff.Directory, ...]  # by page; empty for other formats
    white_level: float  # of floating-point and 32-bit TIFF pages


class StillImage(Clip):
    """An image file. Pages after the first are decoded on `read_frames`."""

    probe: ImageProbe

    def close(self) -> None:
        """No file stays open between calls of `read_frames`."""

    def read_frames(self, frame_indices: Iterable[int], *, skip_loop_filter: bool = False) -> Iterator[Frame]:
        with _PageDecoder(self.path, self.probe.tiff_directories, self.probe.white_level) as decoder:
            for index in sorted({int(index) for index in frame_indices if 0 <= index < len(self)}):
                try:
                    page = (
                        decoder.decode_page(self.probe.page_indices[index])
                        if index
                        else self.probe.first_frame
                    )
                except (InputError, *DECODING_ERRORS):
                    self._corrupt_indices.add(index)
                else:
                    yield Frame(index, float(self.times_s[index]), False, partial(_render_page, page))


def probe_image(path: Path) -> ImageProbe | None:
    """Scan `path` and decode its first frame. Returns None if it is an animation or not an image."""
    with ExitStack() as stack:
        directories = tuple(tiff.read_directories(path))
        if image := open_image(path):
            stack.enter_context(image)
            with guard_pillow_call(path):
                if image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False):
                    return None
        elif not (directories and tiff.has_wide_samples(directories[0])):
            return None
        page_indices, skipped_pages = _select_pages(_list_pages(path, image, directories))
        white_level = max(
            (
                tiff.infer_white_level(tiff.read_wide_samples(path, directories[index], index))
                for index in page_indices
                if directories and tiff.has_wide_samples(directories[index])
            ),
            default=1.0,
        )
        first_frame = _PageDecoder(path, directories, white_level, image).decode_page(page_indices[0])
        format_name = str(image.format).lower() if image else "tiff"
        exif = directories[0] if directories else image.getexif() if image else {}
        tags = {tag.name: str(exif[tag]) for tag in tiff.REPORTED_TAGS if tag in exif}
    frame_count = len(page_indices)
    return ImageProbe(
        path=path,
        media=Media(
            container=format_name,
            codec=format_name,
            size=first_frame.size,
            duration_s=frame_count / PAGES_PER_SECOND if frame_count > 1 else 0.0,
            frames=frame_count,
            has_sound=False,
            tags=truncate_tags(tags),
            content_credentials=has_content_credentials(path),
        ),
        times_s=np.arange(frame_count) / PAGES_PER_SECOND,
        keyframe_indices=np.arange(frame_count),
        unexamined_streams=(*skipped_pages, *describe_trailing_media(path)),
        first_frame=first_frame,
        page_indices=page_indices,
        tiff_directories=directories,
        white_level=white_level,
    )


class _PageDecoder(ExitStack):
    """Decodes pages to 8-bit RGB. Unless it is given an open `image`, it opens `path` on first use."""

    def __init__(
        self,
        path: Path,
        directories: Sequence[tiff.Directory],
        white_level: float,
        image: Image.Image | None = None,
    ) -> None:
        super().__init__()
        self._path, self._directories, self._white_level, self._image = path, directories, white_level, image

    def decode_page(self, page_index: int) -> Image.Image:
        if self._directories and tiff.has_wide_samples(directory := self._directories[page_index]):
            samples = tiff.read_wide_samples(self._path, directory, page_index)
            return tiff.scale_to_rgb(samples, directory, self._white_level)
        if self._image is None:
            if (image := open_image(self._path)) is None:
                raise OSError(f"page {page_index + 1} cannot be opened")
            self._image = self.enter_context(image)
        return decode_page(self._path, self._image, page_index)


def _list_pages(
    path: Path, image: Image.Image | None, directories: Sequence[tiff.Directory]
) -> list[tuple[Size, bool]]:
    """Return the size of each page, and whether the file flags it as auxiliary."""
    if directories or image is None:
        return [
            (tiff.get_page_size(directory), tiff.is_auxiliary_page(directory)) for directory in directories
        ]
    if image.format != "HEIF":
        return [(image.size, False)]
    pages = []
    for page_index in range(getattr(image, "n_frames", 1)):
        with guard_pillow_call(path):
            image.seek(page_index)
        pages.append((image.size, False))
    return pages


def _select_pages(pages: Sequence[tuple[Size, bool]]) -> tuple[tuple[int, ...], list[str]]:
    """Return the indices of the pages that are frames, and a description of each of the others."""
    areas = [0 if is_auxiliary else width * height for (width, height), is_auxiliary in pages]
    max_thumbnail_area = MAX_THUMBNAIL_AREA_FRACTION * max(areas)
    selected = {index for index, area in enumerate(areas) if area > max_thumbnail_area} or {0}
    return tuple(sorted(selected)), [
        f"page {index + 1} ({width}×{height}, thumbnail or mask)"
        if width
        else f"page {index + 1} and any later pages (missing or corrupt directory)"
        for index, ((width, height), _) in enumerate(pages)
        if index not in selected
    ]


def _render_page(page: Image.Image, size: Size) -> np.ndarray:
    return np.array(page.resize(size, Image.Resampling.BICUBIC))
