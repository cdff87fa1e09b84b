"""Every number that decides an audio outcome. Levels are relative to the track's loud passages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AudioThresholds:
    # Alignment
    min_speed: float = 0.45  # original seconds per suspect second
    max_speed: float = 2.2
    max_speed_error: float = 0.03  # of the video alignment, as a fraction
    boundary_error_s: float = 0.15  # of the video alignment's segment boundaries
    max_continuous_step_s: float = 0.012  # of audio that runs on between two video segments
    max_offset_s: float = 1.0  # between audio and video
    search_radius_s: float = 2.5  # in suspect time; also the longest step that can be measured
    min_correlation_peak: float = 0.22  # normalized cross-correlation of a whitened block
    min_single_correlation_peak: float = 0.45  # the same, for a line that only one block supports
    min_peak_prominence: float = 6.0  # of that peak, over the root mean square of all lags
    min_alignment_score: float = 0.3  # mean spectrogram correlation of a line
    certain_alignment_score: float = 0.5
    min_line_advantage: float = 0.25  # of a second line over the first, where it applies
    min_step_s: float = 0.03  # a smaller change of offset is a timestamp or packet glitch
    min_stretched_step_s: float = 0.1  # the same in time-stretched audio, whose offset jitters

    # Content of the original
    silent_power_db: float = -70.0  # dBFS
    min_active_level_db: float = -22.0  # quieter frames are pauses, which a conversion may drop
    min_content_snr_db: float = 8.0  # a bin's level above the stationary noise floor

    # Is the original retained?
    min_coherence: float = 0.3  # phase agreement, from -1 to 1
    min_waveform_coherence: float = 0.6  # at best in a passage; below it, magnitudes are compared
    min_similarity: float = 0.5  # spectrogram correlation, from -1 to 1
    min_deficit: float = 0.2  # fraction of the original's spectral peaks that the suspect lacks
    min_ambiguous_deficit: float = 0.08
    muted_gain_db: float = -20.0  # relative to the gain of the whole passage
    max_gated_level_db: float = -6.0  # the loudest sound that a noise gate may remove
    denoised_gain_db: float = -10.0  # attenuation of quiet frames that shows a gate or noise reduction
    unattenuated_gain_db: float = -8.0
    gate_knee_db: float = 6.0  # range of levels over which a gate may be either open or closed
    max_fade_s: float = 3.0
    min_ramp_fraction: float = 0.3  # of a fade's frames, in which the original is still recognizable
    min_differing_s: float = 0.125  # of active frames
    min_masked_differing_s: float = 0.35  # the same under added sound, or in a very coarse copy
    min_clean_coherence: float = 0.75  # median of a copy that is not very coarse
    min_clean_similarity: float = 0.7
    min_ambiguous_s: float = 0.09
    min_judged_s: float = 1.0  # a shorter segment that does not align is not compared

    # Is anything added?
    envelope_margin_db: float = 6.0  # above the level that the original predicts in a bin
    coding_noise_margin_db: float = 9.0  # above the conversion's measured noise
    stretched_noise_margin_db: float = 0.0  # the same after time stretching, where the envelope is wider
    noise_floor_margin_db: float = 5.0  # above the suspect's stationary noise
    ambiguous_margin_db: float = 2.0  # a bin this far under the sum of those is possibly added
    min_coding_noise_db: float = -18.0  # relative to the neighboring bins, however clean the copy measures
    max_noise_level_db: float = -15.0  # the loudest stationary noise that a conversion may add
    max_boost_db: float = 20.0  # by a compressor, in a quiet passage
    max_coherent_boost_db: float = 35.0  # the same where the quiet passage is recognizable
    min_harmonic_prominence_db: float = 8.5  # of a peak left by cancellation, beyond the original's there
    max_leakage_db: float = -25.0  # of a harmonic into nearby bins, from coding
    max_sustained_leakage_db: float = -12.0  # the same for a sustained tone, from a small speed error
    max_linear_gain_change_db: float = 0.5  # with more, such a peak is only possibly added
    min_gain_level_db: float = -20.0  # relative to the loudest frame, of a frame whose gain counts for that
    harmonic_weight_db: float = 14.0  # by which such peaks count more than other excess of their level
    added_level_db: float = -34.0
    ambiguous_level_db: float = -37.0
    min_added_s: float = 0.2
    min_ambiguous_added_s: float = 0.16


THRESHOLDS = AudioThresholds()
