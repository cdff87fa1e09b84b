"""What a manifest and its ingredients' manifests declare about generative AI."""

from collections.abc import Callable
from typing import NamedTuple

from forensictool.credentials.manifests import list_merged_actions, parse_source_type
from forensictool.credentials.reading import JsonObject
from forensictool.credentials.validation import parse_manifest_label

# IPTC digital source types. `algorithmicMedia` and `algorithmicallyEnhanced` involve no trained generator.
_GENERATED_TYPE = "trainedAlgorithmicMedia"
_GENERATIVE_TYPES = (_GENERATED_TYPE, "compositeWithTrainedAlgorithmicMedia", "compositeSynthetic")

type _PartKey = tuple[str, str]  # a manifest's label, and an ingredient's label in it or "" for its own edits


class Declaration(NamedTuple):
    is_generated: bool = False  # the content's origin is generative AI
    generative_parts: frozenset[_PartKey] = frozenset()  # the generative edits and components that remain

    @property
    def has_generative_content(self) -> bool:
        return self.is_generated or bool(self.generative_parts)


def resolve_declaration(store: JsonObject, should_follow: Callable[[JsonObject], bool]) -> Declaration:
    """Return the declaration of `store`'s active manifest.

    An ingredient's own manifest counts only if `should_follow(ingredient)`. A parent passes on its origin. A
    component makes the result partly generated, and a mere input to a process (`inputTo`) does not count.
    """
    declarations: dict[str, Declaration] = {}

    def resolve_manifest(label: str) -> Declaration:
        if label not in declarations:
            declarations[label] = Declaration()  # ends a cycle
            manifest = store["manifests"].get(label, {})
            declarations[label] = _combine_declarations(label, manifest, resolve_ingredient)
        return declarations[label]

    def resolve_ingredient(ingredient: JsonObject) -> Declaration:
        label = ingredient.get("active_manifest")
        return resolve_manifest(label) if label and should_follow(ingredient) else Declaration()

    return resolve_manifest(store["active_manifest"])


def _combine_declarations(
    label: str, manifest: JsonObject, resolve_ingredient: Callable[[JsonObject], Declaration]
) -> Declaration:
    is_generated = is_blank_canvas = False
    parts: set[_PartKey] = set()
    is_component_generated: dict[_PartKey, bool] = {}
    for ingredient in manifest.get("ingredients", ()):
        key, inherited = (label, ingredient.get("label", "")), resolve_ingredient(ingredient)
        source_type = parse_source_type(ingredient.get("digital_source_type"))
        has_generated_origin = inherited.is_generated or source_type == _GENERATED_TYPE
        if ingredient.get("relationship") == "parentOf":
            is_generated |= has_generated_origin
            parts |= inherited.generative_parts | ({key} if source_type in _GENERATIVE_TYPES else set())
        elif ingredient.get("relationship") == "componentOf":
            is_component_generated[key] = has_generated_origin
            if inherited.has_generative_content or source_type in _GENERATIVE_TYPES:
                parts.add(key)
    for action in list_merged_actions(manifest):
        name, source_type = action["action"], parse_source_type(action.get("digitalSourceType"))
        referenced = _list_referenced_parts(label, action)
        if name == "c2pa.removed" or (name == "c2pa.deleted" and not action.get("changes")):
            parts -= referenced
            for key in referenced:
                is_component_generated.pop(key, None)
        if name == "c2pa.created" and source_type == "empty":
            is_blank_canvas = True
        elif name in ("c2pa.created", "c2pa.opened") and source_type == _GENERATED_TYPE:
            is_generated = True
        elif name == "c2pa.placed" and referenced and source_type in _GENERATIVE_TYPES:
            parts |= referenced
            if source_type == _GENERATED_TYPE:
                is_component_generated |= dict.fromkeys(referenced, True)
        elif source_type in _GENERATIVE_TYPES:
            parts.add((label, ""))
    if is_blank_canvas and is_component_generated and all(is_component_generated.values()):
        is_generated = True
    return Declaration(is_generated, frozenset(parts))


def _list_referenced_parts(label: str, action: JsonObject) -> set[_PartKey]:
    """Return the ingredients that `action`, in the manifest `label`, applies to."""
    references = action["parameters"].get("ingredients")
    if not isinstance(references, list):
        references = [action["parameters"].get("ingredient")]
    uris = [str(reference.get("url")) for reference in references if isinstance(reference, dict)]
    return {(parse_manifest_label(uri) or label, uri.rpartition("/")[2]) for uri in uris}
