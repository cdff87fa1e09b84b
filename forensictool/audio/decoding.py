"""Decoding one audio stream onto the video's clock, with a record of every discontinuity."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import av
import numpy as np

from forensictool.media.container import open_container, read_packets
from forensictool.media.spool import SpooledChunkList
from forensictool.media.watchdog import register_decoder_call
from forensictool.records import Span

SAMPLE_RATE = 8000  # Hz; keeps the band that carries speech and that every codec preserves
_CHUNK_SAMPLES = SAMPLE_RATE
_LEVEL_BLOCK_SAMPLES = SAMPLE_RATE // 10
_MAX_TIMESTAMP_ERROR_S = 0.015
_LOOKAHEAD_FRAME_COUNT = 8
_MAX_GAP_S = 3600  # a longer jump is a timestamp discontinuity, which players skip
_MAX_AMPLITUDE = 64  # float codecs can exceed full scale, and corrupt data can exceed float16


@dataclass(frozen=True)
class AudioEvent:
    """An irregularity in a stream. `span_s` is on the video's clock, and empty for an instant."""

    kind: Literal["gap", "undecodable", "timestamp-jump", "format-change"]
    span_s: Span


@dataclass(frozen=True, eq=False)
class AudioTrack:
    """Every channel of one stream at `SAMPLE_RATE`. Sample 0 is at the first video frame."""

    chunks: (
        SpooledChunkList  # one second each, float16, (channels of that chunk, samples); empty inside a gap
    )
    channel_count: int
    duration_s: float
    power: float  # mean square of the loud passages in the loudest channel; a full-scale sine has 0.5
    events: tuple[AudioEvent, ...]

    @property
    def undecodable_s(self) -> list[Span]:
        return [event.span_s for event in self.events if event.kind == "undecodable"]

    def read_samples(self, start: int, stop: int) -> np.ndarray:
        """Return float32 (channel_count, stop - start), with zeros wherever the stream has no samples."""
        samples = np.zeros((self.channel_count, stop - start), np.float32)
        for index in range(
            max(0, start // _CHUNK_SAMPLES), min(len(self.chunks), -(-stop // _CHUNK_SAMPLES))
        ):
            if data := self.chunks[index]:
                chunk = np.frombuffer(data, np.float16).reshape(-1, _CHUNK_SAMPLES)
                origin = index * _CHUNK_SAMPLES
                first, last = max(start, origin), min(stop, origin + _CHUNK_SAMPLES)
                part = _expand_channels(chunk[:, first - origin : last - origin], self.channel_count)
                samples[:, first - start : last - start] = part
        return samples


def decode_audio(path: Path, stream_index: int, start_s: float) -> AudioTrack:
    """Decode the audio stream that has `stream_index` among all of the container's streams.

    `start_s` is the timestamp of the first video frame; earlier audio is discarded. A stream with no
    decoder gives a track that is `undecodable` throughout.
    """
    writer = _TrackWriter()
    with open_container(path) as container:
        stream = container.streams[stream_index]
        if not isinstance(stream, av.AudioStream):
            raise ValueError(f"{path}: stream_index {stream_index} is {stream.type}, not audio")
        queue: deque[av.AudioFrame | None] = deque()
        for frame in _decode_frames(container, stream):
            queue.append(frame)
            if len(queue) > _LOOKAHEAD_FRAME_COUNT:
                writer.write_next_frame(queue, start_s)
        while queue:
            writer.write_next_frame(queue, start_s)
    return writer.build_track()


def _decode_frames(
    container: av.container.InputContainer, stream: av.AudioStream
) -> Iterator[av.AudioFrame | None]:
    """Yield the frames of `stream`, and None for each packet that fails to decode."""
    codec = stream.codec_context
    if codec is None:
        yield None
        return
    for packet in (packet for part in (read_packets(container, stream), [None]) for packet in part):
        try:
            with register_decoder_call():
                frames = codec.decode(packet)
        except av.FFmpegError, ValueError:
            yield None
        else:
            yield from (frame for frame in frames if frame.samples and frame.sample_rate)


def _expand_channels(samples: np.ndarray, channel_count: int) -> np.ndarray:
    """Copy mono to every channel, as a player does. Pad any other layout with silent channels."""
    if len(samples) in (1, channel_count):
        return np.broadcast_to(samples, (channel_count, samples.shape[1]))
    return np.pad(samples, ((0, channel_count - len(samples)), (0, 0)))


class _TrackWriter:
    def __init__(self) -> None:
        self._chunks = SpooledChunkList()
        self._chunk = np.zeros((0, _CHUNK_SAMPLES), np.float32)
        self._block_powers: list[float] = []
        self._events: list[AudioEvent] = []
        self._channel_count = 1
        self._resampler: av.AudioResampler | None = None
        self._format: tuple[str, str, int] | None = None
        self._sample_index = 0  # where the resampler's next output goes
        self._time_s = 0.0  # where the next frame starts if it is contiguous
        self._timestamp_shift_s = 0.0
        self._error_start_s: float | None = None

    def write_next_frame(self, queue: deque[av.AudioFrame | None], start_s: float) -> None:
        """Remove the first frame of `queue` and write it. The others tell a gap from timestamp jitter."""
        error_s = self._measure_timestamp_error(queue, start_s)
        frame = queue.popleft()
        if frame is None:
            self._record_decoding_error()
            return
        if self._format is None and abs(error_s) <= _MAX_GAP_S:
            self._seek_to_time(error_s)
        elif error_s < 0 or error_s > _MAX_GAP_S:
            # Players output every sample in order, so samples with a repeated timestamp are kept.
            self._timestamp_shift_s += error_s
            self._events.append(AudioEvent("timestamp-jump", (self._time_s, self._time_s)))
        elif error_s:
            if self._error_start_s is None:
                self._events.append(AudioEvent("gap", (self._time_s, self._time_s + error_s)))
            self._seek_to_time(self._time_s + error_s)
        if self._error_start_s is not None:
            self._events.append(
                AudioEvent("undecodable", (self._error_start_s, max(self._error_start_s, self._time_s)))
            )
            self._error_start_s = None
        frame_format = frame.format.name, frame.layout.name, frame.sample_rate
        if self._format not in (None, frame_format):
            self._events.append(AudioEvent("format-change", (self._time_s, self._time_s)))
            self._seek_to_time(self._time_s)
        self._format = frame_format
        self._resampler = self._resampler or av.AudioResampler("flt", rate=SAMPLE_RATE)
        frame.pts = None
        try:
            parts = self._resampler.resample(frame)
        except av.FFmpegError, ValueError:
            self._resampler = None
            self._record_decoding_error()
            return
        self._time_s += frame.samples / frame.sample_rate
        self._write_resampled(parts)

    def build_track(self) -> AudioTrack:
        self._seek_to_time(self._time_s)
        self._store_chunk()
        if self._error_start_s is not None:
            self._events.append(AudioEvent("undecodable", (self._error_start_s, float("inf"))))
        powers = np.array(self._block_powers or [0.0])
        # The 99th percentile ignores clicks. The gate keeps long silences from lowering the level.
        loud_powers = powers[powers >= np.quantile(powers, 0.99, method="lower") / 100]
        power = float(np.quantile(loud_powers, 0.75))
        return AudioTrack(
            self._chunks, self._channel_count, max(0.0, self._time_s), power, tuple(self._events)
        )

    def _measure_timestamp_error(self, queue: deque[av.AudioFrame | None], start_s: float) -> float:
        """Return the seconds by which the first frame is late, or 0 unless the next frames agree."""
        errors_s: list[float] = []
        expected_s = start_s + self._timestamp_shift_s + self._time_s
        for frame in islice(queue, 1 if self._format is None else None):
            if frame is None or frame.time is None:
                break
            errors_s.append(frame.time - expected_s)
            if self._format and errors_s[-1] * np.sign(errors_s[0]) <= _MAX_TIMESTAMP_ERROR_S:
                return 0.0
            expected_s += frame.samples / frame.sample_rate
        return errors_s[0] if errors_s else 0.0

    def _record_decoding_error(self) -> None:
        if self._error_start_s is None:
            self._error_start_s = self._time_s

    def _seek_to_time(self, time_s: float) -> None:
        if self._resampler:
            self._write_resampled(self._resampler.resample(None))
        self._resampler, self._time_s, self._sample_index = None, time_s, round(time_s * SAMPLE_RATE)

    def _write_resampled(self, frames: list[av.AudioFrame]) -> None:
        for frame in frames:
            samples = frame.to_ndarray().reshape(frame.samples, -1).T
            start = self._sample_index
            self._sample_index += frame.samples
            position = max(start, len(self._chunks) * _CHUNK_SAMPLES)
            while position < self._sample_index:
                chunk_index, offset = divmod(position, _CHUNK_SAMPLES)
                while len(self._chunks) < chunk_index:
                    self._store_chunk()
                if len(samples) > len(self._chunk):
                    self._chunk = _expand_channels(self._chunk, len(samples)).copy()
                part = samples[:, position - start :][:, : _CHUNK_SAMPLES - offset]
                self._chunk[:, offset : offset + part.shape[1]] = _expand_channels(part, len(self._chunk))
                position += part.shape[1]

    def _store_chunk(self) -> None:
        chunk = np.nan_to_num(self._chunk).clip(-_MAX_AMPLITUDE, _MAX_AMPLITUDE)
        self._chunks.append(chunk.astype(np.float16).tobytes())
        if len(chunk):
            self._block_powers += chunk.reshape(len(chunk), -1, _LEVEL_BLOCK_SAMPLES).var(2).max(0).tolist()
        self._channel_count = max(self._channel_count, len(chunk))
        self._chunk = np.zeros((0, _CHUNK_SAMPLES), np.float32)
