"""Downloading pre-trained weights from huggingface.co."""

import io
import logging
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from forensictool import files, progress
from forensictool.errors import ModelError
from forensictool.inference import directories
from forensictool.inference.model_file import HubFile

# The commit to download, by file SHA-256, for model headers and recipes that give no `revision`.
_PINNED_REVISIONS = {
    # timm/vit_base_patch16_clip_224.openai
    "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f": "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",  # noqa: E501
    # stabilityai/sd-vae-ft-mse
    "a1d993488569e928462932c8c38a0760b874d166399b14414135bd9c42df5815": "31f26fdeee1355a5c34592e401dd41e45d25a493",  # noqa: E501
    # timm/efficientnet_b4.ra2_in1k
    "8030f9c929ed71a06728db4b61323960e573b463e68f310bd1bfb31ed62cbf91": "442c00e15609ff467772913d230768706a406aca",  # noqa: E501
}
# Mirrors set a huge timeout to mean none, but the client's transport overflows above 2**31 ms.
_MAX_TIMEOUT_S = 24 * 3600
_client_settings_lock = threading.Lock()


def get_local_path(hub_file: HubFile, directory: Path | None = None) -> Path:
    """Return where `hub_file` is kept in `directory`, by default the model directory. It may not exist."""
    name = f"{hub_file.repo.rpartition('/')[2]}-{hub_file.sha256[:12]}.safetensors"
    return (directory or directories.get_model_directory()) / name


def fetch_file(hub_file: HubFile, directory: Path | None = None) -> Path:
    """Return the verified local copy of `hub_file`, downloading it first if it is missing or corrupt.

    Raises `ModelError` if the download fails or `directory` is not writable.
    """
    path = get_local_path(hub_file, directory)
    if _has_valid_checksum(path, hub_file):
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not _has_valid_checksum(path, hub_file):  # the previous lock holder may have downloaded it
                download_file(hub_file, path)
    except OSError as error:
        raise directories.build_unwritable_error(path.parent, "FTOOL_MODELS", error) from error
    return path


def _has_valid_checksum(path: Path, hub_file: HubFile) -> bool:
    return path.is_file() and files.compute_sha256(path) == hub_file.sha256


@contextmanager
def _override_client_settings() -> Iterator[None]:
    """Cap the hub client's timeouts, and turn off its telemetry and Xet.

    Xet has telemetry and a cache directory of its own. Environment variables would not do: the client reads
    them on import, which timm or a host program may have done already.
    """
    from huggingface_hub import constants

    with _client_settings_lock:
        overrides = {
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_ETAG_TIMEOUT": min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_S),
            "HF_HUB_DOWNLOAD_TIMEOUT": min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_S),
        }
        previous = {name: getattr(constants, name) for name in overrides}
        vars(constants).update(overrides)
        try:
            yield
        finally:
            vars(constants).update(previous)


def download_file(hub_file: HubFile, path: Path) -> None:
    """Download `hub_file` to `path`. Raises `ModelError` if that fails or its checksum differs."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    progress.emit_notice(f"Downloading {hub_file.repo} from huggingface.co. This happens once.")
    staging_directory = path.with_suffix(".partial")
    with progress.start_task(f"Downloading {hub_file.file}", 1) as advance, _override_client_settings():

        class ProgressBar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

            def update(self, n: float | None = 1) -> None:
                advance((n or 0) / self.total if self.total else 0)

        try:
            downloaded = hf_hub_download(
                hub_file.repo,
                hub_file.file,
                revision=hub_file.revision or _PINNED_REVISIONS.get(hub_file.sha256),
                token=False,
                local_dir=staging_directory,
                tqdm_class=ProgressBar,
            )
        except Exception as error:  # the hub client and its transports share no base class
            raise ModelError(
                "download-failed",
                f"{path}: missing or corrupt, and {hub_file.repo} could not be downloaded "
                f"({type(error).__name__}). Run `ftool models fetch --to DIR` on a machine with a network, "
                "copy DIR here, and set FTOOL_MODELS to it.",
            ) from error
    is_valid = _has_valid_checksum(Path(downloaded), hub_file)
    if is_valid:
        Path(downloaded).replace(path)
    shutil.rmtree(staging_directory)
    if not is_valid:
        raise ModelError(
            "download-failed",
            f"{hub_file.repo}: the checksum of the downloaded {hub_file.file} is not the pinned SHA-256 "
            f"{hub_file.sha256}. Try again.",
        )
