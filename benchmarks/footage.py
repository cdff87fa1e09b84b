"""Building benchmark inputs from real clips with ffmpeg. Existing output files are reused."""

import subprocess
from functools import partial

import numpy as np

import forensictool
from forensictool.retrieval.store.compaction import compact_shards
from forensictool.retrieval.store.integrity import ShardInspector
from forensictool.retrieval.store.manifest import Original
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import HashCodes, Location, ShardEntry
from forensictool.retrieval.store.shard import write_shard
from forensictool.retrieval.store.writer import StoreWriter


def encode_once(target, *arguments):
    """Run ffmpeg with `arguments` to write `target`, unless it exists. Return `target`."""
    if not target.exists():
        temporary_path = target.with_stem(f"{target.stem}.partial")
        subprocess.run(
            ["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments), temporary_path], check=True
        )
        temporary_path.rename(target)
    return target


def get_unique_name(example):
    """Data sets repeat file names, so the name includes the parent directories."""
    return "-".join(example.path.with_suffix("").parts[-4:])


def loop_video(target, source, loop_count):
    return encode_once(target, "-stream_loop", loop_count - 1, "-i", source, "-c", "copy")


def build_padded_store(store_directory, real_store, hours):
    """Copy `real_store` to `store_directory`, and add `hours` of synthetic ten-minute originals.

    Each synthetic code is the bitwise majority of three real codes with 1/8 of its bits flipped, so it is
    close to real codes without duplicating one. The proxy videos are those of real originals.
    """
    if store_directory.exists():
        return store_directory
    forensictool.merge_into_store(real_store, store_directory)
    writer, rng = StoreWriter(store_directory), np.random.default_rng(0)
    with Store(real_store) as store:
        real_codes = np.concatenate([shard.read_codes().codes.bits for shard in store.shards.values()])
        hasher = next(iter(store.shards.values())).hasher_sha256
        proxies = [store.read_proxy(sha256) for sha256 in store.manifest.originals]
        times_s = np.repeat(np.arange(0, 600, 0.5, dtype=np.float32), 2)

        def make_entry(entry_index):
            first, second, third = real_codes[rng.integers(len(real_codes), size=(3, len(times_s)))]
            noise = rng.integers(0, 256, (3, *first.shape), np.uint8)
            majority = (first & second) | (first & third) | (second & third)
            return ShardEntry(
                f"{entry_index:064}",
                proxies[entry_index % len(proxies)],
                HashCodes(times_s, majority ^ (noise[0] & noise[1] & noise[2])),
            )

        def add_padding(transaction):
            for start in range(0, 6 * hours, 60):
                entry_indices = range(start, min(start + 60, 6 * hours))
                shard = transaction.create_shard(
                    partial(write_shard, hasher_sha256=hasher, entries=map(make_entry, entry_indices))
                )
                for entry_index in entry_indices:
                    transaction.manifest.originals[f"{entry_index:064}"] = Original(
                        shard, 600.0, [Location(f"/archive/{entry_index}.mp4", 1, 1)]
                    )
                compact_shards(transaction, inspector)

        inspector = ShardInspector(store_directory)
        writer.commit_change(add_padding)
    return store_directory
