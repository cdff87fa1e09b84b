"""Saving measured outcome counts in a detector's header, from which reports print its error rates."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save

from forensictool import files
from forensictool.datasets.example import Example
from forensictool.errors import DataError
from forensictool.evaluation.aggregation import group_examples
from forensictool.inference.model_file import HEADER_KEY, ModelFile
from forensictool.records import Detection


def save_model_with_outcomes(model: ModelFile, results: Mapping[Example, Detection], path: Path) -> None:
    """Write a copy of `model` to `path`, with `training["outcomes"]` counted from `results`."""
    outcomes = count_outcomes(model, results)
    with safe_open(model.path, "pt") as tensors:
        header = json.loads(tensors.metadata()[HEADER_KEY])
        state = {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
    header["training"]["outcomes"] = outcomes
    header.pop("repackaged_from", None)  # the copy is not a released file
    with files.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(state, {HEADER_KEY: json.dumps(header)}))


def count_outcomes(model: ModelFile, results: Mapping[Example, Detection]) -> dict[str, Any]:
    """Return a description, and the `manipulated`, `inconclusive` and `no-signs` counts by family.

    A file that could not be analysed is omitted. Raises `DataError` if none could be.
    """
    examples = [example for example, result in results.items() if not result.error]
    if not examples:
        raise DataError("no-data", "No file could be analysed, so no model was saved. Check the files.")
    groups = [
        ("Genuine", [example for example in examples if not example.fake]),
        *group_examples((example for example in examples if example.fake), lambda fake: fake.category),
    ]
    counts = {}
    for name, members in groups:
        outcome_counts = Counter(results[example].outcome for example in members)
        positive_count, negative_count = outcome_counts["manipulated"], outcome_counts["no-signs"]
        if members:
            counts[name] = [positive_count, len(members) - positive_count - negative_count, negative_count]
    return {
        "method": _describe_measurement(model, {example.source for example in examples}),
        "counts": counts,
    }


def _describe_measurement(model: ModelFile, sources: set[str]) -> str:
    data = model.training.get("data")
    if not data or model.training.get("recipe", {}).get("start_from"):
        overlap = "Whether the model was trained on them is not recorded."
    elif shared_sources := sources & {*data["sources"]["train"], *data["sources"]["val"]}:
        overlap = (
            f"Training or calibration used {len(shared_sources)} of them, so the rates may be optimistic."
        )
    else:
        overlap = "Neither training nor calibration used a source of the same name."
    return (
        f"Counted by ftool evaluate detect on {len(sources)} source{'s' * (len(sources) > 1)} of footage. "
        f"{overlap} A file with no detected face counts as inconclusive."
    )
