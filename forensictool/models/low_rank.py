"""Low-rank adaptation (LoRA and Effort) of a frozen encoder, whose updates are small enough to ship."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class _LoRALinear(nn.Module):
    """A linear layer with the weight `weight + up @ down - removed_up @ removed_down`, initially `weight`.

    `up` and `down` are LoRA's B and A. The removed factors have rank 0 unless `replaces_components` is set.
    """

    removed_up: Tensor
    removed_down: Tensor

    def __init__(self, layer: nn.Linear, rank: int, replaces_components: bool) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        out_features, in_features = layer.weight.shape
        self.up = nn.Parameter(torch.zeros(out_features, rank))
        self.down = nn.Parameter(torch.randn(rank, in_features) / in_features**0.5)
        self.register_buffer("removed_up", torch.zeros(out_features, rank * replaces_components))
        self.register_buffer("removed_down", torch.zeros(rank * replaces_components, in_features))

    def forward(self, values: Tensor) -> Tensor:
        # Adding the update to the weight first would cost a gradient as large as the weight.
        up, down = self.get_factors()
        return functional.linear(values, self.weight, self.bias) + values @ down.T @ up.T

    def get_factors(self) -> tuple[Tensor, Tensor]:
        """Return the two matrices whose product is the update to `weight`."""
        return torch.cat([self.up, -self.removed_up], 1), torch.cat([self.down, self.removed_down])


def attach_adapters(encoder: nn.Module, rank: int, attention_only: bool) -> None:
    """Add an update of `rank` to each linear layer of `encoder`, or with `attention_only` set up Effort."""
    for name, layer in list(encoder.named_modules()):
        if isinstance(layer, nn.Linear) and (not attention_only or ".attn." in name):
            encoder.set_submodule(name, _LoRALinear(layer, rank, attention_only))


@torch.no_grad()
def initialize_from_minor_components(encoder: nn.Module) -> None:
    """Initialise each adapter to the smallest singular components of its weight, as Effort does.

    A saved model holds the result, so loading one needs no decomposition.
    """
    for layer in encoder.modules():
        if isinstance(layer, _LoRALinear):
            left, singular_values, right = torch.linalg.svd(layer.weight, full_matrices=False)
            rank = len(layer.down)
            layer.removed_up.copy_(layer.up.copy_(left[:, -rank:] * singular_values[-rank:]))
            layer.removed_down.copy_(layer.down.copy_(right[-rank:]))


@torch.no_grad()
def merge_adapters(module: nn.Module) -> None:
    """Replace each adapter in `module` with an equivalent `nn.Linear`, in place."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, _LoRALinear):
            merged = nn.Linear(layer.weight.shape[1], layer.weight.shape[0], device="meta")
            merged.weight, merged.bias = layer.weight, layer.bias
            merged.weight.addmm_(*layer.get_factors())
            module.set_submodule(name, merged)
