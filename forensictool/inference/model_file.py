"""A trained model on disk: safetensors, with JSON metadata in its header. Needs no torch."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from forensictool import files
from forensictool.errors import ModelError
from forensictool.records import Kind, Method

KINDS: tuple[Kind, ...] = ("detector", "generated", "hasher", "localizer")
FORMAT = 1
HEADER_KEY = "ftool"


@dataclass(frozen=True)
class HubFile:
    """A pre-trained encoder on huggingface.co, pinned by checksum."""

    repo: str
    file: str
    sha256: str
    revision: str | None = None  # the commit to download


@dataclass(frozen=True)
class ModelFile:
    path: Path
    sha256: str
    kind: Kind
    network: dict[str, Any]  # the arguments of the network's config
    pretrained: HubFile | None
    calibration: dict[str, Any]
    training: dict[str, Any]
    # The SHA-256 of a released file that shared its tensors with another. It opens as this model.
    repackaged_from: str | None

    def __hash__(self) -> int:
        return hash(self.sha256)


def find_shipped_model(kind: Kind, sha256: str) -> ModelFile | None:
    """Return the shipped model of `kind` if `sha256` identifies it."""
    model = _get_shipped_model(kind)
    return model if sha256 in (model.sha256, model.repackaged_from) else None


def find_used_detector(methods: Iterable[Method | None], kind: Kind = "detector") -> ModelFile | None:
    """Return the detector of `kind` that `methods` name, if its file is unchanged."""
    for method in methods:
        if method and (digest := method.models.get(kind)):
            with suppress(ModelError):
                if (model := find_model(kind, digest.path)).sha256 == digest.sha256:
                    return model
    return None


@cache
def _get_shipped_model(kind: Kind) -> ModelFile:
    return find_model(kind)


def find_model(kind: Kind, name_or_file: files.StrPath | None = None) -> ModelFile:
    """Read the header of a model of `kind`: the shipped one by default or by name, or else a file.

    Raises `ModelError` if it is missing, corrupt, untrained, of another kind or of a newer format.
    """
    requested = kind if name_or_file is None else name_or_file
    path = (
        files.get_bundled_directory("weights") / f"{requested}.safetensors"
        if requested in KINDS
        else Path(requested)
    )
    remedy = f"Give a file written by `ftool train {kind}`, or a name from `ftool models list`."
    try:
        with safe_open(path, "np") as tensors:
            header = json.loads((tensors.metadata() or {})[HEADER_KEY])
        if header["format"] > FORMAT:
            raise ModelError("bad-model", f"{path}: a newer ftool wrote this model. Upgrade ftool.")
        if header["kind"] != kind:
            raise ModelError("bad-model", f"{path}: this is a {header['kind']}, not a {kind}. {remedy}")
        if header["training"]["steps"] < 1:
            raise ModelError("bad-model", f"{path}: this model was never trained. {remedy}")
        sha256 = files.compute_sha256(path)
        if requested != kind and (shipped := find_shipped_model(kind, sha256)):
            return shipped
        return ModelFile(
            path=path,
            sha256=sha256,
            kind=kind,
            network=header["network"],
            pretrained=HubFile(**header["pretrained"]) if header["pretrained"] else None,
            calibration=header["calibration"],
            training=header["training"],
            repackaged_from=header.get("repackaged_from"),
        )
    except FileNotFoundError:
        raise ModelError("model-not-found", f"{path}: no such model. {remedy}") from None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            "bad-model", f"{path}: this is not an ftool model, or is corrupt. {remedy}"
        ) from error
