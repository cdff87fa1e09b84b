"""Holding out whole sources, and their forgery methods, for validation and for a test."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from forensictool import progress
from forensictool.datasets.example import Example, Split
from forensictool.errors import DataError
from forensictool.training.recipe import DataSelection

_SPLIT_RANKS: dict[Split, int] = {"train": 0, "val": 1, "test": 2}


def hold_out_sources(examples: Sequence[Example], selection: DataSelection) -> list[Example]:
    """Return `examples` with `selection.val_sources` as the val split and `test_sources` in the test split.

    An example becomes `excluded` if it shares a group or a forgery method with a held-out source of a later
    split, in the order train, val, test. So does a `val` example of any other source, if `val_sources` is
    set and `val_row_sources` does not name it. An example never leaves the test split. Raises `DataError` for
    a held-out source that `examples` lacks.
    """
    split_by_source: dict[str, Split] = dict.fromkeys(selection.val_sources, "val")
    split_by_source |= dict.fromkeys(selection.test_sources, "test")
    if missing_sources := sorted(split_by_source.keys() - {example.source for example in examples}):
        raise DataError(
            "no-data",
            f"The recipe holds out sources that the data lacks: {', '.join(missing_sources)}. "
            "Add their files, or change `data.val_sources` and `data.test_sources`.",
        )
    rank_by_key: dict[tuple[str, str], int] = defaultdict(int)
    for example in examples:
        if split := split_by_source.get(example.source):
            for key in _list_leakage_keys(example):
                rank_by_key[key] = max(rank_by_key[key], _SPLIT_RANKS[split])

    def assign_split(example: Example) -> Example:
        if example.split == "test" or example.split == "excluded":
            return example
        split = split_by_source.get(example.source) or example.split or "train"
        is_leaking = any(rank_by_key[key] > _SPLIT_RANKS[split] for key in _list_leakage_keys(example))
        is_other_val_source = (
            split == "val"
            and selection.val_sources
            and example.source not in (*split_by_source, *selection.val_row_sources)
        )
        return replace(example, split="excluded" if is_leaking or is_other_val_source else split)

    assigned = [assign_split(example) for example in examples]
    if excluded_count := sum(
        after.split == "excluded" != before.split for before, after in zip(examples, assigned, strict=True)
    ):
        progress.emit_notice(
            "Examples excluded, because they share a group or method with a held-out source, or are `val` "
            f"rows of another source: {excluded_count}."
        )
    return assigned


def _list_leakage_keys(example: Example) -> list[tuple[str, str]]:
    """Return the group and the methods of `example`. A method "A+B" counts as both A and B."""
    methods = example.method.split("+") if example.fake and example.method else []
    return [("group", example.group), *(("method", method.strip().casefold()) for method in methods)]
