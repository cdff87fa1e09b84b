"""FaceForensics++, and the two data sets built on it: DeepFakeDetection and DeeperForensics."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from forensictool.datasets.example import Example, SkippedFile, Split
from forensictool.datasets.paths import find_ancestor, find_existing_file, is_still_image, read_metadata_json
from forensictool.errors import DataError

FACEFORENSICS, DEEPER_FORENSICS = "FaceForensics++", "DeeperForensics"
_SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SEQUENCE_DIRECTORIES = ("original_sequences", "manipulated_sequences")
_COMPRESSION = re.compile(r"raw|c\d+")


class VideoPair(NamedTuple):
    """Two videos whose faces were swapped with each other."""

    video_ids: list[str]  # ascending
    split: Split


@cache
def load_official_pairs() -> dict[str, VideoPair]:
    """Return the pair of each three-digit FaceForensics++ video id."""
    text = resources.files(__package__).joinpath("faceforensics_splits.toml").read_text("utf-8")
    lists = tomllib.loads(text)
    pairs = [VideoPair(name.split("_"), split) for split in _SPLITS for name in lists[split].split()]
    return {video_id: pair for pair in pairs for video_id in pair.video_ids}


def read_faceforensics(paths: Sequence[Path]) -> Iterator[Example | SkippedFile]:
    """Label those of `paths` that are in a FaceForensics++ or DeepFakeDetection tree."""
    read_splits = cache(_read_splits)
    for path in paths:
        if sequences := find_ancestor(path, _SEQUENCE_DIRECTORIES):
            if "masks" in path.relative_to(sequences).parts:
                yield SkippedFile(path, "masks are not footage")
            elif is_still_image(path):
                yield SkippedFile(path, "extracted frames repeat the videos")
            else:
                yield _label_sequence(path, sequences, read_splits(sequences.parent))
        elif (downloads := find_ancestor(path, ["downloaded_videos"])) and any(
            (downloads.parent / name).is_dir() for name in _SEQUENCE_DIRECTORIES
        ):
            yield SkippedFile(path, "the uncut downloads repeat the original sequences")


def read_deeper_forensics(paths: Sequence[Path]) -> Iterator[Example | SkippedFile]:
    """Label those of `paths` that are in a DeeperForensics tree."""
    for path in paths:
        if find_ancestor(path, ["manipulated_videos"]) and re.fullmatch(r"\d{3}_[MW]\d{3}", path.stem):
            yield Example(path, True, _get_group(path.stem[:3]), DEEPER_FORENSICS, source=DEEPER_FORENSICS)
        elif actors := find_ancestor(path, ["source_videos"]):
            actor_id = path.relative_to(actors).parts[0]
            if re.fullmatch(r"[MW]\d{3}", actor_id):
                yield Example(path, False, f"deeper-{actor_id}", source=DEEPER_FORENSICS)


def link_deeper_forensics(examples: Sequence[Example]) -> Iterator[Example]:
    """Give each DeeperForensics fake the FaceForensics++ video that it was made from, and its split."""
    originals = [example for example in examples if example.source == FACEFORENSICS and not example.fake]
    # The fakes were made from the c23 videos, so those are inserted last.
    originals.sort(key=lambda example: example.compression == "c23")
    originals_by_id = {example.path.stem: example for example in originals}
    for example in examples:
        video_id = example.path.stem[:3]
        if example.method != DEEPER_FORENSICS or example.original:
            yield example
        elif original := originals_by_id.get(video_id):
            yield replace(example, original=original.path)
        elif pair := load_official_pairs().get(video_id):
            yield replace(example, split=example.split or pair.split)
        else:
            yield example


def _label_sequence(path: Path, sequences: Path, splits: dict[str, Split]) -> Example:
    directory_names = path.parent.relative_to(sequences).parts
    compression = next(filter(_COMPRESSION.fullmatch, directory_names), "")
    video_id, method, original = path.stem, "", None
    if fake := sequences.name.lower() == "manipulated_sequences":
        method = next(
            (name for name in directory_names if name not in (compression, "videos")), FACEFORENSICS
        )
        # DeepFakeDetection's names are TARGET_SOURCE__SCENE__EXPERIMENT; the others' are TARGET_SOURCE.
        actor_match = re.fullmatch(r"(\d+)_\d+(__.+)__\w+", path.stem)
        video_id = "".join(actor_match.groups()) if actor_match else path.stem.partition("_")[0]
        original = find_existing_file(
            *(
                Path(sequences.parent, "original_sequences", subset, compression, "videos", f"{video_id}.mp4")
                for subset in ("youtube", "actors", "")
            )
        )
    group = _get_group(video_id)
    return Example(path, fake, group, method, original, splits.get(video_id), FACEFORENSICS, compression)


def _get_group(video_id: str) -> str:
    """A FaceForensics++ pair is one group, and so is a DeepFakeDetection actor."""
    pair = load_official_pairs().get(video_id)
    return f"ffpp-{pair.video_ids[0] if pair else video_id.partition('__')[0]}"


def _read_splits(root: Path) -> dict[str, Split]:
    """Return each video id's split. Lists saved under `root` override the official ones."""
    splits = {video_id: pair.split for video_id, pair in load_official_pairs().items()}
    for split in _SPLITS:
        if list_path := find_existing_file(root / "splits" / f"{split}.json", root / f"{split}.json"):
            pairs = read_metadata_json(list_path)
            if not isinstance(pairs, list) or not all(isinstance(pair, list) for pair in pairs):
                raise DataError(
                    "bad-labels",
                    f"{list_path}: it is not a list of id pairs. Remove it to use the official splits.",
                )
            splits |= {str(video_id): split for pair in pairs for video_id in pair}
    return splits
