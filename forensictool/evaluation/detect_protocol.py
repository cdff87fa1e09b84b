"""The protocol of `ftool evaluate detect`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from forensictool import progress
from forensictool.concurrency import map_in_threads
from forensictool.datasets.example import Example
from forensictool.evaluation import detector_features
from forensictool.evaluation.detection import summarize_detections
from forensictool.evaluation.detector_outcomes import save_model_with_outcomes
from forensictool.evaluation.detector_panel_job import PanelDetectJob
from forensictool.execution.batch import open_batch, submit_or_fail
from forensictool.files import to_model_argument
from forensictool.inference.model_file import find_model
from forensictool.media.outputs import check_no_outputs, prepare_output_directory
from forensictool.records import Detection, Evaluation

_PREFETCH_FACTOR = 16  # examples that each worker may finish while an earlier one is still running


def evaluate_detect(
    examples: Sequence[Example],
    plot_directory: Path | None,
    model_directory: Path | None,
    options: dict[str, Any],
) -> Evaluation:
    """Run `detect` on each example with `options` (model, device and jobs), and summarize the results.

    `model_directory` receives a copy of the model whose header holds the measured outcome counts.
    """
    if plot_directory:
        for name in ("roc.png", "features.png"):
            check_no_outputs(plot_directory, name)
    if model_directory:
        check_no_outputs(model_directory, "detector.safetensors")
    model = find_model("detector", options["model"])
    results = _detect_examples(examples, options)
    if model_directory:
        with prepare_output_directory(model_directory):
            save_model_with_outcomes(model, results, model_directory / "detector.safetensors")
    features = detector_features.extract_features(
        {example: result for example, result in results.items() if plot_directory or example.original}, model
    )
    if plot_directory:
        with prepare_output_directory(plot_directory):
            detector_features.plot_roc(results, plot_directory / "roc.png")
            if len(features) > 3:
                detector_features.plot_features(features, plot_directory / "features.png")
    figures = (*summarize_detections(results), *detector_features.summarize_mask_ious(features))
    return Evaluation(figures, tuple(results.values()))


def _detect_examples(examples: Sequence[Example], options: dict[str, Any]) -> dict[Example, Detection]:
    model, device = to_model_argument(options["model"]), options["device"]
    with open_batch([example.path for example in examples], device, options["jobs"]) as batch:

        def detect_example(example: Example) -> Detection:
            job = PanelDetectJob(example.path, model=model, device=device, panel=example.panel)
            return submit_or_fail(batch.executor, job, Detection)

        with closing(
            map_in_threads(detect_example, examples, batch.worker_count, _PREFETCH_FACTOR)
        ) as results:
            return dict(zip(progress.track_items(examples, "Files"), results, strict=True))
