"""Frame-accurate alignment of a suspect with one original's file."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from forensictool.alignment.timing.refinement import confirm_pair, refine_alignment
from forensictool.alignment.verification import VerifiedAlignment, verify_candidate
from forensictool.analyses.context import JobContext
from forensictool.concurrency import map_in_threads
from forensictool.inference.backends import Network
from forensictool.media.clip import Clip
from forensictool.media.proxy import ProxyVideo, build_analysis_proxy, build_index_proxy
from forensictool.records import Reason, Segment
from forensictool.retrieval.pair_search import build_identity_seeds, find_seeds, verify_pair

_MAX_FPS = 250
_MARGIN_S = 20.0  # of the original that is decoded on either side of each seed segment


def align_pair(
    context: JobContext, suspect: Clip, original: Clip, hasher: Network, seed_segments: Sequence[Segment] = ()
) -> VerifiedAlignment | Reason:
    """Return the frame-exact alignment, or why there is none. `seed_segments` are those of `trace`."""
    if not seed_segments and original.duration_s > 2 * (suspect.duration_s + 2 * _MARGIN_S):
        # Find the excerpt at the index's frame rate, to decode only that part of a long original in full.
        proxies = context.get_proxy(suspect, _MAX_FPS), build_index_proxy(original)
        coarse = verify_pair(*proxies, hasher)
        if isinstance(coarse, Reason):
            coarse = _confirm_rejected_pair(*proxies, hasher) or coarse
        if isinstance(coarse, Reason):
            return coarse
        seed_segments = [aligned.record for aligned in coarse.segments]
    spans_s = [(min(seed.original_s) - _MARGIN_S, max(seed.original_s) + _MARGIN_S) for seed in seed_segments]
    builders = (
        lambda: context.get_proxy(suspect, _MAX_FPS),
        lambda: build_analysis_proxy(original, _MAX_FPS, spans_s or [(0, np.inf)]),
    )
    suspect_proxy, original_proxy = map_in_threads(lambda build: build(), builders, context.thread_count)
    if seed_segments:
        seeds = np.concatenate([_sample_correspondences(seed) for seed in seed_segments])
        result = verify_candidate(suspect_proxy, original_proxy, seeds)
        if isinstance(result, Reason):
            return confirm_pair(suspect_proxy, original_proxy, seeds) or result
    elif isinstance(result := verify_pair(suspect_proxy, original_proxy, hasher), Reason):
        return _confirm_rejected_pair(suspect_proxy, original_proxy, hasher) or result
    return refine_alignment(result)


def _confirm_rejected_pair(
    suspect: ProxyVideo, original: ProxyVideo, hasher: Network
) -> VerifiedAlignment | None:
    """Try the first seeds from `hasher`, and then equal times, since hash codes can miss a strong crop."""
    if min(len(suspect), len(original)) < 2:
        return None
    for seeds in chain(islice(find_seeds(suspect, original, hasher), 1), [build_identity_seeds(suspect)]):
        if alignment := confirm_pair(suspect, original, seeds):
            return alignment
    return None


def _sample_correspondences(segment: Segment) -> np.ndarray:
    """Return (N, 3) rows of suspect time, original time and a zero distance, about two a second."""
    first, last = np.array([segment.suspect_s, segment.original_s, (0, 0)]).T
    return np.linspace(first, last, 3 + int(2 * (last[0] - first[0])))[1:-1]
