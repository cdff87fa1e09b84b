"""The thresholds of alignment, edit classification and verification.

NCC is normalized cross-correlation, at most 1. A frame distance is 0 for equal frames and about 1 for
unrelated ones. Coverage and displacement are fractions of a frame's area and side. Intensities are 8-bit.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class AlignmentThresholds:
    """Thresholds that decide the transforms, the time map and the edit list of a pair of clips."""

    # Spatial registration
    min_coverage: float = 0.08  # of each frame by the other, for a plausible transform
    max_anisotropy: float = 6  # condition number of a plausible transform's linear part
    min_initial_ncc: float = 0.25  # to refine an initial transform
    min_template_ncc: float = 0.45  # for a template match to be an initial transform
    min_registration_ncc: float = 0.4  # to accept a refined transform
    early_stop_ncc: float = 0.8  # above it, slower initializers are skipped
    max_descriptor_ratio: float = 0.85  # Lowe's ratio test on SIFT descriptor distances
    min_homography_matches: int = 25  # keypoint matches, to estimate perspective
    min_perspective_ncc_gain: float = 0.15  # over the affine fit, to keep perspective
    max_duplicate_displacement: float = 0.004  # two transforms closer than this are the same
    max_transforms: int = 6  # per window
    max_registration_failures: int = 3  # frames per window
    max_aligned_distance: float = 0.12  # frame distance that needs no further transform
    max_coarse_distance: float = 0.35  # frame distance of an approximately aligned frame
    min_texture_energy: float = 0.01  # mean squared normalized contrast of a frame that is not blank

    # Time map. Costs are per second of suspect, except those of a transition.
    max_match_distance: float = 0.55  # frame distance
    min_blurred_distance: float = 0.35  # frame distance of a frame that may lie between two of the original
    max_frame_cost: float = 1.5  # cap on the log ratio of a distance to the frame's smallest
    unmatched_cost: float = 1.1  # of leaving a frame unmatched although it has a match
    interframe_cost: float = 0.1  # added for a frame that lies between two of the original
    transition_cost: float = 0.15  # a discontinuity must explain about 0.1 s of mismatched frames
    speed_change_cost: float = 0.1  # added for a transition to a speed other than 1
    min_speed: float = 0.3  # factor, of a fitted time map
    max_speed: float = 3.3  # factor, of a fitted time map
    max_jitter_s: float = 0.15  # smaller discontinuities come from frame rate conversion
    max_jitter_frames: float = 1.1  # the same in frame intervals of the original; the larger applies
    min_gap_s: float = 0.25  # of unmatched frames, to split a segment

    # Edit list
    min_trim_frames: float = 1.5  # frame intervals missing at either end
    min_repeat_fraction: float = 0.5  # of a span of the original that the suspect also shows elsewhere
    max_freeze_speed: float = 0.1  # factor
    min_speed_change: float = 0.05  # absolute difference of the speed factor from 1
    min_rotation_degrees: float = 1.0  # of the whole clip
    min_partial_rotation_degrees: float = 10.0  # of a subsegment, relative to the whole clip
    min_full_coverage: float = 0.97  # less is a crop or a border
    min_scale_change: float = 0.02  # absolute difference of the scale factor from 1
    min_color_change: float = 6  # median intensity difference
    max_blank_std: float = 6  # intensity standard deviation of a blank frame
    max_inserted_ncc: float = 0.5  # of inserted footage with the original frame expected there


@dataclass(frozen=True)
class VerificationThresholds:
    """Thresholds that decide whether an alignment is a match. Correlations are those of `Evidence`."""

    # The verifier. Each rate is a fraction of the hard negatives of its cross-validation.
    false_match_rate: float = 0.002  # sets the threshold of a match
    image_false_match_rate: float = 0.02  # the same for one frame, which a later moment can nearly equal
    inexact_false_match_rate: float = 0.01  # replaces it if no frame of the original's file equals the image
    plausible_false_match_rate: float = 0.02  # the same for a pair that the user names, or that audio ties

    # An image that equals a frame of the original's file, in the tiles where the original moves most
    max_exact_residual: float = 0.04  # squared difference of normalized contrast; 1 if unrelated
    max_exact_residual_ratio: float = 0.5  # to the difference between that frame and its other moments

    # What the verifier is given
    min_excerpt_s: float = 0.9  # of a segment, unless the segments cover `min_suspect_fraction`
    min_suspect_fraction: float = 0.6  # of the suspect's frames
    max_still_image_s: float = 0.3  # duration of a clip that counts as one image
    min_overlay_difference: int = 25  # intensity, of a screenshot's button or caption from the original
    max_overlay_black: int = 16  # intensity of a black badge
    max_overlay_fraction: float = 0.45  # of the overlap's area that is excluded as overlays
    min_cut_distance: float = 0.05  # frame distance between consecutive frames of different shots
    min_cut_ratio: float = 6  # of that distance to the window's median

    # Static footage, which is plausible although its moment cannot be established
    max_still_magnitude: float = 0.08  # motion magnitude
    min_still_appearance: float = 0.97  # correlation
    min_still_detail: float = 0.93  # correlation
    min_still_fraction: float = 0.75  # of the aligned frames
    min_duplicate_correlation: float = 0.99  # appearance and detail that suffice with any motion

    # Describing an accepted alignment
    max_appearance_shortfall: float = 0.05  # of a retained segment below the weakest confirmed one
    min_confirming_motion: float = 0.4  # correlation, to report "motion" and not "appearance"
    min_motion_frames: int = 4  # compared frames, for the same

    # Whole-frame redraws
    min_redraw_s: float = 2.0  # of overlap
    min_redraw_flow: float = 0.55  # correlation of optical flow
    min_audio_redraw_flow: float = 0.3  # the same where shared speech gives the offset
    max_redraw_ncc: float = 0.5  # of a registered frame, for `localize` to call it redrawn
    min_redraw_flow_margin: float = 0.1  # above the correlation at offsets of 0.4 to 1 s from there

    # Panning crops
    max_pan_original_coverage: float = 0.9  # fraction
    min_pan_suspect_coverage: float = 0.9  # fraction
    pan_retry_ncc: float = 0.75  # below it, a frame is registered again from a coarser scale
    min_pan_frame_ncc: float = 0.45  # below it, tracking has failed
    min_pan_displacement: float = 0.02  # of the crop's center
    pan_low_quantile: float = 0.15  # of the NCCs, compared with their median
    max_pan_ncc_spread: float = 0.12  # between that quantile and the median
    pan_control_offset_s: float = 0.4  # from the matched frame to the control frames
    min_pan_control_count: int = 4  # frames that have a control frame
    min_pan_control_margin: float = 0.06  # median NCC above the control frames'
    min_pan_motion_ncc: float = 0.65  # median, if that margin is met
    min_pan_appearance_ncc: float = 0.95  # median, otherwise

    # Title cards, logos and shared titles
    min_graphic_flat_fraction: float = 0.8  # of the pixels that are not sharp edges
    min_graphic_edge_fraction: float = 0.003  # of all pixels
    max_flat_gradient: int = 4  # intensity
    max_noise_gradient: int = 13  # intensity
    min_edge_gradient: int = 60  # intensity
    min_card_graphic_fraction: float = 0.5  # of the matched frames
    min_animation_graphic_fraction: float = 0.8  # of the original's frames, for it to be all graphics
    max_logo_s: float = 8.0  # duration of an animated logo
    min_unmatched_s: float = 0.3  # of other footage in the suspect
    min_still_unmatched_ratio: float = 0.7  # unmatched to matched duration, to reject a still image
    max_still_original_fraction: float = 0.9  # of the original's duration, to reject a still image
    max_titles_s: float = 90.0  # duration of opening or closing titles
    max_titles_fraction: float = 0.8  # of the original's duration
    max_titles_offset_s: float = 1.0  # from the start or end of both clips
    same_video_quantile: float = 0.2  # of the NCCs of two originals' frames
    min_same_video_ncc: float = 0.6  # at that quantile


THRESHOLDS = AlignmentThresholds()
VERIFICATION_THRESHOLDS = VerificationThresholds()
