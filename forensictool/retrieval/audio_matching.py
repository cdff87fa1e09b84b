"""Matching a suspect's audio with one original's fingerprint along given linear time maps."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.records import Span
from forensictool.retrieval.audio_thresholds import THRESHOLDS
from forensictool.retrieval.store.records import AudioFingerprint

FRAME_S = 0.032  # between the words of a fingerprint
STEPS_PER_FRAME = 4  # a query is denser, because its offset is unknown
QUERY_STEP_S = FRAME_S / STEPS_PER_FRAME
WORD_BITS = 32


@dataclass(frozen=True)
class AudioQuery:
    """A suspect's audio. Step `i` is at `i * QUERY_STEP_S` seconds."""

    step_count: int
    # From a range of steps, a speed and a pitch ratio to blocks of (N, WORD_BITS) features. A feature's sign
    # is a bit, and its magnitude is that bit's reliability.
    compute_features: Callable[[range, float, float], Iterator[np.ndarray]]


@dataclass(frozen=True)
class SharedAudio:
    """An interval of the suspect whose audio is the original's."""

    suspect_s: Span
    original_s: Span
    score: float  # the weighted mean agreement, from 0 to 1
    is_distinctive: bool  # whether the original's foreground speech agrees, and not only music or noise


class AudioAlignment(NamedTuple):
    """A time map, on which the original's frame `i` is at the suspect's step `origin_step + i * stride`."""

    words: np.ndarray  # the suspect's, from `first_step` on
    first_step: int
    origin_step: float
    stride: float = STEPS_PER_FRAME


class _Run(NamedTuple):
    frames: np.ndarray  # indices into the fingerprint, ascending
    steps: np.ndarray  # the suspect's step for each
    agreements: np.ndarray  # NaN where either recording is silent or steady


def pack_words(features: np.ndarray) -> np.ndarray:
    """Return the signs of (N, WORD_BITS) `features` as (N,) uint32. The word 0 means silent or steady."""
    return np.packbits(features > 0, axis=1, bitorder="little").view("<u4").ravel()


def compute_agreements(first_words: np.ndarray, second_words: np.ndarray) -> np.ndarray:
    """Return the correlation of the bits of each pair of words, or NaN where either word is 0."""
    agreements = 1 - np.bitwise_count(first_words ^ second_words) * np.float32(2 / WORD_BITS)
    return np.where((first_words != 0) & (second_words != 0), agreements, np.nan)


class AudioMatcher:
    """Finds the intervals that a suspect shares with the original that has `fingerprint`, if not empty."""

    def __init__(self, fingerprint: AudioFingerprint) -> None:
        self._words, levels_db = fingerprint.words, fingerprint.levels_db
        kernel = np.ones((round(THRESHOLDS.level_window_s / FRAME_S) | 1, 1), np.uint8)
        below_peak_db = cv2.dilate(levels_db[:, None], kernel).ravel() - levels_db
        above_floor_db = levels_db - cv2.erode(levels_db[:, None], kernel).ravel()
        self._weights = np.where(below_peak_db < THRESHOLDS.quiet_db, 1, THRESHOLDS.quiet_weight)
        self._is_foreground = (
            (fingerprint.speech_percent >= THRESHOLDS.min_speech_percent)
            & (below_peak_db <= THRESHOLDS.max_foreground_below_peak_db)
            & (above_floor_db >= THRESHOLDS.min_foreground_above_floor_db)
        )

    def find_segments(self, alignments: Iterable[AudioAlignment]) -> list[SharedAudio]:
        """Return disjoint segments in suspect order. Of overlapping `alignments`, the strongest is used."""
        ranked = []
        for alignment in alignments:
            _, strength = _find_maximum_subarray(self._compute_evidence(self._compare_words(alignment)))
            if strength >= THRESHOLDS.min_evidence:
                ranked.append((strength, alignment))
        runs: list[_Run] = []
        for _, alignment in sorted(ranked, key=lambda pair: -pair[0]):
            whole = self._compare_words(alignment)
            evidence = self._compute_evidence(whole)
            for run in runs:
                start, stop = np.searchsorted(whole.steps, [run.steps[0], run.steps[-1] + 1])
                evidence[start:stop] = -THRESHOLDS.max_evidence_drop
            runs += [_Run(*(column[part] for column in whole)) for part in _find_agreeing_slices(evidence)]
        return [
            self._describe_run(run)
            for run in _merge_runs(runs)
            if len(run.frames) * FRAME_S >= THRESHOLDS.min_segment_s
        ]

    def _compare_words(self, alignment: AudioAlignment) -> _Run:
        words, first_step, origin_step, stride = alignment
        start = max(0, int(np.ceil((first_step - origin_step) / stride)))
        stop = min(len(self._words), int((first_step + len(words) - 1 - origin_step) // stride) + 1)
        frames = np.arange(start, stop)
        steps = np.round(origin_step + stride * frames).astype(int)
        return _Run(frames, steps, compute_agreements(words[steps - first_step], self._words[frames]))

    def _compute_evidence(self, run: _Run) -> np.ndarray:
        evidence = self._weights[run.frames] * (run.agreements - THRESHOLDS.break_even_agreement)
        return np.nan_to_num(evidence, nan=THRESHOLDS.silence_evidence)

    def _describe_run(self, run: _Run) -> SharedAudio:
        is_compared = ~np.isnan(run.agreements)
        frames, agreements = run.frames[is_compared], run.agreements[is_compared]
        return SharedAudio(
            (round(int(run.steps[0]) * QUERY_STEP_S, 3), round(int(run.steps[-1]) * QUERY_STEP_S, 3)),
            (round(int(run.frames[0]) * FRAME_S, 3), round(int(run.frames[-1]) * FRAME_S, 3)),
            float(np.average(agreements, weights=self._weights[frames])),
            self._has_shared_speech(frames, agreements),
        )

    def _has_shared_speech(self, frames: np.ndarray, agreements: np.ndarray) -> bool:
        is_foreground = self._is_foreground[frames]
        # Voice activity detection fires now and then in music, so the speech must be dense somewhere.
        times_s = frames[is_foreground] * FRAME_S
        counts = np.searchsorted(times_s, times_s + THRESHOLDS.foreground_window_s) - np.arange(len(times_s))
        if counts.max(initial=0) * FRAME_S < THRESHOLDS.min_foreground_s:
            return False
        # Under different speech, shared music agrees best in the pauses. Shared speech does so where loud.
        background = agreements[~is_foreground].sum() / max(1, np.count_nonzero(~is_foreground))
        required = max(THRESHOLDS.min_foreground_agreement, background - THRESHOLDS.max_background_advantage)
        return bool(agreements[is_foreground].mean() >= required)


def _find_maximum_subarray(values: np.ndarray) -> tuple[slice, float]:
    """Return the slice of `values` with the largest sum, which may be empty, and that sum."""
    sums = np.concatenate([[0], np.cumsum(values)])
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    start = int(np.argmin(sums[: stop + 1]))
    return slice(start, stop), float(sums[stop] - sums[start])


def _find_agreeing_slices(evidence: np.ndarray) -> Iterator[slice]:
    """Yield each maximal slice that sums to `min_evidence` and has no drop of `max_evidence_drop` inside."""
    pending = [(0, len(evidence))]
    while pending:
        start, stop = pending.pop()
        best, total = _find_maximum_subarray(evidence[start:stop])
        if total < THRESHOLDS.min_evidence:
            continue
        excluded = slice(start + best.start, start + best.stop)
        worst, drop = _find_maximum_subarray(-evidence[excluded])
        if drop < THRESHOLDS.max_evidence_drop:
            yield excluded
        else:
            excluded = slice(excluded.start + worst.start, excluded.start + worst.stop)
        pending += [(start, excluded.start), (excluded.stop, stop)]


def _merge_runs(runs: list[_Run]) -> list[_Run]:
    """Sort `runs` by suspect time, and join those that continue one another."""
    groups: list[list[_Run]] = []
    for run in sorted(runs, key=lambda run: run.steps[0]):
        if groups:
            previous = groups[-1][-1]
            gap_s = (run.steps[0] - previous.steps[-1]) * QUERY_STEP_S
            offset_s = (run.frames[0] - previous.frames[-1]) * FRAME_S - gap_s
            if gap_s <= THRESHOLDS.max_merged_gap_s and abs(offset_s) <= THRESHOLDS.max_merged_offset_s:
                groups[-1].append(run)
                continue
        groups.append([run])
    return [_Run(*map(np.concatenate, zip(*group, strict=True))) for group in groups]
