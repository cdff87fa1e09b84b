"""Directories with no recognised layout. They are genuine footage only if nothing suggests fakes."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from forensictool.datasets.example import Example
from forensictool.datasets.faceforensics import load_official_pairs
from forensictool.datasets.paths import find_ancestor, is_still_image
from forensictool.errors import DataError

FAKE_DIRECTORY_NAME = re.compile(
    r"fake|manipulat|forge(d|r)|(?<![a-z])(synthe|altered|generated)|swap|tamper|doctored|spoof|spliced|inpaint"
    r"|reenact|lip.?sync|wav2lip|face2face|faceshifter|neuraltextures|talkingface|^method.[a-z]$",
    re.IGNORECASE,
)
_DATA_SET_DIRECTORY_NAME = re.compile(
    r"dfdc|celeb.?df|faceforensics|deeperforensics|^(ffpp|ff\+\+|dfd)(?![a-z])|^(train_sample|test)_videos$",
    re.IGNORECASE,
)
_MASK_DIRECTORY_NAME = re.compile(r"^(annotations|masks?)$", re.IGNORECASE)
# The last three alternatives are the fakes of Celeb-DF, DeepFakeDetection and DeeperForensics.
FAKE_FILE_STEM = re.compile(
    r"fake|forged|manipulated|face.?swap|inpainted|^id\d+_id\d+_\d+$|^\d\d_\d\d__.+__\w{8}$|^\d{3}_[MW]\d{3}$",
    re.IGNORECASE,
)
# Above the directory that the user named, a name such as `deepfake-research` says nothing about the files.
_FAKE_ANCESTOR_NAMES = {
    "fake",
    "fakes",
    "forged",
    "manipulated",
    "manipulated_videos",
    "method_a",
    "method_b",
}
_GENUINE_DIRECTORY_NAME = re.compile(
    r"(?<![a-z])(reals?|genuine|pristine|authentic|bona.?fide|unaltered|unedited)([_ -]?(videos?|images?))?$",
    re.IGNORECASE,
)
_LABEL_FILE_SUFFIXES = (".csv", ".tsv", ".json", ".txt")
_METADATA_SAMPLE_BYTES = 65536


def read_genuine_footage(paths: Sequence[Path], root: Path) -> Iterator[Example]:
    """Label all `paths` under `root` as genuine. Raise `DataError` if any of them may be a fake."""
    describe_directory_risk = cache(_describe_directory_risk)
    list_genuine_names = cache(_list_genuine_names)
    for path in paths:
        directories = [parent for parent in path.parents if parent.is_relative_to(root)]
        risks = [_describe_file_risk(path), *map(describe_directory_risk, directories)]
        if not any(_GENUINE_DIRECTORY_NAME.search(name) for name in path.parts[:-1]):
            # Someone who names one directory for its genuine files has put something else in the others.
            risks += [
                f"it is outside {directory / name}, whose name suggests that the rest is not genuine"
                for directory in (*directories, root.parent)
                for name in list_genuine_names(directory)
            ]
        if risk := next(filter(None, risks), None):
            raise DataError(
                "bad-labels",
                f"{path}: it is in no recognised layout, and cannot be assumed genuine because {risk}. "
                "Restore the data set's layout, sort the files into real/ and fake/, or give a label CSV.",
            )
        # The frames of one DAVIS sequence are one group.
        footage = path.parent if is_davis_frame(path) else path.with_suffix("")
        group = footage.relative_to(root).as_posix()
        yield Example(path, False, group, source=root.name, group_path=footage.resolve())


def is_davis_frame(path: Path) -> bool:
    """Return whether `path` is `JPEGImages/NAME/FRAME` or `JPEGImages/RESOLUTION/NAME/FRAME`."""
    return is_still_image(path) and "JPEGImages" in path.parts[-4:-2]


def _list_genuine_names(directory: Path) -> list[str]:
    return sorted(child.name for child in directory.glob("*/") if _GENUINE_DIRECTORY_NAME.search(child.name))


def _describe_file_risk(path: Path) -> str | None:
    for name in (path.stem, path.resolve().stem):
        pair = load_official_pairs().get(name[:3])
        if FAKE_FILE_STEM.search(name) or (pair and sorted(name.split("_")) == pair.video_ids):
            return f"the file name {name!r} suggests a fake"
    if ancestor := find_ancestor(path, _FAKE_ANCESTOR_NAMES):
        return f"the directory name {ancestor.name!r} suggests fakes"
    return None


def _describe_directory_risk(directory: Path) -> str | None:
    for name in (directory.name, directory.resolve().name):
        if FAKE_DIRECTORY_NAME.search(name):
            return f"the directory name {name!r} suggests fakes"
        if _DATA_SET_DIRECTORY_NAME.search(name):
            return f"the directory name {name!r} suggests a deepfake data set, but no metadata labels it"
        if _MASK_DIRECTORY_NAME.search(name):
            return f"the directory name {name!r} suggests masks"
    for path in sorted(directory.glob("[!.]*")):
        if path.suffix.lower() in _LABEL_FILE_SUFFIXES and path.is_file() and _may_hold_labels(path):
            return f"{path} appears to hold labels"
    return None


def _may_hold_labels(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            sample = file.read(_METADATA_SAMPLE_BYTES).lower()
    except OSError:
        return True
    return path.stem.lower().startswith("label") or bool(re.search(rb"fake|forged", sample))
