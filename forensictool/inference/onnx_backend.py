"""The CPU fast path: each model is exported to ONNX once, cached, and run without torch."""

import hashlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from filelock import FileLock
from onnxruntime.capi import onnxruntime_pybind11_state as onnx_errors

from forensictool import progress
from forensictool.errors import ModelError
from forensictool.inference import directories, hub
from forensictool.inference.environment import get_cache_variables
from forensictool.inference.model_file import ModelFile

_INVALID_EXPORT_ERRORS = (
    onnx_errors.NoSuchFile,
    onnx_errors.InvalidProtobuf,
    onnx_errors.InvalidArgument,
    onnx_errors.Fail,
)
# (uint8[4, 4] a, int8[4, 4] b) => (int32[4, 4] y) { y = MatMulInteger(a, b) }, serialized here because
# importing onnx would slow every start.
_SATURATION_PROBE_MODEL = bytes.fromhex(
    "08083a5c0a180a01610a0162120179220d4d61744d756c496e74656765721201675a130a0161120e0a0c080212080a020804"
    "0a0208045a130a0162120e0a0c080312080a0208040a02080462130a0179120e0a0c080612080a0208040a02080442040a00"
    "100d"
)


class OnnxBackend:
    """Runs `model` on `threads` CPU threads, exporting it first if its export is missing or corrupt."""

    def __init__(self, model: ModelFile, threads: int) -> None:
        path = get_export_path(model)
        try:
            self._session = _open_session(path, threads)
        except _INVALID_EXPORT_ERRORS:
            self._session = _export_and_open_session(model, path, threads)
        self._input_name = self._session.get_inputs()[0].name

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self._input_name: np.ascontiguousarray(batch)})[0]


def get_export_path(model: ModelFile) -> Path:
    """Return the cache path of `model`'s export, keyed by its weights and the source that determines it."""
    digest = hashlib.sha256(model.sha256.encode())
    directory = Path(__file__).parent
    exporters = (directory / name for name in ("export.py", "quantization.py"))
    for source in (*sorted(directory.parent.glob("models/*.py")), *exporters):
        digest.update(source.read_bytes())
    return directories.get_cache_root() / "onnx" / f"{model.kind}-{digest.hexdigest()[:16]}.onnx"


def _open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    # ORT_DISABLE_TELEMETRY has no effect if a host program imported onnxruntime before ftool set it.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle threads would spin on the cores that the decoder needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if has_int8_saturation():
        # Exact, slower uint8 kernels. ONNX Runtime would also switch to them on a CPU that needs none.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@cache
def has_int8_saturation() -> bool:
    """Return whether this CPU clips sums of uint8 × int8 products to 16 bits, as x86 without VNNI does."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_SATURATION_PROBE_MODEL, options, ["CPUExecutionProvider"])
    inputs = {"a": np.full((4, 4), 255, np.uint8), "b": np.full((4, 4), 127, np.int8)}
    return bool((session.run(None, inputs)[0] != 4 * 255 * 127).any())


def _export_and_open_session(model: ModelFile, path: Path, threads: int) -> onnxruntime.InferenceSession:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            try:
                return _open_session(path, threads)  # another process may have exported it while we waited
            except _INVALID_EXPORT_ERRORS:
                _run_exporter(model, path)
    except OSError as error:
        raise directories.build_unwritable_error(path.parent, "FTOOL_CACHE", error) from error
    return _open_session(path, threads)


def _run_exporter(model: ModelFile, path: Path) -> None:
    if model.pretrained:
        hub.fetch_file(model.pretrained)
    progress.emit_notice(f"Exporting the {model.kind} to ONNX. This happens once.")
    # The exporter is noisy, patches torch globally and keeps its memory, so it gets a process of its own.
    command: list[str | Path] = [
        sys.executable,
        "-P",
        "-m",
        f"{__package__}.export",
        model.kind,
        model.path.absolute(),
        path,
    ]
    with progress.start_task(f"Exporting the {model.kind}"):
        process = subprocess.run(
            command,
            env=os.environ | get_cache_variables(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    if process.returncode:
        cause = (
            process.stderr.strip().rpartition("\n")[2]
            or "the exporter was killed, perhaps for lack of memory"
        )
        raise ModelError("export-failed", f"{model.path}: the export to ONNX failed: {cause}")
