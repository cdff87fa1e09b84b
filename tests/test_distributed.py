"""Training in several processes, whose machines may share no directory."""

import multiprocessing
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from forensictool.datasets.example import Example
from forensictool.errors import DataError
from forensictool.training import loop
from forensictool.training.cache import populate_cache
from forensictool.training.recipe import Schedule


def train_weights(checkpoint_path, identity="run", seed=0, interrupt_at=1.0):
    """Return the weights of a linear model whose inputs come only from torch's generator."""
    torch.manual_seed(0)
    module = torch.nn.Linear(3, 1)

    def compute_losses(batch, progress):
        if progress >= interrupt_at:
            raise InterruptedError
        return {"loss": module(batch).square().sum()}

    step = loop.TrainingStep(lambda _rng: torch.randn(3), [compute_losses])
    loop.fit_module(module, step, Schedule(steps=6, learning_rate=0.1, seed=seed), checkpoint_path, identity)
    return module.weight.tolist()


def run_rank(rank, results):
    loop._CHECKPOINT_INTERVAL_S = -1
    dist.init_process_group(
        "gloo", init_method=Path("rendezvous").absolute().as_uri(), rank=rank, world_size=2
    )
    directory = Path(f"machine{rank}")
    uninterrupted = train_weights(directory / "uninterrupted")
    with pytest.raises(InterruptedError):
        train_weights(directory / "interrupted", interrupt_at=0.5)
    resumed = train_weights(directory / "interrupted")
    with pytest.raises(DataError, match="Rank 1 has another recipe"):
        train_weights(directory / "mismatched", identity=f"data{rank}")
    results.put((uninterrupted, resumed))
    dist.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_ranks_without_a_shared_directory_resume_one_model(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    single_process = train_weights(Path("single"))
    # A fork of this process would inherit the locks and thread pools that earlier tests left in use.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["forensictool.training.loop"])
    results = context.Queue()
    processes = [context.Process(target=run_rank, args=(rank, results), daemon=True) for rank in range(2)]

    try:
        for process in processes:
            process.start()
        weights = [*results.get(timeout=60), *results.get(timeout=60)]
    finally:
        for process in processes:
            process.kill()

    assert weights == [weights[0]] * 4
    assert weights[0] != single_process  # the ranks drew different samples
    assert not Path("machine1").exists()


def test_the_recipe_seed_reaches_the_torch_generator():
    first, repeated, other = (
        train_weights(Path(name), seed=seed) for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )

    assert first == repeated != other


def test_each_local_rank_decodes_its_own_shard_first_and_lists_every_example_in_order(monkeypatch):
    monkeypatch.setenv("FTOOL_CACHE", "cache")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", "1")
    examples, decoded_names = [], []
    for name in "abcdefg":
        Path(name).write_text(name)
        examples.append(Example(Path(name), fake=False, group=name))

    def extract_arrays(example):
        decoded_names.append(example.path.name)
        return {"values": np.zeros(1)}

    entries = populate_cache(examples, "test", extract_arrays)

    assert "".join(decoded_names) == "becfadg"
    assert list(entries) == examples
