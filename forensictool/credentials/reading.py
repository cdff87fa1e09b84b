"""Reading a file's manifest store with c2pa-python, without any network access."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import c2pa

from forensictool.credentials.trust_lists import TrustList
from forensictool.errors import InputError

type JsonObject = dict[str, Any]

# The library fetches remote manifests by default. The empty host list blocks every other request, but CAWG
# identity assertions are exempt from it and resolve `did:web` names, so they are not decoded.
_OFFLINE_CORE_SETTINGS: JsonObject = {"allowed_network_hosts": [], "decode_identity_assertions": False}
_OFFLINE_VERIFY_SETTINGS = {"remote_manifest_fetch": False, "ocsp_fetch": False}
# The library raises its base exception for this.
_REMOTE_ERROR_PREFIX = "Remote: must fetch remote manifests from url "
_MANIFEST_STORE_BOX = b"jumd" + bytes.fromhex("6332706100110010800000aa00389b71")
_SEARCH_BYTES = 4 * 2**20
_MAX_SIDECAR_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Reading:
    """What the library made of one file.

    | `status` | Meaning | `detail` |
    | `parsed` | `store` is the library's JSON report | |
    | `corrupt` | There is a manifest, and it or its container cannot be parsed | The library's error |
    | `remote` | The file only names a manifest | Its URL |
    | `absent` | The file has no manifest | |
    | `unsupported` | The library cannot read this format, or this damaged file | The library's error |
    """

    status: Literal["parsed", "corrupt", "remote", "absent", "unsupported"]
    store: JsonObject | None = None
    detail: str = ""

    @property
    def has_manifest(self) -> bool:
        return self.status in ("parsed", "corrupt")


def has_content_credentials(path: Path) -> bool:
    """Return whether `path` has an embedded manifest, without validating it or hashing the content."""
    return read_manifest_store(path, validate=False).has_manifest


def find_sidecar(path: Path) -> Path | None:
    """Return `clip.mp4.c2pa`, or else `clip.c2pa`, if it is beside `path`."""
    candidates = (path.with_name(f"{path.name}.c2pa"), path.with_suffix(".c2pa"))
    return next((candidate for candidate in candidates if candidate != path and candidate.is_file()), None)


def read_manifest_store(
    path: Path, trust_lists: Sequence[TrustList] = (), *, sidecar: Path | None = None, validate: bool = True
) -> Reading:
    """Read the manifest store in `sidecar`, or else in `path`, and validate it against `path`'s content.

    The format is detected from the content. Raises `InputError` if `sidecar` cannot be read.
    """
    anchors = [
        {"trust_kind": role, "trust_anchors": trust_list.anchors_pem}
        for trust_list in trust_lists
        for role in trust_list.roles
        if trust_list.anchors_pem
    ]
    settings = {
        "core": _OFFLINE_CORE_SETTINGS,
        "verify": _OFFLINE_VERIFY_SETTINGS | {"verify_after_reading": validate},
        "trust": {"anchors": anchors},
    }
    manifest_data = _read_sidecar(sidecar) if sidecar else None
    with c2pa.Context.from_dict(settings) as context, path.open("rb") as file:
        try:
            with c2pa.Reader(None, file, manifest_data, context=context) as reader:
                return Reading("parsed", json.loads(reader.json()))
        except c2pa.C2paError as error:
            return Reading("corrupt", detail=str(error)) if sidecar else _classify_error(error, path)


def _read_sidecar(sidecar: Path) -> bytes:
    try:
        if sidecar.stat().st_size > _MAX_SIDECAR_BYTES:
            limit_mb = _MAX_SIDECAR_BYTES // 2**20
            raise InputError("too-large", f"{sidecar}: this sidecar is over {limit_mb} MB. Check the file.")
        return sidecar.read_bytes()
    except OSError as error:
        raise InputError("unreadable", f"{sidecar}: {error.strerror}. Check that you can read it.") from error


def _classify_error(error: c2pa.C2paError, path: Path) -> Reading:
    message = str(error)
    if message.startswith(_REMOTE_ERROR_PREFIX):
        return Reading("remote", detail=message.removeprefix(_REMOTE_ERROR_PREFIX))
    if message.endswith("no JUMBF data found"):
        return Reading("absent")
    if isinstance(error, c2pa.C2paError.NotSupported):
        return Reading("unsupported", detail=message)
    if isinstance(error, c2pa.C2paError.Other | c2pa.C2paError.Io) and not _has_manifest_box(path):
        return Reading("unsupported", detail=message)
    return Reading("corrupt", detail=message)


def _has_manifest_box(path: Path) -> bool:
    """The library gives one error for a truncated or padded container, whether or not it is signed."""
    with path.open("rb") as file:
        head = file.read(_SEARCH_BYTES)
        file.seek(max(0, path.stat().st_size - _SEARCH_BYTES))
        return _MANIFEST_STORE_BOX in head or _MANIFEST_STORE_BOX in file.read()
