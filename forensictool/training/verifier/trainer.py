"""`ftool train verifier`: generate pairs, fit the verifier, and write it with its card."""

from collections.abc import Sequence
from pathlib import Path

from forensictool import progress
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.alignment.verifier import FILE_NAME, Perceptron, Verifier, save_verifier
from forensictool.concurrency import count_usable_cores, map_in_threads
from forensictool.datasets.example import Example
from forensictool.errors import DataError, InputError
from forensictool.records import TrainedModel
from forensictool.training.verifier import samples
from forensictool.training.verifier.fitting import fit_perceptron, summarize_validation
from forensictool.training.verifier.plan import Source, plan_sources

DEFAULT_SUSPECT_COUNT = 2600
_MIN_GROUP_COUNT = 3


def train_verifier(examples: Sequence[Example], suspect_count: int, output_directory: Path) -> TrainedModel:
    """Fit the verifier on about `suspect_count` suspects of the train and val `examples`.

    Raises `DataError` if they have fewer than `_MIN_GROUP_COUNT` groups of genuine videos.
    """

    def generate_samples(source: Source) -> list[samples.Sample]:
        try:
            return samples.generate_samples(*source)
        except InputError as error:
            progress.emit_notice(f"Left out: {error}")
            return []

    sources = plan_sources([item for item in examples if item.split in ("train", "val")], suspect_count)
    tracked_sources = progress.track_items(sources, "Generating pairs")
    generated = [
        sample
        for source_samples in map_in_threads(generate_samples, tracked_sources, count_usable_cores())
        for sample in source_samples
    ]
    return _fit_and_save(generated, len(sources), output_directory)


def _fit_and_save(
    generated: Sequence[samples.Sample], video_count: int, output_directory: Path
) -> TrainedModel:
    thresholds = VERIFICATION_THRESHOLDS
    perceptrons: dict[str, Perceptron] = {}
    validation: dict[str, float] = {}
    for name, rate in ("video", thresholds.false_match_rate), ("image", thresholds.image_false_match_rate):
        subset = [sample for sample in generated if sample.is_image == (name == "image")]
        group_count = len({sample.group for sample in subset if sample.features and not sample.is_copy})
        if group_count < _MIN_GROUP_COUNT:
            raise DataError(
                "no-data",
                f"The verifier needs {name} hard negatives from {_MIN_GROUP_COUNT} groups of videos, and "
                f"the data gave {group_count}. Add videos of at least 3 s, or raise --steps.",
            )
        perceptrons[name], logits = fit_perceptron(subset)
        threshold = perceptrons[name].get_threshold(rate)
        validation[f"{name} threshold, at a false-match rate of {rate:.1%}"] = threshold
        validation |= summarize_validation(subset, logits, threshold)
    model = TrainedModel(output_directory / FILE_NAME, output_directory / "verifier.md", validation)
    save_verifier(Verifier(**perceptrons), model.weights)
    rows = "".join(f"| {name} | {value:.3f} |\n" for name, value in validation.items())
    model.card.write_text(
        "# Model card: verifier\n\n"
        f"Two small networks on similarity features, for videos and for single images. They were fitted to\n"
        f"{len(generated):,} pairs, generated from {video_count} videos.\n\n"
        f"| Cross-validation by group | Value |\n|---|---|\n{rows}"
    )
    return model
