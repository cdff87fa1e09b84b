"""The measured error rates that ship in `weights/`, as `ftool evaluate` and the benchmarks printed them."""

import json
from collections.abc import Iterable
from functools import cache

from forensictool import files
from forensictool.inference.model_file import find_shipped_model
from forensictool.records import Figure, Kind, Result


@cache
def load_error_rates(name: str) -> tuple[Figure, ...]:
    """Return the figures of `weights/NAME-error-rates.jsonl`."""
    lines = (files.get_bundled_directory("weights") / f"{name}-error-rates.jsonl").read_bytes().splitlines()
    return tuple(Figure(**json.loads(line)) for line in lines)


def has_shipped_model(results: Iterable[Result], kind: Kind) -> bool:
    """Return whether `results` used the model of `kind` that the rates were measured with, and no other."""
    digests = {result.method.models.get(kind) for result in results if result.method} - {None}
    return bool(digests) and all(digest and find_shipped_model(kind, digest.sha256) for digest in digests)
