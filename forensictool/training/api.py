"""The API function of `ftool train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from forensictool.alignment.verifier import FILE_NAME
from forensictool.datasets.example import Split
from forensictool.datasets.loading import load_examples
from forensictool.errors import DataError
from forensictool.files import Paths, StrPath, to_paths
from forensictool.inference.devices import resolve_device
from forensictool.inference.model_file import KINDS
from forensictool.media.outputs import check_no_outputs, prepare_output_directory
from forensictool.options import require_choice
from forensictool.records import Device, Kind, TrainedModel
from forensictool.training import distributed
from forensictool.training.detector import train_detector
from forensictool.training.generated.trainer import train_generated
from forensictool.training.hasher import train_hasher
from forensictool.training.holdout import hold_out_sources
from forensictool.training.localizer import train_localizer
from forensictool.training.recipe import (
    DetectorRecipe,
    GeneratedRecipe,
    HasherRecipe,
    LocalizerRecipe,
    Recipe,
    read_recipe,
)
from forensictool.training.run import TrainingRun, select_examples
from forensictool.training.verifier.trainer import DEFAULT_SUSPECT_COUNT, train_verifier


def train(
    kind: Kind | Literal["verifier"],
    data: Paths,
    *,
    recipe: StrPath | None = None,
    out: StrPath = "ftool-models",
    steps: int | None = None,
    device: Device = "auto",
) -> TrainedModel:
    """Train the model of `kind`, and write its weights and card to `out`.

    `data` names data sets, directories of genuine footage or label CSVs; the test split is never read.
    A stopped run of a network resumes when it is started again. The verifier has no recipe, and its `steps`
    is the number of generated suspects. Raises `DataError`, `ModelError` or `OutputError`.
    """
    require_choice("kind", kind, (*KINDS, "verifier"))
    output_directory = Path(out)
    if kind == "verifier":
        if recipe:
            raise DataError("bad-recipe", f"{recipe}: the verifier has no recipe. Leave out --recipe.")
        check_no_outputs(output_directory, FILE_NAME)
        examples = load_examples(to_paths(data))
        with prepare_output_directory(output_directory):
            return train_verifier(examples, steps or DEFAULT_SUSPECT_COUNT, output_directory)
    if kind == "generated":
        if steps:
            raise DataError("bad-recipe", "`train generated` fits its heads in one step. Leave out --steps.")
        check_no_outputs(output_directory, "generated.safetensors")
        generated_recipe = read_recipe(GeneratedRecipe, kind, recipe, None)
        examples = load_examples(to_paths(data), allow_panels=True)
        with prepare_output_directory(output_directory):
            return train_generated(examples, generated_recipe, output_directory, resolve_device(device))
    network_kind = kind
    if not any(output_directory.glob(f"{kind}*.checkpoint")):
        check_no_outputs(output_directory, f"{kind}.safetensors")

    def run_trainer[R: Recipe](
        recipe_type: type[R], trainer: Callable[[TrainingRun, R], TrainedModel]
    ) -> TrainedModel:
        settings = read_recipe(recipe_type, network_kind, recipe, steps)
        default_split: Split | None = "train" if settings.data.val_sources else None
        examples = load_examples(to_paths(data), allow_panels=kind == "detector", default_split=default_split)
        examples = hold_out_sources(examples, settings.data)
        run = TrainingRun(
            network_kind,
            select_examples(examples, settings.data),
            output_directory,
            resolve_device(device),
            test_examples=[example for example in examples if example.split == "test"],
        )
        with prepare_output_directory(output_directory), distributed.join_process_group(run.device):
            return trainer(run, settings)

    match kind:
        case "detector":
            return run_trainer(DetectorRecipe, train_detector)
        case "hasher":
            return run_trainer(HasherRecipe, train_hasher)
        case "localizer":
            return run_trainer(LocalizerRecipe, train_localizer)
