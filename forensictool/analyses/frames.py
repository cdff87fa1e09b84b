"""The `frames` analysis: distinct key frames, for a reverse image search."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from forensictool.analyses.base import Analysis, Job, Option, ReportImage, RerunInputs, Summary, Table
from forensictool.execution.batch import OnResult, run_batch
from forensictool.files import Paths, StrPath
from forensictool.formatting import format_count, format_timestamp
from forensictool.media.outputs import build_output_stem, check_no_outputs, prepare_output_directory
from forensictool.options import require_positive
from forensictool.records import KeyFrame, KeyFrames

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext


def frames(
    paths: Paths,
    out: StrPath,
    *,
    count: int = 12,
    jobs: int | None = None,
    on_result: OnResult[KeyFrames] = None,
) -> list[KeyFrames]:
    """Save up to `count` distinct, sharp frames of each file in the directory `out`.

    Returns one result for each file. Raises `OutputError`.
    """
    require_positive("count", count)
    check_no_outputs(Path(out), f"*-{'[0-9a-f]' * 8}-*.jpg")
    return run_batch(
        KeyFrames,
        lambda path: FramesJob(path, Path(out), count),
        paths,
        on_result=on_result,
        jobs=jobs,
        device="cpu",
    )


@dataclass(frozen=True)
class FramesJob(Job[KeyFrames]):
    output_directory: Path
    max_count: int

    def compute_result(self, context: JobContext) -> KeyFrames:
        import cv2

        from forensictool.analyses.context import build_method
        from forensictool.media.key_frames import select_key_frames

        with context.open_decoder(self.path) as clip:
            frame_indices = select_key_frames(clip, self.max_count)
            prefix = build_output_stem(self.path, context.get_sha256(self.path))
            saved = []
            with prepare_output_directory(self.output_directory):
                for frame in clip.read_frames(frame_indices):
                    image_path = self.output_directory / f"{prefix}-{frame.index:06d}.jpg"
                    bgr = frame.render(clip.size)[..., ::-1]
                    image_path.write_bytes(cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 95])[1])
                    saved.append(KeyFrame(image_path, frame.time_s, frame.index))
            warnings = () if frame_indices else ("Every frame is blank.",)
            result = KeyFrames(file=self.path, frames=tuple(saved), warnings=warnings)
            method = build_method("frames", count=self.max_count)
            return replace(context.attach_metadata(result, clip), method=method)


class FramesAnalysis(Analysis[KeyFrames]):
    name = "frames"
    result_type = KeyFrames
    help = (
        "Save a clip's distinct key frames, for a reverse image search.\n\n"
        "Example: ftool frames clip.mp4 --out frames/"
    )
    options: ClassVar = {
        "out": Option(Path, "The output directory.", "DIR"),
        "count": Option(int, "The maximum number of frames to save for a file.", "N", 1),
    }

    def summarize_result(self, result: KeyFrames) -> Summary:
        rows = [(frame.path, format_timestamp(frame.time_s)) for frame in result.frames]
        text = f"Saved {format_count(len(result.frames), 'key frame')}."
        return Summary(outcome=None, text=text, table=Table(("Image", "Time"), rows))

    def collect_thresholds(self) -> dict[str, Any]:
        from forensictool.media.key_frames import THRESHOLDS

        return {"frames": THRESHOLDS}

    def render_images(self, result: KeyFrames, context: JobContext) -> list[ReportImage]:
        from forensictool.analyses.images import render_key_frames

        return render_key_frames(context, result)

    def reproduce_result(self, recorded: KeyFrames, inputs: RerunInputs) -> KeyFrames:
        # Selection is greedy, so the number saved selects the same frames as any larger `count` did.
        count = inputs.options.get("count", len(recorded.frames) or 1)
        return frames(inputs.suspect, inputs.temporary_directory, count=count, jobs=inputs.jobs)[0]


ANALYSIS = FramesAnalysis(frames)
