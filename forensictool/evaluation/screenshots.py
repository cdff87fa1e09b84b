"""Phone screenshots that show a frame inside a made-up app."""

from random import Random

import cv2
import numpy as np

from forensictool.evaluation.chains.text import draw_caption_text, draw_handle_text

_WHITE = 255, 255, 255


def render_screenshot(frame: np.ndarray, random: Random) -> np.ndarray:
    """Return a screen that shows `frame`, in a feed or in a full-screen player. Both are (H, W, 3) RGB."""
    width = random.choice([540, 590, 720])
    size = width, round(width * random.uniform(1.9, 2.2))
    return random.choice([_render_feed, _render_player])(frame, size, random)


def _draw_line(screen: np.ndarray, text: str, x: float, y: float, color: tuple[int, ...]) -> None:
    """`x` and `y` are fractions of the screen."""
    height, width = screen.shape[:2]
    cv2.putText(screen, text, (round(x * width), round(y * height)), 0, width / 750, color, 2, cv2.LINE_AA)


def _fill_box(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    """Scale `frame` to cover `width` × `height` pixels, and crop its center."""
    scale = max(width / frame.shape[1], height / frame.shape[0]) + 1e-3
    scaled = cv2.resize(
        frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    top, left = (scaled.shape[0] - height) // 2, (scaled.shape[1] - width) // 2
    return scaled[top : top + height, left : left + width]


def _render_feed(frame: np.ndarray, size: tuple[int, int], random: Random) -> np.ndarray:
    width, height = size
    page_color = random.choice([_WHITE, _WHITE, (240, 242, 245), (0, 0, 0), (21, 32, 43)])
    text_color = tuple(255 - value for value in page_color)
    screen = np.full((height, width, 3), page_color, np.uint8)
    left, top = round(width * random.choice([0, 0.03, 0.14])), round(height * random.uniform(0.18, 0.3))
    box_width = width - left - min(left, width // 30)
    box_height = round(box_width * min(1.25, frame.shape[0] / frame.shape[1]))
    picture = screen[top : top + box_height, left : left + box_width]
    picture[:] = _fill_box(frame, box_width, box_height)
    if random.random() < 0.6:
        center, radius = np.array([box_width, box_height]) // 2, round(width * random.uniform(0.045, 0.07))
        button = cv2.circle(
            picture.copy(), center.tolist(), radius, random.choice([(0, 0, 0), (30, 150, 240)]), -1
        )
        picture[:] = cv2.addWeighted(button, opacity := random.choice([0.5, 1]), picture, 1 - opacity, 0)
        triangle = center + radius * np.array([[-0.3, -0.45], [-0.3, 0.45], [0.5, 0]])
        cv2.fillPoly(screen, [(triangle + np.array([left, top])).astype(np.int32)], _WHITE)
    _draw_line(screen, "0:17", left / width + 0.02, (top + box_height) / height - 0.01, _WHITE)
    for y in 0.03, 0.1, 0.15, *np.arange((top + box_height) / height + 0.05, 1, 0.08):
        avatar_color = [random.randrange(256) for _ in range(3)]
        cv2.circle(screen, (width // 15, round((y - 0.008) * height)), width // 25, avatar_color, -1)
        _draw_line(screen, f"{draw_handle_text(random)} {draw_caption_text(random)}", 0.14, y, text_color)
    return screen


def _render_player(frame: np.ndarray, size: tuple[int, int], random: Random) -> np.ndarray:
    width, height = size
    screen, box_height = np.zeros((height, width, 3), np.uint8), round(0.92 * height)
    if random.random() < 0.3:
        box_height = min(box_height, width * frame.shape[0] // frame.shape[1])
    top = (round(0.92 * height) - box_height) // 2
    screen[top : top + box_height] = _fill_box(frame, width, box_height)
    for y in np.arange(0.52, 0.8, 0.08):
        cv2.circle(screen, (round(0.92 * width), round(y * height)), width // 26, _WHITE, -1, cv2.LINE_AA)
        _draw_line(screen, str(random.randint(10, 999)), 0.88, y + 0.04, _WHITE)
    lines = (
        "9:41",
        "Live   Following",
        draw_handle_text(random),
        draw_caption_text(random),
        "Home   Search   Me",
    )
    for text, y in zip(lines, (0.03, 0.08, 0.84, 0.88, 0.97), strict=True):
        _draw_line(screen, text, 0.04, y, _WHITE)
    return screen
