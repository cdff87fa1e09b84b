"""Compares localizer models on the same validation patches, by kind, and on whole validation frames.

Usage: python benchmarks/localizer.py LABELS.csv MODEL... [--device cuda] [--samples N]
"""

import argparse
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path

import cv2
import numpy as np

from forensictool.datasets.loading import load_examples
from forensictool.inference.backends import Network, load_network
from forensictool.localization.photometric import match_photometry
from forensictool.metrics import compute_iou
from forensictool.models.localizer import STRIDE
from forensictool.training import conversions
from forensictool.training.cache import CacheEntries
from forensictool.training.edit_synthesis import EDIT_PROBABILITIES
from forensictool.training.localizer import cache_frame_pairs
from forensictool.training.pair_batches import DATASET_FAKE, UNEDITED, PairSampler
from forensictool.training.recipe import LocalizerRecipe, read_recipe

SEED = 1
RANDOM_CHAIN = "random chain"
BOUNDARIES = (-4, -2.6, -2, -1, 0, 1)  # log-odds
PEAK_WINDOW = 5  # pixels; a peak is the highest mean log-odds of such a square


def compute_peak(log_odds: np.ndarray) -> float:
    """Return the peak of T×H×W `log_odds`."""
    return max(float(cv2.blur(frame, (PEAK_WINDOW, PEAK_WINDOW)).max()) for frame in log_odds)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def sample_patch(
    sampler: PairSampler, kind: str, conversion: str, index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return pair `index` of `kind` and its masks, after `conversion` and H.264 or after a random chain."""
    rng = np.random.default_rng([SEED, zlib.crc32(f"{kind} {conversion}".encode()), index])
    names = conversions.sample_conversions(rng) if conversion == RANDOM_CHAIN else [conversion, "h264"]
    return sampler.sample_pair(kind, names, rng)


def compare_on_patches(sampler: PairSampler, networks: list[Network], sample_count: int, pool: Pool) -> None:
    """Print false positives by conversion, then IoU and recall by kind of edit."""

    def segment_patches(kind: str, conversion: str) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        for pair, masks in pool.imap(
            partial(sample_patch, sampler, kind, conversion), range(sample_count), 4
        ):
            if kind == UNEDITED or masks.any():
                yield [network(pair[None])[0] for network in networks], masks

    print("Unedited patches: % of pixels above log-odds 0; 99th percentile and maximum of the peak")
    negative_rows = []
    for name in [*conversions.CONVERSIONS, RANDOM_CHAIN]:
        rows = [
            [(100 * (output > 0).mean(), compute_peak(output)) for output in outputs]
            for outputs, _ in segment_patches(UNEDITED, name)
        ]
        negative_rows += rows
        print_row(name, *format_false_positives(rows))
    print_row("all", *format_false_positives(negative_rows))
    thresholds = np.quantile(negative_rows, 0.995, 0)[:, 1]
    print_row("peak that 0.5% exceed", *(f"{threshold:.1f}" for threshold in thresholds))

    print("Edited patches: IoU at log-odds 0; fraction whose peak in the mask exceeds that threshold")
    rows_by_name, boundary_rows = defaultdict(list), []
    for kind in [*EDIT_PROBABILITIES, DATASET_FAKE]:
        for outputs, masks in segment_patches(kind, RANDOM_CHAIN):
            row = [
                (compute_iou(output > 0, masks), compute_masked_peak(output, masks) > threshold)
                for output, threshold in zip(outputs, thresholds, strict=True)
            ]
            rows_by_name[kind].append(row)
            if masks.any((1, 2)).sum() == 1:
                rows_by_name["one frame, any kind"].append(row)
            if kind in ("splice", "removal"):
                boundary_rows.append(
                    [[compute_iou(x > level, masks) for x in outputs] for level in BOUNDARIES]
                )
    for name, rows in sorted(rows_by_name.items()):
        print_row(name, len(rows), *(f"{iou:.2f}; {recall:.2f}" for iou, recall in np.mean(rows, 0)))
    print("Splices and removals: IoU by the log-odds at which the mask ends")
    for level, iou_values in zip(BOUNDARIES, np.mean(boundary_rows, 0), strict=True):
        print_row(level, *(f"{iou:.3f}" for iou in iou_values))


def format_false_positives(rows: list) -> list[str]:
    """Summarize (patch_count, model_count, 2) `rows` of a percentage and a peak, in one cell per model."""
    return [
        f"{rates.mean():.4f}; {np.quantile(peaks, 0.99):.1f}; {peaks.max():.1f}"
        for rates, peaks in np.transpose(rows, (1, 2, 0))
    ]


def compute_masked_peak(log_odds: np.ndarray, masks: np.ndarray) -> float:
    """Return the peak of T×H×W `log_odds` among the windows whose center is in `masks`."""
    return float(np.stack([cv2.blur(frame, (PEAK_WINDOW, PEAK_WINDOW)) for frame in log_odds])[masks].max())


def read_frame_pairs(entries: CacheEntries) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield a row name, a suspect stack and its original for the first stack of each video."""
    for index, (example, entry) in enumerate(entries.items()):
        rng = np.random.default_rng([SEED, 2, index])
        with np.load(entry) as arrays:
            frames, original = arrays["frames0"], arrays.get("real0")
        if original is not None:
            yield example.method, frames, original
            yield (
                f"{example.method}, re-encoded",
                conversions.apply_conversions(frames, ["h264"], rng),
                original,
            )
        elif not example.fake:
            for name in ("h264", "low-bitrate", "other-codec"):
                yield f"genuine, {name}", conversions.apply_conversions(frames, [name], rng), frames


def compare_on_frames(entries: CacheEntries, networks: list[Network]) -> None:
    """Print the peaks of whole frames at the working size, for each forgery method and codec."""
    print("Whole frames: file count, then the minimum, median and maximum of the peak")
    peaks = defaultdict(list)
    for name, suspect, original in read_frame_pairs(entries):
        reference = match_photometry(original, suspect, np.ones(suspect.shape[:3], bool))
        padding = (0, 0), (0, -suspect.shape[1] % STRIDE), (0, -suspect.shape[2] % STRIDE), (0, 0)
        pair = np.pad(np.concatenate([suspect, reference], 3), padding, "symmetric").transpose(0, 3, 1, 2)
        peaks[name].append([compute_peak(network(pair[None])[0]) for network in networks])
    for name, rows in sorted(peaks.items()):
        quantiles = np.quantile(rows, [0, 0.5, 1], 0).T
        print_row(name, len(rows), *("; ".join(f"{value:.1f}" for value in row) for row in quantiles))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--samples", type=int, default=200, help="patches of each kind")
    arguments = parser.parse_args()
    recipe = read_recipe(LocalizerRecipe, "localizer", None, None)
    examples = [example for example in load_examples([arguments.labels]) if example.split == "val"]
    entries = cache_frame_pairs(examples, recipe)
    networks = [load_network("localizer", model, arguments.device, 1) for model in arguments.models]
    print_row("Model", *arguments.models)
    sampler = PairSampler(entries, recipe.patch_size, recipe.real_share)
    with Pool(initializer=cv2.setNumThreads, initargs=(0,)) as pool:
        compare_on_patches(sampler, networks, arguments.samples, pool)
    compare_on_frames(entries, networks)


if __name__ == "__main__":
    main()
