"""Pairs of recordings of one scene: the same moment, or a hard negative.

Frames are (T, H, W) uint8 luma at `FRAME_RATE`, because verification reads nothing else.
"""

import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

FRAME_RATE = 25
_MIN_GAP_FRAMES = 20  # between an original and a later moment


class Scene(NamedTuple):
    """An excerpt, an original that contains it from `start_index`, and another recording that does not."""

    excerpt: np.ndarray
    original: np.ndarray | None  # None if no copy of this scene could be told from the hard negative
    start_index: int
    hard_negative: np.ndarray | None


# The arguments are the generator, the excerpt's frame count, a video, and other takes of its scene.
type SceneFactory = Callable[[np.random.Generator, int, np.ndarray, Sequence[np.ndarray]], Scene]


def draw_text(frame: np.ndarray, text: str, origin: Sequence[float], height: float, intensity: int) -> None:
    """Draw `text` into `frame`. `origin` is its bottom left (x, y) and `height` its size, in pixels."""
    position = round(origin[0]), round(origin[1])
    cv2.putText(frame, text, position, 0, height / 22, intensity, max(1, round(height / 9)), cv2.LINE_AA)


def sample_words(rng: np.random.Generator, word_count: int) -> str:
    letters = list(string.ascii_lowercase)
    return " ".join("".join(rng.choice(letters, rng.integers(2, 8))) for _ in range(word_count)).capitalize()


def sample_later_moment(
    rng: np.random.Generator, frame_count: int, video: np.ndarray, takes: Sequence[np.ndarray]
) -> Scene:
    """The hard negative is another take if there is one, or else the longer remainder of `video`."""
    frame_count = min(frame_count, len(video) if takes else max(1, (len(video) - _MIN_GAP_FRAMES) // 2))
    start = int(rng.integers(len(video) - frame_count + 1))
    stop = start + frame_count
    before, after = video[: max(0, start - _MIN_GAP_FRAMES)], video[stop + _MIN_GAP_FRAMES :]
    other = max(before[-300:], after[:300], key=len)
    if takes and (len(other) < frame_count + FRAME_RATE or rng.random() < 0.5):
        other = takes[int(rng.integers(len(takes)))][:300]
    first = max(0, start - int(rng.integers(60)))
    original = video[first : stop + int(rng.integers(60))]
    return Scene(video[start:stop], original, start - first, other if len(other) >= 12 else None)


def sample_shared_template(
    rng: np.random.Generator, frame_count: int, video: np.ndarray, takes: Sequence[np.ndarray]
) -> Scene:
    """A later moment with the same cuts at the same times, or with the same scrolling ticker."""
    scene = sample_later_moment(rng, frame_count, video, takes)
    height, width = video.shape[1:]
    shot_length, has_ticker = int(rng.integers(12, 40)), rng.random() < 0.3
    ticker = np.full((height // 8, width), 30, np.uint8)
    draw_text(ticker, sample_words(rng, 12), (0, height / 11), height / 14, 240)
    # The cut changes the whole frame or, as when another person sits down, only its middle.
    margin = int(width * rng.choice([0, 0.3]))

    def apply_template(frames: np.ndarray, first_index: int) -> np.ndarray:
        frames = frames.copy()
        for index, frame in enumerate(frames, first_index):
            if has_ticker:
                frame[-len(ticker) :] = np.roll(ticker, -2 * index, 1)
            elif index // shot_length % 2:
                frame[:, margin : width - margin] = frame[::-1, margin : width - margin].copy()
        return frames

    assert scene.original is not None
    return Scene(
        apply_template(scene.excerpt, 0),
        apply_template(scene.original, -scene.start_index),
        scene.start_index,
        None if scene.hard_negative is None else apply_template(scene.hard_negative, 0),
    )


def warp_smoothly(
    frames: Sequence[np.ndarray], rng: np.random.Generator, amplitude: float, knot_count: int
) -> np.ndarray:
    """Return `frames` displaced by about `amplitude` pixels, smoothly in time and between the knots."""
    height, width = frames[0].shape
    frequencies, phases = rng.uniform(0.5, 7, (2, 3, knot_count, knot_count, 2))
    grid = np.ascontiguousarray(np.mgrid[:width, :height].T, np.float32)
    warped = []
    for index, frame in enumerate(frames):
        knots = amplitude * np.sin(frequencies * index / FRAME_RATE + phases).sum(0)
        positions = grid + cv2.resize(knots.astype(np.float32), (width, height))
        warped.append(cv2.remap(frame, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT))
    return np.stack(warped)


def sample_swaying_subject(
    rng: np.random.Generator, frame_count: int, video: np.ndarray, takes: Sequence[np.ndarray]
) -> Scene:
    """One frame under two random warps: takes that differ in nothing but their small motion."""
    frames = [video[rng.integers(len(video))]] * (frame_count + 40)
    amplitude, knot_count = np.exp(rng.uniform(np.log(0.3), np.log(2.5))), int(rng.integers(3, 6))
    original, other = (warp_smoothly(frames, rng, amplitude, knot_count) for _ in range(2))
    start = int(rng.integers(40))
    return Scene(original[start : start + frame_count], original, start, other)


def sample_fixed_camera(
    rng: np.random.Generator, frame_count: int, video: np.ndarray, takes: Sequence[np.ndarray]
) -> Scene:
    """A surveillance camera on two days, with sensor noise, a clock and sometimes a passer-by."""
    background = video[rng.integers(len(video))]
    height, width = background.shape
    length, start = frame_count + 40, int(rng.integers(40))
    has_clock, has_passer_by = rng.random() < 0.75, rng.random() < 0.4
    text_height, noise_std = height * rng.uniform(0.03, 0.08), rng.uniform(0, 4)
    text_x, text_y = width * rng.uniform(0, 0.4), rng.choice([1.5 * text_height, height - text_height])

    def record_day(day: int) -> np.ndarray:
        noise = noise_std * rng.standard_normal((7, height, width), np.float32)
        noisy = (background * np.float32(rng.normal(1, 0.02)) + noise).clip(0, 255).astype(np.uint8)
        frames = noisy[rng.integers(len(noisy), size=length)]
        axes, intensity = (
            (rng.uniform(0.6, 1.6) * np.array([0.05, 0.16]) * height).astype(int),
            rng.integers(256),
        )
        ends = rng.uniform(0.1, 0.9, (2, 2)) * (width, height)
        path = np.linspace(ends[0], ends[1], length).astype(int)
        for index, frame in enumerate(frames):
            if has_passer_by:
                cv2.ellipse(frame, path[index].tolist(), axes.tolist(), 0, 0, 360, int(intensity), -1)
            if has_clock:
                text = f"2026-03-{day:02} 10:41:{index // FRAME_RATE + 17}"
                frame[
                    int(text_y - 1.2 * text_height) : int(text_y) + 2,
                    int(text_x) : int(text_x + 15 * text_height),
                ] = 0
                draw_text(frame, text, (text_x, text_y), text_height, 255)
        return frames

    original, other = map(record_day, rng.choice(np.arange(1, 29), 2, replace=False).tolist())
    excerpt = original[start : start + frame_count]
    return Scene(excerpt, original if has_passer_by else None, start, other)


def sample_slides(
    rng: np.random.Generator, frame_count: int, video: np.ndarray, takes: Sequence[np.ndarray]
) -> Scene:
    """Two decks on one template, with the same timing. Some lines may be equal."""
    template = np.full((162, 288), rng.choice([250, 250, 235, 25]), np.uint8)
    text_intensity, text_height = 255 - int(template[0, 0]), rng.uniform(6, 13)
    template[: rng.integers(18, 34)] = rng.integers(40, 140)
    draw_text(template, sample_words(rng, 3), (6, 15), 11, 255)
    if rng.random() < 0.3:
        template[60:150, 190:280] = cv2.resize(video[0], (90, 90), interpolation=cv2.INTER_AREA)
    slide_length, changed_fraction = int(rng.integers(20, 60)), rng.uniform(0.2, 1)
    decks: tuple[list[np.ndarray], ...] = [], []
    for _ in range((frame_count + 40) // slide_length + 1):
        slides, line_count = (template.copy(), template.copy()), int(rng.integers(1, 5))
        for line_index in range(line_count):
            prefix = sample_words(rng, int(rng.integers(1, 3)))
            endings = [sample_words(rng, 1), sample_words(rng, 1)]
            is_changed = line_index == 0 or rng.random() < changed_fraction
            for slide, ending in zip(slides, endings if is_changed else endings[:1] * 2, strict=True):
                origin = 16, 55 + 2 * text_height * line_index
                draw_text(slide, f"{prefix} {ending}", origin, text_height, text_intensity)
        for deck, slide in zip(decks, slides, strict=True):
            deck.extend([slide] * slide_length)
    original, other = map(np.stack, decks)
    start = int(rng.integers(40))
    return Scene(original[start : start + frame_count], original, start, other)


# Each kind of scene with its probability.
SCENES: dict[str, tuple[SceneFactory, float]] = {
    "footage": (sample_later_moment, 0.7),
    "shared cuts": (sample_shared_template, 0.08),
    "swaying subject": (sample_swaying_subject, 0.08),
    "fixed camera": (sample_fixed_camera, 0.08),
    "slides": (sample_slides, 0.06),
}
