"""The directories of downloaded and derived files."""

import os
from pathlib import Path

import platformdirs

from forensictool.errors import ModelError


def get_model_directory() -> Path:
    """Return the directory of downloaded encoders. A copy of it serves a machine with no network."""
    return Path(os.environ.get("FTOOL_MODELS") or platformdirs.user_data_path("ftool") / "models")


def get_cache_root() -> Path:
    """Return the directory of ONNX exports and training crops. Anything deleted from it is regenerated."""
    return Path(os.environ.get("FTOOL_CACHE") or platformdirs.user_cache_path("ftool"))


def build_unwritable_error(directory: Path, variable: str, error: OSError) -> ModelError:
    """Describe a failed write to `directory`, which the environment variable `variable` can move."""
    return ModelError(
        "unwritable",
        f"{directory}: cannot write here ({error.strerror}). "
        f"Set {variable} to a writable directory with free space.",
    )
