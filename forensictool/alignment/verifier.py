"""The verifier: small networks from the features of `Evidence` to the log odds of a copy."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from forensictool import files
from forensictool.errors import ModelError

FILE_NAME = "verifier.npz"
MAX_STANDARD_SCORE = 4  # features are clipped to it, so that an outlier cannot decide alone


@dataclass(frozen=True, eq=False)
class Perceptron:
    """A network with one hidden layer of tanh units, and its calibration."""

    feature_names: np.ndarray  # (features,) str
    means: np.ndarray  # (features,)
    scales: np.ndarray  # (features,)
    hidden_weights: np.ndarray  # (features, units)
    hidden_biases: np.ndarray  # (units,)
    output_weights: np.ndarray  # (units,)
    output_bias: np.ndarray  # (1,)
    negative_logits: np.ndarray  # cross-validated, of each hard negative pair, in decreasing order

    def compute_logit(self, features: Mapping[str, float]) -> float:
        """Return the log odds that `features` are those of a copy, and not of a hard negative."""
        scores = (np.array([features[name] for name in self.feature_names]) - self.means) / self.scales
        scores = scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
        hidden = np.tanh(scores @ self.hidden_weights + self.hidden_biases)
        return float(hidden @ self.output_weights + self.output_bias[0])

    def get_threshold(self, false_match_rate: float) -> float:
        """Return the logit, at least 0, that at most `false_match_rate` of the hard negatives exceeded."""
        return max(0.0, float(self.negative_logits[int(false_match_rate * len(self.negative_logits))]))


class Verifier(NamedTuple):
    """A single frame has no motion features, so it has its own network."""

    video: Perceptron
    image: Perceptron


def get_verifier_path() -> Path:
    """Return the file that FTOOL_VERIFIER names, or else the shipped one."""
    return Path(os.environ.get("FTOOL_VERIFIER") or files.get_bundled_directory("weights") / FILE_NAME)


@cache
def load_verifier(path: Path) -> Verifier:
    """Read the verifier in `path`. Raises `ModelError` if the file is missing or holds something else."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return Verifier._make(
                Perceptron(*(arrays[f"{name}.{field.name}"] for field in fields(Perceptron)))
                for name in Verifier._fields
            )
    except (OSError, BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            "bad-model",
            f"{path}: it is missing or is not a verifier. "
            "Unset FTOOL_VERIFIER, or set it to a file written by `ftool train verifier`.",
        ) from error


def save_verifier(verifier: Verifier, path: Path) -> None:
    arrays = {
        f"{name}.{field}": value
        for name, perceptron in verifier._asdict().items()
        for field, value in vars(perceptron).items()
    }
    with files.write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)
