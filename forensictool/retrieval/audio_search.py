"""Finding a suspect's audio in a store, and checking it at a given time of one original.

The search scans each stored word once, for keys that the suspect has. An equal key whose surroundings agree
too is a seed, and gives an offset at which the whole recordings are compared.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from forensictool.errors import StoreError
from forensictool.records import Span
from forensictool.retrieval.audio_matching import (
    FRAME_S,
    QUERY_STEP_S,
    STEPS_PER_FRAME,
    AudioAlignment,
    AudioMatcher,
    AudioQuery,
    compute_agreements,
    pack_words,
)
from forensictool.retrieval.audio_matching import SharedAudio as SharedAudio
from forensictool.retrieval.audio_thresholds import THRESHOLDS
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import AudioFingerprint

_KEY_BITS = 24  # the lowest bands of a word
_KEY_MASK = np.uint32(2**_KEY_BITS - 1)
_SCAN_WORDS = 2**17  # bounds memory
_NEAR_FRAMES = np.array([-3, 3])  # around a seed; these reject most seeds cheaply
_FAR_FRAMES = np.array([-15, -12, -9, -6, -3, 3, 6, 9, 12, 15])


class AudioSearchResult(NamedTuple):
    """Originals are identified by SHA-256."""

    segments: dict[str, list[SharedAudio]]  # the strongest original first; its segments in suspect order
    unsearched: set[str]  # in a missing or corrupt shard
    unfingerprinted: set[str]  # indexed in store format 1


class QueryIndex:
    """The keys of a query with at least one step, each with every value of its least reliable bits."""

    def __init__(self, query: AudioQuery) -> None:
        word_blocks, key_blocks = [], []
        for features in query.compute_features(range(query.step_count), 1, 1):
            word_blocks.append(pack_words(features))
            keys = word_blocks[-1][:, None] & _KEY_MASK
            for bits in np.abs(features[:, :_KEY_BITS]).argsort(1).T[: THRESHOLDS.flipped_bit_count]:
                keys = np.hstack([keys, keys ^ (1 << bits[:, None]).astype(np.uint32)])
            key_blocks.append(keys)
        self.words = np.concatenate(word_blocks)
        steps = np.flatnonzero(self.words).astype(np.int32)
        keys = np.concatenate(key_blocks)[steps]
        order = keys.ravel().argsort(kind="stable")
        self._keys, self._steps = keys.ravel()[order], steps[order // keys.shape[1]]
        self._has_key = np.zeros(2**_KEY_BITS, bool)
        self._has_key[self._keys] = True
        self._has_key[0] = False

    def find_seeds(self, words: np.ndarray) -> Iterator[tuple[int, int]]:
        """Yield an index into `words` and the query's step, for each seed."""
        for start in range(0, len(words), _SCAN_WORDS):
            keys = words[start : start + _SCAN_WORDS] & _KEY_MASK
            hits = np.flatnonzero(self._has_key.take(keys))
            first_rows = np.searchsorted(self._keys, keys[hits])
            counts = np.searchsorted(self._keys, keys[hits], "right") - first_rows
            counts = np.minimum(counts, THRESHOLDS.max_steps_per_key)
            rows = np.repeat(first_rows - counts.cumsum() + counts, counts) + np.arange(counts.sum())
            indices, steps = np.repeat(start + hits, counts), self._steps[rows]
            for lags in (_NEAR_FRAMES, _FAR_FRAMES):
                agreements = compute_agreements(
                    words.take(indices[:, None] + lags, mode="clip"),
                    self.words.take(steps[:, None] + STEPS_PER_FRAME * lags, mode="clip"),
                )
                is_seed = np.nan_to_num(agreements).mean(1) >= THRESHOLDS.min_seed_agreement
                indices, steps = indices[is_seed], steps[is_seed]
            yield from zip(indices.tolist(), steps.tolist(), strict=True)

    def match_seeds(self, fingerprint: AudioFingerprint, origin_steps: Counter[int]) -> list[SharedAudio]:
        """`origin_steps` counts the seeds that put the first frame of `fingerprint` at each query step."""
        return AudioMatcher(fingerprint).find_segments(
            AudioAlignment(self.words, 0, origin_step)
            for origin_step, _ in origin_steps.most_common(THRESHOLDS.max_offsets_per_original)
        )


def find_shared_audio(query: AudioQuery, store: Store) -> AudioSearchResult:
    """Return the intervals of each original in `store` whose audio `query` has, at unchanged speed."""
    segments: dict[str, list[SharedAudio]] = {}
    searched: set[str] = set()
    unfingerprinted: set[str] = set()
    if query.step_count * QUERY_STEP_S < THRESHOLDS.min_segment_s:
        return AudioSearchResult({}, set(), set())
    index = QueryIndex(query)
    for shard_name, originals in store.manifest.group_by_shard().items():
        with suppress(StoreError):
            shard = store.get_shard(shard_name)
            unfingerprinted |= originals.keys() - shard.audio_rows.keys()
            sha256s = list(shard.audio_rows)
            start_rows = [rows.start for rows in shard.audio_rows.values()]
            origin_steps: dict[str, Counter[int]] = defaultdict(Counter)
            for row, step in index.find_seeds(shard.read_audio_words()):
                position = bisect_right(start_rows, row) - 1
                origin_steps[sha256s[position]][step - STEPS_PER_FRAME * (row - start_rows[position])] += 1
            for sha256 in origin_steps.keys() & originals.keys():
                if fingerprint := shard.read_audio_fingerprint(sha256):
                    segments[sha256] = index.match_seeds(fingerprint, origin_steps[sha256])
            searched.update(originals)
    ranked = sorted(filter(segments.get, segments), key=lambda name: (-_sum_scores(segments[name]), name))
    return AudioSearchResult(
        {sha256: segments[sha256] for sha256 in ranked},
        store.manifest.originals.keys() - searched - unfingerprinted,
        unfingerprinted,
    )


def match_audio_at(
    query: AudioQuery,
    fingerprint: AudioFingerprint,
    suspect_s: Span,
    original_s: Span,
    max_offset_s: float = 0.3,
) -> list[SharedAudio]:
    """Return the parts of `suspect_s` whose audio is that of `original_s`, at most `max_offset_s` apart.

    The spans define a linear time map. If its speed is from 0.5 to 2, the pitch may be kept or changed.
    """
    steps = range(round(suspect_s[0] / QUERY_STEP_S), min(query.step_count, int(suspect_s[1] / QUERY_STEP_S)))
    if not len(steps) or not len(fingerprint.words):
        return []
    mapped_speed = (original_s[1] - original_s[0]) / (suspect_s[1] - suspect_s[0])
    if not 0.49 <= mapped_speed <= 2.01:
        return []
    variants = {(mapped_speed, 1.0), (mapped_speed, mapped_speed)}
    if abs(mapped_speed - 1) <= THRESHOLDS.max_nominal_speed_error:
        variants.add((1.0, 1.0))
    alignments = []
    max_shift = round(max_offset_s / QUERY_STEP_S)
    for speed, pitch_ratio in sorted(variants):
        words = np.concatenate(list(map(pack_words, query.compute_features(steps, speed, pitch_ratio))))
        origin_step = round((sum(suspect_s) - sum(original_s) / speed) / 2 / QUERY_STEP_S)
        alignments += [
            AudioAlignment(words, steps.start, origin_step + shift, FRAME_S / QUERY_STEP_S / speed)
            for shift in range(-max_shift, max_shift + 1)
        ]
    return AudioMatcher(fingerprint).find_segments(alignments)


def _sum_scores(segments: list[SharedAudio]) -> float:
    return sum(segment.score * (segment.suspect_s[1] - segment.suspect_s[0]) for segment in segments)
