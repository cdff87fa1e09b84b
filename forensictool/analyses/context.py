"""Per-job caches, so that the stages of a job hash, scan and decode each file once."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2

from forensictool.audio.decoding import AudioTrack, decode_audio
from forensictool.errors import InputError
from forensictool.files import StrPath
from forensictool.inference.backends import Network, load_network
from forensictool.media.clip import Clip
from forensictool.media.inputs import compute_checksum
from forensictool.media.opening import open_probed_clip, probe_media
from forensictool.media.probe import Probe
from forensictool.media.proxy import ProxyVideo, build_analysis_proxy
from forensictool.records import Device, Fingerprint, Kind, Method, Result


class JobContext:
    """Thread-safe. Nothing is kept between jobs, since a file may change."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        cv2.setNumThreads(thread_count)

    def get_sha256(self, path: Path) -> str:
        return self._get_cached(("sha256", path), lambda: compute_checksum(path))

    def has_sha256(self, path: Path, sha256: str | None) -> bool:
        """Return whether `path` is still the file that was analysed."""
        with suppress(InputError):
            return self.get_sha256(path) == sha256
        return False

    def get_probe(self, path: Path) -> Probe:
        return self._get_cached(("probe", path), lambda: probe_media(path))

    def open_decoder(self, path: Path, *, export_qp: bool = False) -> Clip:
        """Return a new decoder of `path` for one thread. All decoders of a file share one probe."""
        return open_probed_clip(self.get_probe(path), self.thread_count, export_qp=export_qp)

    def get_proxy(self, clip: Clip, max_fps: float) -> ProxyVideo:
        """Return the analysis proxy of `clip`. Rates that select the same frames share one."""
        key = "proxy", clip.path, clip.sample_at_fps(max_fps).tobytes()
        return self._get_cached(key, lambda: build_analysis_proxy(clip, max_fps))

    def get_audio(self, clip: Clip) -> AudioTrack | None:
        """Return the audio that a player plays, or None if `clip` has no decodable audio stream."""
        if (stream_index := clip.probe.audio_stream_index) is None:
            return None
        start_s = clip.probe.first_frame_time_s
        return self._get_cached(("audio", clip.path), lambda: decode_audio(clip.path, stream_index, start_s))

    def load_model(self, kind: Kind, name_or_file: StrPath | None, device: Device) -> Network:
        return load_network(kind, name_or_file, device, self.thread_count)

    def attach_metadata[R: Result](self, result: R, clip: Clip) -> R:
        """Return `result` with the file's checksum and media record, and the decoder's warnings."""
        warnings = (*clip.warnings, *result.warnings)
        return replace(result, sha256=self.get_sha256(clip.path), warnings=warnings, media=clip.media)

    def _get_cached[T](self, key: Hashable, compute_value: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = compute_value()
            return self._values[key]


def build_method(
    command: str, *networks: Network, store: Fingerprint | None = None, **options: int | None
) -> Method:
    """Return the provenance record of a result. `options` are those that can change a finding."""
    models = [network.model for network in networks]
    return Method(
        command,
        {name: value for name, value in options.items() if value},
        {model.kind: Fingerprint(model.path.absolute(), model.sha256) for model in models},
        "cuda" if any(network.backend == "cuda" for network in networks) else "cpu",
        store,
    )
