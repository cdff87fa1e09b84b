"""Stream selection, image sequences and container cropping."""

import io
import struct
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

import forensictool
from forensictool.media.opening import open_clip

COLORS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
RED, GREEN, BLUE = COLORS


def create_solid_images(size=(64, 48)):
    return [Image.new("RGB", size, color) for color in COLORS]


def encode_image(image, image_format="JPEG", **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def read_frames(name):
    with open_clip(Path(name)) as clip:
        return clip, np.stack(
            [frame.render(clip.size) for frame in clip.read_frames(range(len(clip)))]
        ).astype(int)


def assert_frame_colors(name, expected_colors):
    clip, actual = read_frames(name)
    assert actual.mean((1, 2)) == pytest.approx(np.array(expected_colors), abs=4)
    return clip


def format_color_source(color, size):
    return f"-f lavfi -i color=0x{bytes(color).hex()}:{size}:d=0.08"


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
@pytest.mark.parametrize("default_index", [0, 1])
def test_default_video_stream_is_read_and_the_larger_one_is_named(name, default_index, run_ffmpeg):
    sources = [format_color_source(RED, "64x48"), format_color_source(BLUE, "96x64")]
    inputs = " ".join(sources[::-1] if default_index else sources)
    dispositions = f"-disposition:{default_index} default -disposition:{1 - default_index} 0"
    run_ffmpeg(*f"{inputs} -map 0 -map 1 {dispositions} {name}".split())

    clip = assert_frame_colors(name, [RED, RED])

    assert clip.unexamined_streams == (f"video stream {1 - default_index} (h264, 96×64)",)
    [result] = forensictool.frames(name, out="frames")
    assert f"Not examined: {clip.unexamined_streams[0]}." in result.warnings


def test_largest_video_stream_is_read_when_none_is_default(run_ffmpeg):
    inputs = f"{format_color_source(RED, '64x48')} {format_color_source(BLUE, '96x64')}"
    run_ffmpeg(*f"{inputs} -map 0 -map 1 -c:v libx264 clip.ts".split())

    assert assert_frame_colors("clip.ts", [BLUE, BLUE]).unexamined_streams == (
        "video stream 0 (h264, 64×48)",
    )


def test_cover_art_flagged_as_default_is_not_selected(run_ffmpeg):
    create_solid_images((200, 200))[2].save("cover.jpg")
    options = "-map 0 -map 1 -c:v:0 copy -disposition:0 default -disposition:1 0"
    run_ffmpeg(*f"-i cover.jpg {format_color_source(RED, '64x48')} {options} clip.mkv".split())

    clip = assert_frame_colors("clip.mkv", [RED, RED])

    assert clip.unexamined_streams == ("video stream 0 (mjpeg, 200×200, cover art)",)


@pytest.mark.parametrize(("default_index", "expected_outcome"), [(1, "same"), (2, "differs")])
def test_default_audio_stream_is_compared(default_index, expected_outcome, run_ffmpeg, original_path):
    noise = "anoisesrc=d=2:seed={},volume='gt(sin({}*t),0)':eval=frame"
    genuine, dub = (f"-f lavfi -i {noise.format(seed, rate)}".split() for seed, rate in ((1, 9), (2, 4)))
    run_ffmpeg("-t", 2, "-i", original_path, *genuine, "-c:v", "copy", "original.mp4")
    options = f"-map 0 -map 1 -c:v copy -disposition:a 0 -disposition:{default_index} default"
    run_ffmpeg("-i", "original.mp4", *dub, *options.split(), "suspect.mp4")

    result = forensictool.localize("suspect.mp4", "original.mp4")

    assert result.audio.outcome == expected_outcome
    assert f"Not examined: audio stream {3 - default_index} (aac)." in result.warnings


@pytest.mark.parametrize(("image_format", "padding"), [("JPEG", b""), ("JPEG", bytes(7)), ("PNG", b"")])
def test_concatenated_images_are_read_as_video(image_format, padding):
    Path("clip.jpg").write_bytes(
        padding.join(encode_image(image, image_format) for image in create_solid_images())
    )

    assert assert_frame_colors("clip.jpg", COLORS).warnings == ()


def test_motion_jpeg_with_embedded_thumbnails_is_read_as_video():
    thumbnail = encode_image(Image.new("RGB", (8, 8)))
    Path("clip.mjpeg").write_bytes(
        b"".join(encode_image(image, comment=thumbnail) for image in create_solid_images())
    )

    assert_frame_colors("clip.mjpeg", COLORS)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_animated_avif_is_read_with_its_timestamps(mode):
    first, *others = (image.convert(mode) for image in create_solid_images())
    first.save("clip.avif", save_all=True, append_images=others, duration=[100, 200, 300])

    assert assert_frame_colors("clip.avif", COLORS).times_s == pytest.approx([0, 0.1, 0.3])


def test_heif_sequence_is_read_as_video(run_ffmpeg):
    run_ffmpeg(
        *f"{format_color_source(RED, '64x64')} -c:v libx265 -tag:v hvc1 -brand msf1 -f mp4 clip.heics".split()
    )

    assert_frame_colors("clip.heics", [RED, RED])


def test_every_image_of_a_heif_collection_is_read():
    collection = pillow_heif.HeifFile()
    for image in create_solid_images():
        collection.add_from_pillow(image)
    collection.save("burst.heic", quality=90)

    assert_frame_colors("burst.heic", COLORS)


@pytest.mark.parametrize("is_big_tiff", [False, True])
def test_every_page_of_a_tiff_is_read(is_big_tiff):
    first, *others = create_solid_images()
    first.save("pages.tif", save_all=True, append_images=others, big_tiff=is_big_tiff)

    clip = assert_frame_colors("pages.tif", COLORS)

    assert (clip.times_s.tolist(), clip.duration_s, clip.warnings) == ([0, 0.04, 0.08], 0.12, ())
    assert [frame.time_s for frame in clip.read_frames([2, 1, 2])] == [0.04, 0.08]


def test_truncated_tiff_page_is_reported_as_corrupt():
    first, *others = create_solid_images()
    Path("pages.tif").write_bytes(encode_image(first, "TIFF", save_all=True, append_images=others)[:-500])

    assert "decoding errors" in assert_frame_colors("pages.tif", [RED, GREEN]).warnings[0]


def test_tiff_pages_lost_to_truncation_are_named():
    first, *others = create_solid_images()
    Path("pages.tif").write_bytes(
        encode_image(first, "TIFF", save_all=True, append_images=others)[: len(encode_image(first, "TIFF"))]
    )

    clip = assert_frame_colors("pages.tif", [RED])

    assert clip.unexamined_streams == ("page 2 and any later pages (missing or corrupt directory)",)


@pytest.mark.parametrize(("size", "subfile_type"), [((16, 12), 0), ((48, 36), 1)])
def test_tiff_thumbnail_is_named_and_is_not_a_frame(size, subfile_type):
    with tifffile.TiffWriter("photo.tif") as writer:
        writer.write(np.asarray(Image.new("RGB", (64, 48), RED)))
        writer.write(np.asarray(Image.new("RGB", size, BLUE)), subfiletype=subfile_type)

    clip = assert_frame_colors("photo.tif", [RED])

    assert clip.unexamined_streams == (f"page 2 ({size[0]}×{size[1]}, thumbnail or mask)",)


def test_jpeg_with_mpf_images_is_one_frame():
    first, *others = create_solid_images()
    first.save("photo.jpg", "MPO", save_all=True, append_images=others)

    clip = assert_frame_colors("photo.jpg", [RED])

    assert clip.unexamined_streams == ("2 embedded JPEG images after the primary one",)


def test_motion_photo_is_one_frame(original_path):
    Path("photo.jpg").write_bytes(encode_image(create_solid_images()[0]) + original_path.read_bytes())

    assert assert_frame_colors("photo.jpg", [RED]).unexamined_streams == ("an embedded video (motion photo)",)


def write_noise_video(name, rotation_degrees=0):
    rgb = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0"})
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 64, 48, "yuv444p"
        stream.set_display_rotation(rotation_degrees)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")), *stream.encode(None)])


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_mp4_clean_aperture_is_applied_before_rotation(quarter_turns):
    write_noise_video("full.mp4")
    write_noise_video("cropped.mp4", 90 * quarter_turns)
    data = bytearray(Path("cropped.mp4").read_bytes())
    # 40×30, with its centre 5 pixels right of and 3 above the frame's.
    clap = struct.pack(">I4s8i", 40, b"clap", 40, 1, 30, 1, 5, 1, -3, 1)
    moov_offset = data.rindex(b"moov")
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = data.index(box_type, moov_offset) - 4
        struct.pack_into(">I", data, offset, int.from_bytes(data[offset : offset + 4]) + len(clap))
    offset = data.index(b"avcC", moov_offset) - 4
    Path("cropped.mp4").write_bytes(data[:offset] + clap + data[offset:])

    expected = np.rot90(read_frames("full.mp4")[1][:, 6:36, 17:57], quarter_turns, (1, 2))

    assert np.array_equal(read_frames("cropped.mp4")[1], expected)


def test_matroska_pixel_crop_is_applied():
    write_noise_video("full.mkv")
    data = Path("full.mkv").read_bytes()
    # PixelCropTop replaces the optional DisplayUnit element, which has the same length.
    display_unit, pixel_crop_top = bytes.fromhex("54b28104"), bytes.fromhex("54bb810a")
    Path("cropped.mkv").write_bytes(data.replace(display_unit, pixel_crop_top, 1))

    assert np.array_equal(read_frames("cropped.mkv")[1], read_frames("full.mkv")[1][:, 10:])
