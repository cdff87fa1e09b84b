"""Exports a model file to ONNX: `python -m forensictool.inference.export KIND MODEL_FILE OUTPUT_FILE`."""

import sys
from pathlib import Path
from typing import cast

import onnx
import torch

from forensictool import files
from forensictool.errors import ModelError
from forensictool.inference import directories, torch_backend
from forensictool.inference.model_file import find_model
from forensictool.inference.quantization import quantize_linear_layers
from forensictool.models.detector import Detector
from forensictool.models.frame_classifier import FrameClassifier
from forensictool.records import Kind


def export_model(kind: Kind, model_path: Path, output_path: Path) -> None:
    """Write the model at `model_path` to `output_path` as ONNX. A timm encoder is quantized to int8."""
    module = torch_backend.load_merged_module(find_model(kind, model_path))
    if isinstance(module, Detector | FrameClassifier):
        quantize_linear_layers(module.encoder)
    example_input, dynamic_axes = module.build_example_input()
    program = torch.onnx.export(module, (example_input,), dynamic_shapes=(dynamic_axes,), verbose=False)
    assert program is not None
    try:
        with files.write_atomically(output_path) as temporary_path:
            onnx.save(program.model_proto, temporary_path)
    except OSError as error:
        raise directories.build_unwritable_error(output_path.parent, "FTOOL_CACHE", error) from error


if __name__ == "__main__":
    try:
        export_model(cast(Kind, sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
    except ModelError as error:
        sys.exit(str(error))
