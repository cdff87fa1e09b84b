"""Retrieval by hash codes, without verification: ViTHash against a pretrained ResNet-18 and Meta's vPDQ.

    python benchmarks/retrieval.py LABELS.csv SPLIT COPIES_PER_EDIT WORK_DIRECTORY

The queries are those of `ftool evaluate trace`. Requires ffmpeg and the vpdq package.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import faiss
import numpy as np
import timm
import torch
from baselines import compute_vpdq_hashes

import forensictool
from forensictool.datasets.loading import load_examples
from forensictool.evaluation.reposts import make_reposts
from forensictool.evaluation.trace_protocol import FAMILIES
from forensictool.inference.backends import load_network
from forensictool.media.opening import open_clip
from forensictool.media.proxy import build_analysis_proxy
from forensictool.retrieval.hashing import hash_augmented_views, hash_suspect
from forensictool.retrieval.store.reader import Store

VPDQ_MAX_DISTANCE, VPDQ_MIN_QUALITY = 31, 50

label_file, split, copy_count, work_directory = (
    Path(sys.argv[1]),
    sys.argv[2],
    int(sys.argv[3]),
    Path(sys.argv[4]),
)
examples = load_examples([label_file])
originals = sorted(
    {example.original or example.path for example in examples if example.original or not example.fake}
)
videos = [example.path for example in examples if example.split == split and not example.fake]
queries = {
    "real fakes": [(fake.path, fake.original) for fake in examples if fake.split == split and fake.original]
}
for family in ("paper's edits", "reposts"):
    queries[family] = [
        (query.path, query.original)
        for query in make_reposts(videos, FAMILIES[family], copy_count, work_directory)
    ]
hasher, resnet = (
    load_network("hasher", None, "cpu", 1),
    timm.create_model("resnet18.a1_in1k", True, num_classes=0).eval(),
)
torch.set_num_threads(1)


def compute_vithash_codes(path):
    with open_clip(path) as clip:
        proxy = build_analysis_proxy(clip, 30)
    return np.concatenate(
        [hash_views(proxy, hasher).bits[:, :64] for hash_views in (hash_suspect, hash_augmented_views)]
    )


@torch.inference_mode()
def compute_resnet_features(frames):
    mean, std = (torch.tensor(resnet.pretrained_cfg[key]) for key in ("mean", "std"))
    return resnet(((torch.tensor(frames) / 255 - mean) / std).permute(0, 3, 1, 2)).numpy()


def extract_video_features(path):
    """Return (frame_count, 512) ResNet-18 features, at 128 × 128 pixels and 2 frames per second."""
    with open_clip(path) as clip:
        return compute_resnet_features(
            np.stack([frame.render((128, 128)) for frame in clip.read_frames(clip.sample_at_fps(2))])
        )


def compute_vpdq_codes(path):
    hashes = [
        np.frombuffer(bytes.fromhex(frame_hash.hex), np.uint8)
        for frame_hash in compute_vpdq_hashes([path])[0]
        if frame_hash.quality >= VPDQ_MIN_QUALITY
    ]
    return np.array(hashes, np.uint8).reshape(-1, 32)


def rank_originals(codes, indexed_codes):
    """Map each original to its minimum Hamming distance, ordered by the mean of its three smallest."""
    distances = {
        original: np.sort(faiss.knn_hamming(codes, original_codes, 1)[0].ravel())[:3]
        for original, original_codes in indexed_codes.items()
        if len(original_codes) and len(codes)
    }
    return {
        original: distances[original][0]
        for original in sorted(distances, key=lambda original: distances[original].mean())
    }


def measure_ms_per_item(function, batch):
    function(batch)
    start_s = time.perf_counter()
    function(batch)
    return 1000 * (time.perf_counter() - start_s) / len(batch)


forensictool.index(originals, store=work_directory / "store")
with Store(work_directory / "store") as store:
    codes_by_sha256 = {
        name: codes
        for shard in store.shards.values()
        for name, codes in shard.read_codes(512).split_by_original().items()
    }
    vithash_codes = {
        row.path: np.ascontiguousarray(codes_by_sha256[name].bits)
        for name, row in store.manifest.originals.items()
    }
features_by_path = {path: extract_video_features(path) for path in originals}
all_features = np.concatenate(list(features_by_path.values()))
eigenvalues, eigenvectors = np.linalg.eigh(np.cov(all_features.T))
whitening = eigenvectors / np.sqrt(eigenvalues + 1e-2 * eigenvalues.mean()) @ eigenvectors.T


def binarize_features(rows):
    return np.packbits((rows - all_features.mean(0)) @ whitening > 0, axis=1)


methods = {
    "ViTHash": (compute_vithash_codes, vithash_codes),
    "ResNet-18": (
        lambda path: binarize_features(extract_video_features(path)),
        {path: binarize_features(rows) for path, rows in features_by_path.items()},
    ),
    "vPDQ": (compute_vpdq_codes, {path: compute_vpdq_codes(path) for path in originals}),
}
print("| Codes | Queries | Top 1 | Top 10 | Within vPDQ's 31 bits |\n|---|---|---|---|---|")
for name, (compute_codes, indexed_codes) in methods.items():
    for family, pairs in queries.items():
        hits = defaultdict(int)
        for path, original in pairs:
            ranking = rank_originals(compute_codes(path), indexed_codes)
            hits[1] += original in list(ranking)[:1]
            hits[10] += original in list(ranking)[:10]
            hits[0] += name == "vPDQ" and ranking.get(original, np.inf) <= VPDQ_MAX_DISTANCE
        print(
            f"| {name} | {len(pairs)} {family} | {hits[1]} | {hits[10]} | {hits[0] or ''} |",
            flush=True,
        )
side = hasher.model.network["image_size"]
print(
    f"ViTHash: {measure_ms_per_item(hasher, np.zeros((16, 4, side, side, 3), np.uint8)):.1f}"
    " ms per code, on one core"
)
print(
    f"ResNet-18: {measure_ms_per_item(compute_resnet_features, np.zeros((16, 128, 128, 3), np.uint8)):.1f}"
    " ms per code"
)
