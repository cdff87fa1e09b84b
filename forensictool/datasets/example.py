"""The record of one labelled file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

type Split = Literal["train", "val", "test"]
type Region = tuple[float, float, float, float]  # x, y, width and height, as fractions of the frame

LABEL_IS_FAKE = {"real": False, "genuine": False, "fake": True, "forged": True}
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Panel(NamedTuple):
    """A rectangle and a time span of a file, such as one method's result in a comparison video."""

    region: Region = (0.0, 0.0, 1.0, 1.0)
    start_s: float = 0.0
    end_s: float = math.inf  # exclusive


WHOLE_FILE = Panel()

type ExampleKey = tuple[Path, Panel]


class Checkout(NamedTuple):
    """The local `directory` that holds the files of one commit of a repository."""

    repository: str  # owner/name
    commit: str
    directory: Path


@dataclass(frozen=True)
class Example:
    """A video or still image, or one panel of it, with its label."""

    path: Path
    fake: bool
    group: str  # files that share footage or a person; a group never spans train, val and test
    method: str = ""
    original: Path | None = None  # the file that a fake was made from
    # "excluded" is in no split, because it shares footage or a method with held-out data.
    split: Split | Literal["excluded"] | None = None
    source: str = ""  # the data set's name, for reporting
    compression: str = ""  # FaceForensics++'s raw, c23 or c40
    masks: Path | None = None  # a directory with one PNG per frame, nonzero where the fake was changed
    # Set if `group` is only a relative file name. It distinguishes equal names in different directories.
    group_path: Path | None = None
    family: str = ""  # of methods, such as "swap" or "lipsync"
    panel: Panel = WHOLE_FILE
    original_panel: Panel = WHOLE_FILE  # of `original`, frame-aligned with `panel`
    checkout: Checkout | None = None  # set if the label file names a repository and a commit

    @property
    def key(self) -> ExampleKey:
        return self.path, self.panel

    @property
    def original_key(self) -> ExampleKey | None:
        return (self.original, self.original_panel) if self.original else None

    @property
    def category(self) -> str:
        """The name under which a fake is reported: its family, or else its method."""
        return self.family or self.method or "fakes"


@dataclass(frozen=True)
class SkippedFile:
    """A media file that is part of a data set but is not an example."""

    path: Path
    reason: str
