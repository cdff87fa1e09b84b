"""The thresholds of grouping and ranking. Intensities are 8-bit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClusterThresholds:
    # Candidates
    bit_count: int = 512  # of each hash code
    duplicate_code_fraction: float = 0.03  # of the bits; a nearer code of the same file is not indexed
    neighbor_count: int = 64  # nearest codes per query code
    candidates_per_file: int = 12
    representatives_per_group: int = 2  # the files that stand for it when the search is repeated
    max_failures_per_group: int = 5  # rejected candidates since the group last grew
    max_failures_per_target: int = 2  # of those, in one other group

    # Links
    max_titles_offset_s: float = 0.6  # from the start or the end of both files
    max_titles_s: float = 10
    min_shared_fraction: float = 0.6  # of the shorter file, if only their starts or their ends are shared

    # Added intros and end cards
    max_card_s: float = 6
    min_cut_distance: float = 0.7  # 1 - correlation of consecutive thumbnails, above its neighbors'
    max_continuous_distance: float = 0.25
    cut_tolerance_s: float = 0.3

    # Padding, which is beyond an edge that lies on another copy's border
    min_padding_fraction: float = 0.03  # of the side
    gradient_floor: float = 0.3  # a gradient is the intensity difference between adjacent proxy pixels
    max_featureless_gradient: float = 1.2  # mean over a margin
    min_border_ratio: float = 4  # of the mean gradient on the edge to that outside it
    min_unbroken_border_ratio: float = 2  # likewise, if `min_border_fraction` of it has `min_border_gradient`
    min_border_gradient: float = 6
    min_border_fraction: float = 0.85

    # Overlays
    min_frame_ncc: float = 0.3  # of a pair of frames that is compared
    min_overlay_difference: float = 16  # from every nearby pixel of the other copy
    min_overlay_fraction: float = 0.0006  # of the frame
    min_overlay_edge_ratio: float = 1.6  # edge energy of the copy that has the overlay, to the other's
    min_banner_flat_fraction: float = 0.35  # of a differing region, in excess of the other copy's
    min_banner_outline_ratio: float = 0.7  # edge strength on that region's outline, to the other copy's

    # Detail: the sum over half-octave bands of the level relative to the reference copy
    detail_floor: float = 0.3  # variance that is added to each band, since rounding alone gives some
    min_reported_detail_db: float = 2
    min_upscale_ratio: float = 1.2  # pixels per side, to a smaller copy that may be the source
    resolved_tolerance_db: float = 0.5  # over the bands that the smaller copy can hold
    max_level_rise_db: float = 1  # from the highest of those to the next band
    min_jump_db: float = 2  # from that band to a higher one
    min_sharpening_db: float = 1.5  # in the middle bands, above every other copy; re-encoding loses up to 1
    max_sharpened_detail_ratio: float = 14  # of the detail gained to that excess

    # Differences that count
    min_missing_s: float = 0.35
    min_cropped_fraction: float = 0.04
    max_gray_chroma_ratio: float = 0.25
    max_frame_rate_ratio: float = 0.85
    min_speed_change: float = 0.06

    # Penalties. The copy with the lowest sum ranks first.
    incomplete_penalty: float = 0.4  # and `loss_weight` times the fraction that is missing
    cropped_penalty: float = 0.4  # likewise
    overlay_penalty: float = 0.4  # and `loss_weight` times the fraction that is covered
    loss_weight: float = 2
    detail_penalty_per_db: float = 0.02
    padding_penalty: float = 0.3
    card_penalty: float = 0.3
    gray_penalty: float = 0.5
    upscale_penalty: float = 0.15
    sharpening_penalty: float = 0.15  # besides the loss of the detail that it seems to add
    bit_rate_penalty: float = 0.04  # for each halving of the bits per pixel, among copies of one resolution
    max_halving_count: float = 3
    minor_penalty: float = 0.1  # each: mirrored, another speed, a lower frame rate, no audio


THRESHOLDS = ClusterThresholds()
