"""The thresholds of hashing and search. Intensities are 8-bit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RetrievalThresholds:
    """Thresholds that decide which views are hashed, and which originals become candidates."""

    # Hashing
    code_interval_s: float = 0.5  # between hash codes; the minimum for a suspect
    max_suspect_interval_s: float = 1.0  # between the hash codes of a long suspect
    max_augmented_interval_s: float = 1.5  # between the hash codes of augmented views
    max_blank_std: float = 4  # intensity standard deviation of a frame that is not hashed
    max_letterbox_intensity: int = 24  # of a pixel in a letterbox
    min_content_line_ratio: float = 0.5  # of a row's or column's brighter pixels, to the maximum
    min_content_pixels: int = 24  # rows and columns that must remain when a letterbox is removed
    min_portrait_crop_aspect: float = 0.8  # width / height, for an original's 9:16 crop to be hashed
    min_landscape_crop_aspect: float = 0.9  # height / width, for a suspect's landscape crop to be hashed
    center_crop_fraction: float = 0.65  # of each side, in the augmented center crop
    landscape_crop_aspect: float = 0.65  # height / width of the augmented landscape crop

    # Picture-in-picture detection
    max_insets: int = 2  # hashed per frame stack
    min_inset_edge_gradient: float = 8  # intensity difference across an edge
    min_inset_edge_ratio: float = 1.3  # to the gradient two pixels away
    min_inset_outline_fraction: float = 0.5  # of the outline that is an edge; half of it for any one side
    min_inset_area_fraction: float = 0.08  # of the frame
    max_inset_area_fraction: float = 0.9  # of the frame
    max_inset_aspect: float = 2.6  # long side / short side

    # A picture inside an app's interface
    max_interface_difference: int = 5  # of a pixel from the interface's background color
    min_interface_fraction: float = 0.04  # of the frame that has that color
    min_picture_thickness: float = 0.035  # of the frame's short side; text and rules are thinner
    min_picture_area_fraction: float = 0.03  # of the frame
    max_picture_area_fraction: float = 0.95  # of the frame
    min_picture_fill: float = 0.4  # fraction of its bounding box that is not background
    min_picture_std: float = 8  # intensity standard deviation
    max_picture_iou: float = 0.8  # of two boxes that are searched separately
    min_surroundings_ratio: float = 0.3  # to a box's area, of the original that is visible around it
    min_surroundings_ncc: float = 0.35  # there, for the box to be a part of the scene and no picture
    max_pictures: int = 3  # searched per suspect

    # Search
    max_distance_fraction: float = 0.36  # Hamming distance / code length; 0.5 for unrelated codes
    window_s: float = 3.0  # of the suspect, for which candidates are ranked separately
    candidates_per_window: int = 5  # originals
    seeds_per_timestamp: int = 3  # correspondences per original
    still_seed_count: int = 40  # the same for a query with one timestamp, whose moment is harder to find

    # A given pair of clips
    min_identity_seed_duration_s: float = 8  # of the suspect, to try the identity time map before hashing
    max_identity_seed_difference_s: float = 1  # between the two durations


THRESHOLDS = RetrievalThresholds()
