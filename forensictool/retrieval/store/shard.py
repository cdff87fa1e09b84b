"""One immutable HDF5 file of a store, with the hash codes, proxies and audio fingerprints of originals."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from forensictool.errors import StoreError
from forensictool.retrieval.store.deferred_errors import DeferredErrorFile
from forensictool.retrieval.store.records import AudioFingerprint, CodeBlock, HashCodes, ShardEntry

if TYPE_CHECKING:
    from forensictool.media.proxy import ProxyVideo


_CHUNK_BYTES = 2**18
_CHUNK_COLUMNS = 16  # bytes of each code in one HDF5 chunk, so that a prefix is read without the rest
_HEAP_BYTES = 4096  # the size of the HDF5 global heap, which starts within this many bytes of the file
_HEAP_OBJECT_HEADER = struct.Struct("<H6xQ")  # object index, size in bytes


def write_shard(path: Path, hasher_sha256: str, entries: Iterable[ShardEntry]) -> None:
    """Write `entries`, whose codes come from the model with the checksum `hasher_sha256`."""
    with path.open("w+b", buffering=0) as raw_file:
        output = DeferredErrorFile(raw_file)
        with h5py.File(output, "w", libver=("v110", "v110")) as file:
            file.attrs["hasher"] = hasher_sha256
            codes_by_sha256, audio_by_sha256 = {}, {}
            for entry in entries:
                _write_proxy(file.create_group(f"tracks/{entry.sha256}"), entry.proxy)
                output.raise_deferred_error()
                codes_by_sha256[entry.sha256] = entry.codes
                if entry.audio is not None:
                    audio_by_sha256[entry.sha256] = entry.audio
            sha256s, ends, (times_s, bits) = CodeBlock.from_codes(codes_by_sha256)
            _write_arrays(
                file, originals=np.array(sha256s, "S64"), code_ends=ends, code_times_s=times_s, codes=bits
            )
            if audio_by_sha256:
                _write_arrays(
                    file.create_group("audio"),
                    originals=np.array(list(audio_by_sha256), "S64"),
                    ends=np.cumsum([len(audio.words) for audio in audio_by_sha256.values()]),
                    **AudioFingerprint.from_parts(audio_by_sha256.values())._asdict(),
                )
        output.raise_deferred_error()


def _write_arrays(group: h5py.Group, **arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        options = _build_dataset_options(array.shape, array.itemsize) if array.size else {}
        group.create_dataset(name, data=array, **options)


def _build_dataset_options(shape: tuple[int, ...], item_bytes: int = 1) -> dict[str, Any]:
    """Chunks carry checksums, so that corruption raises an error and never causes a false negative."""
    chunk_count = -(-shape[0] // (_CHUNK_BYTES // (64 if len(shape) > 1 else item_bytes)))
    columns = (min(length, _CHUNK_COLUMNS) for length in shape[1:])
    return {"fletcher32": True, "chunks": (-(-shape[0] // chunk_count), *columns)}


def _write_proxy(group: h5py.Group, proxy: ProxyVideo) -> None:
    group.attrs.update(size=proxy.size, duration_s=proxy.duration_s)
    ends = np.cumsum([len(chunk) for chunk in proxy.chunks])
    _write_arrays(group, times_s=proxy.times_s, numbers=proxy.frame_indices, chunk_ends=ends)
    dataset = group.create_dataset("h264", (ends[-1],), np.uint8, **_build_dataset_options((int(ends[-1]),)))
    for chunk, end in zip(proxy.chunks, ends, strict=True):
        dataset[end - len(chunk) : end] = np.frombuffer(chunk, np.uint8)


class Shard:
    """An open shard. Opening or reading a missing or corrupt one raises `StoreError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _translate_read_errors(path):
            _validate_global_heap(path)
            self._file = h5py.File(path, "r", locking=False, rdcc_nbytes=2 * _CHUNK_BYTES)
            self.hasher_sha256: str = self._file.attrs[
                "hasher"
            ]  # the SHA-256 of the model that made the codes

    def close(self) -> None:
        self._file.close()

    @cached_property
    def code_rows(self) -> dict[str, slice]:
        """The rows of each stored original's codes, keyed by SHA-256."""
        with _translate_read_errors(self.path):
            return self._read_row_slices("originals", "code_ends")

    @cached_property
    def audio_rows(self) -> dict[str, slice]:
        """The rows of each stored audio fingerprint, keyed by SHA-256, in order."""
        with _translate_read_errors(self.path):
            return self._read_row_slices("audio/originals", "audio/ends") if "audio" in self._file else {}

    def read_audio_words(self) -> np.ndarray:
        """Read the concatenated words of every audio fingerprint."""
        with _translate_read_errors(self.path):
            return self._file["audio/words"][:] if self.audio_rows else np.zeros(0, np.uint32)

    def read_audio_fingerprint(self, sha256: str) -> AudioFingerprint | None:
        """Read one original's audio fingerprint. Returns None if it was indexed in format 1."""
        if (rows := self.audio_rows.get(sha256)) is None:
            return None
        with _translate_read_errors(self.path):
            return AudioFingerprint(*(self._file[f"audio/{name}"][rows] for name in AudioFingerprint._fields))

    def read_codes(self, bit_count: int | None = None) -> CodeBlock:
        """Read the first `bit_count` bits (default: all) of every code."""
        ends = np.array([rows.stop for rows in self.code_rows.values()])
        return CodeBlock(list(self.code_rows), ends, self._read_rows(slice(None), bit_count))

    def read_original_codes(self, sha256: str, bit_count: int | None = None) -> HashCodes:
        """Read the first `bit_count` bits (default: all) of one original's codes."""
        with _translate_read_errors(self.path):
            return self._read_rows(self.code_rows[sha256], bit_count)

    def read_proxy(self, sha256: str) -> ProxyVideo:
        """Return one original's proxy video. Its frames are read on demand, while the shard is open."""
        from forensictool.media.proxy import ProxyVideo  # deferred: `index` commits without loading a decoder

        with _translate_read_errors(self.path):
            group = self._file[f"tracks/{sha256}"]
            width, height = group.attrs["size"].tolist()
            chunks = _LazyChunkList(self.path, group["h264"], [0, *group["chunk_ends"][:].tolist()])
            return ProxyVideo(
                (width, height),
                float(group.attrs["duration_s"]),
                group["times_s"][:],
                group["numbers"][:],
                chunks,
            )

    def _read_row_slices(self, sha256s_name: str, ends_name: str) -> dict[str, slice]:
        sha256s, ends = (self._file[name][:].tolist() for name in (sha256s_name, ends_name))
        return {
            sha256.decode(): slice(*bounds)
            for sha256, bounds in zip(sha256s, pairwise([0, *ends]), strict=True)
        }

    def _read_rows(self, rows: slice, bit_count: int | None) -> HashCodes:
        with _translate_read_errors(self.path):
            byte_count = bit_count and bit_count // 8
            return HashCodes(self._file["code_times_s"][rows], self._file["codes"][rows, :byte_count])


class _LazyChunkList(Sequence[bytes]):
    """A proxy video's H.264 chunks, read from the shard on access."""

    def __init__(self, path: Path, dataset: h5py.Dataset, offsets: list[int]) -> None:
        self._path, self._dataset, self._offsets = path, dataset, offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        start, end = self._offsets[index], self._offsets[index + 1]
        with _translate_read_errors(self._path):
            return self._dataset[start:end].tobytes()


def _validate_global_heap(path: Path) -> None:
    """Raise `ValueError` unless the objects of the heap that holds the `hasher` attribute tile it exactly.

    The global heap has no checksum, and HDF5 loops forever on a corrupt object size.
    """
    with path.open("rb") as file:
        data = file.read(2 * _HEAP_BYTES)
    heap, header_bytes = data[data.index(b"GCOL") :][:_HEAP_BYTES], _HEAP_OBJECT_HEADER.size
    offset = 16  # after the heap's own header
    while offset + header_bytes <= len(heap):
        object_index, size = _HEAP_OBJECT_HEADER.unpack_from(heap, offset)
        if object_index == 0:  # the free space, whose size includes its header
            if offset + size == _HEAP_BYTES == int.from_bytes(heap[8:16], "little"):
                return
            break
        offset += header_bytes + -(-size // 8) * 8
    raise ValueError(f"the global heap is corrupt at offset {offset}")


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:  # h5py maps errors to each
        raise StoreError(
            "bad-store", f"{path}: the shard is missing, unreadable or corrupt. Run `ftool store check`."
        ) from error
