"""Compares methods of detecting generated video: `generated_attempts.py LABELS.csv [--stride N]`.

Each gets the same excerpts at CRF 28, every Nth clip of the train split, and the same cross-validation by
source. The test split is not read. It downloads facebook/dinov2-small.
"""

import argparse
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import roc_auc_score
from transformers import AutoModel

from forensictool.datasets.loading import load_examples
from forensictool.detection.generated.crop import resize_crops
from forensictool.media import h264
from forensictool.training.cache import get_entry_directory, save_entry
from forensictool.training.generated import fitting
from forensictool.training.generated.excerpts import CRFS, cache_excerpts
from forensictool.training.generated.features import load_features
from forensictool.training.generated.trainer import build_classifier, build_labels
from forensictool.training.recipe import GeneratedRecipe, read_recipe

DINO_SIDE = 168
MIN_SOURCE_CLIPS = 10


def compute_path_statistics(tokens):
    """Return the step lengths and turning angles of the path of `tokens`: (frame_count, D)."""
    steps = np.diff(tokens, axis=0)
    lengths = np.linalg.norm(steps, axis=1) + 1e-6
    angles = np.arccos(((steps[1:] * steps[:-1]).sum(1) / (lengths[1:] * lengths[:-1])).clip(-1, 1))
    return [
        function(values) for values in (lengths, angles) for function in (np.mean, np.std, np.min, np.max)
    ]


def compute_residual_statistics(crops):
    """Return the log energy and kurtosis of spatial and temporal residuals of (T, S, S, 3) RGB `crops`."""
    planes = np.stack([cv2.cvtColor(crop, cv2.COLOR_RGB2YCrCb) for crop in crops]).astype(np.float32)
    statistics = []
    for sigma in (0.7, 1.5, 3):
        residual = planes - np.stack([cv2.GaussianBlur(plane, (0, 0), sigma) for plane in planes])
        for order in range(3):
            squares = np.diff(residual, order, axis=0).reshape(-1, 3) ** 2
            energy = squares.mean(0) + 1e-4
            statistics += [*np.log(energy), *np.log((squares**2).mean(0) / energy**2 + 1)]
    return statistics


def extract_other_features(excerpts):
    """Return arrays with one row for each of `excerpts`, by name."""
    model, rows = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    for excerpt in excerpts.values():
        if not (entry := get_entry_directory("generated-attempts") / excerpt.name).exists():
            crops = h264.decode_frames(np.load(excerpt)[f"crf{CRFS[-1]}"].tobytes())
            pixels = (resize_crops(crops, DINO_SIDE) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
                tokens = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).last_hidden_state
            tokens = tokens.float().numpy()
            distances = np.linalg.norm(np.diff(tokens[:, 0], axis=0), axis=1)
            arrays = {
                "probe": np.append(tokens[:, 0].mean(0), tokens[:, 1:].mean((0, 1))),
                "path": compute_path_statistics(tokens.reshape(len(tokens), -1)),
                "second_order": np.diff(distances).std(),
                "residual": compute_residual_statistics(crops),
            }
            save_entry(entry, arrays)
        rows.append(dict(np.load(entry)))
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def predict_with_trees(features, labels, folds):
    scores = np.zeros(len(folds))
    for fold_index in np.unique(folds):
        is_held_out = folds == fold_index
        forest = ExtraTreesRegressor(60, min_samples_leaf=3, max_features=0.4, random_state=0)
        forest.fit(features[~is_held_out], labels.is_generated[~is_held_out])
        scores[is_held_out] = forest.predict(features[is_held_out])
    return scores


def print_row(name, scores, labels):
    genuine, sources = scores[~labels.is_generated], labels.sources[~labels.is_generated]
    recall = (scores[labels.is_generated] > np.quantile(genuine, 0.99)).mean()
    names = [source for source in set(sources) if (sources == source).sum() >= MIN_SOURCE_CLIPS]
    masks = [(np.isin(sources, pair), pair[0]) for pair in combinations(names, 2)]
    aucs = [0.5 + abs(roc_auc_score(sources[mask] == first, genuine[mask]) - 0.5) for mask, first in masks]
    auc = roc_auc_score(labels.is_generated, scores)
    print(f"| {name} | {auc:.3f} | {recall:.0%} | {np.median(aucs):.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--stride", type=int, default=4)
    arguments = parser.parse_args()
    examples = [
        example for example in load_examples([arguments.labels], allow_panels=True) if example.split != "test"
    ]
    excerpts = cache_excerpts(examples[:: arguments.stride])
    labels, recipe = build_labels(list(excerpts)), read_recipe(GeneratedRecipe, "generated", None, None)
    folds = fitting.assign_folds(labels, recipe.fold_count)
    clip_features = load_features(excerpts, build_classifier(recipe), recipe.pretrained, "cpu")
    other = extract_other_features(excerpts)

    def predict_with_ridge(features):
        return fitting.predict_held_out(features, labels, folds, recipe.penalty)[:, -1, 0]

    shipped = predict_with_ridge(clip_features[:, :, list(recipe.network.blocks)].reshape(len(folds), 2, -1))
    temporal = predict_with_trees(np.hstack([other["path"], other["residual"]]), labels, folds)
    scores = {
        "CLIP ViT-B/16, intermediate blocks (shipped)": shipped,
        "CLIP ViT-B/16, the last of those class tokens alone": predict_with_ridge(clip_features[:, :, -1, 0]),
        "DINOv2-S, linear probe": predict_with_ridge(other["probe"][:, None]),
        "DINOv2-S, path curvature (after ReStraV)": predict_with_trees(other["path"], labels, folds),
        "DINOv2-S, second-order differences (after D3)": -other["second_order"],
        "High-frequency residual statistics": predict_with_trees(other["residual"], labels, folds),
        "Shipped, plus curvature and residuals": shipped / shipped.std() + 0.4 * temporal / temporal.std(),
    }
    print(f"{labels.is_generated.sum()} generated and {(~labels.is_generated).sum()} genuine clips\n")
    print("| Method | AUC | Found at 1% false positives | AUC between genuine sources |\n|---|---|---|---|")
    for name, values in scores.items():
        print_row(name, values, labels)


if __name__ == "__main__":
    main()
