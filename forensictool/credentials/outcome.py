"""Builds a file's `Provenance` record."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from forensictool.credentials import manifests
from forensictool.credentials.declarations import resolve_declaration
from forensictool.credentials.reading import JsonObject, find_sidecar, read_manifest_store
from forensictool.credentials.trust_lists import TrustList
from forensictool.credentials.validation import IngredientTrust, classify_validation
from forensictool.files import compute_sha256
from forensictool.records import Fingerprint
from forensictool.records.provenance import Provenance

_MAX_URL_LENGTH = 2000


def check_credentials(
    path: Path, trust_lists: Sequence[TrustList], sidecar: Path | None = None
) -> tuple[Provenance, bool]:
    """Validate the manifest in `path`, or else that in `sidecar`, by default the one beside `path`.

    Returns the findings, without the file's checksum and media record, and whether the library recognized
    the file. Raises `InputError`.
    """
    result = Provenance(file=path, declares_generated=False, declares_partly_generated=False)
    reading = read_manifest_store(path, trust_lists)
    if reading.status == "remote":
        result = replace(result, remote_url=reading.detail[:_MAX_URL_LENGTH])
    if not reading.has_manifest and (sidecar := sidecar or find_sidecar(path)):
        reading = read_manifest_store(path, trust_lists, sidecar=sidecar)
        result = replace(result, sidecar=Fingerprint(sidecar, compute_sha256(sidecar)))
    if reading.store and reading.store.get("active_manifest") in reading.store.get("manifests", ()):
        result = _add_findings(result, reading.store, trust_lists)
    elif reading.has_manifest:
        cause = manifests.to_text(reading.detail.partition(": ")[2]) or "a required part is missing"
        reason = f"the manifest or its container cannot be parsed ({cause})"
        result = replace(result, outcome="invalid", reason_code="manifest-corrupt", reason=reason)
    else:
        result = replace(result, outcome="remote" if reading.status == "remote" else "absent")
    return result, reading.status != "unsupported"


def _add_findings(result: Provenance, store: JsonObject, trust_lists: Sequence[TrustList]) -> Provenance:
    has_trust_list = any("manifest" in trust_list.roles for trust_list in trust_lists)
    validation = classify_validation(store, is_embedded=not result.sidecar, has_trust_list=has_trust_list)
    trust = IngredientTrust(store) if validation.outcome == "trusted" else None
    claimed = resolve_declaration(store, lambda _: True)
    # A trusted editor signs whatever it opens, so it must not lend its trust to an ingredient's declaration.
    declaration = resolve_declaration(store, trust.is_trusted) if trust else claimed
    warnings = []
    if claimed.is_generated > declaration.is_generated or (
        claimed.has_generative_content > declaration.has_generative_content
    ):
        warnings.append(
            "An ingredient declares generative AI, but it is not trusted, so that is not counted."
        )
    manifest = store["manifests"][store["active_manifest"]]
    signature = manifest.get("signature_info", {})
    return replace(
        result,
        warnings=tuple(warnings),
        outcome=validation.outcome,
        reason_code=validation.reason.code if validation.reason else None,
        reason=validation.reason.message if validation.reason else None,
        content_matches=validation.content_matches,
        declares_generated=declaration.is_generated,
        declares_partly_generated=not declaration.is_generated and declaration.has_generative_content,
        signer=manifests.format_signer(manifest),
        certificate_serial=manifests.to_text(signature.get("cert_serial_number")),
        signed_at=manifests.to_text(signature.get("time")),
        timestamp_trusted=validation.is_timestamp_trusted if signature.get("time") else None,
        generator=manifests.format_generator(manifest),
        actions=manifests.build_actions(manifest),
        ingredients=tuple(islice(manifests.list_ingredients(store, trust), manifests.MAX_LISTED_COUNT)),
        failures=validation.failure_codes,
        trust_lists=tuple(trust_list.info for trust_list in trust_lists),
    )
