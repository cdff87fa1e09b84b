"""Coordinates for a report's SVG charts, on a canvas 600 units wide."""

from collections.abc import Iterable
from typing import NamedTuple

from forensictool.analyses.base import Waveform
from forensictool.detection.calibration import Calibration
from forensictool.inference.model_file import ModelFile
from forensictool.records import Face, Localization, Match, Span

CANVAS_WIDTH = 600
LEFT, WIDTH = 80, 510
TOP, HEIGHT = 8, 90


class Bar(NamedTuple):
    x: float
    width: float


def time_to_x(time_s: float, duration_s: float) -> float:
    return round(LEFT + WIDTH * (time_s / duration_s if duration_s else 0.5), 1)


def score_to_y(score: float) -> float:
    return round(TOP + HEIGHT * (1 - score), 1)


def span_to_bar(span_s: Span, duration_s: float) -> Bar:
    start, end = sorted(time_to_x(time_s, duration_s) for time_s in span_s)
    return Bar(start, round(max(end - start, 1.5), 1))


def list_score_points(face: Face, duration_s: float) -> list[tuple[float, float]]:
    return [(time_to_x(sample.time_s, duration_s), score_to_y(sample.score)) for sample in face.samples]


def get_threshold_lines(detector: ModelFile | None) -> dict[str, float]:
    """Return the y coordinate of each outcome's threshold."""
    if not detector:
        return {}
    calibration = Calibration(**detector.calibration)
    return {
        "manipulated": score_to_y(calibration.compute_score(calibration.manipulated_above)),
        "no-signs": score_to_y(calibration.compute_score(calibration.no_signs_below)),
    }


def list_changed_spans(alignment: Localization | Match) -> list[Span]:
    spans_s = [edit.suspect_s for edit in alignment.edits if edit.suspect_s]
    if isinstance(alignment, Localization):
        spans_s += [
            *(region.suspect_s for region in alignment.regions),
            *alignment.audio.suspect_s,
            *alignment.audio.added_s,
        ]
    return spans_s


def position_span(span_s: Span, duration_s: float) -> str:
    """Return the CSS that places `span_s` on a track of `duration_s`."""
    start_s, end_s = sorted(span_s)
    return f"left: {start_s / duration_s:.3%}; width: {(min(end_s, duration_s) - start_s) / duration_s:.3%}"


def is_in_windows(time_s: float, windows_s: Iterable[Span]) -> bool:
    return any(start_s - 0.01 <= time_s <= end_s for start_s, end_s in windows_s)


def draw_waveform(waveform: Waveform) -> str:
    """Return an SVG path of one vertical line for each peak, from -48 to 48 at full scale."""
    step = CANVAS_WIDTH / len(waveform.peaks)
    start_s, end_s = waveform.span_s
    count = round(len(waveform.peaks) * (waveform.end_s - start_s) / max(end_s - start_s, 1e-3))
    heights = (max(0.5, 48 * peak) for peak in waveform.peaks[: max(0, count)])
    return "".join(f"M{(index + 0.5) * step:.0f} {-h:.1f}V{h:.1f}" for index, h in enumerate(heights))


def mark_waveform(waveform: Waveform) -> Bar:
    start_s, end_s = waveform.span_s
    left, right = (
        min(CANVAS_WIDTH * (time_s - start_s) / max(end_s - start_s, 1e-3), CANVAS_WIDTH)
        for time_s in waveform.marked_s
    )
    return Bar(round(left, 1), round(max(right - left, 2), 1))
