"""The signer, actions and ingredients of the manifests in the library's JSON report."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from forensictool.credentials.reading import JsonObject
from forensictool.credentials.validation import IngredientTrust, list_integrity_failures
from forensictool.records.provenance import Action, Ingredient

# A manifest's author controls its size.
MAX_TEXT_LENGTH = 300
MAX_LISTED_COUNT = 100


def to_text(value: object) -> str | None:
    return value[:MAX_TEXT_LENGTH] if isinstance(value, str) and value else None


def parse_source_type(uri: object) -> str | None:
    return to_text(uri.rpartition("/")[2]) if isinstance(uri, str) else None


def format_signer(manifest: JsonObject) -> str | None:
    """Return the certificate's common name, and its organization (the library's `issuer`) in parentheses."""
    signature = manifest.get("signature_info", {})
    name, organization = to_text(signature.get("common_name")), to_text(signature.get("issuer"))
    return (
        f"{name} ({organization})" if name and organization and name != organization else name or organization
    )


def format_generator(manifest: JsonObject) -> str | None:
    """Return the software that wrote `manifest`."""
    return _format_software(
        next(iter(manifest.get("claim_generator_info", ())), manifest.get("claim_generator"))
    )


def list_merged_actions(manifest: JsonObject) -> Iterator[JsonObject]:
    """Yield each action and related action of `manifest`, with the fields of its templates filled in."""
    for assertion in manifest.get("assertions", ()):
        label, data = assertion["label"].partition("__")[0], assertion.get("data")
        if label not in ("c2pa.actions", "c2pa.actions.v2") or not isinstance(data, dict):
            continue
        templates = {template["action"]: template for template in data.get("templates") or ()}
        agents = dict(enumerate(data.get("softwareAgents") or ()))
        for primary in data.get("actions", ()):
            for action in (primary, *(primary.get("related") or ())):
                merged = templates.get("*", {}) | templates.get(action["action"], {}) | action
                yield merged | {
                    "parameters": (merged.get("templateParameters") or {}) | (merged.get("parameters") or {}),
                    "softwareAgent": merged.get("softwareAgent")
                    or agents.get(merged.get("softwareAgentIndex", -1)),
                }


def build_actions(manifest: JsonObject) -> tuple[Action, ...]:
    return tuple(
        Action(
            action["action"][:MAX_TEXT_LENGTH],
            parse_source_type(action.get("digitalSourceType")),
            _format_software(action["softwareAgent"]),
            to_text(action.get("description")),
        )
        for action in islice(list_merged_actions(manifest), MAX_LISTED_COUNT)
    )


def list_ingredients(store: JsonObject, trust: IngredientTrust | None) -> Iterator[Ingredient]:
    """Yield the ingredients of the active manifest, breadth first. `trust` is None if that is not trusted."""
    visited_labels = {store["active_manifest"]}
    pending = deque([(store["manifests"][store["active_manifest"]], 1, True)])
    while pending:
        parent, depth, is_parent_trusted = pending.popleft()
        for ingredient in parent.get("ingredients", ()):
            label = ingredient.get("active_manifest")
            manifest = store["manifests"].get(label, {})
            is_trusted = is_parent_trusted and trust is not None and trust.is_trusted(ingredient)
            yield Ingredient(
                to_text(ingredient.get("title") or ingredient.get("description")),
                to_text(ingredient.get("relationship")),
                depth,
                parse_source_type(ingredient.get("digital_source_type")),
                format_signer(manifest),
                format_generator(manifest),
                is_trusted,
                list_integrity_failures(ingredient)[:MAX_LISTED_COUNT],
                build_actions(manifest),
            )
            if label not in visited_labels:
                visited_labels.add(label)
                pending.append((manifest, depth + 1, is_trusted))


def _format_software(agent: object) -> str | None:
    if isinstance(agent, dict):
        return to_text(" ".join(filter(None, (to_text(agent.get("name")), to_text(agent.get("version"))))))
    return to_text(agent)
