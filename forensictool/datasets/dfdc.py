"""The Deepfake Detection Challenge: its training parts, its validation and test sets, and its preview."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from forensictool import progress
from forensictool.datasets.example import LABEL_IS_FAKE, SPLIT_NAMES, Example, SkippedFile
from forensictool.datasets.paths import (
    find_ancestor,
    find_existing_file,
    read_metadata_json,
    read_metadata_text,
)
from forensictool.errors import DataError

_DFDC, _DFDC_PREVIEW = "DFDC", "DFDC Preview"
_LABEL_IS_FAKE = LABEL_IS_FAKE | {"0": False, "1": True, "false": False, "true": True}
_PREVIEW_NAME = re.compile(r"(?:\d+_)?(?P<clip>(?P<actor>\d+)_[A-Z]_\d+)")
_MAX_METADATA_DEPTH = 3  # directory levels above a video that are searched for its metadata


def read_dfdc(paths: Sequence[Path]) -> Iterator[Example | SkippedFile]:
    """Label those of `paths` that a DFDC `metadata.json` or `labels.csv` lists."""
    read_entries = cache(_read_entries)
    for path in paths:
        for directory in path.parents[:_MAX_METADATA_DEPTH]:
            if entry := read_entries(directory).get(path.name):
                fake = _parse_label(entry["label"], path)
                original_name = str(entry.get("original") or "") if fake else ""
                original = find_existing_file(path.parent / original_name) if original_name else None
                group = f"dfdc-{original_name or path.name}"
                # The training parts say "train" throughout, so the validation split is drawn from them.
                split = None if entry["split"] == "train" else entry["split"]
                yield Example(path, fake, group, _DFDC if fake else "", original, split, _DFDC)
                break


def read_dfdc_preview(paths: Sequence[Path]) -> Iterator[Example | SkippedFile]:
    """Label those of `paths` that are in a DFDC Preview tree.

    A real clip is named ACTOR_SCENE_CLIP, and a fake of it DONOR_ACTOR_SCENE_CLIP.
    """
    read_entries = cache(_read_preview_entries)
    for path in paths:
        subset = find_ancestor(path, ("original_videos", "method_a", "method_b"))
        name_match = _PREVIEW_NAME.fullmatch(path.stem)
        # Other data sets use these directory names too.
        if not subset or not (name_match or (subset.parent / "dataset.json").is_file()):
            continue
        root, fake = subset.parent, subset.name.lower() != "original_videos"
        entry = read_entries(root).get(path.relative_to(root).as_posix(), {})
        if not entry and not name_match:
            continue
        if "label" in entry and _parse_label(entry["label"], path) != fake:
            raise DataError(
                "bad-labels",
                f"{path}: dataset.json labels it {entry['label']!r}, but it is in {subset.name}. "
                "Download the data set again.",
            )
        actor_id = name_match["actor"] if name_match else entry.get("target_id", path.stem)
        original = None
        if fake and name_match:
            original = find_existing_file(root / f"original_videos/{actor_id}/{name_match['clip']}.mp4")
        split = SPLIT_NAMES.get(str(entry.get("set")))
        yield Example(
            path,
            fake,
            f"dfdcp-{actor_id}",
            subset.name if fake else "",
            original,
            None if split == "train" else split,  # it has no validation split of its own
            _DFDC_PREVIEW,
        )


def _parse_label(label: object, path: Path) -> bool:
    if (fake := _LABEL_IS_FAKE.get(str(label).strip().lower())) is None:
        raise DataError(
            "bad-labels",
            f"{path}: its DFDC label is {label!r}, not REAL, FAKE, 0 or 1. Download the metadata again.",
        )
    return fake


def _read_json_entries(path: Path) -> dict[str, dict[str, Any]]:
    """Return the members of a JSON object that are objects themselves, or nothing for any other shape."""
    document = read_metadata_json(path) if path.is_file() else None
    members = document.items() if isinstance(document, dict) else ()
    return {name: entry for name, entry in members if isinstance(entry, dict)}


def _read_entries(directory: Path) -> dict[str, dict[str, Any]]:
    """Return `label`, `split` and any `original` for each file name in the metadata of `directory`."""
    held_out_split = SPLIT_NAMES.get(directory.name.lower(), "test")
    entries = {}
    for name, entry in _read_json_entries(directory / "metadata.json").items():
        if "label" in entry:
            entries[name] = entry | {"split": SPLIT_NAMES.get(str(entry.get("split")), "train")}
        elif "is_fake" in entry:
            entries[name] = {"label": entry["is_fake"], "split": held_out_split}
    if (labels_path := directory / "labels.csv").is_file():
        for row in csv.DictReader(read_metadata_text(labels_path).splitlines()):
            if {"filename", "label"} <= row.keys():
                entries[row["filename"]] = {"label": row["label"], "split": held_out_split}
    return entries


def _read_preview_entries(root: Path) -> dict[str, dict[str, Any]]:
    if not (root / "dataset.json").is_file():
        progress.emit_notice(f"{root}: dataset.json is missing, so this data set has no test split.")
    return _read_json_entries(root / "dataset.json")
