"""The detection thresholds that do not depend on the model. `Calibration` holds those that do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectionThresholds:
    """Reports store these fields in one mapping with those of `Calibration`, so no name may be in both."""

    # Decision
    smallest_face: int = 56  # pixels of face width; the error rates were measured on larger faces
    coarsest_quantiser: int = 41  # H.264 quantization parameter (QP) above which a face is inconclusive
    window_size: int = 8  # consecutive samples whose mean logit classifies a face
    independent_interval_s: float = 4.0  # seconds; each such interval of a track counts as a separate test
    multiple_test_penalty: float = 0.25  # threshold increase, in temperatures per unit of ln(test count)

    # Compression of HEVC, VP9 and AV1
    max_measured_key_frames: int = 8  # per clip
    qp_estimate_margin: float = 3.0  # added to the estimated QP: one standard deviation of its error

    # Sampling
    sample_interval_s: float = 1.5  # seconds; a 3 s forgery then contains two samples
    max_sampled_frames: int = 120  # frames per clip, unless the caller requests a count
    max_faces_per_frame: int = 20  # faces, largest first
    max_resampled_peaks: int = 3  # logit peaks per clip that are sampled densely
    peak_sample_interval_s: float = 0.25  # seconds between those samples
    peak_radius_s: float = 1.75  # seconds sampled on each side of a peak

    # Face detection
    min_hog_candidate_score: float = -0.1  # SVM margin from which a HOG detection is checked with MMOD
    min_hog_score: float = 0.7  # SVM margin from which a HOG detection is accepted unchecked
    min_rotated_hog_score: float = 0.0  # SVM margin from which a rotated detection is checked with MMOD
    min_mmod_score: float = 0.5  # MMOD confidence
    min_roi_iou: float = 0.1  # IoU between a re-detected face and its previous box
    duplicate_overlap: float = 0.5  # fraction of the smaller box's area above which two boxes are one face
    same_shot_correlation: float = 0.6  # thumbnail correlation above which there was no shot change

    # Tracking
    max_missed_frames: int = 3  # sampled frames that a track may skip and still be continued by position
    max_box_distance: float = 1.0  # centre displacement in face widths, plus |ln(width ratio)|
    max_histogram_distance: float = 0.3  # Bhattacharyya distance between two crops' colour histograms
    # Euclidean distance. dlib suggests 0.6, but splitting one person does less harm than merging two.
    max_embedding_distance: float = 0.5


THRESHOLDS = DetectionThresholds()
