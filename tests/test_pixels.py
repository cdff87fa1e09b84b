"""Small, brief and graphic changes, and the noise that must not pass for them."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont
from synthetic_case import animate_image, load_sample_image, write_video

import forensictool
from forensictool.analyses.context import JobContext
from forensictool.analyses.localize import LocalizeJob
from forensictool.localization import segmentation
from forensictool.localization.classification import classify_graphic
from forensictool.localization.masks import resize_mask
from forensictool.localization.native import NativePair
from forensictool.localization.residual import measure_residuals, smooth_pair
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.metrics import compute_iou

FRAME_COUNT = 12
RED = 170, 20, 30, 255


def draw_text(frame, text, position, font_size=22, fill="white", plate=None, outline_width=0):
    """Return `frame` with `text` at `position`, over the RGBA rectangle `plate`: (corners, color)."""
    layer = Image.new("RGBA", frame.shape[1::-1])
    draw = ImageDraw.Draw(layer)
    if plate:
        draw.rectangle(*plate)
    font = ImageFont.truetype(findfont("DejaVu Sans"), font_size)
    draw.text(position, text, fill, font, stroke_width=outline_width, stroke_fill="black")
    return np.array(Image.alpha_composite(Image.fromarray(frame).convert("RGBA"), layer).convert("RGB"))


def draw_sign(frame, text):
    return draw_text(frame, text, (150, 160), plate=((135, 148, 330, 198), RED))


def draw_logo(frame):
    disc = cv2.circle(frame.copy(), (430, 50), 26, (20, 90, 220), -1, cv2.LINE_AA)
    return cv2.fillPoly(disc, [np.array([[421, 38], [421, 62], [443, 50]])], (255, 255, 255), cv2.LINE_AA)


def paste_patch(frame, name="astronaut"):
    pasted = frame.copy()
    pasted[120:170, 200:250] = load_sample_image(name)[60:260:4, 140:340:4]
    return pasted


def compress_image(rgb, quality=80):
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


def localize_frames(suspect_frames, original_frames, crf=23, **options):
    suspect = write_video(Path("suspect.mp4"), suspect_frames, crf)
    result = forensictool.localize(suspect, write_video(Path("original.mp4"), original_frames, 18), **options)
    assert not result.error
    return result


def contains_point(box, x, y):
    return box.x <= x <= box.x + box.width and box.y <= y <= box.y + box.height


def measure_peak_ratio(suspects, references):
    pairs = [smooth_pair(*images, None) for images in zip(suspects, references, strict=True)]
    residuals = measure_residuals(pairs, THRESHOLDS.min_luma_noise)
    return max((spot.noise_ratio for residual in residuals for spot in residual.spots), default=0)


@pytest.fixture(scope="module")
def scene_frames():
    return animate_image(load_sample_image("coffee"), FRAME_COUNT / 25)


@pytest.mark.parametrize(("scale", "crf"), [(1, 23), (2 / 3, 30)], ids=["same size", "reposted"])
def test_changed_digit_in_22_pixel_type_at_1080p_is_altered_and_masked(scale, crf, scene_frames):
    def render_frames(text):
        frames = (np.pad(frame, ((360, 360), (720, 720), (0, 0)), "symmetric") for frame in scene_frames[:8])
        return [draw_text(frame, text, (900, 600), plate=((890, 592, 1030, 634), RED)) for frame in frames]

    suspect_frames = [
        cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for frame in render_frames("73 DEAD")
    ]

    result = localize_frames(suspect_frames, render_frames("13 DEAD"), crf, masks="masks")

    [region] = result.regions
    mask = cv2.imread("masks/000004.png", cv2.IMREAD_GRAYSCALE)
    assert (result.outcome, region.kind, mask.shape) == ("altered", "other", suspect_frames[0].shape[:2])
    assert contains_point(region.box, 907 * scale, 612 * scale)
    assert 0 < np.count_nonzero(mask) < (50 * scale) ** 2


def test_change_in_one_frame_is_altered_in_that_frame_only(scene_frames):
    forged = scene_frames.copy()
    forged[9] = paste_patch(forged[9])

    result = localize_frames(forged, scene_frames)

    assert result.outcome == "altered"
    assert [(region.kind, region.suspect_frames) for region in result.regions] == [("other", (9, 9))]


def test_small_change_of_color_alone_is_altered(scene_frames):
    def draw_lamp(color):
        return [cv2.circle(frame.copy(), (90, 70), 5, color, -1) for frame in scene_frames]

    result = localize_frames(draw_lamp((0, 130, 0)), draw_lamp((255, 0, 0)))

    assert result.outcome == "altered"
    assert contains_point(result.regions[0].box, 90, 70)


def test_heavy_compression_of_grain_gives_no_region(scene_frames):
    grainy = (scene_frames + np.random.default_rng(0).normal(0, 12, scene_frames.shape)).clip(0, 255)

    assert localize_frames(grainy.astype(np.uint8), scene_frames, crf=38).regions == ()


@pytest.mark.parametrize(("text", "expected_kinds"), [("", []), ("Watch until the end", ["overlay"])])
def test_blurred_padding_is_no_region_but_a_caption_on_it_is(text, expected_kinds, scene_frames):
    def pad_frame(frame):
        padded = cv2.GaussianBlur(cv2.resize(frame, (480, 560)), (0, 0), 12)
        padded[100:460] = frame
        return draw_text(padded, text, (90, 30), 28, outline_width=1)

    result = localize_frames(map(pad_frame, scene_frames), scene_frames)

    assert [region.kind for region in result.regions] == expected_kinds


def test_removal_is_masked_where_it_leaves_pixels_unchanged(scene_frames):
    expected_mask = cv2.circle(np.zeros(scene_frames.shape[1:3], np.uint8), (330, 230), 55, 1, -1)
    forged = [cv2.inpaint(frame, expected_mask, 3, cv2.INPAINT_NS) for frame in scene_frames]

    result = localize_frames(forged, scene_frames, masks="masks")

    assert [region.kind for region in result.regions] == ["other"]
    assert compute_iou(cv2.imread("masks/000003.png", cv2.IMREAD_GRAYSCALE) > 0, expected_mask > 0) > 0.88


def test_same_change_scores_lower_against_more_noise(scene_frames):
    reference = scene_frames[0, ..., 1]
    changed = cv2.circle(reference.copy(), (240, 300), 4, int(reference[300, 240]) + 60, -1)
    noise = np.random.default_rng(0).normal(0, 20, reference.shape)

    clean_ratio = measure_peak_ratio([changed], [reference])
    noisy_ratio = measure_peak_ratio([(changed + noise).clip(0, 255).astype(np.uint8)], [reference])

    assert clean_ratio > THRESHOLDS.transient_noise_ratio
    assert noisy_ratio < THRESHOLDS.noise_ratio


@pytest.mark.parametrize("distortion", ["shift", "blend", "interpolation"])
def test_local_distortion_of_one_object_is_not_a_change(distortion):
    references = [
        cv2.circle(np.full((120, 160), 60, np.uint8), (40 + 9 * index, 60), 5, 220, -1) for index in range(3)
    ]
    texture = cv2.cvtColor(load_sample_image("cat"), cv2.COLOR_RGB2GRAY)[:, :160]
    distorted = {
        "shift": cv2.warpAffine(
            references[1], np.array([[1, 0, 0.7], [0, 1, 0]]), (160, 120), borderValue=60
        ),
        "blend": cv2.addWeighted(references[1], 0.6, references[2], 0.4, 0),
        "interpolation": np.roll(references[1], 5, 1),
    }[distortion]
    suspects = references[0], distorted, references[2]

    ratio = measure_peak_ratio(
        *([np.vstack([image, texture]) for image in images] for images in (suspects, references))
    )

    assert ratio < THRESHOLDS.noise_ratio


def test_network_skips_frames_that_the_residual_explains(original_frames, monkeypatch):
    areas, segment_area = [], segmentation._segment_area

    def record_area(localizer, stack_length, pairs, area):
        areas.append(area.mean())
        return segment_area(localizer, stack_length, pairs, area)

    monkeypatch.setattr(segmentation, "_segment_area", record_area)
    original = write_video(Path("original.mp4"), original_frames[:24], 18)
    suspect = write_video(Path("suspect.mp4"), original_frames[:24], 23)

    result = LocalizeJob(suspect, original=original, store=Path(), device="cpu").compute_result(JobContext(1))

    assert result.outcome == "no-difference"
    assert 1 <= sum(areas) < 2  # of six stacks


def keep_frame(frame):
    return frame


def draw_watermark(frame):
    return draw_text(frame, "@newsclips", (20, 320), fill=(255, 255, 255, 170))


GRAPHIC_CASES = {
    "caption": (
        lambda frame: draw_text(frame, "Wait for it", (90, 280), outline_width=1),
        keep_frame,
        "overlay",
    ),
    "caption bar": (
        lambda frame: draw_text(frame, "BREAKING", (90, 290), plate=((0, 280, 480, 326), RED)),
        keep_frame,
        "overlay",
    ),
    "translucent bar": (
        lambda frame: draw_text(frame, "BREAKING", (90, 290), plate=((70, 280, 230, 326), (0, 0, 0, 150))),
        keep_frame,
        "overlay",
    ),
    "translucent watermark": (
        lambda frame: draw_text(frame, "SAMPLE", (70, 140), 80, (255, 255, 255, 90)),
        keep_frame,
        "overlay",
    ),
    "logo": (draw_logo, keep_frame, "overlay"),
    "watermark on the original": (keep_frame, draw_watermark, "original-overlay"),
    "logo on the original": (keep_frame, draw_logo, "original-overlay"),
    "sharp photograph": (paste_patch, keep_frame, "other"),
    **{
        f"sign from {old!r} to {new!r}": (
            lambda frame, new=new: draw_sign(frame, new),
            lambda frame, old=old: draw_sign(frame, old),
            "other",
        )
        for old, new in [
            ("DEAD 13", "DEAD 18"),
            ("DEAD 13", "DEAD 1300"),
            ("ROAD OPEN", "KEEP AWAY"),
            ("He is guilty", "He is innocent"),
            ("NO ENTRY", "NO"),
            ("NO ENTRY", ""),
        ]
    },
}


@pytest.mark.parametrize("scene_name", ["coffee", "cat"])
@pytest.mark.parametrize("case_name", GRAPHIC_CASES)
def test_graphic_is_named_by_which_clip_shows_it(case_name, scene_name):
    *edits, expected_kind = GRAPHIC_CASES[case_name]
    suspect, original = (edit(load_sample_image(scene_name)) for edit in edits)
    is_changed = (cv2.absdiff(suspect, original).max(2) > 10).astype(np.uint8)
    mask = cv2.dilate(cv2.morphologyEx(is_changed, cv2.MORPH_CLOSE, None, iterations=4), None) * 255

    kind = classify_graphic(NativePair(compress_image(suspect), original, None), mask)

    assert (kind or "other") == expected_kind


def test_watermark_on_the_original_is_recognized_after_a_quarter_turn():
    frames = animate_image(load_sample_image("cat"), 1)

    result = localize_frames(np.rot90(frames, 1, (1, 2)), [draw_watermark(frame) for frame in frames])

    assert [region.kind for region in result.regions] == ["original-overlay"]


def test_downscaled_mask_keeps_a_small_region():
    mask = np.zeros((1080, 1920), np.uint8)
    mask[500:502, 900:902] = 255

    assert resize_mask(mask, (512, 288)).any()


def interpolate_field(frame):
    interpolated = frame.copy()
    interpolated[1:-1:2] = cv2.addWeighted(frame[:-2:2], 0.5, frame[2::2], 0.5, 0)
    return interpolated


@pytest.mark.parametrize(("text", "outcome"), [("Cam 62", "no-difference"), ("Cam 17", "altered")])
def test_interpolated_field_is_benign_and_hides_no_changed_digits(text, outcome, scene_frames):
    def render_frames(label):
        return [draw_text(frame, label, (30, 20), 14, "yellow", outline_width=1) for frame in scene_frames]

    result = localize_frames(list(map(interpolate_field, render_frames(text))), render_frames("Cam 62"), 16)

    assert result.outcome == outcome


def test_edge_of_a_tilted_picture_in_its_padding_is_no_overlay(scene_frames):
    def tilt_and_pad(frame):
        height, width = frame.shape[:2]
        tilted = cv2.warpAffine(
            frame, cv2.getRotationMatrix2D((width / 2, height / 2), 2, 1), (width, height)
        )
        return np.pad(tilted, ((60, 60), (0, 0), (0, 0)), constant_values=200)

    assert localize_frames(list(map(tilt_and_pad, scene_frames)), scene_frames).regions == ()


def test_caption_bar_under_a_vignette_is_an_overlay(scene_frames):
    reference = scene_frames[0]
    height, width = reference.shape[:2]
    shading = (1 - 0.5 * np.linspace(-1, 1, width) ** 2)[:, None]
    barred = draw_text(
        reference, "Wait", (200, 300), 26, "black", ((0, 290, width, 339), (220, 220, 220, 255))
    )
    mask = np.zeros((height, width), np.uint8)
    mask[290:340] = 255
    images = NativePair(*((frame * shading).astype(np.uint8) for frame in (barred, reference)), None)

    assert classify_graphic(images, mask) == "overlay"


def test_caption_rewritten_on_black_bars_is_altered(scene_frames):
    height, width = scene_frames[0].shape[:2]

    def render_caption(frame, count, color):
        plate = (0, height - 60, width, height), color
        return draw_text(frame, f"Officials confirm {count} injured", (20, height - 45), plate=plate)

    barred = [render_caption(frame, 18, "black") for frame in scene_frames]
    for frame in barred:
        frame[:60] = 0

    result = localize_frames(barred, [render_caption(frame, 13, RED) for frame in scene_frames])

    assert result.outcome == "altered"
