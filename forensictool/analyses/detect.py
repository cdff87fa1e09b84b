"""The `detect` analysis: is a face forged, or the video generated?"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from forensictool.analyses.base import Analysis, Job, Option, ReportImage, RerunInputs, Summary, Table
from forensictool.execution.batch import OnResult, run_batch
from forensictool.files import Paths, StrPath, to_model_argument, to_optional_path
from forensictool.formatting import format_span
from forensictool.media.outputs import check_no_outputs
from forensictool.options import require_positive
from forensictool.records import Detection, DetectOutcome, Device, FrameAssessment

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext
    from forensictool.inference.backends import Network


def detect(
    paths: Paths,
    *,
    frames: int | None = None,
    maps: StrPath | None = None,
    model: StrPath | None = None,
    generated_model: StrPath | None = None,
    device: Device = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    on_result: OnResult[Detection] = None,
) -> list[Detection]:
    """Search videos, images or directories of them for forged faces and signs of generation.

    Returns one result for each file. `model` scores faces, and `generated_model` whole frames.
    `frames` is the number to sample from each video. `maps` is a directory for each face's Grad-CAM and
    estimated mask. `ray` is a cluster's address. `on_result` is called as each result is ready.
    A file that cannot be analysed gets a result with `error` set; a model that fails raises `ModelError`.
    """
    require_positive("frames", frames)
    if map_directory := to_optional_path(maps):
        check_no_outputs(map_directory, "*/face*.png")
    face_model, frame_model = to_model_argument(model), to_model_argument(generated_model)
    return run_batch(
        Detection,
        lambda path: DetectJob(path, frames, map_directory, face_model, device, frame_model),
        paths,
        on_result=on_result,
        jobs=jobs,
        device=device,
        ray=ray,
    )


@dataclass(frozen=True)
class DetectJob(Job[Detection]):
    frame_count: int | None = None
    map_directory: Path | None = None
    model: StrPath | None = None
    device: Device = "auto"
    generated_model: StrPath | None = None
    assesses_frames: bool = True  # if False, only faces are scored and `generated` is None

    def compute_result(self, context: JobContext) -> Detection:
        from forensictool.analyses.context import build_method
        from forensictool.detection.saliency_maps import get_saliency_mapper

        detector = context.load_model("detector", self.model, self.device)
        classifier = None
        if self.assesses_frames:
            classifier = context.load_model("generated", self.generated_model, self.device)
        detector.preload_model()
        result = detect_forgery(context, self.path, detector, self.frame_count, classifier)
        if self.map_directory:
            with context.open_decoder(self.path) as clip:
                get_saliency_mapper(detector.model).write_maps(result, clip, self.map_directory)
        method = build_method("detect", *filter(None, (detector, classifier)), frames=self.frame_count)
        return replace(result, method=method)


def detect_forgery(
    context: JobContext,
    path: Path,
    detector: Network,
    frame_count: int | None = None,
    classifier: Network | None = None,
) -> Detection:
    """Score the faces in `frame_count` frames of `path` (None: chosen from its duration) with `detector`.

    `classifier` scores whole frames.
    """
    from forensictool.detection.calibration import Calibration
    from forensictool.detection.compression import attach_equivalent_qps
    from forensictool.detection.decision import classify_clip
    from forensictool.detection.generated.decision import attach_assessment
    from forensictool.detection.generated.scoring import FrameCollector, assess_frames
    from forensictool.detection.sampling import build_face_tracks, is_sampling_sparse, select_frame_indices

    with context.open_decoder(path, export_qp=True) as clip:
        collector = FrameCollector(clip)
        if classifier and collector.frame_indices:
            classifier.preload_model()
        frame_indices = select_frame_indices(clip, frame_count)
        face_tracks = attach_equivalent_qps(clip, build_face_tracks(collector, detector, frame_indices))
        calibration = Calibration(**detector.model.calibration)
        result = replace(
            classify_clip(path, face_tracks, calibration, is_sampling_sparse(clip, frame_count)),
            sampled_frames=tuple(frame_indices.tolist()),
            sampled_every_s=clip.duration_s / len(frame_indices),
        )
        if classifier:
            result = attach_assessment(result, assess_frames(collector, classifier))
        return context.attach_metadata(result, clip)


def describe_detection(result: Detection) -> str:
    """State the outcome, and then what the whole frames show, unless that is the outcome's reason."""
    sentences = [_describe_outcome(result)]
    if (assessment := result.generated) and (text := describe_assessment(assessment)) not in sentences[0]:
        sentences.append(text)
    return " ".join(sentences)


def describe_assessment(assessment: FrameAssessment) -> str:
    if assessment.outcome == "generated":
        return "The detector finds signs that the video was generated by AI. It can be wrong."
    return assessment.reason or "The frames show no signs of generation, but that test misses some clips."


def _describe_outcome(result: Detection) -> str:
    match result.outcome:
        case "generated" if result.generated:
            return describe_assessment(result.generated)
        case "manipulated":
            face = result.faces[0]
            position = f" at {format_span(face.suspect_s)}" * (len(face.samples) > 1)
            return (
                f"The detector finds signs of a forged face{position}. "
                "It can be wrong: confirm with the original."
            )
        case "no-signs" if result.generated:
            return "The detector finds no signs of a forged face. It does not test audio."
        case "no-signs":
            return "The detector finds no signs of a forged face. Generated video and audio were not tested."
        case _:
            return f"The detector cannot tell. {result.reason}"


class DetectAnalysis(Analysis[Detection]):
    name = "detect"
    result_type = Detection
    outcomes = get_args(DetectOutcome.__value__)
    help = "Search for forged faces and generated video, with no original.\n\nExample: ftool detect clip.mp4"
    options: ClassVar = {
        "frames": Option(int, "Frames to sample from each video.", "N", 1, "one every 1.5 s, from 8 to 120"),
        "maps": Option(Path, "Write each face's Grad-CAM and estimated mask here.", "DIR"),
        "generated_model": Option(
            Path, "A model from `ftool train generated`.", "FILE", None, "the shipped one"
        ),
    }

    def summarize_result(self, result: Detection) -> Summary:
        rows = [
            (
                number,
                face.outcome,
                f"{face.score:.2f}",
                format_span((face.samples[0].time_s, face.samples[-1].time_s)),
                len(face.samples),
                f"{face.samples[0].box.width} px",
            )
            for number, face in enumerate(result.faces, 1)
        ]
        table = Table(("Face", "Outcome", "Score", "Seen", "Samples", "Width"), rows)
        assessment = result.generated
        return Summary(
            outcome=result.outcome,
            text=describe_detection(result),
            observations=[
                f"Score of whole frames, for generated video: {assessment.score:.2f}. "
                "It is not a probability, and genuine footage can score high."
            ]
            if assessment and assessment.score is not None
            else [],
            score=result.score,
            table=table,
        )

    def collect_thresholds(self) -> dict[str, Any]:
        from forensictool.detection import thresholds
        from forensictool.detection.generated import thresholds as generated_thresholds

        return {"detect": thresholds.THRESHOLDS, "generated": generated_thresholds.THRESHOLDS}

    def render_images(self, result: Detection, context: JobContext) -> list[list[ReportImage]]:
        from forensictool.analyses.images import render_face_images

        return render_face_images(context, result)

    def reproduce_result(self, recorded: Detection, inputs: RerunInputs) -> Detection:
        require_positive("frames", frame_count := inputs.options.get("frames"))
        job = DetectJob(
            inputs.suspect,
            frame_count,
            model=inputs.models.get("detector"),
            device=inputs.device,
            generated_model=inputs.models.get("generated"),
            assesses_frames=recorded.generated is not None,
        )
        return run_batch(
            Detection, lambda _: job, job.path, on_result=None, jobs=inputs.jobs, device=job.device
        )[0]


ANALYSIS = DetectAnalysis(detect)
