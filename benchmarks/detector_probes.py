"""Fits linear probes on frozen encoders, and compares them on the validation split of `detector-faces`.

    python benchmarks/detector_probes.py --data LABELS.csv... --encoders NAME=SOURCE... --features DIRECTORY

SOURCE is a detector's file, `shipped`, or a recipe, whose pre-trained encoder is then used untuned. Every
encoder sees the same augmented training faces. Features are saved in DIRECTORY, so a stopped run resumes.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from detector_attempts import format_header, format_row
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional

from forensictool import files
from forensictool.datasets.loading import load_examples
from forensictool.detection.faces.crop import crop_face
from forensictool.inference import hub
from forensictool.inference.model_file import find_model
from forensictool.inference.torch_backend import load_merged_module
from forensictool.models.detector import Detector
from forensictool.training.cache import populate_cache
from forensictool.training.face_batches import FaceSampler
from forensictool.training.face_crops import extract_face_crops, load_faces
from forensictool.training.holdout import hold_out_sources
from forensictool.training.recipe import DetectorRecipe, read_recipe
from forensictool.training.run import select_split

CHUNK_SIZE, BATCH_SIZE = 256, 8  # faces
FACES_PER_FILE = 2  # of the validation split: the first and the last cached face
L2_PENALTY = 1000
# Each probe's slices of the (block_count, 3, width) features that `extract_features` returns.
PROBES = {
    "last class token": np.s_[:, -1:, :1],
    "all blocks": np.s_[:, :, :2],
    "all blocks, face minus crop": np.s_[:, :, :],
}


def load_detector(source):
    """Return the detector in the file `source`, or an untrained one with the encoder of that recipe."""
    if source == "shipped" or source.endswith(".safetensors"):
        return load_merged_module(find_model("detector", None if source == "shipped" else source))
    recipe = read_recipe(DetectorRecipe, "detector", source, None)
    return Detector(recipe.network, hub.fetch_file(recipe.pretrained)).eval()


@torch.inference_mode()
def extract_features(detector, faces):
    """Return the logits of the B×S×S×3 `faces`, and their (B, block_count, 3, width) features.

    For each block these are its class token, its mean patch token, and the mean of its central patch tokens
    minus that of all.
    """
    block_features = []

    def pool_tokens(_block, _inputs, tokens):
        tokens = functional.layer_norm(tokens.float(), tokens.shape[-1:])
        grid = detector.to_feature_map(tokens)
        margin = grid.shape[-1] // 5
        mean, center = grid.mean((2, 3)), grid[..., margin:-margin, margin:-margin].mean((2, 3))
        block_features.append(torch.stack([tokens[:, 0], mean, center - mean], 1))

    hooks = [block.register_forward_hook(pool_tokens) for block in detector.encoder.blocks]
    with torch.autocast("cpu", torch.bfloat16):
        logits = detector(faces)
    for hook in hooks:
        hook.remove()
    return logits.float(), torch.stack(block_features, 1).half()


def cache_features(detector, load_chunk, chunk_count, path_prefix):
    """Return `extract_features` of the faces `load_chunk(index)`, concatenated over `chunk_count` chunks."""
    paths = [Path(f"{path_prefix}-{index}.pt") for index in range(chunk_count)]
    for index, path in enumerate(paths):
        if not path.exists():
            batches = [extract_features(detector, faces) for faces in load_chunk(index).split(BATCH_SIZE)]
            with files.write_atomically(path) as temporary_path:
                torch.save([torch.cat(column) for column in zip(*batches, strict=True)], temporary_path)
    return [torch.cat(column).float().numpy() for column in zip(*map(torch.load, paths), strict=True)]


def score_probes(detector, recipe, entries, face_count, path_prefix):
    """Return the validation files' scores for each of `PROBES`, and for the detector's own logit."""
    size = detector.config.image_size
    for layer in detector.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.bfloat16()  # autocast would convert the weights again for each batch
    settings = recipe.model_copy(update={"network": detector.config})
    sampler = FaceSampler(select_split(entries, "train", "faces"), settings)
    val_entries = list(select_split(entries, "val", "faces").values())
    file_count = CHUNK_SIZE // FACES_PER_FILE

    def sample_train_chunk(index):
        return sampler.sample_batch(CHUNK_SIZE // 2, np.random.default_rng(index)).faces

    def load_val_chunk(index):
        crop_lists = map(load_faces, val_entries[index * file_count :][:file_count])
        crops = [crop for crop_list in crop_lists for crop in (crop_list[0], crop_list[-1])]
        return torch.from_numpy(np.stack([crop_face(crop.image, crop.box, size) for crop in crops]))

    val_chunk_count = -(-len(val_entries) // file_count)
    logits, val_features = cache_features(detector, load_val_chunk, val_chunk_count, f"{path_prefix}-val")
    _, features = cache_features(
        detector, sample_train_chunk, face_count // CHUNK_SIZE, f"{path_prefix}-train"
    )
    labels = np.arange(len(features)) % 2  # a batch alternates real and fake
    face_scores = {"own logit": logits} if logits.std() > 0 else {}
    for name, selection in PROBES.items():
        probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=L2_PENALTY, max_iter=200))
        probe.fit(features[selection].reshape(len(features), -1), labels)
        face_scores[name] = probe.decision_function(val_features[selection].reshape(len(val_features), -1))
    if "own logit" in face_scores:
        probe_scores = face_scores[[*PROBES][-1]]
        face_scores["own logit plus that probe"] = logits / logits.std() + probe_scores / probe_scores.std()
    return {name: scores.reshape(-1, FACES_PER_FILE).mean(1) for name, scores in face_scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--encoders", nargs="+", required=True)
    parser.add_argument("--features", type=Path, required=True)
    parser.add_argument("--faces", type=int, default=3072, help="training faces")
    arguments = parser.parse_args()
    arguments.features.mkdir(parents=True, exist_ok=True)
    recipe = read_recipe(DetectorRecipe, "detector", "detector-faces", None)
    examples = load_examples(arguments.data, allow_panels=True, default_split="train")
    entries = populate_cache(
        [example for example in hold_out_sources(examples, recipe.data) if example.split != "test"],
        "face-crops",
        extract_face_crops,
        frame_count=recipe.faces_per_video,
        max_duration_s=recipe.seconds_per_video,
    )
    families = np.array([example.family * example.fake for example in select_split(entries, "val", "faces")])
    print(format_header(families))
    for name, source in (argument.split("=", 1) for argument in arguments.encoders):
        detector = load_detector(source)
        for probe, scores in score_probes(
            detector, recipe, entries, arguments.faces, arguments.features / name
        ).items():
            print(format_row(f"{name}: {probe}", scores, families), flush=True)


if __name__ == "__main__":
    main()
