"""Loading the DATA arguments of a command as validated examples, each with a group and a split."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from forensictool import progress
from forensictool.datasets.celeb_df import CELEB_DF
from forensictool.datasets.example import WHOLE_FILE, Example, ExampleKey, Split
from forensictool.datasets.faceforensics import link_deeper_forensics
from forensictool.datasets.label_file import read_label_file
from forensictool.datasets.layouts import read_directory
from forensictool.errors import DataError

_VALIDATION_MODULUS = 8  # one group in this many is used for validation


def load_examples(
    data: Iterable[Path], *, allow_panels: bool = False, default_split: Split | None = None
) -> list[Example]:
    """Return one example per file or panel of the directories and label CSVs in `data`, with resolved paths.

    A group that states no split gets `default_split`, or if that is None, train or val by its name's hash.
    Raises `DataError` if a label is unknown or contradictory, if a group spans splits, or if a row selects a
    panel and `allow_panels` is false.
    """
    examples = _merge_duplicates(example for source in data for example in _read_source(source))
    for example in examples:
        if not allow_panels and {example.panel, example.original_panel} != {WHOLE_FILE}:
            raise DataError(
                "bad-labels",
                f"{example.path}: its row has a region or a time span, which are read only to train or "
                "evaluate the face detector and `generated`. Remove such rows.",
            )
    examples = list(link_deeper_forensics(examples))
    assigned = {
        example.key: example
        for name, members in _collect_groups(examples).items()
        for example in _assign_split(name, members, default_split)
    }
    if excluded_count := sum(example.split == "excluded" for example in assigned.values()):
        progress.emit_notice(
            f"Files in no split, because they share footage with Celeb-DF's test list: {excluded_count}."
        )
    return [assigned[example.key] for example in examples]


def _read_source(source: Path) -> list[Example]:
    examples = read_directory(source) if source.is_dir() else read_label_file(source.resolve())
    if not examples:
        raise DataError("no-data", f"{source}: it holds no videos or images. Give a data set or a label CSV.")
    return [
        replace(
            example,
            path=example.path.resolve(),
            original=example.original and example.original.resolve(),
            masks=example.masks and example.masks.resolve(),
        )
        for example in examples
    ]


def _merge_duplicates(examples: Iterable[Example]) -> list[Example]:
    """Keep the first example of each file or panel, with its blank fields filled from the later ones."""
    examples_by_key: dict[ExampleKey, Example] = {}
    for example in examples:
        first = examples_by_key.setdefault(example.key, example)
        if first is example:
            continue
        if first.fake != example.fake:
            raise DataError("bad-labels", f"{first.path}: it is labelled both real and fake. Keep one label.")
        if first.split and example.split and first.split != example.split:
            raise DataError(
                "bad-labels",
                f"{first.path}: it is in {first.split} and {example.split}. Keep it in one split.",
            )
        if first.group_path and not example.group_path:
            first = replace(first, group=example.group, group_path=None)
        examples_by_key[first.key] = replace(
            first,
            method=first.method or example.method,
            family=first.family or example.family,
            original=first.original or example.original,
            original_panel=first.original_panel if first.original else example.original_panel,
            split=first.split or example.split,
            masks=first.masks or example.masks,
        )
    return list(examples_by_key.values())


def _collect_groups(examples: Sequence[Example]) -> dict[str, list[Example]]:
    """Return the members of each group by a unique name. A fake joins the group of its original."""
    examples_by_key = {example.key: example for example in examples}
    members_by_key: dict[Path | str, list[Example]] = defaultdict(list)
    for example in examples:
        ancestor, visited = example, {example.key}
        while (original_key := ancestor.original_key) in examples_by_key and original_key not in visited:
            ancestor = examples_by_key[original_key]
            visited.add(ancestor.key)
        members_by_key[ancestor.group_path or ancestor.group].append(replace(example, group=ancestor.group))
    groups: dict[str, list[Example]] = {}
    for key, members in members_by_key.items():
        name = members[0].group
        is_name_taken = isinstance(key, Path) and (name in groups or name in members_by_key)
        groups[str(key) if is_name_taken else name] = members
    return groups


def _assign_split(
    group_name: str, members: Sequence[Example], default_split: Split | None
) -> Iterator[Example]:
    """Give `members` that state no split the one that their group states, or else a default."""
    stated_splits = {member.split for member in members if member.split}
    if "excluded" in stated_splits:
        stated_splits = stated_splits - {"excluded"} | {"test"}
    if len(stated_splits) > 1:
        raise DataError(
            "bad-labels",
            f"Group {group_name!r} ({members[0].path}) is in {' and '.join(sorted(stated_splits))}. "
            "Keep a group in one split.",
        )
    group_split = next(iter(stated_splits), None) or default_split or _compute_default_split(members[0].group)
    for member in members:
        is_unlisted = group_split == "test" and member.source == CELEB_DF
        split = member.split or ("excluded" if is_unlisted else group_split)
        yield replace(member, group=group_name, split=split)


def _compute_default_split(group: str) -> Split:
    return "train" if zlib.crc32(group.encode(errors="surrogateescape")) % _VALIDATION_MODULUS else "val"
