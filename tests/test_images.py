"""TIFF sample formats, and the isolation of Pillow's process-wide settings."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from forensictool.errors import InputError
from forensictool.media.opening import open_clip

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 3))


def read_frames(name):
    with open_clip(Path(name)) as clip:
        return np.stack([frame.render(clip.size) for frame in clip.read_frames(range(len(clip)))])


@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [
        ("<f4", 1),
        (">f4", 1),
        ("<f4", 255),
        ("<f8", 1),
        ("<i4", 255),
        ("<i4", 65535),
        ("<i4", 2**31 - 1),
        ("<u4", 2**32 - 1),
    ],
)
def test_float_and_32_bit_tiff_is_scaled_to_8_bits(dtype, white_level, is_gray):
    pixels = PIXELS[..., :1] if is_gray else PIXELS
    samples = (pixels * white_level / 255).astype(dtype).squeeze()
    tifffile.imwrite("image.tif", samples, photometric="minisblack" if is_gray else "rgb")

    assert np.array_equal(read_frames("image.tif")[0], np.broadcast_to(pixels, PIXELS.shape))


def test_float_tiff_pages_share_one_white_level():
    tifffile.imwrite("pages.tif", np.stack([PIXELS // 128, PIXELS]).astype("f4"), photometric="rgb")

    assert np.array_equal(read_frames("pages.tif"), [PIXELS // 128, PIXELS])


def test_float_tiff_orientation_is_applied():
    orientation = (274, "H", 1, 6, False)
    tifffile.imwrite("image.tif", (PIXELS / 255).astype("f4"), photometric="rgb", extratags=[orientation])

    assert np.array_equal(read_frames("image.tif")[0], np.rot90(PIXELS, -1))


@pytest.mark.parametrize(("dtype", "layout"), [("f2", "contig"), ("f4", "separate")])
def test_undecodable_float_tiff_raises_a_specific_error(dtype, layout):
    samples = (PIXELS / 255).astype(dtype)
    planes = np.moveaxis(samples, -1, 0) if layout == "separate" else samples
    tifffile.imwrite("image.tif", planes, photometric="rgb", planarconfig=layout)

    with pytest.raises(InputError, match="16-bit integer samples"):
        open_clip(Path("image.tif"))


def test_import_and_decoding_leave_pillow_settings_unchanged():
    Image.new("RGB", (8, 8)).save("image.png")
    script = """
from pathlib import Path
from PIL import Image
Image.init()
def get_settings():
    return Image.MAX_IMAGE_PIXELS, dict(Image.OPEN), dict(Image.SAVE), dict(Image.EXTENSION)
expected = get_settings()
from forensictool.errors import InputError
from forensictool.media.opening import open_clip
open_clip(Path("image.png"))
assert get_settings() == expected
"""

    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "gif", "bmp"])
def test_host_pixel_limit_does_not_restrict_inputs(suffix, monkeypatch):
    Image.new("RGB", (64, 48)).save(f"image.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)

    assert read_frames(f"image.{suffix}").shape == (1, 48, 64, 3)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_image_over_the_pixel_limit_is_refused_from_its_header(side):
    Image.new("L", (8, 8)).save(path := Path("image.jpg"))
    data = bytearray(path.read_bytes())
    size_offset = data.index(b"\xff\xc0") + 5
    data[size_offset : size_offset + 4] = side.to_bytes(2) * 2
    path.write_bytes(data)

    with pytest.raises(InputError, match="over the limit of 150,000,000"):
        open_clip(path)
