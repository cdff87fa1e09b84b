"""A report's seal: one SHA-256 of report.json and report.html. The page displays it."""

import hashlib
import json
from typing import Any

# The page is hashed with this in place of the seal. Escaping keeps a user's text from ever containing it.
SEAL_PLACEHOLDER = "<!--seal-->"


def compute_seal(document: dict[str, Any], unsealed_page: bytes = b"") -> str:
    """Hash `document`, without the members that depend on the seal, followed by `unsealed_page`."""
    content = {name: value for name, value in document.items() if name not in ("seal", "page_sha256")}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + unsealed_page).hexdigest()


def apply_seal(document: dict[str, Any], unsealed_page: bytes) -> tuple[dict[str, Any], bytes]:
    """Return `document` and the page with their seal. An empty page stands for one that was not written."""
    seal = compute_seal(document, unsealed_page)
    page = unsealed_page.replace(SEAL_PLACEHOLDER.encode(), seal.encode())
    return document | {"seal": seal, "page_sha256": hashlib.sha256(page).hexdigest() if page else None}, page


def remove_seal(page: bytes, seal: str) -> bytes:
    """Undo `apply_seal`."""
    return page.replace(seal.encode(), SEAL_PLACEHOLDER.encode())
