"""Colour matrices that swscale does not convert."""

from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter
from PIL import Image

from forensictool.errors import InputError
from forensictool.media import color
from forensictool.media.opening import is_media, open_clip

BAR_COLORS = np.array(
    [(200, 30, 30), (30, 200, 30), (30, 30, 200), (220, 170, 130), (128, 128, 128), (20, 20, 20)]
)
HDR_INPUT = "tin=bt709:pin=bt709:min=gbr:rin=pc:p=bt2020:npl=203"


def encode_color_bars(run_ffmpeg, name, zscale_options, pixel_format, tags):
    Image.fromarray(BAR_COLORS[None].astype(np.uint8)).resize((192, 32), Image.Resampling.NEAREST).save(
        f"{name}.png"
    )
    filters = f"format=gbrp,zscale={zscale_options},format={pixel_format}"
    run_ffmpeg("-i", f"{name}.png", "-vf", filters, "-qp", 0, *tags.split(), name)
    return BAR_COLORS


def read_color_bars(name):
    with open_clip(Path(name)) as clip:
        return next(clip.read_frames([0])).render(clip.size)[16, 16::32].astype(int)


@pytest.mark.parametrize(
    ("matrix", "color_range", "pixel_format"),
    [
        ("ycgco", "tv", "yuv420p"),
        ("ycgco", "pc", "yuv444p"),
        ("ycgco", "pc", "yuv420p10le"),
    ],
)
def test_sdr_color_matrix_decodes_to_the_source_colors(matrix, color_range, pixel_format, run_ffmpeg):
    options = f"tin=bt2020-10:t=bt2020-10:pin=bt2020:p=bt2020:m={matrix}:r={color_range}"
    tags = f"-colorspace {matrix} -color_range {color_range}"

    expected = encode_color_bars(run_ffmpeg, "clip.mp4", options, pixel_format, tags)

    assert read_color_bars("clip.mp4") == pytest.approx(expected.astype(int), abs=3)


def test_constant_luminance_decodes_to_the_source_colors(run_ffmpeg):
    options = "tin=linear:t=bt2020-10:pin=bt2020:p=bt2020:m=bt2020c:r=tv"
    linear = encode_color_bars(run_ffmpeg, "clip.mp4", options, "yuv444p10le", "-colorspace bt2020c") / 255

    assert read_color_bars("clip.mp4") == pytest.approx(255 * (1.0993 * linear**0.45 - 0.0993), abs=3)


def test_pq_ictcp_decodes_to_the_same_colors_as_ycbcr(run_ffmpeg):
    for matrix in ("ictcp", "bt2020nc"):
        tags = f"-colorspace {matrix} -color_primaries bt2020 -color_trc smpte2084"
        encode_color_bars(
            run_ffmpeg, f"{matrix}.mp4", f"{HDR_INPUT}:t=smpte2084:m={matrix}:r=tv", "yuv444p10le", tags
        )

    assert read_color_bars("ictcp.mp4") == pytest.approx(read_color_bars("bt2020nc.mp4"), abs=6)


def test_hlg_ictcp_decodes_to_the_same_colors_as_rgb():
    # zscale applies the HLG system gamma to LMS, so the forward transform of ITU-R BT.2100 is computed here.
    linear_rgb = (BAR_COLORS / 255) ** 2 / 12  # the HLG curve is a square root up to 1/12
    rgb_to_lms = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
    lms_to_ictcp = np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096
    ictcp = np.sqrt(3 * linear_rgb @ rgb_to_lms.T) @ lms_to_ictcp.T
    ictcp_frame = av.VideoFrame.from_ndarray(
        np.rint(256 * (ictcp * [219, 224, 224] + [16, 128, 128])).astype(np.uint16)[None],
        "yuv444p16le",
        channel_last=True,
    )
    rgb_frame = av.VideoFrame.from_ndarray(
        (65535 * np.sqrt(3 * linear_rgb)).astype(np.uint16)[None], "rgb48le"
    )
    ictcp_frame.color_trc = rgb_frame.color_trc = color.HLG

    actual = color.convert_to_rgb(ictcp_frame, (6, 1), VideoReformatter(), color.ICTCP)

    expected = color.convert_to_rgb(rgb_frame, (6, 1), VideoReformatter(), None)
    assert actual.astype(int) == pytest.approx(expected.astype(int), abs=1)


def encode_with_matrix_tag(run_ffmpeg, matrix):
    source = "color=0xc81e1e:192x32:d=0.04"
    run_ffmpeg(
        "-f", "lavfi", "-i", source, "-bsf:v", f"h264_metadata=matrix_coefficients={matrix}", "clip.h264"
    )
    return Path("clip.h264")


@pytest.mark.parametrize("matrix", [11, 12, 13, 15, 16, 17])
def test_unsupported_color_matrix_raises_a_specific_error(matrix, run_ffmpeg):
    path = encode_with_matrix_tag(run_ffmpeg, matrix)

    with pytest.raises(InputError, match=rf"clip.h264: .*value {matrix}\b") as raised:
        open_clip(path)

    assert raised.value.code == "unsupported"
    assert is_media(path)


def test_reserved_color_matrix_is_treated_as_unspecified(run_ffmpeg):
    assert read_color_bars(encode_with_matrix_tag(run_ffmpeg, 3))[0] == pytest.approx([200, 30, 30], abs=3)
