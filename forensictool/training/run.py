"""One training run: its examples, its checkpoints, and the model, data list, plot and card it writes."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import nn

from forensictool import files
from forensictool.datasets.example import Example, Split
from forensictool.datasets.label_writer import write_label_file
from forensictool.errors import DataError
from forensictool.inference import torch_backend
from forensictool.inference.model_file import HubFile, ModelFile, find_model
from forensictool.records import Kind, TrainedModel
from forensictool.training import loop
from forensictool.training.cache import CacheEntries, compute_key
from forensictool.training.distributed import get_rank
from forensictool.training.recipe import DataSelection, DetectorRecipe, LocalizerRecipe, Recipe, Schedule


@dataclass(frozen=True)
class TrainingRun:
    kind: Kind
    examples: list[Example]  # the train and val splits only
    output_directory: Path
    device: str
    test_examples: list[Example] = field(default_factory=list)  # listed beside the model, and never opened
    used_examples: set[Example] = field(default_factory=set)  # those that `fit_module` had cache entries for

    def fit_module[B](
        self,
        module: nn.Module,
        step: loop.TrainingStep[B],
        recipe: Recipe,
        entries: CacheEntries,
        stage_name: str = "",
        schedule: Schedule | None = None,
    ) -> loop.LossHistory:
        """Train `module` on `schedule`, by default `recipe.schedule`, with one checkpoint per `stage_name`.

        `entries` is the data of the train and val splits; a checkpoint resumes only on the same train split.
        """
        self.used_examples.update(entries)
        suffix = f"-{stage_name}" if stage_name else ""
        return loop.fit_module(
            module.to(self.device),
            step,
            schedule or recipe.schedule,
            self.output_directory / f"{self.kind}{suffix}.checkpoint",
            self._compute_identity(recipe, entries),
        )

    def _compute_identity(self, recipe: Recipe, entries: CacheEntries) -> str:
        """Return a digest of the recipe, the initial model, the teacher and the train split.

        It includes no directory name, so a run resumes after its data has been moved.
        """
        examples = [
            (
                entry.stem,
                example.path.name,
                example.original and example.original.name,
                example.method,
                example.group,
                example.source,
            )
            for example, entry in entries.items()
            if example.split == "train"
        ]
        initial_model = None
        if isinstance(recipe, DetectorRecipe | LocalizerRecipe) and recipe.start_from:
            initial_model = find_model(self.kind, recipe.start_from).sha256
        teacher = None
        if isinstance(recipe, DetectorRecipe) and recipe.teacher:
            teacher = find_model(self.kind, recipe.teacher).sha256
        return compute_key(recipe.model_dump(mode="json"), initial_model, teacher, examples)

    def save_model(
        self,
        module: torch_backend.Module,
        recipe: Recipe,
        history: loop.LossHistory,
        calibration: dict[str, float],
        validation: dict[str, float],
        pretrained: HubFile | None = None,
        outcomes: dict[str, Any] | None = None,
    ) -> TrainedModel:
        """Write the weights, data list, loss plot and model card. Ranks other than 0 write nothing."""
        weights_path = self.output_directory / f"{self.kind}.safetensors"
        card_path = self.output_directory / f"{self.kind}.md"
        if get_rank():
            return TrainedModel(weights_path, card_path, validation)
        training = {"steps": len(history), "recipe": recipe.model_dump(mode="json"), "validation": validation}
        examples = [example for example in self.examples if example in self.used_examples]
        training |= {"data": self._write_data_list(examples)} | ({"outcomes": outcomes} if outcomes else {})
        torch_backend.save_module(module, self.kind, weights_path, pretrained, calibration, training)
        _plot_losses(history, self.output_directory / f"{self.kind}-curve.png")
        file_counts = Counter(
            (example.split, example.category if example.fake else "genuine") for example in examples
        )
        lines = [
            f"# Model card: {self.kind}",
            f"\nTrained for {len(history):,} steps on the {self.device.upper()}.",
            f"\n![Training losses]({self.kind}-curve.png)",
            f"\n## Data\n\n[{self.kind}-data.csv]({self.kind}-data.csv) lists every example.",
            "\n| Split | Kind | Files |\n|---|---|---|",
            *(f"| {split} | `{kind}` | {count} |" for (split, kind), count in sorted(file_counts.items())),
            "\n## Validation\n\nThresholds were set on these files, so this is not a test.",
            "\n| Metric | Value |\n|---|---|",
            *(f"| {name} | {value:.4g} |" for name, value in (validation | calibration).items()),
            f"\n## Recipe\n\n```json\n{recipe.model_dump_json(indent=2)}\n```\n",
        ]
        card_path.write_text("\n".join(lines), "utf-8")
        return TrainedModel(weights_path, card_path, validation)

    def _write_data_list(self, examples: list[Example]) -> dict[str, Any]:
        """Write `examples` and the test split as a label file, and return its summary for the header."""
        path = self.output_directory / f"{self.kind}-data.csv"
        write_label_file([*examples, *self.test_examples], path)
        sources = {
            split: sorted({example.source for example in examples if example.split == split})
            for split in ("train", "val")
        }
        return {"sha256": files.compute_sha256(path), "sources": sources}


def select_split(entries: CacheEntries, split: Split, content_description: str) -> CacheEntries:
    """Return the entries of `split`. Raises `DataError`, naming `content_description`, if there are none."""
    split_entries = {example: entry for example, entry in entries.items() if example.split == split}
    if not split_entries:
        raise DataError(
            "no-data",
            f"The {split} split has no {content_description}. Add more files, or set `split` in a label CSV; "
            "without one, about one group in eight is used for validation.",
        )
    return split_entries


def load_initial_weights(module: nn.Module, model: ModelFile) -> None:
    """Copy the weights of `model` into `module`. Raises `DataError` if their architectures differ."""
    # A discriminator has one output per forgery method, so it does not transfer to other data.
    saved_state = torch_backend.load_module(model).state_dict()
    state = {name: tensor for name, tensor in saved_state.items() if not name.startswith("discriminator.")}
    try:
        module.load_state_dict(module.state_dict() | state)
    except RuntimeError as error:
        raise DataError(
            "bad-recipe",
            f"{model.path}: its architecture differs from the recipe's. Copy `[network]` from its card.",
        ) from error


def select_examples(examples: list[Example], selection: DataSelection) -> list[Example]:
    """Return the train and val examples that match `selection`.

    The val split keeps every method, so that methods excluded from training are measured.
    """
    candidates = [
        example
        for example in examples
        if example.split in ("train", "val")
        and (not selection.compression or example.compression in ("", selection.compression))
    ]
    if (
        selection.compression
        and any(example.compression for example in examples)
        and not any(example.compression for example in candidates)
    ):
        raise DataError(
            "no-data",
            f"The recipe trains on {selection.compression}, which the data lacks. Change `data.compression`.",
        )
    if selection.methods is None:
        return candidates
    if not any(example.method in selection.methods for example in candidates):
        methods = ", ".join(selection.methods)
        raise DataError(
            "no-data", f"The recipe trains on {methods}, which the data lacks. Change `data.methods`."
        )
    return [
        example
        for example in candidates
        if not example.fake or example.split == "val" or example.method in selection.methods
    ]


def _plot_losses(history: loop.LossHistory, path: Path) -> None:
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    window = max(1, len(history) // 25)
    for name in dict.fromkeys(name for losses in history for name in losses):
        values = [losses.get(name, np.nan) for losses in history]  # a stage may lack this loss
        moving_average = np.convolve(values, np.ones(window) / window, "valid")
        axes.plot(np.arange(window, len(history) + 1), moving_average, label=name)
    axes.set(xlabel="step", ylabel=f"loss, mean of {window} steps")
    figure.legend(frameon=False, loc="outside right upper")
    figure.savefig(path, dpi=90)
