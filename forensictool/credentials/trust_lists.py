"""Loading and downloading the lists of certificate authorities that signers and time stamps must chain to."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from forensictool import files, progress
from forensictool.errors import DataError, ModelError
from forensictool.records.provenance import TrustListInfo

type TrustRole = Literal["manifest", "tsa"]  # the library's names for signers and time-stamping authorities

LIST_NAMES: dict[TrustRole, str] = {"manifest": "C2PA-TRUST-LIST", "tsa": "C2PA-TSA-TRUST-LIST"}
_DEFAULT_BASE_URL = "https://raw.githubusercontent.com/c2pa-org/conformance-public/main/trust-list"
_TRUSTED_STATUS = "http://c2pa.org/conformance/trust-list/trusted"
_SUBDIRECTORY_NAME = "trust-lists"
_MAX_LIST_BYTES = 16 * 2**20
_DOWNLOAD_TIMEOUT_S = 30


@dataclass(frozen=True)
class TrustList:
    info: TrustListInfo
    roles: tuple[TrustRole, ...]
    anchors_pem: str
    next_update: datetime | None


def parse_trust_list(data: bytes, path: Path) -> TrustList:
    """Parse `data`, the content of `path`: an ETSI TS 119 602 list in JSON, or PEM certificates.

    A JSON list has the role that its name states, and a PEM file has both. Raises `ValueError`.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    roles: tuple[TrustRole, ...] = ("manifest", "tsa")
    name, issued_at, next_update = path.name, None, None
    if b"-----BEGIN CERTIFICATE-----" in data:
        certificates = x509.load_pem_x509_certificates(data)
    else:
        try:
            document = json.loads(data)["LoTE"]
            scheme = document["ListAndSchemeInformation"]
            name = scheme["SchemeName"][0]["value"]
            roles = ("tsa",) if "TSA" in name.split() else ("manifest",)
            issued_at = datetime.fromisoformat(scheme["ListIssueDateTime"]).astimezone(UTC).isoformat()
            next_update = datetime.fromisoformat(scheme["NextUpdate"]).astimezone(UTC)
            certificates = [
                x509.load_der_x509_certificate(base64.b64decode(certificate["val"]))
                for entity in document["TrustedEntitiesList"]
                for service in entity["TrustedEntityServices"]
                if service["ServiceInformation"]["ServiceStatus"] == _TRUSTED_STATUS
                for certificate in service["ServiceInformation"]["ServiceDigitalIdentity"]["X509Certificates"]
            ]
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"unexpected JSON structure: {error!r}") from error
    anchors_pem = "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)
    info = TrustListInfo(name, path.absolute(), hashlib.sha256(data).hexdigest(), issued_at)
    return TrustList(info, roles, anchors_pem, next_update)


def load_trust_list(path: Path) -> TrustList:
    """Raises `DataError`."""
    try:
        with path.open("rb") as file:
            return parse_trust_list(file.read(_MAX_LIST_BYTES), path)
    except OSError as error:
        raise DataError(
            "bad-trust-list", f"{path}: {error.strerror}. Check the trust list's path."
        ) from error
    except ValueError as error:
        raise DataError(
            "bad-trust-list",
            f"{path}: it is not a trust list. Replace it with PEM certificates or a C2PA list in JSON.",
        ) from error


def select_trust_lists(paths: Sequence[Path], model_directory: Path) -> tuple[TrustList, ...]:
    """Return the lists at `paths`, and the newest downloaded list of each role that none of them has.

    Emits a notice for each list that is past its update date. Raises `DataError`.
    """
    selected = [load_trust_list(path) for path in paths]
    for role, name in LIST_NAMES.items():
        downloaded = sorted((model_directory / _SUBDIRECTORY_NAME).glob(f"{name}-*.json"))
        if downloaded and not any(role in trust_list.roles for trust_list in selected):
            selected.append(load_trust_list(downloaded[-1]))
    for trust_list in selected:
        if trust_list.next_update and trust_list.next_update < datetime.now(UTC):
            progress.emit_notice(
                f"{trust_list.info.path}: this trust list was due for an update on "
                f"{trust_list.next_update:%Y-%m-%d}. Run `ftool models fetch`."
            )
    return tuple(selected)


def fetch_trust_list(role: TrustRole, model_directory: Path) -> Path:
    """Download the current C2PA list for `role` into `model_directory`, and return its file.

    The file is named by its issue time, so that a list which a report depends on is never overwritten.
    Raises `ModelError`.
    """
    from http.client import HTTPException
    from urllib.request import urlopen

    name = LIST_NAMES[role]
    url = f"{(os.environ.get('FTOOL_TRUST_LIST_URL') or _DEFAULT_BASE_URL).rstrip('/')}/{name}.json"
    try:
        with urlopen(url, timeout=_DOWNLOAD_TIMEOUT_S) as response:
            data = response.read(_MAX_LIST_BYTES)
        trust_list = parse_trust_list(data, Path(name))
        if trust_list.roles != (role,) or not trust_list.info.issued_at:
            raise ValueError(f"the response is not {name}.json")
        issued_at = datetime.fromisoformat(trust_list.info.issued_at)
        path = model_directory / _SUBDIRECTORY_NAME / f"{name}-{issued_at:%Y%m%dT%H%M%S}.json"
        if not (path.is_file() and path.read_bytes() == data):
            with files.write_atomically(path) as temporary_path:
                temporary_path.write_bytes(data)
    except (OSError, HTTPException, ValueError) as error:
        raise ModelError(
            "download-failed",
            f"{url}: the trust list could not be downloaded ({error}). Any earlier copy stays in use; "
            "without one, signers are `untrusted`. Try again, set FTOOL_TRUST_LIST_URL to a mirror, "
            "or give --trust-list FILE to the analysis.",
        ) from error
    return path
