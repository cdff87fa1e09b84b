"""The numbers that decide which originals are verified, and how matches are ranked."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TracerThresholds:
    likely_candidate_count: int = 4  # top-ranked candidates that get more than one alignment attempt
    redraw_candidate_count: int = 2  # top-ranked candidates whose optical flow is compared if none matches
    max_exact_search_duration_s: float = 100 * 3600  # seconds of originals; a larger store is shortlisted
    shortlist_bit_count: int = 128  # bits of the code prefix that builds the shortlist
    shortlist_max_distance: float = 0.5  # Hamming distance, as a fraction of shortlist_bit_count
    shortlist_candidates_per_window: int = 50  # originals
    min_timestamps_to_subsample: int = 12  # query timestamps from which the shortlist uses every second one
    dominance_margin: float = 0.1  # fraction of the code bits by which a match must beat a candidate
    min_dominated_distance: float = 0.25  # fraction of the code bits; a nearer candidate is always verified
    min_audio_coverage: float = 0.5  # fraction of a segment whose speech must agree, for audio to confirm it
    max_audio_offset_s: float = 1.0  # between shared audio and the video match that it belongs to
    crop_rank_weight: float = 0.95  # factor on the rank score of a match that has a crop edit


THRESHOLDS = TracerThresholds()
