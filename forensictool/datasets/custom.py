"""A user's own data: `real/` and `fake/` directories, optionally with masks in the DAVIS layout."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from forensictool.datasets.example import SPLIT_NAMES, Example, Split
from forensictool.datasets.genuine import FAKE_DIRECTORY_NAME, FAKE_FILE_STEM
from forensictool.datasets.paths import find_ancestor, list_media_files
from forensictool.errors import DataError

_LABEL_NAMES = {"real", "fake"}
_MASK_DIRECTORY_NAME = re.compile(r"annotations(_\w+)?|masks?", re.IGNORECASE)
_MAX_MASK_DEPTH = 3  # Annotations/480p/NAME/00000.png


def is_mask(path: Path) -> bool:
    """Return whether `path` is a PNG in a mask directory, with no `real/` or `fake/` in between."""
    if path.suffix.lower() == ".png":
        for parent in path.parents[:_MAX_MASK_DEPTH]:
            if parent.name.lower() in _LABEL_NAMES:
                break
            if _MASK_DIRECTORY_NAME.fullmatch(parent.name):
                return True
    return False


def read_real_and_fake(paths: Sequence[Path], root: Path) -> Iterator[Example]:
    """Label those of `paths` that are in a `real/` or `fake/` directory. The user named `root`."""
    data_sets: dict[Path, _DataSet] = {}
    for path in paths:
        if label_directory := _find_label_directory(path, root):
            directory = label_directory.parent
            if directory not in data_sets:
                data_sets[directory] = _DataSet(directory, root, paths)
            yield data_sets[directory].create_example(path, label_directory)


def _list_subdirectories(directory: Path) -> dict[str, Path]:
    return {child.name.lower(): child for child in directory.glob("*/")}


def _find_label_directory(path: Path, root: Path) -> Path | None:
    candidates = [
        parent
        for parent in path.parents
        if parent.name.lower() in _LABEL_NAMES and parent.is_relative_to(root)
    ]
    if candidates:
        label_directory = candidates[-1]
    elif (ancestor := find_ancestor(root, _LABEL_NAMES)) and (
        _list_subdirectories(ancestor.parent).keys() >= _LABEL_NAMES
    ):
        label_directory = ancestor
    else:
        return None
    is_real = label_directory.name.lower() == "real"
    for name in path.parent.relative_to(label_directory).parts:
        if FAKE_DIRECTORY_NAME.search(name) if is_real else name.lower() in ("real", "genuine"):
            raise DataError(
                "bad-labels",
                f"{path}: the directories {label_directory.name!r} and {name!r} suggest different labels. "
                "Rename one, or give a label CSV.",
            )
    if is_real and FAKE_FILE_STEM.search(path.stem):
        raise DataError(
            "bad-labels",
            f"{path}: it is in {label_directory.name!r}, but its name suggests a fake. "
            "Move or rename it, or give a label CSV.",
        )
    return label_directory


class _DataSet:
    """The parent `directory` of `real/` and `fake/`. `paths` are the media files under `root`."""

    def __init__(self, directory: Path, root: Path, paths: Sequence[Path]) -> None:
        self._directory, self._root, self._paths = directory, root, paths
        self._real_directory = _list_subdirectories(directory).get("real", directory / "real")
        self._name = directory.name
        self._split: Split | None = None
        if root in directory.parents and (split := SPLIT_NAMES.get(directory.name.lower())):
            self._name = directory.parent.name
            has_validation = "val" in map(SPLIT_NAMES.get, _list_subdirectories(directory.parent))
            self._split = split if split != "train" or has_validation else None

    def create_example(self, path: Path, label_directory: Path) -> Example:
        fake = label_directory.name.lower() == "fake"
        original = self._find_original(path, label_directory) if fake else None
        name = original.relative_to(self._real_directory) if original else path.relative_to(label_directory)
        return Example(
            path,
            fake,
            group=name.with_suffix("").as_posix(),
            method=self._name if fake else "",
            original=original,
            split=self._split,
            source=self._name,
            masks=self._find_masks(path, label_directory) if fake else None,
            group_path=(original or path).resolve().with_suffix(""),
        )

    @cached_property
    def _reals_by_stem(self) -> dict[str, list[Path]]:
        paths = self._paths
        if not self._real_directory.is_relative_to(self._root):
            paths = list_media_files(self._real_directory)
        reals = defaultdict(list)
        for path in paths:
            if path.is_relative_to(self._real_directory) and not is_mask(path):
                reals[path.stem].append(path)
        return reals

    @cached_property
    def _mask_directories(self) -> dict[str, list[Path]]:
        directories = defaultdict(list)
        for directory in sorted(
            {path.parent for path in self._directory.glob("Annotations/**/*.[pP][nN][gG]")}
        ):
            directories[directory.name].append(directory)
        return directories

    def _find_original(self, path: Path, fake_directory: Path) -> Path | None:
        """A fake named NAME or NAME_anything was made from the real NAME. The longest NAME applies."""
        words = path.stem.split("_")
        for word_count in range(len(words), 0, -1):
            if candidates := self._reals_by_stem.get("_".join(words[:word_count])):
                nearest = _select_nearest(candidates, self._real_directory, path, fake_directory)
                if nearest[0].parent != nearest[-1].parent:
                    raise DataError(
                        "bad-labels",
                        f"{path}: its original could be {nearest[0]} or {nearest[-1]}. Use the same "
                        "subdirectories in real/ and fake/, or give a label CSV with an `original` column.",
                    )
                return max(nearest, key=lambda candidate: candidate.suffix == path.suffix)
        return None

    def _find_masks(self, path: Path, fake_directory: Path) -> Path | None:
        # Candidates that remain are one annotation at several resolutions.
        candidates = self._mask_directories.get(path.stem)
        return _select_nearest(candidates, self._directory, path, fake_directory)[0] if candidates else None


def _select_nearest(candidates: list[Path], base: Path, fake: Path, fake_directory: Path) -> list[Path]:
    """Return the `candidates` whose subdirectories of `base` differ least from those of `fake`."""
    fake_names = set(fake.parent.relative_to(fake_directory).parts)
    distances = {path: len(fake_names ^ set(path.parent.relative_to(base).parts)) for path in candidates}
    min_distance = min(distances.values())
    return [path for path in candidates if distances[path] == min_distance]
