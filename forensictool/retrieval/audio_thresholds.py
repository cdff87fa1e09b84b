"""The thresholds of audio search. A frame's agreement is 1 for equal words and about 0 for unrelated ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AudioSearchThresholds:
    # Seeds
    flipped_bit_count: int = 4  # the least reliable bits of a query key, whose every combination is looked up
    max_steps_per_key: int = 32  # query steps that are kept for one key
    min_seed_agreement: float = 0.3  # mean over the second around an equal key
    max_offsets_per_original: int = 1000  # those with the most seeds

    # Segments. A frame's evidence is its weight times its agreement above `break_even_agreement`.
    break_even_agreement: float = 0.2
    level_window_s: float = 2.0  # in which the original's peak and floor levels are taken
    quiet_db: float = 18  # below the peak, where added sound masks a frame
    quiet_weight: float = 0.3  # of such a frame; the others have 1
    silence_evidence: float = -0.03  # of a frame that is silent or steady in either recording
    min_evidence: float = 12  # summed over a segment
    max_evidence_drop: float = 7  # summed over a disagreeing interval inside a segment
    min_segment_s: float = 1.5
    max_merged_offset_s: float = 0.1  # between adjacent segments, which clock drift separates
    max_merged_gap_s: float = 1.0
    max_nominal_speed_error: float = 0.05  # a time map this close to speed 1 is also tried at speed 1

    # Distinctive segments. Foreground speech is speech that is loud and stands out from its background.
    min_speech_percent: int = 80  # voice activity probability
    max_foreground_below_peak_db: float = 12
    min_foreground_above_floor_db: float = 16
    min_foreground_s: float = 0.8  # within some interval of `foreground_window_s`
    foreground_window_s: float = 5.0
    min_foreground_agreement: float = 0.5
    max_background_advantage: float = 0.05  # agreement of the other frames, above that of foreground speech


THRESHOLDS = AudioSearchThresholds()
