"""Environment variables that keep dependencies offline and inside ftool's cache directory."""

import os

from forensictool.inference.directories import get_cache_root

# Their defaults are under the home directory, or a fixed name in the temporary directory.
_CACHE_VARIABLES = {
    "MPLCONFIGDIR": "matplotlib",
    "TORCHINDUCTOR_CACHE_DIR": "torch",
    "CUDA_CACHE_PATH": "cuda",
}


def disable_telemetry() -> None:
    """Turn off ONNX Runtime's telemetry in this process and its children.

    This must run before `import onnxruntime`, which otherwise stores a device id and starts an uploader.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def get_cache_variables() -> dict[str, str]:
    """Return the variables that move the dependencies' caches into ftool's cache directory.

    They are for processes that ftool owns, because they would hide a host program's Matplotlib settings.
    Variables that are already set are omitted. The result is empty if the directory is not writable.
    """
    directory = get_cache_root().absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return {}
    if not os.access(directory, os.W_OK):
        return {}
    return {
        name: str(directory / child) for name, child in _CACHE_VARIABLES.items() if name not in os.environ
    }
