"""A missing or corrupt shard affects only its own originals, and `index` rebuilds them."""

import shutil
from pathlib import Path

import pytest
from store_helpers import add_fake_original, build_fake_store, corrupt_shard, list_contents, list_orphans

import forensictool
from forensictool import StoreError

FAULTS = ["missing", "truncated", "heap", "codes", "proxy"]


@pytest.fixture(scope="module")
def indexed_pair(tmp_path_factory, case_directory, original_path):
    """A store directory, and the SHA-256 of its two originals: `original` and unrelated.mp4."""
    directory = tmp_path_factory.mktemp("pair") / "store"
    results = forensictool.index([original_path, case_directory / "unrelated.mp4"], store=directory, jobs=1)
    return directory, [result.sha256 for result in results]


def copy_and_corrupt_store(indexed_pair, original_index, fault):
    directory, sha256s = indexed_pair
    corrupt_shard(shutil.copytree(directory, Path("ftool-index")), sha256s[original_index], fault)


@pytest.mark.parametrize("fault", FAULTS)
def test_check_names_only_the_affected_originals(fault):
    corrupt_shard(build_fake_store(3), f"{1:064}", fault)

    with pytest.raises(StoreError, match="missing or corrupt") as raised:
        forensictool.check_store()

    assert [f"{content}.mp4" in raised.value.message for content in range(3)] == [False, True, False]


@pytest.mark.parametrize("fault", FAULTS)
def test_compaction_list_and_remove_work_around_a_corrupt_shard(fault):
    corrupt_shard(store := build_fake_store(3), f"{1:064}", fault)
    for content in range(3, 10):
        add_fake_original(store, f"{content}.mp4", content)

    assert len(list(store.glob("*.h5"))) == (2 if fault == "missing" else 3)
    assert list_contents(store) == set(range(10))
    assert forensictool.remove_from_store("1.mp4") == [Path("1.mp4").resolve()]
    assert forensictool.check_store() == 9


@pytest.mark.parametrize("fault", FAULTS)
def test_a_compacted_shard_is_rebuilt_one_original_at_a_time(fault):
    corrupt_shard(store := build_fake_store(8), f"{7:064}", fault)
    for content in range(7):
        add_fake_original(store, f"{content}.mp4", content)
    with pytest.raises(StoreError, match=r"corrupt: [^,]*7\.mp4 [^,]*\. Run"):
        forensictool.check_store()

    add_fake_original(store, "7.mp4", 7)

    assert (forensictool.check_store(), list_orphans(store)) == (8, [])


def test_merge_restores_corrupt_originals_from_a_backup():
    shutil.copytree(store := build_fake_store(3), "backup")
    corrupt_shard(store, f"{1:064}", "truncated")

    assert (forensictool.merge_into_store("backup"), forensictool.check_store()) == (1, 3)


@pytest.mark.parametrize(("fault", "rehash"), [*((fault, False) for fault in FAULTS), ("truncated", True)])
def test_index_rebuilds_a_corrupt_original(fault, rehash, indexed_pair, case_directory, original_path):
    copy_and_corrupt_store(indexed_pair, 0, fault)

    results = forensictool.index([original_path, case_directory / "unrelated.mp4"], rehash=rehash, jobs=1)

    assert [result.action for result in results] == ["updated", "unchanged"]
    assert (forensictool.check_store(), list_orphans(Path("ftool-index"))) == (2, [])


@pytest.mark.parametrize("fault", ["missing", "truncated", "codes"])
def test_trace_reports_matches_and_names_unsearched_originals(
    fault, indexed_pair, case_directory, original_path
):
    copy_and_corrupt_store(indexed_pair, 1, fault)

    [result] = forensictool.trace(case_directory / "suspect.mp4", jobs=1)

    assert [match.original for match in result.matches] == [original_path]
    [warning] = result.warnings
    assert f"not searched: {case_directory / 'unrelated.mp4'}." in warning


@pytest.mark.parametrize(
    ("command", "fault"),
    [*(("trace", fault) for fault in FAULTS), ("examine", "truncated"), ("localize", "truncated")],
)
def test_an_incomplete_search_without_a_match_is_an_error(
    command, fault, indexed_pair, case_directory, original_path
):
    copy_and_corrupt_store(indexed_pair, 0, fault)

    results = getattr(forensictool, command)(case_directory / "suspect.mp4", jobs=1)

    [result] = [results] if command == "localize" else results
    assert (result.outcome, result.error.code) == (None, "incomplete-search")
    assert f"not searched: {original_path}." in result.error.message


@pytest.mark.parametrize("command", ["examine", "localize"])
def test_a_comparison_warns_of_unsearched_originals(command, indexed_pair, case_directory):
    copy_and_corrupt_store(indexed_pair, 1, "truncated")

    results = getattr(forensictool, command)(case_directory / "suspect.mp4", jobs=1)

    [result] = [results] if command == "localize" else results
    [warning] = result.warnings
    assert f"not searched: {case_directory / 'unrelated.mp4'}." in warning
