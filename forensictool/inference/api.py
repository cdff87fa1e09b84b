"""The API functions of `ftool models`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from forensictool import progress
from forensictool.credentials.trust_lists import LIST_NAMES, fetch_trust_list
from forensictool.errors import ModelError
from forensictool.files import StrPath
from forensictool.inference import hub, whisper
from forensictool.inference.directories import get_model_directory
from forensictool.inference.model_file import KINDS, find_model
from forensictool.records import ModelInfo


def list_models() -> list[ModelInfo]:
    """Return the shipped models and the speech model, and whether each can run with no network."""
    models = [find_model(kind) for kind in KINDS]
    encoders = [hub.get_local_path(model.pretrained) if model.pretrained else None for model in models]
    shipped = [
        ModelInfo(model.kind, model.path, model.sha256, encoder, encoder is None or encoder.is_file())
        for model, encoder in zip(models, encoders, strict=True)
    ]
    directory = whisper.get_local_directory()
    is_ready = whisper.is_complete(directory)
    return [*shipped, ModelInfo("transcriber", directory, whisper.WEIGHTS_SHA256, directory, is_ready)]


def fetch_models(
    to: StrPath | None = None, *, on_warning: Callable[[str], None] = progress.emit_notice
) -> list[Path]:
    """Download the encoders, the speech model and the C2PA trust lists into `to` or the model directory.

    Returns their paths, encoders first. Raises `ModelError` if an encoder fails. Every analysis runs without
    the others, so one that fails is left out, and `on_warning` is called with the cause.
    """
    directory = Path(to) if to else get_model_directory()
    encoders = {encoder.sha256: encoder for kind in KINDS if (encoder := find_model(kind).pretrained)}
    paths = [hub.fetch_file(encoder, directory) for encoder in encoders.values()]
    fetchers: list[Callable[[Path], Path]] = [whisper.fetch_model]
    fetchers += [partial(fetch_trust_list, role) for role in LIST_NAMES]
    for fetch_download in fetchers:
        try:
            paths.append(fetch_download(directory))
        except ModelError as error:
            on_warning(error.message)
    return paths
