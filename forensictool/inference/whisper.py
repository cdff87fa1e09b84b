"""Fetches OpenAI's Whisper weights, and converts them to the int8 format that CTranslate2 runs."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from forensictool import files, progress
from forensictool.inference import directories, hub
from forensictool.inference.model_file import HubFile

REPOSITORY = "openai/whisper-base"
WEIGHTS_SHA256 = "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b"
_REVISION = "e37978b90ca9030d5170a5c07aadb050351a65bb"
_SHA256_BY_FILE = {
    "model.safetensors": WEIGHTS_SHA256,
    "config.json": "a153c53883a6799b6f056b4a8d1a515c9926d03994682ba88a7616618d7da0c1",
    "generation_config.json": "444b3f636d2fff89dd9ecf549e2a085b61f7ff0fa0246d4628bac6a3b8cc9ba4",
    "tokenizer.json": "27fc476bfe7f17299480be2273fc0608e4d5a99aba2ab5dec5374b4482d1a566",
    "tokenizer_config.json": "2a4c4281cf9f51ac6ccc406fdc711a087afe6530f671fa7b80953edc498275ce",
}
_CHECKSUM_NAME = "SHA256SUMS"
_CONVERTED_NAMES = ("config.json", "model.bin", "tokenizer.json", "vocabulary.json")


def get_local_directory(model_directory: Path | None = None) -> Path:
    """Return where the converted model is kept in `model_directory`. It may not exist."""
    return (model_directory or directories.get_model_directory()) / f"whisper-base-{WEIGHTS_SHA256[:12]}"


def is_complete(directory: Path) -> bool:
    """Return whether each converted file in `directory` has the checksum that it was written with."""
    try:
        return (directory / _CHECKSUM_NAME).read_bytes() == _list_checksums(directory)
    except OSError:
        return False


def fetch_model(model_directory: Path | None = None) -> Path:
    """Return the converted model's directory, downloading and converting it if it is missing or corrupt.

    Raises `ModelError` if the download fails or `model_directory` is not writable.
    """
    directory = get_local_directory(model_directory)
    if is_complete(directory):
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")), TemporaryDirectory(dir=directory.parent) as staging:
            if not is_complete(directory):  # the previous lock holder may have fetched it
                for name, sha256 in _SHA256_BY_FILE.items():
                    hub.download_file(HubFile(REPOSITORY, name, sha256, _REVISION), Path(staging, name))
                _convert_model(Path(staging), converted := Path(staging, "converted"))
                shutil.rmtree(directory, ignore_errors=True)
                converted.rename(directory)
    except OSError as error:
        raise directories.build_unwritable_error(directory.parent, "FTOOL_MODELS", error) from error
    return directory


def _convert_model(source_directory: Path, output_directory: Path) -> None:
    with progress.start_task("Converting the speech model"):
        from ctranslate2.converters import TransformersConverter
        from transformers.utils import logging

        logging.disable_progress_bar()
        converter = TransformersConverter(str(source_directory), copy_files=["tokenizer.json"])
        converter.convert(str(output_directory), quantization="int8")
    (output_directory / _CHECKSUM_NAME).write_bytes(_list_checksums(output_directory))


def _list_checksums(directory: Path) -> bytes:
    lines = [f"{files.compute_sha256(directory / name)}  {name}\n" for name in _CONVERTED_NAMES]
    return "".join(lines).encode()
