"""Recipes: TOML files that configure a network, its losses and its training schedule."""

import tomllib
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from forensictool import files
from forensictool.errors import DataError
from forensictool.inference.model_file import HubFile
from forensictool.models.detector import DetectorConfig
from forensictool.models.frame_classifier import FrameClassifierConfig
from forensictool.models.localizer import LocalizerConfig
from forensictool.models.vithash import ViTHashConfig
from forensictool.records import Kind

type Fraction = Annotated[float, Field(ge=0, le=1)]

PRETRAINING_STAGE = "pretraining"

_BOOLEAN_SETTINGS = ("only_masks", "network.branches")


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Schedule(_StrictModel):
    """AdamW with a linear warm-up and a cosine decay."""

    steps: PositiveInt
    learning_rate: PositiveFloat
    encoder_learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.0
    warm_up_share: Fraction = 0.05
    averaging: Annotated[float, Field(ge=0, lt=1)] = 0.0  # EMA decay of the saved weights
    seed: Annotated[int, Field(ge=0)] = 0


class DataSelection(_StrictModel):
    """A filter on the examples."""

    methods: tuple[str, ...] | None = None  # forgery methods in the train split
    compression: str | None = None  # for data sets with several compression levels
    val_sources: tuple[str, ...] = ()  # if set, the val split is these whole sources
    val_row_sources: tuple[str, ...] = ()  # other sources whose `val` rows stay in the val split
    test_sources: tuple[str, ...] = ()  # whole sources that are moved to the test split

    @model_validator(mode="after")
    def check_sources(self) -> Self:
        if repeated := sorted({*self.val_sources} & {*self.test_sources}):
            raise ValueError(f"{repeated[0]} is in both `val_sources` and `test_sources`")
        return self


class Recipe(_StrictModel):
    schedule: Schedule
    data: DataSelection = DataSelection()


class DetectorLosses(_StrictModel):
    mask: NonNegativeFloat = 1.0
    contrastive: NonNegativeFloat = 0.5
    adversarial: NonNegativeFloat = 0.5
    uniformity: NonNegativeFloat = 0.0
    alignment: NonNegativeFloat = 0.0
    overlap: NonNegativeFloat = 0.0  # soft IoU
    distillation: NonNegativeFloat = 0.0  # Huber loss between the logits and those of the recipe's `teacher`
    # Not a weight: the label-noise rate, for fakes with no visible artifacts. Fitting those raises the
    # scores of genuine faces.
    traceless: Annotated[float, Field(ge=0, lt=0.5)] = 0.0


class VaeReconstruction(_StrictModel):
    autoencoder: HubFile  # a Stable Diffusion 1 VAE
    faces: PositiveInt  # number of faces reconstructed, once, before training
    share: Fraction  # of the synthetic fakes
    # Input sizes in pixels. At a smaller size the decoder synthesizes more of the detail.
    sides: Annotated[tuple[Annotated[int, Field(gt=0, multiple_of=8)], ...], Field(min_length=1)] = (
        128,
        192,
        256,
    )


class Synthesiser(_StrictModel):
    warp_share: Fraction = 0.15  # of the blends that are FWA rather than SBI
    style_decoder: tuple[PositiveInt, ...] | None = None  # layer widths; None disables style perturbation
    beta: Fraction = 0.1  # upper bound of the style perturbation
    redrawing: VaeReconstruction | None = None


class Pretraining(_StrictModel):
    """SimMIM pre-training. `patch` is in pixels, and `hidden_share` is the mask ratio."""

    schedule: Schedule
    faces_per_step: Annotated[int, Field(ge=2)] = 32
    patch: PositiveInt = 32
    hidden_share: Annotated[float, Field(gt=0, le=1)] = 0.6


class DetectorSettings(_StrictModel):
    """The settings that can differ between the stages of a detector's training."""

    network: DetectorConfig
    schedule: Schedule
    fixed_blocks: Annotated[int, Field(ge=0)] = 0  # number of leading ViT blocks to freeze
    only_masks: bool = False  # train only the mask decoder
    losses: DetectorLosses = DetectorLosses()
    synthesiser: Synthesiser = Synthesiser()
    pairs_per_step: PositiveInt = 16
    synthetic_share: Fraction = 0.5  # of the fakes
    method_weights: dict[str, PositiveFloat] = {}  # sampling weight of each forgery method


class DetectorStage(DetectorSettings):
    """One stage, with the recipe's settings filled in. It starts from the result of the previous stage."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]  # part of its checkpoint's file name
    average_with: tuple[str, ...] = ()  # earlier stages whose weights are averaged with this stage's


class DetectorRecipe(Recipe, DetectorSettings):
    kind: Literal["detector"]
    pretrained: HubFile | None = None
    start_from: str | None = None  # initial model of the same architecture: a shipped name or a file
    teacher: str | None = None  # a detector of any architecture, for `losses.distillation`
    pretraining: Pretraining | None = None
    faces_per_video: PositiveInt = 100
    seconds_per_video: PositiveFloat = 600.0
    stages: tuple[DetectorStage, ...] = ()

    def list_stages(self) -> tuple[DetectorStage, ...]:
        """Return `stages`, or the recipe's own settings as one stage with an empty name."""
        settings = {name: getattr(self, name) for name in DetectorSettings.model_fields}
        return self.stages or (DetectorStage.model_construct(name="", **settings),)

    @field_validator("stages")
    @classmethod
    def check_stages(cls, stages: tuple[DetectorStage, ...]) -> tuple[DetectorStage, ...]:
        networks: dict[str, DetectorConfig] = {}
        for previous, stage in pairwise((*stages[:1], *stages)):
            if stage.name in networks or stage.name == PRETRAINING_STAGE:
                raise ValueError(f"the stage name {stage.name!r} is repeated or reserved")
            # A model file omits frozen tensors, so a stage must not freeze one that an earlier stage tuned.
            norms_network = replace(stage.network, tune="norms", rank=previous.network.rank)
            is_widened = stage.network.tune in ("low-rank", "all") and previous.network == norms_network
            if stage.network != previous.network and not is_widened:
                raise ValueError(
                    f"stage {stage.name!r} changes `network` other than `tune` from norms to low-rank or all"
                )
            for name in stage.average_with:
                if networks.get(name) != stage.network:
                    raise ValueError(
                        f"`average_with` of stage {stage.name!r} names {name!r}, which is not an earlier "
                        "stage with the same `network`"
                    )
            networks[stage.name] = stage.network
        return stages


class HasherLosses(_StrictModel):
    intra: NonNegativeFloat = 1.0
    inter: NonNegativeFloat = 1.0
    contrastive: NonNegativeFloat = 0.0


class HasherRecipe(Recipe):
    kind: Literal["hasher"]
    network: ViTHashConfig
    losses: HasherLosses = HasherLosses()
    groups_per_step: Annotated[int, Field(ge=2)] = 10
    still_share: Fraction = 0.0  # of the steps that use one frame per clip, which is cheaper
    runs_per_video: PositiveInt = 8  # frame stacks


class LocalizerRecipe(Recipe):
    kind: Literal["localizer"]
    network: LocalizerConfig
    patch_size: Annotated[int, Field(ge=64, multiple_of=32)] = 224
    runs_per_step: PositiveInt = 8  # batch size, in frame stacks
    real_share: Fraction = 0.3  # of the samples that are the data set's fakes, not synthetic edits
    runs_per_video: PositiveInt = 4  # frame stacks
    start_from: str | None = None  # initial model of the same architecture: a shipped name or a file
    overlap_weight: NonNegativeFloat = 0.0  # of the soft IoU loss


class GeneratedRecipe(_StrictModel):
    """The heads have a closed-form fit, so there is no schedule."""

    kind: Literal["generated"]
    network: FrameClassifierConfig
    pretrained: HubFile | None = None
    penalty: PositiveFloat  # ridge regression's, on standardised features with a total sample weight of 1
    fold_count: Annotated[int, Field(ge=2)] = 5
    false_positive_rate: Fraction = 0.005  # of genuine clips; the upper threshold is set at half of it
    false_negative_rate: Fraction = 0.05  # of generated clips, below the lower threshold
    graphics_rate: Fraction = 0.05  # of camera clips, above the graphics threshold
    min_genuine_clips: PositiveInt = 1000  # with fewer, the false-positive rate is not established


def read_recipe[R: BaseModel](
    recipe_type: type[R], kind: Kind, name_or_file: files.StrPath | None, steps: int | None
) -> R:
    """Load and validate a shipped recipe by name, a TOML file, or by default the recipe named `kind`.

    `steps` overrides the step count of every schedule. Raises `DataError` if the recipe is invalid.
    """
    path = _resolve_path(kind, kind if name_or_file is None else name_or_file, Path())
    table = _read_table(kind, path, ())
    stages = _resolve_stages(table, path)
    pretraining = table.get("pretraining")
    for section in (table, pretraining if isinstance(pretraining, dict) else {}, *stages):
        if steps is not None and isinstance(section.get("schedule"), dict):
            section["schedule"]["steps"] = steps
    try:
        return recipe_type.model_validate(table)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise DataError(
            "bad-recipe", f"{path}: {key}: {first_error['msg']}. Correct that setting."
        ) from error


def _resolve_stages(table: dict[str, Any], path: Path) -> list[dict[str, Any]]:
    """Replace each of `table["stages"]` with itself merged over the recipe's settings, and return them."""
    stages = table.pop("stages", None) or []
    if not isinstance(stages, list) or not all(isinstance(stage, dict) for stage in stages):
        raise DataError("bad-recipe", f"{path}: stages: write each stage as a [[stages]] table.")
    resolved_stages = []
    for index, stage in enumerate(stages):
        settings = deepcopy({name: table[name] for name in DetectorSettings.model_fields if name in table})
        # Stages with one seed would sample the same batches.
        if isinstance(schedule := settings.get("schedule"), dict) and isinstance(
            schedule.get("seed", 0), int
        ):
            schedule["seed"] = schedule.get("seed", 0) + index
        resolved_stages.append(_merge_tables(settings, stage, path))
    if resolved_stages:
        table["stages"] = resolved_stages
    return resolved_stages


def list_shipped_recipes(kind: Kind) -> dict[str, Path]:
    return {path.stem: path for path in sorted(files.get_bundled_directory("train").rglob(f"{kind}*.toml"))}


def _resolve_path(kind: Kind, name_or_file: files.StrPath, directory: Path) -> Path:
    path = directory / name_or_file
    return list_shipped_recipes(kind).get(name_or_file, path) if isinstance(name_or_file, str) else path


def _read_table(kind: Kind, path: Path, derived_paths: tuple[Path, ...]) -> dict[str, Any]:
    """Parse `path` and merge it over its base recipe. `derived_paths` are the recipes that extend it."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        location = f"{derived_paths[-1]}: extends: {path}" if derived_paths else path
        names = ", ".join(list_shipped_recipes(kind))
        raise DataError(
            "bad-recipe", f"{location}: {error.strerror}. Give a TOML file or one of: {names}."
        ) from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DataError("bad-recipe", f"{path}: it is not TOML in UTF-8 ({error}). Correct it.") from error
    if "extends" not in table:
        return _merge_tables({}, table, path)
    base_path = _resolve_path(kind, str(table.pop("extends")), path.parent)
    visited_paths = (*derived_paths, path.resolve())
    if base_path.resolve() in visited_paths:
        raise DataError("bad-recipe", f"{path}: it extends itself. Correct `extends`.")
    return _merge_tables(_read_table(kind, base_path, visited_paths), table, path)


def _merge_tables(
    base: dict[str, Any], overrides: dict[str, Any], path: Path, prefix: str = ""
) -> dict[str, Any]:
    """Return `base` updated recursively with `overrides`, the table at the dotted `prefix` of file `path`.

    TOML has no null, so `false` removes an inherited setting. Where none is inherited it becomes None,
    which only optional settings accept, so that a misspelled key is still an error.
    """
    table = dict(base)
    for key, value in overrides.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict):
            table[key] = _merge_tables(
                base[key] if isinstance(base.get(key), dict) else {}, value, path, f"{name}."
            )
        elif not isinstance(value, bool) or name in _BOOLEAN_SETTINGS:
            table[key] = value
        elif value or prefix == "losses.":
            # Validation would read `true` as 1, and removing a loss weight would restore its default.
            raise DataError(
                "bad-recipe",
                f"{path}: {name}: {str(value).lower()} is not a valid value. Replace it; "
                "a loss is disabled by a weight of 0.",
            )
        elif base.get(key) is None:
            table[key] = None
        else:
            del table[key]
    return table
