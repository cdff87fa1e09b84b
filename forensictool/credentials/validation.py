"""From the library's validation status codes to an outcome, and to the set of trusted manifests."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from forensictool.credentials.reading import JsonObject
from forensictool.records import Reason
from forensictool.records.provenance import ProvenanceOutcome

_SIGNER_UNKNOWN = Reason("signer-unknown", "the signer is not on the trust list")
_SIGNER_EXPIRED = Reason(
    "signer-expired",
    "the certificate has expired, and no trusted time stamp shows that it was valid when used",
)
# These failures say who signed, and nothing of whether the file changed. Most specific first: the library
# also calls every expired certificate untrusted.
_SIGNER_REASONS = {
    "signingCredential.ocsp.revoked": Reason("signer-revoked", "the signer's certificate was revoked"),
    "signingCredential.invalid": Reason("signer-unsuitable", "the certificate is not valid for signing"),
    "signingCredential.expired": _SIGNER_EXPIRED,
    "claimSignature.outsideValidity": _SIGNER_EXPIRED,
    "signingCredential.ocsp.unknown": _SIGNER_UNKNOWN,
    "signingCredential.untrusted": _SIGNER_UNKNOWN,
}
_NO_TRUST_LIST = Reason("no-trust-list", "there is no trust list to check the signer against")
_PARTLY_SIGNED = Reason(
    "content-partly-signed", "the signature leaves out more of the file than its manifest"
)
_CONTENT_CHANGED = Reason("content-changed", "the content is not what was signed")
_MANIFEST_CHANGED = Reason("manifest-changed", "the manifest is not what was signed")
_MANIFEST_MALFORMED = Reason("manifest-malformed", "the manifest does not follow the C2PA specification")
_INGREDIENT_INVALID = Reason("ingredient-invalid", "the manifest of an ingredient fails validation")

_CONTENT_HASH_CODE = re.compile(r"assertion\.(data|bmff|boxes|collection|multiAsset)Hash\.(?P<status>\w+)")
_MANIFEST_CHANGE_CODES = frozenset(("claimSignature.mismatch", "assertion.hashedURI.mismatch"))
# Reported as a hash mismatch even when the hash matches; a real mismatch adds a second status.
_EXCLUSION_EXPLANATION = "data hash exclusion does not match the manifest location"
_MANIFEST_LABEL = re.compile(r"/c2pa/([^/]+)")
_SIGNER_TRUSTED = "signingCredential.trusted"


class Validation(NamedTuple):
    outcome: ProvenanceOutcome
    reason: Reason | None
    content_matches: bool | None
    failure_codes: tuple[str, ...]
    is_timestamp_trusted: bool


def parse_manifest_label(uri: str) -> str | None:
    """Return the label of the manifest that the JUMBF `uri` is in, or None if `uri` is relative."""
    return match[1] if (match := _MANIFEST_LABEL.search(uri)) else None


def classify_validation(store: JsonObject, *, is_embedded: bool, has_trust_list: bool) -> Validation:
    """Return the outcome of `store`. The library's own state calls an expired signer invalid too."""
    statuses = store.get("validation_results", {}).get("activeManifest", {})
    success_codes = {status["code"] for status in statuses.get("success", ())}
    failures = statuses.get("failure", ())
    # A sidecar's hash must cover the whole file, or it could be attached to any other.
    exclusion_failures = [
        status
        for status in failures
        if is_embedded and _EXCLUSION_EXPLANATION in status.get("explanation", "")
    ]
    codes = {status["code"] for status in failures if status not in exclusion_failures}
    ingredient_codes = {status["code"] for status in _list_ingredient_statuses(store, "failure")}
    ingredient_codes -= _SIGNER_REASONS.keys()

    content_matches = None
    if _get_hash_statuses(codes) - {"malformed"}:
        content_matches = False
    elif "match" in _get_hash_statuses(success_codes) and not codes & _MANIFEST_CHANGE_CODES:
        content_matches = True

    outcome: ProvenanceOutcome = "invalid"
    reason: Reason | None
    if content_matches is False:
        reason = _CONTENT_CHANGED
    elif codes & _MANIFEST_CHANGE_CODES:
        reason = _MANIFEST_CHANGED
    elif codes - _SIGNER_REASONS.keys() or not (content_matches or exclusion_failures):
        reason = _MANIFEST_MALFORMED
    elif ingredient_codes:
        reason = _INGREDIENT_INVALID
    elif exclusion_failures:
        outcome, reason = "untrusted", _PARTLY_SIGNED
    elif codes or not {_SIGNER_TRUSTED, "claimSignature.validated"} <= success_codes:
        outcome = "untrusted"
        reason = next((_SIGNER_REASONS[code] for code in _SIGNER_REASONS if code in codes), _SIGNER_UNKNOWN)
        if not has_trust_list and reason in (_SIGNER_UNKNOWN, _SIGNER_EXPIRED):
            reason = _NO_TRUST_LIST
    else:
        outcome, reason = "trusted", None
    failure_codes = tuple(sorted({status["code"] for status in failures} | ingredient_codes))
    return Validation(outcome, reason, content_matches, failure_codes, "timeStamp.trusted" in success_codes)


class IngredientTrust:
    """Decides whether an ingredient's own manifest is intact and has a trusted signer.

    The library reports only the statuses that differ from those recorded when the ingredient was added, so
    it calls a store trusted even if an ingredient was recorded as untrusted or changed. Both are read here.
    """

    def __init__(self, store: JsonObject) -> None:
        self._new_codes: dict[tuple[str, str | None], set[str]] = defaultdict(set)
        for kind in ("success", "failure"):
            for status in _list_ingredient_statuses(store, kind):
                self._new_codes[kind, parse_manifest_label(status.get("url", ""))].add(status["code"])

    def is_trusted(self, ingredient: JsonObject) -> bool:
        if not (label := ingredient.get("active_manifest")) or self._new_codes["failure", label]:
            return False
        failure_codes = _get_recorded_codes(ingredient, "failure")
        if _SIGNER_TRUSTED in self._new_codes["success", label]:
            # The editor did not know this signer, and our trust list does.
            return not failure_codes - {"signingCredential.untrusted"}
        return not failure_codes and _SIGNER_TRUSTED in _get_recorded_codes(ingredient, "success")


def list_integrity_failures(ingredient: JsonObject) -> tuple[str, ...]:
    """Return the failure codes recorded when `ingredient` was added, except those about its signer."""
    return tuple(sorted(_get_recorded_codes(ingredient, "failure") - _SIGNER_REASONS.keys()))


def _get_recorded_codes(ingredient: JsonObject, kind: str) -> set[str]:
    statuses = ingredient.get("validation_results", {}).get("activeManifest", {}).get(kind)
    if statuses is None and kind == "failure":
        statuses = ingredient.get("validation_status")  # before specification 2.1
    return {status["code"] for status in statuses or ()}


def _get_hash_statuses(codes: set[str]) -> set[str]:
    return {match["status"] for code in codes if (match := _CONTENT_HASH_CODE.fullmatch(code))}


def _list_ingredient_statuses(store: JsonObject, kind: str) -> Iterator[JsonObject]:
    for delta in store.get("validation_results", {}).get("ingredientDeltas", ()):
        yield from delta["validationDeltas"].get(kind, ())
