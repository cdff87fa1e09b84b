"""Expanding input paths into the files to analyse."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from itertools import count, takewhile
from pathlib import Path

from forensictool import files, progress
from forensictool.errors import InputError

MEDIA_SUFFIXES = frozenset(
    f".{suffix}"
    for group in (
        "3g2 3gp 264 265 asf avi dav dv f4v flv h264 h265 hevc m2ts m2v m4v mkv mov mp4 mpeg mpg mts mxf",
        "mjpeg mjpg ogv ps ts vob webm wmv y4m",
        "avif avifs bmp gif heic heics heif heifs jfif jpeg jpg png tif tiff webp",
    )
    for suffix in group.split()
)
OUTPUT_MARKER = ".ftool-output"  # an empty file in each store and output directory that ftool creates

# The names that ftool gives its own files. They apply only in a directory that has the marker.
_OUTPUT_DATA_NAME = re.compile(
    r"\.ftool-output|\.lock|\.[0-9a-f-]+\.draft\b.*|shard-[0-9a-f]+\.h5|manifest\.json|report\.(html|json)"
)
_OUTPUT_IMAGE_NAME = re.compile(
    r"[\w-]*-[0-9a-f]{8}-\d{6,}\.jpg|face\d+-\d{6,}-(grad-cam|mask)\.png|(roc|features)\.png"
)


def expand_inputs(
    paths: Iterable[Path],
    is_media: Callable[[Path], bool],
    exclude: Iterable[str] = (),
    *,
    on_skipped: Callable[[Path], None] = lambda _: None,
) -> Iterator[Path]:
    """Yield each file in `paths`, and the media files under each directory in `paths`.

    `is_media` is called for files without a media extension. `exclude` holds glob patterns, matched against
    the path relative to the directory and against each of its components. A directory that is unreadable
    or has no media is yielded itself, so that it gets an error record. `on_skipped` is called with each
    excluded or non-media file.
    """
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)

    def is_excluded(relative_path: Path) -> bool:
        names = (relative_path.as_posix(), *relative_path.parts)
        return any(fnmatch(name, pattern) for name in names for pattern in patterns)

    def is_input(file: Path) -> bool:
        return not file.name.startswith("._") and (file.suffix.lower() in MEDIA_SUFFIXES or is_media(file))

    for path in paths:
        if not path.is_dir():
            yield path
            continue
        input_count = skipped_count = 0
        for file in _walk_directory(path):
            if is_excluded(file.relative_to(path)) or not is_input(file):
                skipped_count += 1
                on_skipped(file)
            else:
                input_count += 1
                yield file
        if skipped_count:
            plural = "s" * (skipped_count > 1)
            progress.emit_notice(f"{path}: skipped {skipped_count} excluded or non-media file{plural}.")
        if not input_count:
            yield path


def check_file(path: Path) -> None:
    """Raise `InputError` unless `path` is a readable, non-empty regular file."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            next(path.iterdir(), None)
            raise InputError("no-inputs", f"{path}: this is a directory with no media to use. Name a file.")
        if not stat.S_ISREG(status.st_mode):
            raise InputError("unreadable", f"{path}: it is not a regular file. Give a video or an image.")
        path.open("rb").close()
    except FileNotFoundError, NotADirectoryError, ValueError:
        raise InputError("not-found", f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise InputError("unreadable", f"{path}: {error.strerror}. Check that you can read it.") from error
    if status.st_size == 0:
        raise InputError("empty", f"{path}: the file is empty. Copy or download it again.")


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the input file at `path` in hexadecimal, or raise `InputError`."""
    check_file(path)
    try:
        return files.compute_sha256(path)
    except OSError as error:
        raise InputError("unreadable", f"{path}: {error.strerror}. Check its drive.") from error


def _walk_directory(root: Path) -> Iterator[Path]:
    """Yield the files under `root` in name order, except ftool's outputs, then the unreadable directories."""
    visited: set[Path] = set()
    errors: list[OSError] = []
    for directory, subdirectories, names in os.walk(root, onerror=errors.append, followlinks=True):
        real_path = Path(directory).resolve()
        if real_path in visited:
            subdirectories.clear()
            continue
        if OUTPUT_MARKER in names and visited:  # outputs in `root` itself were explicitly requested
            names[:] = _exclude_outputs(Path(directory), set(names))
        visited.add(real_path)
        subdirectories.sort()
        yield from (Path(directory, name) for name in sorted(names))
    yield from (Path(error.filename) for error in errors)


def _exclude_outputs(directory: Path, names: set[str]) -> list[str]:
    """Return the `names` that ftool did not write. Skipped images get a notice: evidence may share a name."""
    mask_names = takewhile(names.__contains__, (f"{index:06d}.png" for index in count()))
    image_names = sorted({*mask_names, *filter(_OUTPUT_IMAGE_NAME.fullmatch, names)})
    if image_names:
        name_range = " to ".join(dict.fromkeys((image_names[0], image_names[-1])))
        progress.emit_notice(
            f"{directory}: skipped {len(image_names)} ftool output image{'s' * (len(image_names) > 1)} "
            f"({name_range}). Give this directory as an input to include them."
        )
    return [name for name in names.difference(image_names) if not _OUTPUT_DATA_NAME.fullmatch(name)]
