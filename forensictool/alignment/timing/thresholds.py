"""The thresholds of frame-exact timing.

A cost is that of `CostVolume`: a log ratio of residuals, 0 for a frame's best match. A match fraction is the
fraction of textured tiles that correlate. Displacements are fractions of the original's side.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class TimingThresholds:
    """Thresholds that decide each frame's match, and which steps of the time map are edits."""

    # Transform tracking
    max_layout_displacement: float = 0.25  # between consecutive transforms of one zoom or pan
    min_keyframe_ncc: float = 0.5  # below it, a frame does not constrain the transform
    min_ncc_gain: float = 0.01  # to prefer another transform or another matched frame
    min_relative_ncc_gain: float = 0.15  # the same, as a fraction of 1 - NCC; the larger applies

    # Matched frames
    min_tile_ncc: float = 0.7  # of a tile that correlates
    min_match_fraction: float = 0.2  # of a frame that shows the original
    min_relative_match_fraction: float = 0.4  # of the clip's median; the smaller limit applies
    min_unverified_match_fraction: float = 0.6  # of that median, for a frame that verification left out
    min_verified_run_fraction: float = 0.25  # of a run's frames; with fewer, the next limit applies
    max_unverified_residual_ratio: float = 2.0  # of its median motion residual to the verified frames'
    min_thumbnail_ncc: float = 0.85  # of a degraded frame with the original frame that is expected there
    max_fade_gain: float = 0.5  # contrast relative to the original's, next to the blank frames of a fade
    max_fade_blank_s: float = 0.5  # of blank frames between a fade-out and a fade-in
    rematch_cost: float = 0.1  # of matching a frame other than the time map's
    min_displaced_cost: float = 1.0  # of every nearby frame, for a frame to come from elsewhere

    # Time map. Costs are summed over frames.
    max_cost: float = 1.5  # of one frame
    omitted_frame_cost: float = 0.1  # of a match with a corrupt frame of the original
    transition_cost: float = 2.0
    speed_change_cost: float = 2.5  # added for a speed other than 1, which must explain more than one step
    reversal_cost: float = 0.5  # added instead for a speed of 0 or less
    retimed_frame_cost: float = 0.05  # added for each frame at a speed that would be listed as an edit
    frozen_frame_cost: float = 0.2  # added instead at speed 0, because encoders hold static footage

    # Steps
    min_step_evidence: float = 1.5  # cost that each side of a step saves over the other side's time map
    min_step_consistency: float = 0.7  # that saving, as a fraction of the summed absolute differences
    min_peak_evidence: float = 0.2  # mean saving of the frames that save most
    min_faint_peak_evidence: float = 0.1  # the same, for a step that is only reported as uncertain
    min_decisive_consistency: float = 0.9  # of a step that continuous audio cannot call into question
    min_decisive_peak: float = 0.75  # likewise; half of `max_cost`
    max_position_cost: float = 0.5  # above the best position of a step, for another to be plausible
    min_step_frames: float = 0.7  # frame intervals, of the clip with the higher frame rate
    max_jitter_frames: float = 1.35  # frame intervals, of the clip with the lower frame rate
    min_jitter_step_count: int = 4  # of steps within `max_jitter_frames`, to be irregular conversion
    max_jitter_spacing_s: float = 5.0  # median interval between those steps
    max_hold_s: float = 0.4  # of duplicates that replace dropped frames
    max_hold_frames: float = 7.5  # the same in frame intervals of the lower frame rate; the smaller applies
    max_edge_s: float = 0.2  # a step this short, and this near an end of the clip, is part of a trim
    max_drift_speed_change: float = 0.06  # of a constant speed that may explain a step in static footage
    min_still_s: float = 0.5  # of static footage that is reported as uncertain

    # Confirmation of a pair that verification rejected
    min_confirmed_s: float = 0.8  # of a segment that counts
    min_confirmed_fraction: float = 0.75  # of the matched frames, in such segments
    min_suspect_fraction: float = 0.5  # of all frames, in such segments
    control_offset_s: float = 0.4  # from the time map to each control map
    min_control_cost: float = 0.15  # mean cost of the control maps
    min_control_cost_ratio: float = 5  # times the time map's mean cost, added to that minimum

    # Edit list
    corrupt_margin_s: float = 0.15  # around a corrupt span; a decoder may report it a frame or two late
    min_card_edge_gradient: int = 40  # intensity, of text or a logo; the rest of a card is its background
    min_card_flat_fraction: float = 0.95  # of the background's pixels
    min_card_background_fraction: float = 0.4  # of all pixels
    max_card_gradient: int = 3  # intensity, of a flat pixel; a vignette reaches it
    min_card_frame_fraction: float = 0.75  # of the sampled frames
    max_audio_step_offset_s: float = 0.25  # between an audio step and the video edit that it belongs to


THRESHOLDS = TimingThresholds()
