"""Labelling a directory. Each file is labelled from its own path, so data sets can be nested or partial."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from forensictool import progress
from forensictool.datasets.celeb_df import read_celeb_df
from forensictool.datasets.custom import is_mask, read_real_and_fake
from forensictool.datasets.dfdc import read_dfdc, read_dfdc_preview
from forensictool.datasets.example import Example, SkippedFile
from forensictool.datasets.faceforensics import read_deeper_forensics, read_faceforensics
from forensictool.datasets.genuine import is_davis_frame, read_genuine_footage
from forensictool.datasets.paths import list_media_files
from forensictool.errors import DataError

# Each reader yields a record for the paths that it recognises, and nothing for the others.
_PUBLIC_LAYOUT_READERS = (
    read_faceforensics,
    read_deeper_forensics,
    read_celeb_df,
    read_dfdc_preview,
    read_dfdc,
)

type _Records = dict[Path, Example | SkippedFile]


def read_directory(directory: Path) -> list[Example]:
    """Label the media files under `directory`, in path order.

    Every media file is returned, counted in a notice as skipped, or the cause of a `DataError`.
    """
    # Symbolic links are kept, since the name of a link can be the label.
    root = directory.resolve() if ".." in directory.parts else directory.absolute()
    paths = list_media_files(root)
    records: _Records = {path: SkippedFile(path, "masks are not footage") for path in paths if is_mask(path)}
    records |= _read_known_layouts([path for path in paths if path not in records], root)

    targets = {path: target for path in paths if path not in records and (target := path.resolve()) != path}
    target_records = _read_known_layouts(list(targets.values()), root.resolve())
    for path, target in targets.items():
        if target in target_records:
            records[path] = replace(target_records[target], path=path)

    unlabelled = [path for path in paths if path not in records]
    if unlabelled and any(isinstance(record, Example) for record in records.values()):
        reason = "DAVIS frames are not read beside labelled files"
        records |= {path: SkippedFile(path, reason) for path in unlabelled if is_davis_frame(path)}
        if unlabelled := [path for path in unlabelled if path not in records]:
            raise DataError(
                "bad-labels",
                f"{unlabelled[0]}: no layout or metadata labels it, and it cannot be assumed genuine beside "
                f"the labelled data in {root} (unlabelled files: {len(unlabelled)}). Name the labelled "
                "directories one by one, move the other files out, or give a label CSV.",
            )
    records |= {example.path: example for example in read_genuine_footage(unlabelled, root)}

    _report_skipped_files([record for record in records.values() if isinstance(record, SkippedFile)], root)
    if unlabelled:
        progress.emit_notice(f"{root}: no layout labels it, so all {len(unlabelled)} files count as genuine.")
    return [record for path in paths if isinstance(record := records[path], Example)]


def _read_known_layouts(paths: Sequence[Path], root: Path) -> _Records:
    records: _Records = {}
    for read_layout in _PUBLIC_LAYOUT_READERS:
        records |= {record.path: record for record in read_layout(paths)}
        paths = [path for path in paths if path not in records]
    return records | {example.path: example for example in read_real_and_fake(paths, root)}


def _report_skipped_files(skipped_files: Sequence[SkippedFile], root: Path) -> None:
    paths_by_reason = defaultdict(list)
    for skipped in skipped_files:
        paths_by_reason[skipped.reason].append(skipped.path.relative_to(root))
    for reason, paths in paths_by_reason.items():
        count = f"{len(paths)} file{'s' * (len(paths) > 1)}"
        progress.emit_notice(f"{root}: skipped {count}, such as {paths[0]}, because {reason}.")
