"""TIFF page directories, and the floating-point and 32-bit pages that Pillow cannot decode correctly."""

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from forensictool.errors import InputError
from forensictool.media.clip import Size, check_frame_size
from forensictool.media.pillow_images import flatten_to_rgb
from forensictool.media.watchdog import register_decoder_call

type Directory = Mapping[int, Any]  # the tags of one page

_Tag = ExifTags.Base
REPORTED_TAGS = (_Tag.Make, _Tag.Model, _Tag.Software, _Tag.DateTime)  # EXIF uses the same numbers
_READ_TAGS = (
    *REPORTED_TAGS,
    _Tag.NewSubfileType,
    _Tag.ImageWidth,
    _Tag.ImageLength,
    _Tag.BitsPerSample,
    _Tag.PhotometricInterpretation,
    _Tag.SamplesPerPixel,
    _Tag.PlanarConfiguration,
    _Tag.SampleFormat,
)
_REDUCED_OR_MASK = 0b101  # NewSubfileType bits
_WHITE_IS_ZERO = 0
_SEPARATE_PLANES = 2
_FLOAT_FORMAT = 3
_MAX_FLOAT_OVERSHOOT = 4  # highlights above white are clipped; they do not change the scale


def read_directories(path: Path) -> list[Directory]:
    """Return the tags of each page of `path`, or an empty list if it is not a TIFF.

    If the chain of directories is broken, the last entry has no tags.
    """
    directories: dict[int, Directory] = {}
    with path.open("rb") as file:
        header = file.read(16)
        if not header.startswith(tuple(PREFIXES)):
            return []
        header = header if 43 in header[2:4] else header[:8]  # BigTIFF has the longer header
        try:
            offset = ImageFileDirectory_v2(header).next
        except struct.error:
            return []
        while offset and offset not in directories:
            directory = ImageFileDirectory_v2(header)
            if offset < path.stat().st_size:
                file.seek(offset)
                directory.load(file)
            if not all(isinstance(directory.get(tag), int) for tag in (_Tag.ImageWidth, _Tag.ImageLength)):
                return [*directories.values(), {}]
            directories[offset] = {tag: directory[tag] for tag in _READ_TAGS if tag in directory}
            offset = directory.next
    return list(directories.values())


def get_page_size(directory: Directory) -> Size:
    return directory.get(_Tag.ImageWidth, 0), directory.get(_Tag.ImageLength, 0)


def is_auxiliary_page(directory: Directory) -> bool:
    """Return whether the page is flagged as a reduced-resolution copy or a transparency mask."""
    subfile_type = directory.get(_Tag.NewSubfileType)
    return isinstance(subfile_type, int) and bool(subfile_type & _REDUCED_OR_MASK)


def has_wide_samples(directory: Directory) -> bool:
    """Return whether the page has floating-point samples, or integers of 32 bits or more."""
    is_float = _FLOAT_FORMAT in directory.get(_Tag.SampleFormat, ())
    return is_float or max(directory.get(_Tag.BitsPerSample, (1,))) >= 32


def read_wide_samples(path: Path, directory: Directory, page_index: int) -> np.ndarray:
    """Return a page as (height, width, channel_count) unscaled samples, in display orientation."""
    check_frame_size(path, get_page_size(directory))
    is_planar = directory.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES
    pages: Iterable[np.ndarray] = ()
    if not is_planar or directory.get(_Tag.SamplesPerPixel, 1) == 1:
        with register_decoder_call():
            data = np.memmap(path, np.uint8, "r")
            pages = cv2.imdecodemulti(data, cv2.IMREAD_UNCHANGED, range=(page_index, page_index + 1))[1]
    for page in pages:
        samples = np.atleast_3d(np.nan_to_num(page, posinf=0, neginf=0))
        if samples.itemsize >= 4:
            return samples[..., [2, 1, 0, 3][: samples.shape[2]]] if samples.shape[2] >= 3 else samples
    raise InputError(
        "unsupported",
        f"{path}: page {page_index + 1}, with {'planar ' * is_planar}{directory.get(_Tag.BitsPerSample)}-bit "
        "samples, cannot be decoded. Analyse a copy saved with 16-bit integer samples.",
    )


def infer_white_level(samples: np.ndarray) -> float:
    """Return the smallest conventional full scale that holds `samples`. TIFF does not declare one."""
    peak = float(samples[..., :3].max())
    if samples.dtype.kind == "f":
        return next((level for level in (1, 255, 65535) if peak <= _MAX_FLOAT_OVERSHOOT * level), peak)
    return next(level for level in (255, 65535, np.iinfo(samples.dtype).max) if peak <= level)


def scale_to_rgb(samples: np.ndarray, directory: Directory, white_level: float) -> Image.Image:
    """Map `samples` from 0 to `white_level` onto 8-bit RGB."""
    pixels = np.rint((samples.astype(np.float32) * (255 / white_level)).clip(0, 255)).astype(np.uint8)
    if directory.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        pixels = 255 - pixels
    return flatten_to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
