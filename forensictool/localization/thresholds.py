"""The thresholds of localization.

Pixels are at the working size unless stated, intensities are 8-bit, and NCC is normalized cross-correlation.
"""

from dataclasses import dataclass

from forensictool.localization.reference_thresholds import ReferenceThresholds


@dataclass(frozen=True)
class LocalizationThresholds(ReferenceThresholds):
    """Thresholds that decide the frame pairs, the regions, their kinds and the outcome."""

    # Residual. A noise ratio is a cell's residual over the frame's fitted noise at that contrast and motion.
    noise_ratio: float = 7  # minimum, of a high-confidence component that lasts `lasting_s`
    transient_noise_ratio: float = 11  # minimum, of a high-confidence component in a single frame
    segmented_transient_noise_ratio: float = 9  # likewise, if the network also detects it
    low_confidence_noise_ratio: float = 4.5  # minimum, of a component that makes the outcome inconclusive
    boundary_noise_ratio: float = 3  # where the residual's mask ends
    min_peak_fraction: float = 0.3  # of its cell's largest residual, for a pixel to be in that mask
    max_speck_pixels: int = 6  # longer side of an isolated spot that is at most low-confidence
    max_inlier_noise_ratio: float = 4  # of a cell that the noise is fitted to
    min_luma_noise: float = 1.5  # intensity, added to the fitted noise
    min_chroma_noise: float = 3  # likewise; chroma is subsampled, and clips when it is regraded
    min_noise_per_contrast: float = 0.005  # fraction of a cell's intensity range, added likewise
    max_local_shift_pixels: float = 1.5  # at the compared size, of a benign local distortion
    max_local_blur: float = 0.4  # fraction of the fine detail that such a distortion removes
    max_local_sharpening: float = 1.5  # that it adds; an encoder blurs texture, but keeps strong edges
    max_local_gain: float = 0.12  # its relative change of contrast
    max_local_offset: float = 5  # its change of intensity
    min_displaced_motion: float = 0.5  # change between frames, relative to the residual, of moving content
    max_displacement_pixels: int = 20  # at the compared size, by which moving content may be out of step

    # Where the network runs
    probe_interval_groups: int = 2  # one group of three stacks in this many has a stack segmented whole
    gate_log_odds: float = -1  # in that stack, of an area that is segmented in the rest of its group too
    gate_noise_ratio: float = 1.6  # mean over 3×3 cells and a stack, of an area that is segmented

    # Regions
    log_odds: float = 3.3  # minimum, of a high-confidence component's core
    levels: float = 10  # minimum intensity difference there; an encoder can offset a flat area by as much
    lasting_s: float = 0.15  # minimum duration; a key frame or a flash can cause brief false positives
    smallest_pixels: int = 40  # minimum area of a component
    low_confidence_log_odds: float = 2.0  # minimum, of a component that makes the outcome inconclusive
    boundary_log_odds: float = -1.6  # where a mask ends; an edit of a flat area is faint at its boundary
    concavity_log_odds: float = -4.5  # replaces it inside the convex hull of that mask
    min_core_noise_ratio: float = 2.2  # of a high-confidence core, at `difference_quantile`
    core_pixels: int = 150  # highest-scoring pixels of a component; at most a third of it
    difference_quantile: float = 0.8  # of the core's intensity differences, compared with `levels`
    min_network_mask_pixels: int = 500  # area; below it, the residual's mask replaces the network's
    min_covered_fraction: float = 0.5  # of the residual's mask; less, and it is added to the network's
    max_word_gap: float = 1.0  # between components on one line, as a multiple of their height
    max_bar_gap: float = 6  # likewise, between wide components that span the same rows
    min_association_overlap: float = 0.3  # fraction of the smaller box, to link components across frames
    association_history: int = 6  # latest components of a track that a new one may overlap
    max_track_gap_s: float = 0.35  # without a component, before a track ends
    max_misregistered_error_ratio: float = 0.4  # of a region's squared residual, after an affine correction
    max_unsupported_correction_pixels: float = 5  # of one that does not halve the residual around it
    min_border_edge_ratio: float = 1.5  # of an overlay's gradient on padding to the original's there
    min_border_edge_isotropy: float = 0.12  # ratio of the eigenvalues of that overlay's structure tensor

    # Region kinds
    min_bar_length: float = 0.75  # fraction of the picture's side; a bar is invisible over its own color
    max_bar_thickness: float = 0.3  # fraction of its other side
    min_bar_backing_fraction: float = 0.6  # of the bar, that has the median intensity across it
    min_valid_fraction: float = 0.5  # of a region inside the original's frame; less is an overlay
    min_stroke_contrast: float = 14  # intensity, of text or a logo
    min_text_strokes: float = 3  # that a typical row of a text crosses
    min_line_aspect_ratio: float = 2.8  # of a text's strokes
    min_word_aspect_ratio: float = 1.6  # likewise, if they reach `min_graphic_sharpness`
    min_graphic_sharpness: float = 0.6  # step across the strokes' outline, as a fraction of their contrast
    min_short_text_sharpness: float = 0.3  # likewise, of a line with fewer than `min_long_text_strokes`
    max_photographic_fraction: float = 0.15  # of a text's region that is neither stroke, plate nor unchanged
    min_changed_contrast: float = 0.25  # of a new stroke's difference from the other clip, to its contrast
    # A logo's minimum sharpness, maximum spread and maximum photographic fraction
    logo_limits: tuple[float, float, float] = 0.78, 0.12, 0.2
    corner_logo_limits: tuple[float, float, float] = 0.6, 0.4, 0.5
    min_logo_side: float = 0.04  # fraction of the frame's short side; a smaller mark may be a glyph
    min_logo_aspect_ratio: float = 0.4  # of its strokes, either way; a single edge is no logo
    max_plate_error: float = 8  # intensity, from the one color behind a text
    min_plate_fraction: float = 0.2  # of a region, for its text to have a plate
    min_opaque_contrast: float = 80  # intensity, of opaque strokes
    max_opaque_spread: float = 0.4  # range of their peak intensities, as a fraction of their contrast
    min_shared_ink_fraction: float = 0.45  # of a line's ink that both clips have, for its text to be changed
    min_long_text_strokes: float = 7  # that a typical row of a long line crosses
    min_long_shared_ink_fraction: float = 0.7  # replaces `min_shared_ink_fraction` for such a line
    min_shared_text_sharpness: float = 0.5  # of strokes in each clip that share that much ink
    max_base_contrast_ratio: float = 0.5  # that the other clip has at new strokes; more, and they are old
    max_retouched_detail: float = 0.4  # gradient under a removed graphic, as a fraction of that around it
    min_replacement_iou: float = 0.45  # of the boxes of an old and a new text, for one to replace the other
    min_replacement_contrast_ratio: float = 0.5  # of that old text to the new
    watermark_margin: float = 0.25  # fraction of the frame's side, within which a watermark's center lies
    max_translucent_intensity: float = 190  # of translucent white text over a plain, dark area
    max_sign_error: float = 16  # intensity, from the one color of a sign whose text was erased
    max_textured_fraction: float = 0.5  # of the area under a central watermark that is one color
    min_plain_fraction: float = 0.85  # of the area under a removed text that is one color, for a sign
    min_slide_fraction: float = 0.5  # of the frame that has exactly that color, for a slide
    face_box_scale: float = 1.6  # factor, applied to a detected face's box
    min_face_overlap: float = 0.35  # fraction of the region's box inside that box

    # Outcome
    min_retimed_audio_change: float = 0.002  # of the audio's speed, which then explains a one-frame step
    max_framing_jitter_s: float = 0.3  # of a time edit that the jitter of a zoom or pan may imitate
    max_resumption_s: float = 0.7  # around such an edit, within which the time map leaves and resumes
    min_median_ncc: float = 0.85  # of the compared frames, for `no-difference`
    min_long_side_pixels: int = 200  # of the suspect at its own size, for `no-difference`


THRESHOLDS = LocalizationThresholds()
