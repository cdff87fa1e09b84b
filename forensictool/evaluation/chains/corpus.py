"""A directory of generated pairs, each with its ground truth."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from forensictool import files
from forensictool.errors import DataError, InputError
from forensictool.evaluation.chains.edit import UnsuitableExcerptError
from forensictool.evaluation.chains.excerpts import ExcerptCache, Footage
from forensictool.evaluation.chains.rendering import render_pair
from forensictool.evaluation.chains.sampling import draw_recipe
from forensictool.media.clip import Size
from forensictool.records import Span

TRUTH_NAME = "truth.json"


@dataclass(frozen=True)
class Truth:
    """What was done to one pair."""

    expected_outcome: Literal["altered", "overlaid", "no-difference"]
    edit: str | None
    conversions: tuple[str, ...]
    edit_s: Span | None  # on the clock of the edited clip, before the conversions
    edit_frame_count: int | None
    edit_box: tuple[float, float, float, float] | None  # x, y, width and height in pixels of the original
    footage: str  # the source's file name
    group: str
    size: Size  # of the original
    duration_s: float  # of the original
    steps: tuple[str, ...]  # ffmpeg filters and encoder options
    seed: int
    footage_list_sha256: str


_TRUTH_ADAPTER = TypeAdapter(Truth)


def read_truth(pair_directory: Path) -> Truth:
    path = pair_directory / TRUTH_NAME
    try:
        return _TRUTH_ADAPTER.validate_json(path.read_bytes())
    except ValidationError as error:
        raise DataError(
            "bad-labels", f"{path}: it is not a pair's ground truth. Delete its directory."
        ) from error


def list_pair_keys(pair_count: int, first_index: int = 0) -> list[tuple[int, bool]]:
    """Return (index, is_edited) of `pair_count` pairs of each class. Every prefix is a fair sample."""
    return [
        (index, is_edited)
        for index in range(first_index, first_index + pair_count)
        for is_edited in (False, True)
    ]


class Corpus:
    """The pairs that `seed` draws from `footage`, generated on demand in `directory`. Thread-safe."""

    def __init__(self, footage: Sequence[Footage], seed: int, directory: Path) -> None:
        self._seed = seed
        self._directory = directory
        identities = [(item.path.name, item.path.stat().st_size, item.group) for item in footage]
        self._footage_list_sha256 = hashlib.sha256(ascii(identities).encode()).hexdigest()
        (directory / "excerpts").mkdir(exist_ok=True)
        self._excerpts = ExcerptCache(footage, directory / "excerpts")

    def prepare_pair(self, index: int, is_edited: bool) -> tuple[Path, Truth]:
        """Return the pair's directory and ground truth, after generating it unless it exists.

        Raises `DataError` if the existing pair is of another seed or other footage, and `InputError` if
        the pair cannot be generated.
        """
        pair_directory = self._directory / f"{index:04}-{'edited' if is_edited else 'benign'}"
        if not (pair_directory / TRUTH_NAME).exists():
            self._generate_pair(index, is_edited, pair_directory)
        truth = read_truth(pair_directory)
        if (truth.seed, truth.footage_list_sha256) != (self._seed, self._footage_list_sha256):
            raise DataError(
                "bad-labels",
                f"{pair_directory}: it was generated with another seed or from other footage. "
                f"Give the same data and --seed {truth.seed}, or another directory for --keep.",
            )
        return pair_directory, truth

    def _generate_pair(self, index: int, is_edited: bool, pair_directory: Path) -> None:
        try:
            recipe = draw_recipe(self._excerpts, self._seed, index, is_edited)
        except UnsuitableExcerptError as error:
            raise InputError("edit-failed", f"{pair_directory.name}: no edit suits the footage.") from error
        pair_directory.mkdir(exist_ok=True)
        steps = render_pair(recipe, Random(f"{self._seed} {pair_directory.name}"), pair_directory)
        edit, original = recipe.edit, recipe.original
        truth = Truth(
            expected_outcome=edit.expected_outcome if edit else "no-difference",
            edit=recipe.edit_kind,
            conversions=(*recipe.chain.audio, *recipe.chain.video),
            edit_s=edit.span_s if edit else None,
            edit_frame_count=edit.frame_count if edit else None,
            edit_box=edit.box if edit else None,
            footage=original.footage.path.name,
            group=original.footage.group,
            size=original.size,
            duration_s=original.duration_s,
            steps=tuple(steps),
            seed=self._seed,
            footage_list_sha256=self._footage_list_sha256,
        )
        with files.write_atomically(pair_directory / TRUTH_NAME) as temporary_path:
            temporary_path.write_bytes(_TRUTH_ADAPTER.dump_json(truth, indent=1))
