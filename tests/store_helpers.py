"""Fake originals, which exercise a store without a decoder or a model. An integer identifies each."""

import json
import os
import re
from contextlib import closing
from itertools import count
from pathlib import Path

import h5py
import numpy as np

import forensictool
from forensictool.files import compute_sha256
from forensictool.media.proxy import ProxyVideo
from forensictool.retrieval.store.manifest import read_manifest
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import AudioFingerprint, HashCodes, Location, ShardEntry
from forensictool.retrieval.store.shard import Shard, write_shard
from forensictool.retrieval.store.staging import Addition, StagedShard, stage_shard
from forensictool.retrieval.store.writer import StoreWriter


def build_fake_frames(content):
    return f"<frames {content:03}>".encode()


def build_fake_audio(content):
    words = np.frombuffer(f"<audio {content:04}>".encode(), "<u4")
    return AudioFingerprint(words, *np.full((2, len(words)), content, np.uint8))


def stage_fake_original(store, path, content):
    """Write the file `path`, and a staged shard whose frames, codes and audio encode `content`."""
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    path.write_text(sha256 := f"{content:064}")
    proxy = ProxyVideo((2, 2), 1.0, np.zeros(1), np.zeros(1, int), [build_fake_frames(content)])
    codes = HashCodes(np.zeros(1), np.full((1, 128), content, np.uint8))
    with stage_shard(store) as staged_path:
        write_shard(staged_path, "hasher", [ShardEntry(sha256, proxy, codes, build_fake_audio(content))])
    return Addition(path, sha256, Location.from_path(path), StagedShard(staged_path, 1.0, (), None))


def add_fake_original(store, path, content):
    """Index a fake original, and return its SHA-256."""
    [result] = StoreWriter(store).commit_batch(
        [stage_fake_original(store, path, content)], lambda path: stage_fake_original(store, path, content)
    )
    assert result.action
    return result.sha256


def build_fake_store(original_count, store=Path("ftool-index")):
    """Index 0.mp4, 1.mp4 and so on. Eight originals are compacted into one shard."""
    for content in range(original_count):
        add_fake_original(store, f"{content}.mp4", content)
    return store


def convert_to_format_1(store):
    """Rewrite `store` as release 0.7 left it: with no audio fingerprints."""
    document = json.loads((store / "manifest.json").read_bytes()) | {"format": 1}
    for name in document["shards"]:
        with closing(Shard(store / name)) as shard:
            entries = [
                ShardEntry(sha256, shard.read_proxy(sha256), shard.read_original_codes(sha256))
                for sha256 in shard.code_rows
            ]
            write_shard(store / "converted", shard.hasher_sha256, entries)
        document["shards"][name] = compute_sha256((store / "converted").replace(store / name))
    (store / "manifest.json").write_text(json.dumps(document))
    return store


def list_fingerprinted(store):
    """Return the fake originals that have an audio fingerprint, and assert that each has its own."""
    with Store(store) as reader:
        stored = {int(sha256): reader.read_audio_fingerprint(sha256) for sha256 in reader.manifest.originals}
    contents = {content for content, audio in stored.items() if audio is not None}
    assert all(np.array_equal(stored[content], build_fake_audio(content)) for content in contents)
    return contents


def find_contents_on_disk(store):
    """Return the fake originals whose frames or audio are in the raw bytes of any file of `store`."""
    data = b"".join(path.read_bytes() for path in store.iterdir())
    return set(map(int, re.findall(rb"<(?:frames|audio) (\d+)>", data)))


def list_contents(store):
    return {int(stored.sha256) for stored in forensictool.list_store(store)}


def list_orphans(store):
    orphans = []
    forensictool.check_store(store, on_orphan=orphans.append)
    return orphans


def get_shard_path(store, sha256):
    return store / read_manifest(store).originals[sha256].shard


def corrupt_shard(store, sha256, fault):
    """Apply `fault` (missing, truncated, heap, codes, audio or proxy) to the shard that holds `sha256`."""
    path = get_shard_path(store, sha256)
    data = bytearray(path.read_bytes())
    if fault == "missing":
        path.unlink()
    elif fault == "truncated":
        path.write_bytes(data[:-100])
    elif fault == "heap":
        data[data.index(b"GCOL") + 24] ^= 0x41  # the size of the first object
        path.write_bytes(data)
    else:
        with h5py.File(path) as file:
            dataset = file[
                {"codes": "codes", "audio": "audio/words", "proxy": f"tracks/{sha256}/h264"}[fault]
            ]
            data[dataset.id.get_chunk_info(0).byte_offset] ^= 1
        path.write_bytes(data)


def inject_failure(monkeypatch, failure, step):
    """Make each call of fsync, replace and unlink raise `failure`, from call number `step` on."""
    calls = count()

    def wrap_function(function):
        def call_or_fail(*arguments, **options):
            if next(calls) >= step:
                raise failure
            return function(*arguments, **options)

        return call_or_fail

    for name in ("fsync", "replace", "unlink"):
        monkeypatch.setattr(os, name, wrap_function(getattr(os, name)))
