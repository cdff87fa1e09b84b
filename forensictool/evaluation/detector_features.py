"""Metrics and plots of the detector's masks and features. This module imports torch."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure as Plot
from sklearn.manifold import TSNE
from sklearn.metrics import roc_curve

from forensictool import progress
from forensictool.datasets.example import Example, ExampleKey
from forensictool.datasets.panel_clip import open_panel
from forensictool.detection.faces.crop import crop_face
from forensictool.detection.saliency import FaceSaliency, SaliencyModel
from forensictool.evaluation.aggregation import group_by_source, summarize_mean
from forensictool.evaluation.detection import get_clip_score, get_main_face
from forensictool.inference.model_file import ModelFile
from forensictool.metrics import compute_iou
from forensictool.records import Detection, Figure
from forensictool.training.face_crops import CONTEXT_MARGIN, compute_difference_mask, is_same_frame

_CROP_SIDE = 256
_MARKERS = "o^sDvP*X"


class FaceFeatures(NamedTuple):
    """The feature vectors of one face, and the IoU of its estimated mask where ground truth exists."""

    content: np.ndarray
    style: np.ndarray
    mask_iou: float | None


def extract_features(results: Mapping[Example, Detection], model: ModelFile) -> dict[Example, FaceFeatures]:
    """Run `model` on the middle sample of each file's main face. Files with no face are omitted."""
    faces = {example: face for example, result in results.items() if (face := get_main_face(result))}
    if not faces:
        return {}
    saliency_model, features = SaliencyModel(model), {}
    for example, face in progress.track_items(faces.items(), "Masks and features"):
        sample = face.samples[len(face.samples) // 2]
        with open_panel(*example.key) as clip:
            for frame in clip.read_frames([sample.frame]):
                saliency = saliency_model.compute_saliency(frame.render(clip.size), face, sample)
                mask_iou = _compute_mask_iou(saliency, example.original_key)
                features[example] = FaceFeatures(saliency.content, saliency.style, mask_iou)
    return features


def summarize_mask_ious(features_by_example: Mapping[Example, FaceFeatures]) -> Iterator[Figure]:
    for source, examples in group_by_source(features_by_example):
        ious = (features_by_example[example].mask_iou for example in examples)
        yield from summarize_mean(source, "mask IoU", [value for value in ious if value is not None])


def plot_roc(results: Mapping[Example, Detection], path: Path) -> None:
    """Save the clip-level ROC curve of each source, and of all files, to `path`."""
    plot = Plot(figsize=(5, 4.5), layout="constrained")
    axes = plot.subplots()
    for source, examples in [*group_by_source(results), ("all", list(results))]:
        labels = [example.fake for example in examples]
        if len(set(labels)) == 2:
            curve = roc_curve(labels, [get_clip_score(results[example]) for example in examples])
            axes.plot(*curve[:2], label=_escape_label(f"{source} ({len(labels)} files)"))
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(frameon=False, loc="lower right")
    plot.savefig(path, dpi=110)


def plot_features(features_by_example: Mapping[Example, FaceFeatures], path: Path) -> None:
    """Save t-SNE projections of the content and style features to `path`."""
    plot = Plot(figsize=(11, 4.5), layout="constrained")
    for axes, branch in zip(plot.subplots(1, 2), ("content", "style"), strict=True):
        features = np.array([getattr(face, branch) for face in features_by_example.values()])
        embedding = TSNE(perplexity=min(30, (len(features) - 1) / 3), init="random", random_state=0)
        coordinates = dict(zip(features_by_example, embedding.fit_transform(features), strict=True))
        for index, (source, examples) in enumerate(group_by_source(features_by_example)):
            for fake, name, colour in ((False, "genuine", "#1f6fb2"), (True, "fake", "#d1491f")):
                if points := [coordinates[example] for example in examples if example.fake == fake]:
                    marker = _MARKERS[index % len(_MARKERS)]
                    axes.scatter(
                        *np.transpose(points),
                        18,
                        colour,
                        marker=marker,
                        label=_escape_label(f"{source}, {name}"),
                    )
        axes.set(title=f"t-SNE of {branch} features", xticks=[], yticks=[])
    plot.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside right upper")
    plot.savefig(path, dpi=110)


def _escape_label(text: str) -> str:
    """Matplotlib parses `$` as mathtext, and hides a label that starts with `_`."""
    return " " + text.replace("$", r"\$")


def _compute_mask_iou(explanation: FaceSaliency, original_key: ExampleKey | None) -> float | None:
    """Return None unless the fake is pixel-aligned with its original, so their difference is ground truth."""
    if not original_key:
        return None
    with open_panel(*original_key) as original:
        frame = next(
            original.read_frames([explanation.sample.frame] * (explanation.sample.frame < len(original))),
            None,
        )
        if not frame:
            return None
        images = explanation.frame, frame.render(explanation.frame.shape[1::-1]), explanation.mask
    fake, real, mask = (
        crop_face(image, explanation.sample.box, _CROP_SIDE, CONTEXT_MARGIN) for image in images
    )
    return (
        compute_iou(mask > 0.5, compute_difference_mask(fake, real) > 0)
        if is_same_frame(fake, real)
        else None
    )
