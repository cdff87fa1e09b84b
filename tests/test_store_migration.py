"""Store format 2 adds audio fingerprints, which `index` and `merge` supply to a store of format 1."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from store_helpers import (
    add_fake_original,
    build_fake_audio,
    build_fake_store,
    convert_to_format_1,
    corrupt_shard,
    inject_failure,
    list_fingerprinted,
    list_orphans,
)

import forensictool
from forensictool import StoreError
from forensictool.retrieval.store.compaction import Rehasher
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import HashCodes
from forensictool.retrieval.store.writer import StoreWriter

STORE = Path("ftool-index")


def read_fingerprints():
    """Return the bytes of each original's audio fingerprint, or None, by file name."""
    with Store(STORE) as store:
        return {
            original.path.name: (audio := store.read_audio_fingerprint(sha256)) and b"".join(audio)
            for sha256, original in store.manifest.originals.items()
        }


@pytest.fixture
def expected_fingerprints(run_ffmpeg):
    """Index 0.mp4 to 3.mp4 into a store of format 1, and return what format 2 holds for them."""
    inputs = (
        "-f",
        "lavfi",
        "-i",
        "testsrc=s=64x64:r=2:d=2",
        "-f",
        "lavfi",
        "-i",
        "anoisesrc=d=2:r=8000:seed=0",
    )
    run_ffmpeg(
        *inputs, *(part for index in range(4) for part in ("-af", f"volume=-{index}dB", f"{index}.mp4"))
    )
    forensictool.index(sorted(Path().glob("*.mp4")), jobs=1)
    fingerprints = read_fingerprints()
    assert len(set(fingerprints.values())) == 4
    convert_to_format_1(STORE)
    return fingerprints


def test_index_fingerprints_each_original_that_it_can_reach(expected_fingerprints, run_ftool):
    os.utime("1.mp4", (0, 0))
    Path("2.mp4").rename("moved.mp4")
    Path("3.mp4").write_bytes(Path("3.mp4").read_bytes()[:-1] + b"x")

    process = run_ftool("index", "0.mp4", "--json")

    assert [record["action"] for record in process.records] == ["unchanged"]
    assert "the audio of 2 originals is not indexed" in process.stderr
    assert read_fingerprints() == expected_fingerprints | {"2.mp4": None, "3.mp4": None}
    assert json.loads((STORE / "manifest.json").read_text())["format"] == 2

    forensictool.index("moved.mp4", jobs=1)

    assert read_fingerprints()["moved.mp4"] == expected_fingerprints["2.mp4"]
    assert (forensictool.check_store(), list_orphans(STORE)) == (4, [])


def test_a_migration_resumes_after_sigkill_and_after_a_full_disk(expected_fingerprints):
    resource = pytest.importorskip("resource")
    command = [sys.executable, "-m", "forensictool", "index", "0.mp4"]

    process = subprocess.run(
        command,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )
    assert (process.returncode, b"Make room" in process.stderr, forensictool.check_store()) == (1, True, 4)

    shard_paths = set(STORE.glob("shard-*"))
    with subprocess.Popen(command) as process:
        while process.poll() is None and set(STORE.glob("shard-*")) == shard_paths:
            time.sleep(0.001)
        process.kill()
    assert forensictool.check_store() == 4
    assert None in read_fingerprints().values()

    forensictool.index("0.mp4", jobs=1)
    assert (read_fingerprints(), list_orphans(STORE)) == (expected_fingerprints, [])


@pytest.mark.parametrize(
    "failure", [OSError(28, "No space left on device"), SystemExit()], ids=["full disk", "process exit"]
)
def test_a_migration_is_atomic_under_a_failure_at_each_system_call(failure, monkeypatch):
    template = convert_to_format_1(build_fake_store(8, Path("template")))
    audio_by_sha256 = {f"{content:064}": build_fake_audio(content) for content in range(8)}
    for step in count():
        store = template.copy(f"store{step}")

        with monkeypatch.context() as patch, suppress(StoreError, SystemExit):
            inject_failure(patch, failure, step)
            StoreWriter(store).add_audio_fingerprints(audio_by_sha256)
            break
        assert forensictool.check_store(store) == 8
        assert list_fingerprinted(store) in (set(), set(range(8)))
    assert (step > 8, list_fingerprinted(store)) == (True, set(range(8)))


def test_compaction_removal_and_rehashing_keep_a_mix_of_formats():
    store = convert_to_format_1(build_fake_store(4))
    for content in range(4, 8):
        add_fake_original(store, f"{content}.mp4", content)
    assert (len(list(store.glob("*.h5"))), list_fingerprinted(store)) == (1, {4, 5, 6, 7})

    forensictool.remove_from_store(["0.mp4", "5.mp4"])
    StoreWriter(store).rehash_store(
        Rehasher("new", lambda proxy: HashCodes(proxy.times_s, np.zeros((1, 16), np.uint8)))
    )

    assert (forensictool.check_store(), list_fingerprinted(store)) == (6, {4, 6, 7})


def test_merge_copies_fingerprints_also_for_originals_that_are_stored_already():
    target = convert_to_format_1(build_fake_store(3))
    source = convert_to_format_1(build_fake_store(1, Path("source")))
    for content in (1, 5):
        add_fake_original(source, f"{content}.mp4", content)

    assert forensictool.merge_into_store(source) == 1
    assert (forensictool.check_store(), list_fingerprinted(target)) == (4, {1, 5})


def test_a_corrupt_fingerprint_fails_the_check_and_costs_no_frames():
    corrupt_shard(store := build_fake_store(8), f"{0:064}", "audio")
    with pytest.raises(StoreError, match="missing or corrupt"):
        forensictool.check_store()

    forensictool.remove_from_store("3.mp4")

    assert forensictool.check_store() == 7
    assert [len(group) for group in StoreWriter(store).find_unfingerprinted()] == [7]
