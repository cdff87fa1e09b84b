"""No frames or codes of a removed or replaced original stay in a store's files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from store_helpers import (
    add_fake_original,
    build_fake_store,
    corrupt_shard,
    find_contents_on_disk,
    list_orphans,
    stage_fake_original,
)

import forensictool
from forensictool.retrieval.store.compaction import Rehasher
from forensictool.retrieval.store.integrity import Orphan
from forensictool.retrieval.store.manifest import read_manifest
from forensictool.retrieval.store.records import HashCodes
from forensictool.retrieval.store.writer import StoreWriter


def test_replacing_a_file_erases_its_old_content_from_a_compacted_shard():
    store = build_fake_store(8)
    assert len(list(store.glob("*.h5"))) == 1

    add_fake_original(store, "3.mp4", 99)
    assert find_contents_on_disk(store) == {0, 1, 2, 4, 5, 6, 7, 99}

    forensictool.remove_from_store("3.mp4")
    assert find_contents_on_disk(store) == {0, 1, 2, 4, 5, 6, 7}
    assert list_orphans(store) == []


@pytest.mark.parametrize("fault", ["truncated", "codes", "proxy"])
def test_removing_an_original_erases_it_from_a_corrupt_shard(fault):
    store = build_fake_store(8)
    corrupt_shard(store, f"{0:064}", fault)
    assert 3 in find_contents_on_disk(store)

    forensictool.remove_from_store("3.mp4")

    assert find_contents_on_disk(store) == ({1, 2, 4, 5, 6, 7} if fault == "proxy" else set())
    assert len(forensictool.list_store()) == 7


@pytest.fixture
def store_with_orphans():
    """Has an unlisted original inside a shard, an unlisted shard, a temporary shard and a staged shard."""
    store = build_fake_store(8)
    manifest = read_manifest(store)
    del manifest.originals[f"{3:064}"]
    (store / "manifest.json").write_bytes(manifest.to_bytes())
    for content, name in enumerate(("shard-0.h5", ".0.draft.h5", ".0.waiting"), 20):
        stage_fake_original(store, f"{content}.mp4", content).staged_shard.path.rename(store / name)
    return store


def test_check_reports_each_kind_of_orphan(store_with_orphans, run_ftool):
    store = store_with_orphans
    [shard_name] = read_manifest(store).shards

    process = run_ftool("store", "check")

    assert set(list_orphans(store)) == {
        Orphan(store / shard_name, f"{3:064}"),
        *(Orphan(store / name) for name in ("shard-0.h5", ".0.draft.h5", ".0.waiting")),
    }
    assert (process.returncode, process.stdout.count("orphan (")) == (0, 4)


@pytest.mark.parametrize("operation", ["add", "remove", "relocate", "merge", "rehash"])
def test_every_write_deletes_orphans(store_with_orphans, operation):
    store = store_with_orphans
    match operation:
        case "add":
            add_fake_original(store, "0.mp4", 0)
        case "remove":
            forensictool.remove_from_store("unknown.mp4")
        case "relocate":
            Path("moved").mkdir()
            shutil.move("0.mp4", "moved")
            forensictool.relocate_in_store(".", "moved")
        case "merge":
            forensictool.merge_into_store(build_fake_store(1, Path("source")))
        case "rehash":
            StoreWriter(store).rehash_store(
                Rehasher("new", lambda proxy: HashCodes(proxy.times_s, np.zeros((1, 16), np.uint8)))
            )

    assert find_contents_on_disk(store) == {0, 1, 2, 4, 5, 6, 7}
    assert list_orphans(store) == []


def test_merge_does_not_copy_orphans(store_with_orphans):
    forensictool.merge_into_store(store_with_orphans, "target")

    assert find_contents_on_disk(Path("target")) == {0, 1, 2, 4, 5, 6, 7}
