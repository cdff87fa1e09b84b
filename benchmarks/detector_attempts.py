"""Compares detectors, and heads on their outputs, on the cached face crops of the validation split.

    python benchmarks/detector_attempts.py --data LABELS.csv... --models NAME=FILE... --scores DIRECTORY

Each model's scores are saved in DIRECTORY and reused. Heads are fitted leave-one-source-out.
"""

import argparse
import json
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from forensictool.datasets.loading import load_examples
from forensictool.detection.faces.crop import crop_face
from forensictool.detection.faces.sharpness import compute_sharpness
from forensictool.inference.devices import resolve_device
from forensictool.inference.model_file import find_model
from forensictool.inference.torch_backend import load_merged_module
from forensictool.models.detector import apply_adain
from forensictool.training.cache import populate_cache
from forensictool.training.detector_metrics import compute_recall_at_target_fpr
from forensictool.training.face_crops import extract_face_crops, load_faces
from forensictool.training.holdout import hold_out_sources
from forensictool.training.recipe import DetectorRecipe, read_recipe

FAMILIES = "swap", "lipsync", "reenact", "talking", "ffpp"


@torch.inference_mode()
def score_files(data, model_path):
    """Return a row for each validation file: its labels, logits, embedding motion and image quality."""
    recipe = read_recipe(DetectorRecipe, "detector", "detector-faces", None)
    examples = hold_out_sources(load_examples(data, allow_panels=True, default_split="train"), recipe.data)
    entries = populate_cache(
        [example for example in examples if example.split == "val"],
        "face-crops",
        extract_face_crops,
        frame_count=recipe.faces_per_video,
        max_duration_s=recipe.seconds_per_video,
    )
    device = resolve_device("auto")
    detector = load_merged_module(find_model("detector", model_path)).to(device)
    rows = []
    for example, entry in entries.items():
        crops = load_faces(entry)
        faces = np.stack([crop_face(crop.image, crop.box, detector.config.image_size) for crop in crops])
        with torch.autocast(device, enabled=device == "cuda"):
            content, style, embeddings = detector.extract_features(torch.tensor(faces, device=device))
            logits = detector.compute_class_logits(apply_adain(content, style), embeddings).float()
        rows.append(
            {
                "source": example.source,
                "family": example.family if example.fake else "",
                "logits": (logits[:, 1] - logits[:, 0]).tolist(),
                "motion": embeddings.float().diff(dim=0).norm(dim=1).tolist(),
                "face_width": float(crops[0].box.width),
                "sharpness": float(np.median([compute_sharpness(face) for face in faces])),
            }
        )
    return rows


def compute_head_scores(rows):
    """Return the file scores of the mean logit, and of each head on `rows`, by name."""
    means = np.array([np.mean(row["logits"]) for row in rows])
    is_fake, sources = np.array([bool(row["family"]) for row in rows]), [row["source"] for row in rows]
    quality = np.log([[row["face_width"], row["sharpness"]] for row in rows])
    offsets = np.zeros(len(rows))
    for train, held_out in LeaveOneGroupOut().split(means, groups=sources):
        genuine = train[~is_fake[train]]
        offsets[held_out] = (
            LinearRegression().fit(quality[genuine], means[genuine]).predict(quality[held_out])
        )
    # A still gets the mean of the videos, so that being a still predicts no label.
    temporal = np.array(
        [[np.mean(row["motion"]), np.std(row["logits"])] if row["motion"] else [np.nan] * 2 for row in rows]
    )
    features = np.c_[means, np.where(np.isnan(temporal), np.nanmean(temporal, 0), temporal)]
    head = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    temporal_scores = cross_val_predict(
        head, features, is_fake, groups=sources, cv=LeaveOneGroupOut(), method="decision_function"
    )
    return {"": means, " + quality offset": means - offsets, " + temporal head": temporal_scores}


def format_header(families):
    """Return the Markdown header of `format_row`. `families` holds each file's family, or "" if genuine."""
    cells = [f"{np.sum(families == '')} genuine", f"all ({np.sum(families != '')})"]
    cells += [f"{family} ({np.sum(families == family)})" for family in FAMILIES]
    return f"| {' | '.join(cells)} |"


def format_row(name, scores, families):
    """Return a Markdown row of recall at 1% false positives and AUC, for all fakes and for each family."""
    cells = [name]
    genuine = scores[families == ""]
    for fakes in (scores[families != ""], *(scores[families == family] for family in FAMILIES)):
        auc = roc_auc_score([0] * len(genuine) + [1] * len(fakes), [*genuine, *fakes])
        cells.append(f"{compute_recall_at_target_fpr(genuine, fakes):.0%}, {auc:.3f}")
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--scores", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.scores.mkdir(parents=True, exist_ok=True)
    standardized = {}
    for name, model_path in (argument.split("=", 1) for argument in arguments.models):
        score_path = arguments.scores / f"{name}.json"
        if not score_path.exists():
            score_path.write_text(json.dumps(score_files(arguments.data, model_path)))
        rows = json.loads(score_path.read_text())
        families = np.array([row["family"] for row in rows])
        if not standardized:
            print(format_header(families))
        head_scores = compute_head_scores(rows)
        for suffix, scores in head_scores.items():
            print(format_row(name + suffix, scores, families))
        standardized[name] = head_scores[""] / head_scores[""].std()
    for first, second in combinations(standardized, 2):
        print(
            format_row(
                f"ensemble of {first} and {second}", standardized[first] + standardized[second], families
            )
        )


if __name__ == "__main__":
    main()
