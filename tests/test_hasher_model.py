import pytest
import torch

from forensictool.models.vithash import ViTHash, ViTHashConfig
from forensictool.training.hash_losses import compute_hash_losses
from forensictool.training.recipe import HasherLosses


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_hash_triplet_loss_gives_equal_codes_within_groups_and_half_the_bits_between():
    values = (0.1 * torch.randn(10, 3, 256)).requires_grad_()
    optimizer = torch.optim.Adam([values], 0.1)
    for _ in range(100):
        optimizer.zero_grad()
        sum(compute_hash_losses((values.tanh() + 1) / 2, HasherLosses()).values()).backward()
        optimizer.step()

    bits = values >= 0
    assert (bits[:, 0] == bits[:, 1]).float().mean() > 0.98
    assert (bits[:, 0] != bits[:, 0].roll(1, 0)).float().mean().item() == pytest.approx(0.5, abs=0.06)


def test_hash_code_does_not_depend_on_its_batch():
    hasher = ViTHash(ViTHashConfig(image_size=32, depths=(1, 1, 1, 1))).eval()
    clips = torch.randint(0, 256, (3, 4, 32, 32, 3))

    torch.testing.assert_close(hasher(clips)[:1], hasher(clips[:1]), atol=1e-4, rtol=0)


def test_hash_triplet_loss_backpropagates_to_the_hash_head():
    hasher = ViTHash(ViTHashConfig(image_size=32, depths=(1, 1, 1, 1)))
    soft_bits = hasher.compute_soft_bits(hasher(torch.randint(0, 256, (6, 1, 32, 32, 3)))).unflatten(
        0, (2, 3)
    )

    sum(compute_hash_losses(soft_bits, HasherLosses()).values()).backward()

    assert hasher.head[0].weight.grad.any()
