"""Writers on different machines, whose file locks do not exclude each other."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import pytest
from store_helpers import (
    add_fake_original,
    build_fake_audio,
    build_fake_store,
    convert_to_format_1,
    find_contents_on_disk,
    list_contents,
    list_fingerprinted,
    list_orphans,
    stage_fake_original,
)

import forensictool
from forensictool.retrieval.store import transaction
from forensictool.retrieval.store.manifest import read_manifest
from forensictool.retrieval.store.writer import StoreWriter


@pytest.fixture(autouse=True)
def disable_file_lock(monkeypatch):
    monkeypatch.setattr(transaction, "FileLock", lambda path: nullcontext())
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # for speed


def run_with_interruption(monkeypatch, step, run_first_writer, run_second_writer):
    """Run the second writer before file operation `step` of the first. Returns whether there was one."""
    operation_indices = count()

    def wrap_operation(operation):
        def call_operation(*arguments, **options):
            if next(operation_indices) == step:
                patch.undo()
                run_second_writer()
            return operation(*arguments, **options)

        return call_operation

    with monkeypatch.context() as patch:
        for name in ("open", "glob", "replace", "unlink", "touch"):
            patch.setattr(Path, name, wrap_operation(getattr(Path, name)))
        run_first_writer()
    return next(operation_indices) > step


@pytest.mark.parametrize("initial_count", [0, 7], ids=["creation", "compaction"])
def test_no_update_is_lost_when_a_commit_interrupts_any_file_operation(initial_count, monkeypatch):
    template = build_fake_store(initial_count, Path("template"))
    for step in count():
        store = Path(f"store{step}")
        if initial_count:
            template.copy(store)

        if not run_with_interruption(
            monkeypatch,
            step,
            lambda store=store: add_fake_original(store, "first.mp4", 50),
            lambda store=store: add_fake_original(store, "second.mp4", 60),
        ):
            break

        assert list_contents(store) == find_contents_on_disk(store) == {*range(initial_count), 50, 60}
        assert forensictool.check_store(store) == initial_count + 2
    assert step > 20


def test_a_concurrent_addition_does_not_restore_a_removed_original(monkeypatch):
    template = build_fake_store(8, Path("template"))
    for step in count():
        store = template.copy(f"store{step}")

        if not run_with_interruption(
            monkeypatch,
            step,
            lambda store=store: add_fake_original(store, "first.mp4", 50),
            lambda store=store: forensictool.remove_from_store("3.mp4", store),
        ):
            break

        assert list_contents(store) == find_contents_on_disk(store) == {0, 1, 2, 4, 5, 6, 7, 50}
        assert forensictool.check_store(store) == 8
    assert step > 20


@pytest.mark.parametrize("operation", ["add", "remove"])
def test_a_migration_and_an_overlapping_change_both_take_effect(operation, monkeypatch):
    template = convert_to_format_1(build_fake_store(8, Path("template")))
    audio_by_sha256 = {f"{content:064}": build_fake_audio(content) for content in range(8)}
    expected = {*range(8), 50} if operation == "add" else {0, 1, 2, 4, 5, 6, 7}
    for step in count():
        store = template.copy(f"store{step}")

        if not run_with_interruption(
            monkeypatch,
            step,
            lambda store=store: StoreWriter(store).add_audio_fingerprints(audio_by_sha256),
            lambda store=store: (
                add_fake_original(store, "other.mp4", 50)
                if operation == "add"
                else forensictool.remove_from_store("3.mp4", store)
            ),
        ):
            break

        assert list_fingerprinted(store) == list_contents(store) == find_contents_on_disk(store) == expected
        assert forensictool.check_store(store) == len(expected)
    assert step > 20


def test_parallel_writers_keep_every_added_original():
    store = Path("store")
    writers = [StoreWriter(store) for _ in range(4)]

    def add_originals(writer_index):
        for content in range(writer_index, 40, len(writers)):
            addition = stage_fake_original(store, f"{content}.mp4", content)
            assert writers[writer_index].add_files([addition]) == ["added"]

    with ThreadPoolExecutor(len(writers)) as executor:
        list(executor.map(add_originals, range(len(writers))))

    assert list_contents(store) == set(range(40))
    assert list_orphans(store) == []


def test_the_path_of_a_duplicated_original_does_not_depend_on_indexing_order():
    for store, names in ((Path("forward"), "ab"), (Path("backward"), "ba")):
        for name in names:
            add_fake_original(store, f"{name}.mp4", 1)

        [original] = read_manifest(store).originals.values()
        assert original.path.name == "a.mp4"
