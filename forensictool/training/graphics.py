"""Random captions and shapes to composite onto training frames."""

import string

import cv2
import numpy as np


def render_random_caption(
    shape: tuple[int, ...], rng: np.random.Generator, text_height: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the H×W×3 RGB overlay and H×W alpha of one line of text, sometimes on a banner.

    `shape` starts with (H, W), and `text_height` is in pixels.
    """
    height, width = shape[:2]
    text = "".join(rng.choice(list(string.ascii_letters + " " * 10), rng.integers(3, 24)))
    font, scale = int(rng.integers(5)), text_height / 22
    thickness = max(1, round(text_height / rng.uniform(6, 14)))
    x, y = int(rng.uniform(-0.2, 0.6) * width), int(rng.uniform(0.1, 1) * height)
    glyph_mask = np.zeros((height, width), np.uint8)
    cv2.putText(glyph_mask, text, (x, y), font, scale, 255, thickness, cv2.LINE_AA)
    text_color = rng.integers(0, 256, 3) if rng.random() < 0.4 else np.full(3, 255)
    text_alpha = glyph_mask.astype(np.float32) / 255
    if rng.random() < 0.5 or not glyph_mask.any():
        return np.broadcast_to(text_color, (height, width, 3)).astype(np.uint8), text_alpha
    left, top, banner_width, banner_height = cv2.boundingRect(
        cv2.dilate(glyph_mask, np.ones((5, 5), np.uint8))
    )
    banner_alpha = np.zeros((height, width), np.float32)
    banner_alpha[top : top + banner_height, left : left + banner_width] = rng.choice([0.6, 1.0])
    banner_color = rng.integers(0, 256, 3) * (rng.random() < 0.5)
    overlay = (banner_color + (text_color - banner_color) * text_alpha[..., None]).astype(np.uint8)
    return overlay, np.maximum(banner_alpha, text_alpha)


def render_random_shape(size: int, rng: np.random.Generator, radius: float) -> np.ndarray:
    """Return the `size`×`size` binary mask of a polygon, ellipse or blob; `radius` is in pixels."""
    selector = rng.random()
    vertex_count = int(rng.choice([4, 4, 5, 6])) if selector < 0.3 else 40
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + np.pi / 4
    harmonics = sum(
        rng.uniform(0, 0.5 / frequency) * np.sin(frequency * angles + rng.uniform(0, 7))
        for frequency in range(2, 8)
    )
    radii = radius * (1 + harmonics * (selector > 0.5)) * np.exp(rng.uniform(-0.5, 0.5, (2, 1)))
    vertices = (radii * [np.cos(angles), np.sin(angles)]).T + rng.uniform(0.1, 0.9, 2) * size
    mask = cv2.fillPoly(np.zeros((size, size), np.uint8), [vertices.round().astype(np.int32)], 1)
    return mask.astype(np.float32)


def blend_images(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Alpha-composite …×H×W×3 images to uint8. `alpha` is …×H×W, from 0 to 1; all three broadcast."""
    return (background + (foreground.astype(np.float32) - background) * alpha[..., None] + 0.5).astype(
        np.uint8
    )
