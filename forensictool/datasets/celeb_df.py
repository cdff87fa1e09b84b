"""Celeb-DF (v1 and v2) and Celeb-DF++."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from forensictool import progress
from forensictool.datasets.example import Example, SkippedFile
from forensictool.datasets.paths import find_ancestor, find_existing_file, is_still_image, read_metadata_text
from forensictool.errors import DataError

CELEB_DF = "Celeb-DF"
_TEST_LIST_NAME = "List_of_testing_videos.txt"
# These Celeb-DF++ methods animate a face, so no real video corresponds to their output frame by frame.
_ANIMATION_DIRECTORIES = {"FaceReenact", "TalkingFace"}


class _TestList(NamedTuple):
    relative_paths: set[str]  # lower case, with forward slashes
    video_ids: set[str]


def read_celeb_df(paths: Sequence[Path]) -> Iterator[Example | SkippedFile]:
    """Label those of `paths` that are in a Celeb-DF tree.

    The test split is exactly the official list. An unlisted file that shares footage with it is `excluded`.
    """
    read_test_list = cache(_read_test_list)
    for path in paths:
        subset = find_ancestor(path, ("celeb-real", "youtube-real", "celeb-synthesis"))
        if not subset:
            continue
        if is_still_image(path):
            yield SkippedFile(path, "extracted frames repeat the videos")
            continue
        root, video_id = subset.parent, _get_video_id(path)
        example = Example(path, False, f"cdf-{video_id}", source=CELEB_DF)
        if subset.name.lower() == "celeb-synthesis":
            directory_names = path.parent.relative_to(subset).parts
            example = replace(example, fake=True, method=directory_names[-1] if directory_names else CELEB_DF)
            if _ANIMATION_DIRECTORIES.isdisjoint(directory_names):
                example = replace(example, original=find_existing_file(root / f"Celeb-real/{video_id}.mp4"))
        test_list = read_test_list(root)
        if path.relative_to(root).as_posix().lower() in test_list.relative_paths:
            example = replace(example, split="test")
        elif video_id in test_list.video_ids:
            example = replace(example, split="excluded")
        yield example


def _get_video_id(path: PurePath) -> str:
    """Return the real video's stem: `id1_0003` for `id1_id7_0003` and for `id1_0003_test_AUDIO`."""
    match = re.match(r"(id\d+)(?:_id\d+)?(_\d+)", path.stem)
    return "".join(match.groups()) if match else path.stem


def _read_test_list(root: Path) -> _TestList:
    list_path = root / _TEST_LIST_NAME
    if not list_path.is_file():
        progress.emit_notice(f"{root}: {_TEST_LIST_NAME} is missing, so this data set has no test split.")
        return _TestList(set(), set())
    entries = []
    for line_number, line in enumerate(read_metadata_text(list_path).splitlines(), 1):
        if match := re.fullmatch(r"(?:[01]\s+)?(.+[/\\].+)", line.strip()):
            entries.append(PureWindowsPath(match[1]))
        elif line.strip():
            raise DataError(
                "bad-labels",
                f"{list_path}, line {line_number}: {line!r} is not a label and a path. Download it again.",
            )
    if missing_count := sum(not (root / entry.as_posix()).is_file() for entry in entries):
        progress.emit_notice(f"{list_path}: {missing_count} of its {len(entries)} videos are missing.")
    return _TestList({entry.as_posix().lower() for entry in entries}, set(map(_get_video_id, entries)))
