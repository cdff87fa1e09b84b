"""The same footage in many formats, encoded by the ffmpeg program and compared with its decoding."""

import re
import struct
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from synthetic_case import FRAME_SIZE, write_video

import forensictool
from forensictool.media.opening import open_clip

TO_HDR = "zscale=tin=bt709:pin=bt709:min=170m:rin=tv:t={0}:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le"
HDR_TAGS = "-colorspace bt2020nc -color_primaries bt2020 -color_trc"
ENCODING_OPTIONS = {
    "rotated.mp4": "-vf transpose=1",
    "reflected.mp4": "-vf hflip",
    "narrow pixels.mp4": "-vf scale=320:360,setsar=3/2",
    "variable rate.mkv": r"-vf select=lt(n\,20)+not(mod(n\,2)) -fps_mode vfr",
    "late start.ts": "-c:v libx264 -output_ts_offset 114",
    "no duration.webm": "-c:v libvpx -deadline realtime -b:v 2M -live 1",
    "raw.h264": "",
    "b-frames.avi": "-c:v mpeg4 -bf 2 -q:v 2",
    "interlaced.mpg": "-vf fps=50,tinterlace=interleave_top -c:v mpeg2video -flags +ildct+ilme -q:v 2",
    "interlaced.mp4": "-vf fps=50,tinterlace=interleave_top -flags +ildct+ilme",
    "10-bit.mp4": "-pix_fmt yuv420p10le",
    "444.mp4": "-pix_fmt yuv444p",
    "full range 709.mp4": "-vf scale=out_color_matrix=bt709:out_range=pc -colorspace bt709 -color_range pc",
    "pq.mp4": f"-vf {TO_HDR.format('smpte2084')} {HDR_TAGS} smpte2084",
    "hlg.mp4": f"-vf {TO_HDR.format('arib-std-b67')} {HDR_TAGS} arib-std-b67",
}
REMUXED_NAMES = ("edit list.mp4", "cover first.mkv", "size change.h264", "absurd duration.mp4")
COVER_ART_WARNING = "Not examined: video stream 0 (mjpeg, 900×900, cover art)."


def set_display_matrix(path, matrix):
    data = bytearray(path.read_bytes())
    for offset, value in zip((44, 48, 56, 60), matrix, strict=True):
        struct.pack_into(">i", data, data.index(b"tkhd") + offset, value << 16)
    path.write_bytes(data)


@pytest.fixture(scope="module", name="variant_directory")
def encode_variants(tmp_path_factory, run_ffmpeg, original_frames):
    """Each shows seconds 1 to 2.6 of the original."""
    directory = tmp_path_factory.mktemp("variants")
    plain = write_video(directory / "plain.mp4", original_frames[25:65], 12)
    x264_options = "-preset", "veryfast", "-crf", "14"
    for name, options in ENCODING_OPTIONS.items():
        run_ffmpeg("-i", plain, *x264_options, *options.split(), directory / name)
    set_display_matrix(directory / "rotated.mp4", (0, -1, 1, 0))
    set_display_matrix(directory / "reflected.mp4", (-1, 0, 0, 1))
    run_ffmpeg(
        "-ss",
        "1",
        "-i",
        write_video(directory / "long.mp4", original_frames[:65], 12),
        "-c",
        "copy",
        directory / REMUXED_NAMES[0],
    )
    Image.new("RGB", (900, 900), "red").save(cover := directory / "cover.jpg")
    run_ffmpeg(
        "-i",
        cover,
        "-i",
        plain,
        "-map",
        "0",
        "-map",
        "1",
        "-c",
        "copy",
        "-disposition:0",
        "attached_pic",
        directory / REMUXED_NAMES[1],
    )
    run_ffmpeg("-i", plain, "-t", "0.8", *x264_options, "-bf", "0", directory / "a.h264")
    run_ffmpeg(
        "-i",
        plain,
        "-ss",
        "0.8",
        *x264_options,
        "-bf",
        "0",
        "-s",
        "400x300",
        directory / "b.h264",
    )
    (directory / REMUXED_NAMES[2]).write_bytes(
        (directory / "a.h264").read_bytes() + (directory / "b.h264").read_bytes()
    )
    data = bytearray(plain.read_bytes())
    for box in (b"mvhd", b"mdhd"):
        data[data.index(box) + 20 : data.index(box) + 24] = b"\x7f\xff\xff\xff"
    (directory / REMUXED_NAMES[3]).write_bytes(data)
    return directory


def decode_with_ffmpeg(run_ffmpeg, path, size):
    filters = (
        "bwdif=send_frame," * ("interlaced" in path.name) + f"scale={size[0]}:{size[1]},format=rgb24,showinfo"
    )
    stream = ("-map", "0:v:1") if "cover" in path.name else ()
    process = run_ffmpeg(
        "-i", path, *stream, "-vf", filters, "-fps_mode", "passthrough", "-f", "rawvideo", "-"
    )
    times_s = np.array(re.findall(rb"pts_time:(\S+)", process.stderr), float)
    return np.frombuffer(process.stdout, np.uint8).reshape(-1, *size[::-1], 3), times_s - times_s[0]


@pytest.mark.parametrize("name", [*ENCODING_OPTIONS, *REMUXED_NAMES])
def test_frames_and_times_match_the_ffmpeg_program(name, variant_directory, run_ffmpeg):
    # ffmpeg does not tone-map by default, so HDR is compared with its SDR source.
    is_hdr = name in ("pq.mp4", "hlg.mp4")
    expected, times_s = decode_with_ffmpeg(
        run_ffmpeg, variant_directory / ("plain.mp4" if is_hdr else name), FRAME_SIZE
    )

    with open_clip(variant_directory / name) as clip:
        actual = np.stack([frame.render(clip.size) for frame in clip.read_frames(range(len(clip)))])

        assert (clip.size, clip.warnings) == (FRAME_SIZE, (COVER_ART_WARNING,) if "cover" in name else ())
        assert clip.times_s == pytest.approx(times_s, abs=0.002)
        assert np.abs(actual.astype(np.int16) - expected).mean((1, 2, 3)).max() < (8 if is_hdr else 2)


def test_every_variant_traces_to_the_same_times_and_has_the_same_outcome(
    variant_directory, store_directory, original_path
):
    paths = [variant_directory / name for name in ("plain.mp4", *ENCODING_OPTIONS, *REMUXED_NAMES)]

    for traced in forensictool.trace(paths, store=store_directory):
        [segment] = traced.matches[0].segments
        assert traced.matches[0].original == original_path
        assert np.allclose([segment.suspect_s, segment.original_s], [(0, 1.6), (1, 2.6)], atol=0.1), (
            traced.file
        )
    plain, *others = forensictool.detect(paths, frames=1)
    for result in others:
        tolerance = 0.25 if result.file.stem in ("pq", "hlg") else 0.1  # converting to HDR blurs colours
        assert (result.outcome, result.score) == (plain.outcome, pytest.approx(plain.score, abs=tolerance))


def test_two_frame_gif_is_read_as_video(original_frames):
    first, second = map(Image.fromarray, original_frames[[0, 50]])
    first.save("two.gif", append_images=[second], duration=500)

    with open_clip(Path("two.gif")) as clip:
        assert (clip.times_s.tolist(), clip.duration_s) == ([0, 0.5], 1)


def add_exif_rotation(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


@pytest.mark.parametrize(
    ("name", "convert_image"),
    [
        ("rotated.jpg", add_exif_rotation),
        ("photo.heic", lambda image: (pillow_heif.from_pillow(image), {"quality": 90})),
        ("photo.avif", lambda image: (image, {"quality": 90, "speed": 10})),
        ("cmyk.jpg", lambda image: (image.convert("CMYK"), {})),
        ("grey.png", lambda image: (image.convert("L"), {})),
        ("16-bit.png", lambda image: (Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257), {})),
    ],
)
def test_each_image_format_decodes_to_the_same_frame(
    name, convert_image, original_frames, store_directory, original_path
):
    image, options = convert_image(source := Image.fromarray(original_frames[50]))
    image.save(name, **options)

    with open_clip(Path(name)) as clip:
        actual = Image.fromarray(next(clip.read_frames([0])).render(clip.size))
    [match] = forensictool.trace(name, store=store_directory)[0].matches

    assert np.abs(np.asarray(actual.convert("L"), int) - source.convert("L")).mean() < 4
    assert (match.original, match.segments[0].original_s[0]) == (original_path, pytest.approx(2, abs=0.15))
