"""Each benign conversion is explained by the reference frame, and no edit is."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from synthetic_case import FRAME_RATE, animate_image, load_sample_image, swap_face, write_video

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment, LinearSubsegment
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.localization.color_model import IDENTITY_COLORS
from forensictool.localization.frame_pairs import FramePairReader
from forensictool.localization.padding import Padding, find_padding
from forensictool.localization.photometric import match_photometry
from forensictool.media.opening import open_clip
from forensictool.media.proxy import ProxyVideo

SIZE = 640, 480  # larger than the working size
FRAME_COUNT = 8
MAX_BENIGN_RESIDUAL = 12  # intensity, averaged over 7×7 pixels
MIN_EDIT_RESIDUAL = 30
EDIT_BOXES = {  # left, top, right, bottom
    "face": (260, 200, 400, 360),
    "digit": (130, 375, 175, 415),
    "object": (495, 115, 545, 165),
}
BLENDING = "framerate=30:interp_start=0:interp_end=255:scene=100"
CROP = geometry.make_crop_transform(0.1, 0.1, 0.8, 0.8)
CONVERSIONS = {  # the ffmpeg filters, and an approximate transform if it is not the identity
    "blending": (BLENDING, None),
    "telecine": ("telecine", None),
    "telecine after dropped frames": ("fps=20,telecine=bottom", None),
    "telecine after scaling": ("scale=560:420,telecine", None),
    "telecine before scaling": ("telecine,scale=560:420", None),
    "deinterlacing": ("yadif", None),
    "zoom": ("zoompan=z=1+on/150:x=(iw-iw/zoom)/2:y=(ih-ih/zoom)/2:d=1:s=640x480", None),
    "stabilization": ("crop=512:384:64+8*sin(2*n):48+6*sin(3*n)", CROP),
    "lens correction": ("lenscorrection=k1=-0.12:k2=0.02:i=bilinear", None),
    "crop in solid padding": ("crop=640:380,pad=640:480:-1:-1", None),
    "crop in blurred padding": (
        "split[a][b];[a]gblur=20,hflip[c];[b]crop=400:480[d];[c][d]overlay=120",
        None,
    ),
    "mirror": ("hflip", geometry.MIRROR),
    "fade": ("fade=out:1:8", None),
    "vignette": ("vignette=0.8", None),
    "off-center vignette and gamma": ("eq=gamma=1.5,vignette=0.7,crop=512:384:64:48", CROP),
    "hue and saturation": ("hue=h=140:s=1.3", None),
    "grayscale": ("hue=s=0", None),
    "curves before blending": (f"curves=preset=strong_contrast,{BLENDING}", None),
    "sharpening": ("unsharp=5:5:1.5", None),
    "blur": ("gblur=2.5", None),
    "grain": ("noise=c0s=10:c0f=t", None),
}


def draw_scene(is_edited):
    """Return a portrait in motion with a fast ball, a number and a small object."""
    portrait = load_sample_image("admiral")
    frames = []
    for index, frame in enumerate(
        animate_image(swap_face(portrait) if is_edited else portrait, FRAME_COUNT / FRAME_RATE)
    ):
        frame = cv2.resize(frame, SIZE, interpolation=cv2.INTER_CUBIC)
        cv2.circle(frame, (70 + 14 * index, 90 + index**2 // 2), 22, (200, 180, 90), -1, cv2.LINE_AA)
        cv2.rectangle(frame, (110, 372), (210, 418), (40, 40, 40), -1)
        cv2.putText(frame, "73" if is_edited else "13", (135, 408), 0, 1.2, (220, 220, 220), 3, cv2.LINE_AA)
        cv2.rectangle(frame, (485, 105), (555, 175), (150, 150, 150), -1)
        if not is_edited:
            cv2.circle(frame, (520, 140), 14, (150, 30, 30), -1, cv2.LINE_AA)
        frames.append(cv2.GaussianBlur(frame, (0, 0), 0.7))
    return frames


@pytest.fixture(scope="module")
def scene_paths(tmp_path_factory):
    """The paths of the original and of its edited copy."""
    directory = tmp_path_factory.mktemp("reference")
    return [write_video(directory / f"{index}.mp4", draw_scene(bool(index)), 12) for index in range(2)]


@pytest.fixture
def convert_video(run_ffmpeg):
    def encode_video(path, filters, name="suspect.mp4", *options):
        encoder = ["-c:v", "libx264", "-preset", "ultrafast", "-crf", "14", "-threads", "1"]
        run_ffmpeg("-i", path, "-vf", f"{filters},format=yuv420p", *encoder, *options, name)
        return Path(name)

    return encode_video


def read_pairs(suspect_path, original_path, transform=None, frame_offset=0):
    """Return the pairs of clips that start together, from an alignment that is `frame_offset` frames off."""
    with open_clip(suspect_path, 1) as suspect, open_clip(original_path, 1) as original:
        proxies = [
            ProxyVideo(clip.size, clip.duration_s, clip.times_s, np.arange(len(clip)), [])
            for clip in (suspect, original)
        ]
        speed = original.duration_s / suspect.duration_s
        indices = proxies[1].find_nearest_indices(suspect.times_s * speed) + frame_offset
        subsegment = LinearSubsegment(
            range(len(suspect)),
            LinearTimeMap(0, 1, 0),
            geometry.IDENTITY if transform is None else transform,
            indices.clip(0, len(original) - 1),
        )
        return list(
            FramePairReader(suspect, original, [AlignedSegment(*proxies, (subsegment,))]).read_pairs()
        )


def compute_residual(suspect, reference):
    return cv2.blur(cv2.absdiff(cv2.blur(suspect, (3, 3)), cv2.blur(reference, (3, 3))), (7, 7))


@pytest.mark.parametrize("name", CONVERSIONS)
def test_benign_conversion_leaves_no_local_residual(name, scene_paths, convert_video):
    filters, transform = CONVERSIONS[name]

    pairs = read_pairs(convert_video(scene_paths[0], filters), scene_paths[0], transform)

    assert all(pair.is_explained for pair in pairs)
    assert max(compute_residual(*pair.render_native()[:2]).max() for pair in pairs) < MAX_BENIGN_RESIDUAL
    # Subsampled chroma adds to the residual of RGB.
    assert (
        max(compute_residual(pair.suspect, pair.original).max() for pair in pairs) < 2 * MAX_BENIGN_RESIDUAL
    )


@pytest.mark.parametrize(
    "name",
    [
        "blending",
        "telecine",
        "zoom",
        "lens correction",
        "crop in solid padding",
        "vignette",
        "hue and saturation",
        "curves before blending",
        "sharpening",
    ],
)
def test_local_edits_survive_the_model_of_a_conversion(name, scene_paths, convert_video):
    filters, transform = CONVERSIONS[name]

    pairs = read_pairs(convert_video(scene_paths[1], filters), scene_paths[0], transform)

    for pair in pairs:
        residual = compute_residual(*pair.render_native()[:2])
        peaks = [residual[top:bottom, left:right].max() for left, top, right, bottom in EDIT_BOXES.values()]
        assert pair.is_explained
        assert min(peaks) > MIN_EDIT_RESIDUAL


@pytest.mark.parametrize("brightness", [0, 20])
@pytest.mark.parametrize("edit", ["removed", "recolored", "blurred"])
def test_edit_of_the_only_object_on_a_flat_background_is_not_imitated(edit, brightness):
    original = np.full((288, 512, 3), 180, np.uint8)
    cv2.putText(original, "42", (230, 160), 0, 1.5, (200, 20, 20), 4)
    edited = {
        "removed": np.full_like(original, 180),
        "recolored": original[..., ::-1],
        "blurred": cv2.GaussianBlur(original, (0, 0), 3),
    }[edit] + np.uint8(brightness)

    [reference] = match_photometry(original[None], edited[None], np.True_)

    assert cv2.absdiff(reference, original + np.uint8(brightness)).max() < 10


@pytest.mark.parametrize(("gain", "offset"), [(0.5, 127), (0.3, 0), (0.7, 40)])
def test_levels_of_a_slide_are_matched_although_few_pixels_are_text(gain, offset):
    slide = np.full((288, 512, 3), 255, np.uint8)
    for y in range(50, 288, 50):
        cv2.putText(slide, "Revenue rose by 12.4 percent", (30, y), 0, 0.9, (20, 20, 90), 2)
    converted = cv2.convertScaleAbs(slide, alpha=gain, beta=offset)

    [reference] = match_photometry(slide[None], converted[None], np.True_)

    assert cv2.absdiff(reference, converted).max() < 4


def test_unchanged_copy_needs_no_model_even_if_the_alignment_is_a_frame_off(scene_paths, convert_video):
    pairs = read_pairs(convert_video(scene_paths[0], "null"), scene_paths[0], frame_offset=1)

    assert [pair.explanation.mix.indices for pair in pairs] == [(index,) for index in range(FRAME_COUNT)]
    assert all(
        pair.explanation.warp.is_rigid and pair.explanation.colors is IDENTITY_COLORS for pair in pairs
    )


def test_crop_is_registered_to_a_fraction_of_a_native_pixel(scene_paths, convert_video):
    pairs = read_pairs(convert_video(scene_paths[0], "crop=512:384:66:46"), scene_paths[0], CROP)

    expected = geometry.make_crop_transform(66 / 640, 46 / 480, 0.8, 0.8)
    assert max(geometry.compute_max_displacement(pair.transform, expected) for pair in pairs) * SIZE[0] < 0.1


def test_motion_interpolated_frames_are_explained_or_marked(scene_paths, convert_video):
    pairs = read_pairs(convert_video(scene_paths[0], "minterpolate=30:search_param=16"), scene_paths[0])

    explained = [pair for pair in pairs if pair.is_explained]
    assert 0 < len(explained) < len(pairs)
    assert max(compute_residual(*pair.render_native()[:2]).max() for pair in explained) < MAX_BENIGN_RESIDUAL


@pytest.mark.parametrize(
    ("filters", "expected_indices"),
    [
        ("drawbox=t=fill:enable='between(n,4,5)'", [4, 5]),
        ("drawbox=t=fill:enable='lt(n,3)'", [3]),
        ("fade=out:2:4", []),
        ("fade=in:0:5:c=white", []),
    ],
    ids=["blanked", "blanked at the start", "faded", "faded from white"],
)
def test_blank_frames_are_explained_only_in_a_fade(filters, expected_indices, scene_paths, convert_video):
    pairs = read_pairs(convert_video(scene_paths[0], filters), scene_paths[0])

    assert [pair.frame_index for pair in pairs if not pair.is_explained] == expected_indices


def test_values_beyond_white_that_a_vignette_reveals_are_explained(scene_paths, convert_video):
    original_path = convert_video(scene_paths[0], "eq=contrast=1.3:brightness=0.2", "original.mp4")

    pairs = read_pairs(convert_video(original_path, "vignette=0.7"), original_path)

    assert max(compute_residual(*pair.render_native()[:2]).max() for pair in pairs) < MAX_BENIGN_RESIDUAL


@pytest.mark.parametrize(
    ("original_filters", "suspect_filters", "expected_size"),
    [
        ("null", "null", SIZE),
        ("null", "scale=1280:960", SIZE),
        ("null", "scale=320:240", (320, 240)),
        ("scale=800:600:out_range=full", "null", SIZE),
    ],
    ids=["equal", "upscaled", "downscaled", "full-range original"],
)
def test_native_pair_has_the_size_of_the_less_detailed_clip_in_any_thread(
    original_filters, suspect_filters, expected_size, scene_paths, convert_video
):
    original_path = convert_video(scene_paths[0], original_filters, "original.mp4")
    pairs = read_pairs(convert_video(scene_paths[0], suspect_filters), original_path)

    with ThreadPoolExecutor(2) as pool:
        native_pairs = list(pool.map(lambda pair: pair.render_native(), pairs))

    for suspect, reference, valid_mask in native_pairs:
        assert (suspect.shape[::-1], suspect.dtype, valid_mask) == (expected_size, np.uint8, None)
        assert compute_residual(suspect, reference).max() < MAX_BENIGN_RESIDUAL
    assert pairs[0].render_native(in_color=True).reference.shape == (*expected_size[::-1], 3)


def test_block_edges_of_heavy_compression_are_not_padding():
    original = np.tile(np.linspace(40, 200, 320).astype(np.uint8)[:, None], (240, 1, 3))
    blocky, padded = original.copy(), original.copy()
    blocky[80:160] += 12
    padded[:80] = padded[160:] = 0

    assert find_padding(blocky, original, Padding()) == Padding()
    assert find_padding(padded, original, Padding()).height == pytest.approx(1 / 3, abs=0.02)
