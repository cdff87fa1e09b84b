"""A trained model behind one callable interface, on ONNX Runtime or torch."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Literal

import numpy as np

from forensictool.errors import ModelError
from forensictool.files import StrPath
from forensictool.inference.devices import resolve_device
from forensictool.inference.model_file import KINDS, ModelFile, find_model
from forensictool.records import Device, Kind

type Backend = Literal["onnx", "torch-cpu", "cuda"]


def load_network(kind: Kind, name_or_file: StrPath | None, device: Device, threads: int) -> Network:
    """Return the model that `find_model` selects, on CUDA or on ONNX Runtime with `threads` CPU threads."""
    model = find_model(kind, name_or_file)
    return _get_cached_network(model, "cuda" if resolve_device(device) == "cuda" else "onnx", threads)


@lru_cache(len(KINDS) + 1)
def _get_cached_network(model: ModelFile, backend: Backend, threads: int) -> Network:
    """Cached, so that a script which calls the API file by file loads each model once."""
    return Network(model, backend, threads)


class Network:
    """Maps an input batch to an output batch, from any thread. The first call loads the model."""

    def __init__(self, model: ModelFile, backend: Backend, threads: int) -> None:
        self.model = model
        self.backend, self.threads = backend, threads
        self._runner: Callable[[np.ndarray], np.ndarray] | None = None
        self._lock = threading.Lock()

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self._get_runner()(batch)

    def preload_model(self) -> None:
        """Load the model in a background thread, if that needs no download or export."""
        from forensictool.inference.onnx_backend import get_export_path

        def try_loading() -> None:
            with suppress(ModelError):  # the first call retries, and raises the error
                self._get_runner()

        if not self._runner and self.backend == "onnx" and get_export_path(self.model).exists():
            threading.Thread(target=try_loading, daemon=True).start()

    def _get_runner(self) -> Callable[[np.ndarray], np.ndarray]:
        with self._lock:
            self._runner = self._runner or self._create_runner()
            return self._runner

    def _create_runner(self) -> Callable[[np.ndarray], np.ndarray]:
        if self.backend == "onnx":
            from forensictool.inference.onnx_backend import OnnxBackend

            return OnnxBackend(self.model, self.threads)
        from forensictool.inference.torch_backend import TorchBackend, load_merged_module

        return TorchBackend(load_merged_module(self.model), self.backend.removeprefix("torch-"))
