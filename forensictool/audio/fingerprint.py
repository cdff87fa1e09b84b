"""Audio fingerprints: one 32-bit word for each frame, after Haitsma and Kalker.

A bit is the sign of the change over time of the amplitude difference between two adjacent bands. The
constants here are part of the store format.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import av
import numpy as np

from forensictool.audio.decoding import SAMPLE_RATE, AudioTrack, decode_audio
from forensictool.media.container import open_container
from forensictool.media.streams import select_audio_stream
from forensictool.retrieval.audio_matching import FRAME_S, QUERY_STEP_S, AudioQuery, pack_words
from forensictool.retrieval.store.records import AudioFingerprint

_FRAME_SAMPLES = round(FRAME_S * SAMPLE_RATE)
_QUERY_STEP_SAMPLES = round(QUERY_STEP_S * SAMPLE_RATE)
_WINDOW_SAMPLES = 1024
_BAND_EDGES_HZ = np.geomspace(250, 3000, 35)  # of 33 triangular bands
_SILENCE_POWER = 1e-8  # in those bands; a full-scale sine has 0.5
_MIN_RELATIVE_CHANGE = 0.03  # of the band amplitudes; the bits of a steadier frame are rounding noise
_LEVEL_ORIGIN_DB = -100  # the power that is stored as level 0
_VAD_POWER = 0.01  # the loud passages are scaled to this for voice activity detection
_BLOCK_FRAMES = 4000  # bounds memory


def compute_fingerprint(track: AudioTrack | None) -> AudioFingerprint:
    """Return the fingerprint of an original's audio. It is empty if `track` is None or silent."""
    if track is None or track.power < _SILENCE_POWER:
        return AudioFingerprint.from_parts([])
    from forensictool.audio.voice_activity import compute_speech_probabilities

    parts = []
    for frames in _split_range(range(int(track.duration_s / FRAME_S))):
        features, power = _compute_features(track, frames, _FRAME_SAMPLES, 1, 1)
        start = frames.start * _FRAME_SAMPLES - _FRAME_SAMPLES // 2
        samples = track.read_samples(start, start + len(frames) * _FRAME_SAMPLES).mean(0)
        speech = compute_speech_probabilities(samples * (_VAD_POWER / track.power) ** 0.5)
        levels_db = (10 * np.log10(power + 1e-12) - _LEVEL_ORIGIN_DB).clip(0, 255)
        parts.append(
            AudioFingerprint(
                pack_words(features), levels_db.round().astype(np.uint8), (100 * speech).astype(np.uint8)
            )
        )
    return AudioFingerprint.from_parts(parts)


def build_audio_query(track: AudioTrack) -> AudioQuery:
    """Return a suspect's audio in the form that searching and matching take."""
    return AudioQuery(int(track.duration_s / QUERY_STEP_S), partial(_compute_query_features, track))


def decode_audio_file(path: Path) -> AudioTrack | None:
    """Decode the default audio stream of `path` from its own start. Returns None if there is none."""
    try:
        with open_container(path) as container:
            if (stream := select_audio_stream(container)) is None:
                return None
            stream_index, start_s = stream.index, float((stream.start_time or 0) * (stream.time_base or 0))
    except av.FFmpegError:
        return None
    return decode_audio(path, stream_index, start_s)


def _compute_query_features(
    track: AudioTrack, steps: range, speed: float, pitch_ratio: float
) -> Iterator[np.ndarray]:
    for block in _split_range(steps):
        yield _compute_features(track, block, _QUERY_STEP_SAMPLES, speed, pitch_ratio)[0]


def _split_range(indices: range) -> list[range]:
    return [indices[start : start + _BLOCK_FRAMES] for start in range(0, len(indices), _BLOCK_FRAMES)]


def _compute_features(
    track: AudioTrack, frames: range, hop_samples: int, speed: float, pitch_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features (len(frames), 32), whose signs are the bits, and each frame's power.

    Frame `i` is centred on sample `i * hop_samples`. The features undo a change of the audio by `speed` and
    `pitch_ratio`, and are zero for a frame that is silent or steady.
    """
    window_samples = 2 * round(_WINDOW_SAMPLES / speed / 2)
    lag = max(1, round(_FRAME_SAMPLES / speed / hop_samples))
    start = (frames.start - lag) * hop_samples - window_samples // 2
    stop = start + (len(frames) + 2 * lag - 1) * hop_samples + window_samples
    windows = np.lib.stride_tricks.sliding_window_view(
        track.read_samples(start, stop).mean(0), window_samples
    )
    taper, filter_bank = _build_filters(window_samples, pitch_ratio)
    spectra = np.fft.rfft(windows[::hop_samples] * taper)
    band_power = (spectra.real**2 + spectra.imag**2) @ filter_bank
    amplitudes = np.sqrt(band_power)
    change = amplitudes[2 * lag :] - amplitudes[: -2 * lag]
    power = band_power[lag:-lag].sum(1)
    is_changing = np.abs(change).sum(1) > _MIN_RELATIVE_CHANGE * amplitudes[lag:-lag].sum(1)
    return np.diff(change, axis=1) * (is_changing & (power > _SILENCE_POWER))[:, None], power


@lru_cache(8)
def _build_filters(window_samples: int, pitch_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a Hann taper scaled so that a spectrum sums to the power, and (bin_count, 33) band weights."""
    taper = np.hanning(window_samples)
    taper *= np.sqrt(2 / window_samples / np.sum(taper**2))
    frequencies_hz = np.fft.rfftfreq(window_samples, 1 / SAMPLE_RATE) / pitch_ratio
    bands = [
        np.interp(frequencies_hz, edges_hz, [0, 1, 0])
        for edges_hz in np.lib.stride_tricks.sliding_window_view(_BAND_EDGES_HZ, 3)
    ]
    return taper.astype(np.float32), np.array(bands, np.float32).T
