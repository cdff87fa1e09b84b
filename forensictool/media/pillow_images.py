"""Reading images with Pillow, without leaving any of its process-wide settings changed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from forensictool.errors import InputError
from forensictool.media.clip import MAX_FRAME_PIXELS, check_frame_size
from forensictool.media.watchdog import register_decoder_call

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF")
_PILLOW_PIXEL_LIMIT = 2 * MAX_FRAME_PIXELS  # the AVIF plugin accepts half of `Image.MAX_IMAGE_PIXELS`


class _PixelLimitOverride:
    """Raises `Image.MAX_IMAGE_PIXELS` while any thread is inside. Pillow has no per-call limit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._host_limit: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            if self._depth == 0:
                self._host_limit = Image.MAX_IMAGE_PIXELS
                if self._host_limit is not None:
                    Image.MAX_IMAGE_PIXELS = max(self._host_limit, _PILLOW_PIXEL_LIMIT)
            self._depth += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                Image.MAX_IMAGE_PIXELS = self._host_limit


_pixel_limit_override = _PixelLimitOverride()


@contextmanager
def guard_pillow_call(path: Path) -> Iterator[None]:
    """Apply ftool's frame size limit and stall watchdog to Pillow calls on the file at `path`."""
    try:
        with _pixel_limit_override, register_decoder_call():
            yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(
            "too-large",
            f"{path}: it is over the limit of {MAX_FRAME_PIXELS:,} pixels a frame. Analyse a smaller copy.",
        ) from error


def open_image(path: Path) -> Image.Image | None:
    """Read the header of `path`, or return None if it is not in a supported image format."""
    with guard_pillow_call(path):
        try:
            return Image.open(path, formats=_FORMATS)
        except UnidentifiedImageError:
            pass
        try:
            # Constructed directly, because `register_heif_opener` would change the host's `Image.open`.
            return pillow_heif.HeifImageFile(path) if pillow_heif.is_supported(path) else None
        except SyntaxError:
            return None


def decode_page(path: Path, image: Image.Image, page_index: int) -> Image.Image:
    """Return page `page_index` of `image` as 8-bit RGB, in display orientation."""
    with guard_pillow_call(path):
        image.seek(page_index)
        check_frame_size(path, image.size)
        page = ImageOps.exif_transpose(image)
    if page.mode.startswith("I"):  # Pillow would clip 16-bit values rather than scale them
        page = Image.fromarray((np.asarray(page) >> 8).clip(0, 255).astype(np.uint8))
    return flatten_to_rgb(page)


def flatten_to_rgb(image: Image.Image) -> Image.Image:
    """Composite `image` on white, because a viewer does not show the colours of transparent pixels."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
