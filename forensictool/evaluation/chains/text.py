"""Random text, and the ffmpeg filter that draws it."""

from random import Random

MAX_CHARACTER_WIDTH = 0.7  # a bound on a line's mean character width, as a fraction of the font size
_LABELS = ("{} dead", "Gate {}", "Cam {}", "Votes {}", "No. {}", "{} km")
_CAPTIONS = ("Watch this", "Wait for it", "BREAKING", "Share now", "Is it true?", "Part two", "Full story")
_HANDLES = ("@newsclips", "ViralHub", "@daily_cut", "CLIP TV", "repost.it")
_STYLES = (
    "fontcolor=white:borderw=1",
    "fontcolor=yellow:borderw=2",
    "fontcolor=white:box=1:boxborderw=4:boxcolor=0x102a60",
    "fontcolor=black:box=1:boxborderw=4:boxcolor=0xe8e8e8",
)


def draw_label_text(random: Random) -> str:
    """Draw a short text that contains a number."""
    return random.choice(_LABELS).format(random.randint(10, 999))


def draw_caption_text(random: Random) -> str:
    return random.choice(_CAPTIONS)


def draw_handle_text(random: Random) -> str:
    return random.choice(_HANDLES)


def format_text(
    text: str, random: Random, font_size: int, x: float, y: float, style: str | None = None
) -> str:
    """Return a filter that draws `text` with its top left corner at (`x`, `y`). All sizes are in pixels.

    The font is random. So is `style`, which is options of `drawtext`, unless it is given.
    """
    font = random.choice(["Sans", "Serif", "Monospace"])
    style = style or random.choice(_STYLES)
    return f"drawtext=text='{text}':font={font}:fontsize={font_size}:x={x:.0f}:y={y:.0f}:{style}"
