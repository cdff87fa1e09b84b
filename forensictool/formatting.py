"""Values as text, shared by the terminal, CSV and HTML output."""

import re
from collections.abc import Sequence

from forensictool.records import Edit, FrameSpan, Media, Segment, Span, compute_union_s

# Control characters, line separators, surrogates (undecodable bytes of a file name), and the bidirectional
# controls that can reverse the text after them. Joiners and typographic spaces are ordinary text.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\u202b\u202d\u202e\u2067]")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_FORMAT_NAMES = {  # by FFmpeg's name, where that is not the usual name in upper case
    "h264": "H.264",
    "hevc": "H.265",
    "matroska": "Matroska",
    "mjpeg": "Motion JPEG",
    "mov": "MP4",
    "mpeg": "MPEG program stream",
    "mpeg1video": "MPEG-1",
    "mpeg2video": "MPEG-2",
    "mpeg4": "MPEG-4 Part 2",
    "mpegts": "MPEG transport stream",
    "prores": "ProRes",
    "webp": "WebP",
}


def escape_controls(text: str) -> str:
    """Return `text` with a backslash escape for each character that could alter how it is displayed."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def format_timestamp(time_s: float) -> str:
    minutes, seconds = divmod(round(time_s, 2), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{seconds:05.2f}" if hours else f"{minutes}:{seconds:05.2f}"


def format_span(span_s: Span) -> str:
    return f"{format_timestamp(span_s[0])}–{format_timestamp(span_s[1])}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_position(span_s: Span | None, frames: FrameSpan | None) -> str:
    """Return an interval as times and frame indices, or "" if either is None."""
    if not span_s or not frames:
        return ""
    if span_s[0] == span_s[1]:
        return f"{format_timestamp(span_s[0])}, frame {frames[0]}"
    return f"{format_span(span_s)}, frames {frames[0]}–{frames[1]}"


def format_edit(edit: Edit, with_time: bool = True) -> str:
    text = edit.kind
    if edit.degrees is not None:
        text += f" {edit.degrees:g}°"
    elif edit.factor is not None:
        text += f" to {edit.factor:.0%}" if edit.kind in ("crop", "border") else f" ×{edit.factor:g}"
    if edit.suspect_s and with_time:
        start_s = edit.suspect_s[0]
        text += f" at {format_timestamp(start_s) if edit.kind == 'cut' else format_span(edit.suspect_s)}"
    return text


def describe_excerpt(segments: Sequence[Segment], original_duration_s: float) -> str:
    """Return a sentence on how much of the original `segments` cover, counting overlaps once."""
    spans_s = [segment.original_s for segment in segments]
    covered_s = compute_union_s(spans_s)
    if covered_s > original_duration_s - 0.2:
        return "It shows the whole of the reference video."
    amount = format_duration(covered_s) if covered_s > 0.05 else "one moment"
    duration, start = format_duration(original_duration_s), format_clock(min(map(min, spans_s)))
    return f"It shows {amount} of the reference video's {duration}, from {start}."


def format_clock(time_s: float) -> str:
    """Return a time for a sentence: to a tenth of a second, which is left out if it is 0."""
    return format_timestamp(round(time_s, 1))[:-1].removesuffix(".0")


def format_duration(duration_s: float) -> str:
    if duration_s >= 120:
        minutes, seconds = divmod(round(duration_s), 60)
        return f"{minutes} minutes" + f" and {format_count(seconds, 'second')}" * bool(seconds)
    return f"{duration_s:.{2 if duration_s < 0.995 else 1}f} seconds"


def join_phrases(phrases: Sequence[str], max_count: int = 4) -> str:
    """Return "a, b and c", with a count in place of the phrases beyond `max_count`."""
    if len(phrases) > max_count:
        phrases = [*phrases[: max_count - 1], f"{len(phrases) - max_count + 1} more"]
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without punctuation. Each CJK character is a word."""
    return _WORD.findall(text.casefold().replace("'", ""))


def format_file_format(media: Media) -> str:
    """Return the container and codec by their usual names, such as "MP4 (H.264)"."""
    container = media.container.partition(",")[0].removesuffix("_pipe")
    is_quicktime = media.tags.get("major_brand", "").startswith("qt")
    names = [_FORMAT_NAMES.get(name, name.upper()) for name in (container, media.codec)]
    names[0] = "QuickTime" if is_quicktime else names[0]
    return names[0] if names[0] == names[1] else f"{names[0]} ({names[1]})"
