"""The thresholds that decide which benign model explains a suspect frame.

A cost is the mean logarithm of a squared residual, so a gain of 0.1 is about 10% less residual energy in a
typical area. Intensities are 8-bit, and NCC is normalized cross-correlation.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReferenceThresholds:
    """Thresholds that decide each frame pair's original frames, geometry, colors and sharpness."""

    # Frames
    rematch_radius_frames: int = 2  # neighbors of the matched original frame that are also tried
    max_rematch_residual_ratio: float = 0.7  # of a neighbor's residual to the matched frame's, in a region
    max_mix_residual_ratio: float = 0.85  # of a neighbor's or a blend's residual to a simpler mix's
    min_comb_correlation: float = 0.3  # of the suspect's alternation between rows with that of two fields
    min_field_error_ratio: float = 1.3  # of one field's squared residual to the other's, if interpolated
    corrupt_frame_margin_s: float = 0.15  # around a corrupt span, in which frames are not compared

    # Geometry
    min_warp_gain: float = 0.02  # to accept a refitted transform
    min_rigid_warp_gain: float = 0.1  # to leave an identity, a mirror or a 90° rotation
    min_lens_gain: float = 0.25  # to accept perspective and lens distortion
    max_registration_cost_rise: float = 0.4  # since the last fit, before the warp is searched more widely
    min_padding_edge_fraction: float = 0.15  # of each of two opposite bars' length, that shows a new edge
    max_padding_correlation: float = 0.9  # of a bar's shading with the original's there
    min_repeated_edge_fraction: float = 0.5  # of a bar's sharp edges that the original has, for no padding
    min_repeated_edge_pixels: int = 60  # the same, as a count
    min_repeated_contrast_ratio: float = 0.8  # of such an edge to the original's; a translucent bar dims it
    min_graphic_gradient: int = 70  # intensity, of a sharp edge on padding

    # Photometry
    min_color_gain: float = 0.08  # to accept a color model over a simpler one
    min_sharpness_gain: float = 0.08  # to accept a blur or sharpening filter over a simpler one
    local_area_fraction: float = 0.125  # of the frame; the area that gains most is left out of those gains
    max_cost_rise: float = 0.1  # since the last fit, before a model is refitted

    # Explained frames
    min_aligned_ncc: float = 0.5  # below it, a frame's differences may be misalignment
    max_blank_std: float = 4  # intensity standard deviation of a frame that is compared at any NCC
    max_blend_peak_ratio: float = 2  # of a blend's largest local residual to that of recent frames
    blend_peak_margin: float = 4  # intensity, added to that limit; a blend above it was interpolated
    interpolation_hold_s: float = 1.0  # after an interpolated frame, in which every blend counts as one
    max_blank_contrast: float = 0.06  # relative to the original's, of a frame that shows nothing of it
    max_fade_contrast: float = 0.5  # relative to the original's, of a frame next to a blank one in a fade
    max_blank_s: float = 0.5  # longest run of blank frames that a fade explains


THRESHOLDS = ReferenceThresholds()
