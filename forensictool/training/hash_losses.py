"""The Hash Triplet Loss, and a contrastive term that generalizes to unseen originals.

`soft_bits` is groups×members×bits, with values from 0 to 1.
"""

from typing import get_args

import torch
from torch import Tensor
from torch.nn import functional

from forensictool.records import Bits
from forensictool.training.recipe import HasherLosses

_TEMPERATURE = 0.1


def compute_triplet_terms(soft_bits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean L1 distance to each group's majority-vote center, and 1 − that to other centers."""
    centers = ((soft_bits.detach() >= 0.5).float().mean(1) > 0.5).float()
    # For a binary center c, |u − c| is u + c − 2uc.
    distances = (
        soft_bits.mean(2, keepdim=True) + centers.mean(1) - 2 * soft_bits @ centers.T / centers.shape[1]
    )
    identity = torch.eye(len(centers), dtype=torch.bool, device=centers.device)
    is_same_group = identity[:, None].expand_as(distances)
    return distances[is_same_group].mean(), (1 - distances[~is_same_group]).mean()


def compute_contrastive_term(soft_bits: Tensor) -> Tensor:
    """Return the InfoNCE loss, with another member of the same group as each member's positive."""
    embeddings = functional.normalize(2 * soft_bits - 1, dim=2).transpose(0, 1)
    similarity = embeddings @ embeddings.roll(1, 0).transpose(1, 2)
    targets = torch.arange(len(soft_bits), device=soft_bits.device).repeat(len(embeddings))
    return functional.cross_entropy(similarity.flatten(0, 1) / _TEMPERATURE, targets)


def compute_hash_losses(soft_bits: Tensor, weights: HasherLosses) -> dict[str, Tensor]:
    """Return the weighted losses, averaged over code lengths so that each prefix is a valid hash code."""
    bit_count = soft_bits.shape[2]
    lengths = {*get_args(Bits.__value__), bit_count}
    prefixes = [soft_bits[..., :length].float() for length in lengths if length <= bit_count]
    intra, inter, contrastive = torch.stack(
        [
            torch.stack([*compute_triplet_terms(prefix), compute_contrastive_term(prefix)])
            for prefix in prefixes
        ]
    ).mean(0)
    return {
        "intra": weights.intra * intra,
        "inter": weights.inter * inter,
        "contrastive": weights.contrastive * contrastive,
    }
