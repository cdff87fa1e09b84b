"""Seeding and verifying the alignment of a given pair of clips, without a store."""

from collections.abc import Iterator

import numpy as np

from forensictool.alignment.segments import count_frames
from forensictool.alignment.verification import VerifiedAlignment, verify_candidate
from forensictool.inference.backends import Network
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Reason
from forensictool.retrieval.hashing import hash_augmented_views, hash_original, hash_suspect
from forensictool.retrieval.search import find_candidates
from forensictool.retrieval.store.records import CodeBlock
from forensictool.retrieval.thresholds import THRESHOLDS

_IDENTITY_SEED_INTERVAL_S = 3.0


def verify_pair(suspect: ProxyVideo, original: ProxyVideo, hasher: Network) -> VerifiedAlignment | Reason:
    """Return the verified alignment of two proxies or the reason for rejection, with seeds from `hasher`."""
    # A long suspect with the original's duration probably has the identity time map, which needs no hashing.
    if (
        suspect.duration_s > THRESHOLDS.min_identity_seed_duration_s
        and abs(suspect.duration_s - original.duration_s) < THRESHOLDS.max_identity_seed_difference_s
    ):
        result = verify_candidate(suspect, original, build_identity_seeds(suspect), is_likely=False)
        if isinstance(result, VerifiedAlignment) and count_frames(result.segments) == len(suspect):
            return result
    result = Reason("blank-frames", "One of the clips is blank.")
    for seeds in find_seeds(suspect, original, hasher):
        if isinstance(result := verify_candidate(suspect, original, seeds), VerifiedAlignment):
            break
    return result


def build_identity_seeds(suspect: ProxyVideo) -> np.ndarray:
    """Return (N, 3) seed correspondences that map each time of `suspect` to the same time."""
    times_s = np.arange(0, suspect.duration_s, _IDENTITY_SEED_INTERVAL_S)
    return np.column_stack([times_s, times_s, 0 * times_s])


def find_seeds(suspect: ProxyVideo, original: ProxyVideo, hasher: Network) -> Iterator[np.ndarray]:
    """Yield (N, 3) seed correspondences from the suspect's hash codes, then from its augmented views'."""
    block = CodeBlock.from_codes({"original": hash_original(original, hasher)})
    bits = hasher.model.network["bits"]
    for hash_proxy in (hash_suspect, hash_augmented_views):
        query = hash_proxy(suspect, hasher)
        for candidate in find_candidates(
            query, lambda: [block], block.sha256s, bits, max_distance_fraction=1
        ):
            yield candidate.seed_correspondences
