"""Synthetic text for the localizer: captions, caption bars, watermarks, and text with changed characters."""

import string
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from forensictool.training import graphics

_FONT_NAMES = (  # shipped with Matplotlib
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "STIXGeneral",
    "cmss10",
)
_ALPHABETS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
_MIN_GLYPH_ALPHA = 0.2  # of a pixel that belongs to a mask


@dataclass(frozen=True)
class _TextStyle:
    """The appearance of one line of text in a square patch of `size` pixels."""

    size: int
    font: ImageFont.FreeTypeFont
    origin: tuple[float, float]  # (x, y) of the line's left middle, in pixels
    color: np.ndarray  # RGB
    background_color: np.ndarray  # RGB, of the outline and the bar
    outline_width: int  # pixels
    bar_opacity: float  # 0 for no bar

    def render_glyphs(self, text: str, outline_width: int = 0) -> np.ndarray:
        """Return the S×S alpha of `text`, from 0 to 1."""
        image = Image.new("L", (self.size, self.size))
        ImageDraw.Draw(image).text(self.origin, text, 255, self.font, "lm", stroke_width=outline_width)
        return np.asarray(image, np.float32) / 255

    def render_background(self, text: str) -> np.ndarray:
        """Return the S×S alpha of the bar and the outline behind `text`."""
        distance = np.abs(np.arange(self.size, dtype=np.float32) - self.origin[1])[:, None]
        bar_rows = (distance < 0.9 * self.font.size) * np.float32(self.bar_opacity)
        bar_alpha = np.broadcast_to(bar_rows, (self.size, self.size))
        if not self.outline_width:
            return bar_alpha
        return np.maximum(bar_alpha, self.render_glyphs(text, self.outline_width))

    def draw_text(self, frames: np.ndarray, text: str) -> np.ndarray:
        """Return T×S×S×3 `frames` with `text` and its background composited."""
        frames = graphics.blend_images(frames, self.background_color, self.render_background(text))
        return graphics.blend_images(frames, self.color, self.render_glyphs(text))


def add_caption(frames: np.ndarray, rng: np.random.Generator, has_bar: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return T×S×S×3 `frames` with a line of text, on a solid or translucent bar, and its S×S mask."""
    style, text = _sample_style(frames.shape[1], rng, has_bar), _sample_text(rng)
    alpha = np.maximum(style.render_glyphs(text), style.render_background(text))
    return style.draw_text(frames, text), _close_glyph_mask(alpha)


def add_watermark(frames: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return T×S×S×3 `frames` with translucent text or a translucent logo, and its S×S mask."""
    size = frames.shape[1]
    style = _sample_style(size, rng, has_bar=False)
    alpha = style.render_glyphs(_sample_text(rng))
    if rng.random() < 0.3:
        alpha = graphics.render_random_shape(size, rng, rng.uniform(6, 35)) * (1 - alpha)
    elif rng.random() < 0.25:
        rotation = cv2.getRotationMatrix2D((size / 2, size / 2), rng.uniform(-45, 45), 1)
        alpha = cv2.warpAffine(alpha, rotation, (size, size))
    opacity = float(rng.uniform(0.12, 0.65))
    return graphics.blend_images(frames, style.color, opacity * alpha), _close_glyph_mask(alpha)


def change_text(frames: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw two lines of text that differ in one character on T×S×S×3 `frames`.

    Returns both stacks and the S×S mask, which is the bounding box of the pixels that differ.
    """
    size = frames.shape[1]
    style, text = _sample_style(size, rng, has_bar=rng.random() < 0.5), _sample_text(rng)
    visible_indices = [
        index
        for index, character in enumerate(text)
        if character != " " and 0 <= style.origin[0] + style.font.getlength(text[:index]) < 0.85 * size
    ]
    index = rng.choice(visible_indices or [0])
    alphabet = next(alphabet for alphabet in _ALPHABETS if text[index] in alphabet)
    changed_text = text[:index] + rng.choice(list(alphabet.replace(text[index], ""))) + text[index + 1 :]
    difference = np.abs(style.render_glyphs(changed_text) - style.render_glyphs(text))
    left, top, width, height = cv2.boundingRect((difference > _MIN_GLYPH_ALPHA).astype(np.uint8))
    mask = np.zeros((size, size), np.float32)
    mask[top : top + height, left : left + width] = 1
    return style.draw_text(frames, changed_text), style.draw_text(frames, text), mask


def _sample_text(rng: np.random.Generator) -> str:
    alphabets = (_ALPHABETS[index] for index in rng.choice(3, rng.integers(1, 6), p=[0.5, 0.3, 0.2]))
    return " ".join("".join(rng.choice(list(alphabet), rng.integers(2, 7))) for alphabet in alphabets)


def _sample_style(size: int, rng: np.random.Generator, has_bar: bool) -> _TextStyle:
    font_size = round(np.exp(rng.uniform(np.log(7), np.log(56))))
    light_color = rng.integers(130, 256, 3) if rng.random() < 0.35 else np.full(3, 255)
    dark_color = rng.integers(0, 150, 3) * (rng.random() < 0.5)
    color, background_color = (light_color, dark_color) if rng.random() < 0.75 else (dark_color, light_color)
    return _TextStyle(
        size,
        _load_font(rng.choice(_FONT_NAMES), font_size),
        (rng.uniform(-0.05, 0.55) * size, rng.uniform(0.12, 0.88) * size),
        color.astype(np.float32),
        background_color.astype(np.float32),
        outline_width=max(1, font_size // 14) if not has_bar and rng.random() < 0.4 else 0,
        bar_opacity=min(1.0, float(rng.uniform(0.3, 1.6))) if has_bar else 0.0,
    )


@lru_cache(512)
def _load_font(name: str, font_size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), font_size)


def _close_glyph_mask(alpha: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx((alpha > _MIN_GLYPH_ALPHA).astype(np.float32), cv2.MORPH_CLOSE, np.ones((7, 7)))
