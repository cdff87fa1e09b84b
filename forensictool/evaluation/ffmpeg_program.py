"""Running the ffmpeg program, which makes the evaluation's edits so that they share no code with training."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from forensictool import files
from forensictool.errors import InputError

CROP_TO_EVEN_SIZE = "crop=trunc(iw/2)*2:trunc(ih/2)*2:0:0"


def is_installed() -> bool:
    return shutil.which("ffmpeg") is not None


def apply_filter_graph(source: Path, graph: str, target: Path, crf: int, *extra_inputs: Path) -> Path:
    """Encode `source` through the filter `graph` to `target`, without audio, and return `target`.

    `extra_inputs` are the graph's further inputs. An existing `target` is reused.
    """
    if target.exists():
        return target
    inputs = [argument for path in (source, *extra_inputs) for argument in format_input(path)]
    encoder_options = ["-an", "-crf", str(crf), "-preset", "veryfast", "-pix_fmt", "yuv420p"]
    return run_ffmpeg(
        source, [*inputs, "-filter_complex", f"{graph},{CROP_TO_EVEN_SIZE}", *encoder_options], target
    )


def format_input(path: Path) -> tuple[str, ...]:
    return "-threads", "1", "-i", f"file:{path.absolute()}"


def run_ffmpeg(source: Path, arguments: Sequence[str], target: Path) -> Path:
    """Run ffmpeg in one thread with `arguments`, write `target` atomically, and return it.

    Raises an `InputError` that names `source` if ffmpeg fails.
    """
    with files.write_atomically(target) as temporary_path:
        output = ["-fps_mode", "vfr", "-threads", "1", f"file:{temporary_path.absolute()}"]
        process = subprocess.run(
            ["ffmpeg", "-v", "error", "-filter_complex_threads", "1", *arguments, *output],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if process.returncode:
            cause = process.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise InputError("edit-failed", f"{source}: the ffmpeg program could not edit it ({cause}).")
    return target
