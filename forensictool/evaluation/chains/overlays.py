"""Text and graphics added over the frame, for which the expected outcome is `overlaid`."""

from random import Random

from forensictool.evaluation.chains.edit import DrawnEdit, EditFactory, build_middle_span
from forensictool.evaluation.chains.excerpts import Excerpt
from forensictool.evaluation.chains.text import (
    MAX_CHARACTER_WIDTH,
    draw_caption_text,
    draw_handle_text,
    format_text,
)
from forensictool.records import Box, Span

_MIN_FONT_SIZE = 10  # pixels, after all conversions


def _draw_text_box(random: Random, original: Excerpt, text: str, y_range: tuple[float, float]) -> Box:
    """Draw the box of `text`, whose height is the font size. `y_range` is in fractions of the frame."""
    width, height = original.size
    font_size = max(12, round(min(original.size) * random.uniform(0.04, 0.085)))
    text_width = MAX_CHARACTER_WIDTH * font_size * len(text)
    x = (width - text_width) * random.uniform(0.15, 0.85)
    return Box(round(x), round(height * random.uniform(*y_range)), round(text_width), font_size)


def _build_overlay(span_s: Span, box: Box, filters: str) -> DrawnEdit:
    return DrawnEdit(
        span_s,
        build_middle_span(span_s),
        "overlaid",
        f"[original]{filters}",
        box=box,
        min_scale=_MIN_FONT_SIZE / box.height,
        excluded_kinds=("watermark-on-original",),  # covering the original's text would be `altered`
    )


def _draw_caption(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    text = draw_caption_text(random)
    box = _draw_text_box(random, original, text, (0.66, 0.86))
    start_s = random.choice([0, round(random.uniform(0, original.duration_s - 1.5), 2)])
    caption = format_text(text, random, int(box.height), box.x, box.y)
    return _build_overlay((start_s, original.duration_s), box, f"{caption}:enable='gte(t,{start_s})'")


def _draw_caption_bar(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    text = draw_caption_text(random)
    box = _draw_text_box(random, original, text, (0.78, 0.87))
    bar_color, text_color = random.choice(
        [("black", "white"), ("white", "black"), ("0xb01020", "white"), ("0xf0d020", "black")]
    )
    bar = f"drawbox=0:{box.y - box.height // 2}:iw:{2 * box.height}:{bar_color}:fill"
    caption = format_text(text, random, int(box.height), box.x, box.y, f"fontcolor={text_color}")
    return _build_overlay((0, original.duration_s), box, f"{bar},{caption}")


def _draw_watermark(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    text = draw_handle_text(random)
    box = _draw_text_box(random, original, text, (0.18, 0.86))
    opacity = f"{random.uniform(0.3, 0.7):.2f}"
    # The shadow keeps white text visible on a white background.
    style = f"fontcolor=white@{opacity}:shadowx=1:shadowy=1:shadowcolor=black@{opacity}"
    watermark = format_text(text, random, int(box.height), box.x, box.y, style)
    return _build_overlay((0, original.duration_s), box, watermark)


OVERLAYS: dict[str, EditFactory] = {
    "caption": _draw_caption,
    "caption-bar": _draw_caption_bar,
    "translucent-watermark": _draw_watermark,
}
