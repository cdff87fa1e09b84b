"""Int8 quantization of linear layers for ONNX export: faster, and a quarter of the size."""

import torch
from torch import Tensor, nn

_BLOCK_SIZE = 128
# AVX2 adds two products in 16 bits, which weights up to 127 would often overflow.
_MAX_QUANTIZED_WEIGHT = 100
_MAX_QUANTIZED_ACTIVATION = 127


class _Int8Linear(nn.Module):
    """Weights are scaled per output channel and activations per token, so no output depends on its batch."""

    rotation: Tensor
    quantized_weight: Tensor
    weight_scales: Tensor
    activation_scale: Tensor
    zero_point: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("rotation", _build_hadamard_matrix())
        weight = self._rotate_channels(layer.weight.detach())
        self.register_buffer("weight_scales", weight.abs().amax(1).clamp(min=1e-12) / _MAX_QUANTIZED_WEIGHT)
        self.register_buffer(
            "quantized_weight", (weight.T / self.weight_scales).round().to(torch.int8).contiguous()
        )
        self.register_buffer("activation_scale", torch.tensor(1 / _MAX_QUANTIZED_ACTIVATION))
        self.register_buffer("zero_point", torch.tensor(_MAX_QUANTIZED_ACTIVATION + 1, dtype=torch.uint8))
        self.bias = layer.bias

    def forward(self, values: Tensor) -> Tensor:
        rotated = self._rotate_channels(values)
        scale = rotated.abs().amax(-1, keepdim=True) + 1e-6
        quantized = torch.onnx.ops.symbolic(
            "QuantizeLinear",
            (rotated / scale, self.activation_scale, self.zero_point),
            dtype=torch.uint8,
            shape=values.shape,
        )
        product = torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (quantized, self.quantized_weight, self.activation_scale, self.weight_scales, self.zero_point),
            dtype=torch.float32,
            shape=(*values.shape[:-1], len(self.weight_scales)),
            version=1,
        )
        return product * scale if self.bias is None else product * scale + self.bias

    def _rotate_channels(self, values: Tensor) -> Tensor:
        """Rotate each block of channels, so that a transformer's outlier channels no longer set the scale."""
        return (values.reshape(-1, _BLOCK_SIZE) @ self.rotation).reshape(values.shape)


def _build_hadamard_matrix() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < _BLOCK_SIZE:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / _BLOCK_SIZE**0.5


def quantize_linear_layers(module: nn.Module) -> None:
    """Quantize the linear layers of `module` in place. Afterwards it can be exported, but not run."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and layer.in_features % _BLOCK_SIZE == 0:
            module.set_submodule(name, _Int8Linear(layer))
