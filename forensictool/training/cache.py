"""Disk cache of the arrays extracted from training files, so that each file is decoded once."""

import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from forensictool import files, progress
from forensictool.datasets.example import Example
from forensictool.errors import InputError
from forensictool.inference.directories import get_cache_root
from forensictool.media.inputs import check_file
from forensictool.training.distributed import order_own_shard_first

type Arrays = dict[str, Any]
type CacheEntries = dict[Example, Path]  # each example's `.npz` file, whose stem is its cache key


def compute_key(*dependencies: Any) -> str:
    """Return a digest of JSON-serializable `dependencies`."""
    return hashlib.sha256(json.dumps(dependencies, sort_keys=True).encode()).hexdigest()[:32]


def get_entry_directory(name: str) -> Path:
    return get_cache_root() / "training" / name


def populate_cache(
    examples: Sequence[Example], name: str, extract: Callable[..., Arrays], **settings: float
) -> CacheEntries:
    """Cache `extract(example, **settings)` for each example, under the subdirectory `name`.

    The key covers the release, `settings`, the label, the panels, and the content of the file, its original
    and its masks. `extract` must read no other field of an example. Examples that cannot be read, or that
    yield no arrays, are omitted from the result.
    """
    entries = {}
    release = version("ftool")  # decoding and face detection change between releases
    hash_content = functools.cache(_hash_content)  # many fakes have the same original
    for example in progress.track_items(order_own_shard_first(examples), "Reading the data"):
        try:
            paths = example.path, example.original, example.masks
            digests = [path and hash_content(path) for path in paths]
            panels = example.panel, example.original_panel
            key = compute_key(release, name, settings, example.fake, example.path.suffix, digests, panels)
            entry = get_entry_directory(name) / f"{key}.npz"
            if not entry.exists():
                save_entry(entry, extract(example, **settings))
        except InputError as error:
            progress.emit_notice(f"Skipped: {error}")
            continue
        with np.load(entry) as arrays:
            if arrays.files:
                entries[example] = entry
    if len(entries) < len(examples):
        progress.emit_notice(
            f"{len(examples) - len(entries)} of {len(examples)} files had nothing to train on."
        )
    return {example: entries[example] for example in examples if example in entries}


def save_entry(entry: Path, arrays: Arrays) -> None:
    with files.write_atomically(entry) as temporary_path:
        np.savez(temporary_path, **arrays)


def _hash_content(path: Path) -> str:
    """Return the digest of a file, or of the names and content of the files in a directory."""
    try:
        if path.is_dir():
            return compute_key(
                {child.name: files.compute_sha256(child) for child in path.iterdir() if child.is_file()}
            )
        check_file(path)
        return files.compute_sha256(path)
    except OSError as error:
        raise InputError(
            "unreadable",
            f"{error.filename or path}: cannot be read ({error.strerror}). Check its permissions.",
        ) from error
