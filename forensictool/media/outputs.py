"""Output directories. Earlier results are never overwritten."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forensictool.errors import OutputError
from forensictool.media.inputs import OUTPUT_MARKER


def check_no_outputs(directory: Path, pattern: str) -> None:
    """Raise `OutputError` if `directory` is a file or has an entry that matches the glob `pattern`."""
    if existing := directory if directory.is_file() else next(directory.glob(pattern), None):
        raise OutputError("output-exists", f"{existing}: it could be overwritten. Name a new directory.")


@contextmanager
def prepare_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, mark it as ftool's if it is empty, and convert `OSError` to `OutputError`."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not any(directory.iterdir()):  # a user's files may have names like those of outputs
            (directory / OUTPUT_MARKER).touch()
        yield
    except OSError as error:
        raise OutputError(
            "unwritable", f"{directory}: cannot write here ({error.strerror}). Name another directory."
        ) from error


def build_output_stem(file: Path, sha256: str) -> str:
    """Return a file name stem for the outputs of `file`. Its `sha256` separates inputs of the same name."""
    return f"{re.sub(r'[^\w-]+', '_', file.stem)[:40]}-{sha256[:8]}"
