"""`ftool train generated`: fit the heads on cached features, and write the model with its card."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

from forensictool.datasets.example import Example
from forensictool.detection.generated.decision import classify_logits, looks_generated
from forensictool.detection.generated.thresholds import GeneratedCalibration
from forensictool.errors import DataError
from forensictool.inference import hub, torch_backend
from forensictool.models.frame_classifier import FrameClassifier
from forensictool.records import Figure, TrainedModel
from forensictool.training.cache import compute_key
from forensictool.training.generated import fitting
from forensictool.training.generated.excerpts import CRFS, GRAPHICS_FAMILIES, cache_excerpts
from forensictool.training.generated.features import load_features
from forensictool.training.recipe import GeneratedRecipe

_MIN_SOURCE_COUNT = 2


def train_generated(
    examples: Sequence[Example], recipe: GeneratedRecipe, output_directory: Path, device: str
) -> TrainedModel:
    """Fit and calibrate the model on the train and val `examples`.

    Raises `DataError` if generated video, camera footage or graphics have too few sources to leave one out.
    """
    excerpts = cache_excerpts([example for example in examples if example.split in ("train", "val")])
    labels = build_labels(list(excerpts))
    _check_source_counts(labels)
    module = build_classifier(recipe)
    features = load_features(excerpts, module, recipe.pretrained, device)[:, :, list(recipe.network.blocks)]
    features = features.reshape(len(excerpts), len(CRFS), -1)
    folds = fitting.assign_folds(labels, recipe.fold_count)
    logits = fitting.predict_held_out(features, labels, folds, recipe.penalty)
    calibration = fitting.calibrate_thresholds(logits, labels, folds, recipe)
    weights, biases = fitting.fit_heads(features, labels, recipe.penalty)
    module.head.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})

    compressed_logits = logits[:, -1]
    rates = _compute_rates(list(excerpts), compressed_logits, calibration)
    validation = {"AUC": float(roc_auc_score(labels.is_generated, compressed_logits[:, 0]))}
    validation |= {f"{rate.data}: {rate.name}": rate.value for rate in rates}
    training = {
        "steps": 1,  # one closed-form fit
        "recipe": recipe.model_dump(mode="json"),
        "validation": validation,
        "rates": [rate.to_dict() for rate in rates],
        "data": {
            "sha256": compute_key(sorted(entry.stem for entry in excerpts.values())),
            "sources": sorted(set(labels.sources.tolist())),
        },
    }
    weights_path = output_directory / "generated.safetensors"
    torch_backend.save_module(
        module, "generated", weights_path, recipe.pretrained, asdict(calibration), training
    )
    model = TrainedModel(weights_path, weights_path.with_suffix(".md"), validation)
    rows = "".join(
        f"| {name} | {value:.4g} |\n" for name, value in (validation | asdict(calibration)).items()
    )
    model.card.write_text(
        "# Model card: generated\n\n"
        f"Linear heads on a frozen {recipe.network.encoder}, fitted to {labels.is_generated.sum():,} "
        f"generated and {(~labels.is_generated).sum():,} genuine clips.\n"
        "The thresholds were set on these clips, so this is not a test.\n\n"
        f"| Cross-validation by source, at CRF {CRFS[-1]} | Value |\n|---|---|\n{rows}\n"
        f"## Recipe\n\n```json\n{recipe.model_dump_json(indent=2)}\n```\n",
        "utf-8",
    )
    return model


def build_classifier(recipe: GeneratedRecipe) -> FrameClassifier:
    """Return the network of `recipe`, with untrained heads. Raises `DataError` if it cannot be built."""
    encoder_file = hub.fetch_file(recipe.pretrained) if recipe.pretrained else None
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # an encoder that is not pre-trained must match its cached features
            module = FrameClassifier(recipe.network, encoder_file)
        module.extract_features(module.build_example_input()[0])
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(
            "bad-recipe",
            f"network: {recipe.network} cannot be built ({error}). Name a timm vision transformer with a "
            "class token, and indices of its blocks.",
        ) from error
    return module


def build_labels(examples: Sequence[Example]) -> fitting.ClipLabels:
    return fitting.ClipLabels(
        np.array([example.fake for example in examples], bool),
        np.array([not example.fake and example.family in GRAPHICS_FAMILIES for example in examples], bool),
        np.array([example.source for example in examples]),
    )


def _check_source_counts(labels: fitting.ClipLabels) -> None:
    masks = {
        "generated video (label `fake`)": labels.is_generated,
        "camera footage (label `real`)": ~labels.is_generated & ~labels.is_graphics,
        f"graphics (label `real`, `family` one of {', '.join(GRAPHICS_FAMILIES)})": labels.is_graphics,
    }
    for name, mask in masks.items():
        if (source_count := len(set(labels.sources[mask]))) < _MIN_SOURCE_COUNT:
            raise DataError(
                "no-data",
                f"Cross-validation needs {_MIN_SOURCE_COUNT} sources of {name}, and the train and val splits "
                f"have {source_count}. Add videos, and name each one's `source` in the label file.",
            )


def _compute_rates(
    examples: Sequence[Example], logits: np.ndarray, calibration: GeneratedCalibration
) -> list[Figure]:
    """Return the rates that reports show, from (clip_count, 2) `logits`. The first two are the totals."""
    assessments = [classify_logits(clip_logits[None], calibration) for clip_logits in logits]
    is_flagged = np.array(list(map(looks_generated, assessments)))
    is_cleared = np.array([assessment.outcome == "no-signs" for assessment in assessments])
    is_generated = np.array([example.fake for example in examples])
    subsets = {"genuine clips": ~is_generated, "generated clips": is_generated}
    for family in sorted({example.family for example in examples if example.fake and example.family}):
        subsets[f"generators: {family}"] = is_generated & [example.family == family for example in examples]
    rates = []
    for name, flags in ("look generated", is_flagged), ("no-signs", is_cleared):
        for subset, mask in subsets.items():
            test = stats.binomtest(int(flags[mask].sum()), int(mask.sum()))
            low, high = test.proportion_ci(method="wilson")
            rates.append(Figure(subset, name, float(test.statistic), test.n, (float(low), float(high))))
    return rates
