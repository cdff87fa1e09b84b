"""The result of `provenance`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from forensictool.records.common import Fingerprint, Result

type ProvenanceOutcome = Literal["trusted", "untrusted", "invalid", "remote", "absent"]


@dataclass(frozen=True)
class Action:
    """One step that a manifest records, in its signer's words."""

    action: str  # such as "c2pa.created"
    source_type: str | None  # the last part of the IPTC digital source type, such as "digitalCapture"
    software: str | None
    description: str | None


@dataclass(frozen=True)
class Ingredient:
    """A file that the input was made from. The signer's fields are None if it had no manifest."""

    title: str | None
    relationship: str | None  # "parentOf", "componentOf" or "inputTo"
    depth: int  # 1 for the input's own ingredients, 2 for theirs, and so on
    source_type: str | None
    signer: str | None
    generator: str | None
    trusted: bool  # whether it has an intact manifest, and every signer from the input's to it is trusted
    failures: tuple[str, ...]  # status codes, recorded when it was added, that show it had been changed
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class TrustListInfo:
    name: str
    path: Path
    sha256: str
    issued_at: str | None  # ISO 8601; None for a PEM file


@dataclass(frozen=True, kw_only=True)
class Provenance(Result):
    outcome: ProvenanceOutcome | None = None
    reason_code: str | None = None  # set for `untrusted` and `invalid`
    reason: str | None = None
    content_matches: bool | None = None  # None when that could not be checked
    declares_generated: bool | None = None  # the content's origin is generative AI
    declares_partly_generated: bool | None = None  # it has another origin, and generative edits or parts
    signer: str | None = None
    certificate_serial: str | None = None
    signed_at: str | None = None  # ISO 8601, from the signature's time stamp
    timestamp_trusted: bool | None = None
    generator: str | None = None
    actions: tuple[Action, ...] = ()
    ingredients: tuple[Ingredient, ...] = ()
    failures: tuple[str, ...] = ()  # the C2PA validation status codes behind `reason_code`
    sidecar: Fingerprint | None = None  # None for an embedded manifest
    remote_url: str | None = None
    trust_lists: tuple[TrustListInfo, ...] = ()
