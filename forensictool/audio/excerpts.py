"""Decodes intervals of a clip's audio to mono, for listening and transcription. No finding uses them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import av
import numpy as np

from forensictool.media.container import open_container, read_packets
from forensictool.media.probe import Probe
from forensictool.media.watchdog import register_decoder_call
from forensictool.records import Segment, Span

_SEEK_MARGIN_S = 1.0  # decoders need earlier packets, and some containers seek imprecisely
_MAX_TIMESTAMP_ERROR_S = 0.015  # a frame that is closer to the previous one's end is contiguous
_MIN_MIX_POWER_FRACTION = 0.1  # of the loudest channel's power; below it, the channels cancel
_MAX_LAG_S = 0.25  # between the time map and the waveforms


def read_excerpt(probe: Probe, span_s: Span, sample_rate: int) -> np.ndarray:
    """Return the played audio in `span_s`, on the video's clock, as float32 (sample_count,).

    Samples are zero wherever the file has none, including before its start and after its end.
    """
    channels = np.zeros((2, max(0, round((span_s[1] - span_s[0]) * sample_rate))), np.float32)
    for time_s, samples in _decode_stereo(probe, span_s, sample_rate):
        start = round((time_s - span_s[0]) * sample_rate)
        first, last = max(start, 0), min(start + samples.shape[1], channels.shape[1])
        if first < last:
            channels[:, first:last] = samples[:, first - start : last - start]
    channels = np.nan_to_num(channels).clip(-1, 1)
    mix, energies = channels.mean(0), np.square(channels).sum(1)
    is_cancelled = np.square(mix).sum() < _MIN_MIX_POWER_FRACTION * energies.max()
    return channels[energies.argmax()] if is_cancelled else mix


def to_original_time(segment: Segment, time_s: float) -> float:
    """Map the suspect's `time_s` through `segment`, extrapolating outside it."""
    (start_s, end_s), (original_start_s, original_end_s) = segment.suspect_s, segment.original_s
    speed = (original_end_s - original_start_s) / (end_s - start_s) if end_s > start_s else 1
    return original_start_s + speed * (time_s - start_s)


def read_aligned_excerpt(
    original: Probe, segments: Sequence[Segment], span_s: Span, sample_rate: int
) -> np.ndarray:
    """Return the audio of `original` that belongs under the suspect's `span_s`; zero outside `segments`."""
    samples = np.zeros(round((span_s[1] - span_s[0]) * sample_rate), np.float32)
    for segment, (start_s, end_s), indices in _intersect_segments(segments, span_s, sample_rate):
        first_s, last_s = to_original_time(segment, start_s), to_original_time(segment, end_s)
        source = read_excerpt(original, (min(first_s, last_s), max(first_s, last_s)), sample_rate)
        if source.size:
            positions = np.linspace(0, len(source) - 1, len(samples[indices]))
            resampled = np.interp(positions, np.arange(len(source)), source)
            samples[indices] = resampled if first_s < last_s else resampled[::-1]
    return samples


def read_added_excerpt(
    suspect: Probe, original: Probe, segments: Sequence[Segment], offset_s: float, span_s: Span, rate: int
) -> np.ndarray:
    """Return the suspect's audio in `span_s`, at `rate` Hz, with the original's audio subtracted.

    `offset_s` is the time by which the suspect's audio lags its video.
    """
    samples = read_excerpt(suspect, span_s, rate)
    for segment, (start_s, end_s), indices in _intersect_segments(segments, span_s, rate):
        first_s = to_original_time(segment, start_s - offset_s) - _MAX_LAG_S
        source = read_excerpt(original, (first_s, first_s + end_s - start_s + 2 * _MAX_LAG_S), rate)
        samples[indices] = _subtract_source(samples[indices], source)
    return samples


def _subtract_source(mixture: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Remove the best delayed and filtered copy of `source`, which is longer, from `mixture`."""
    from scipy import signal

    transform = signal.ShortTimeFFT(signal.windows.hann(1024, sym=False), hop=256, fs=1)
    if len(mixture) < transform.m_num:
        return np.zeros_like(mixture)
    lag = np.abs(signal.correlate(source, mixture, "valid", "fft")).argmax()
    mixed, aligned = transform.stft(mixture), transform.stft(source[lag : lag + len(mixture)])
    gains = (mixed * aligned.conj()).sum(1) / (np.square(np.abs(aligned)).sum(1) + 1e-9)
    return transform.istft(mixed - gains[:, None] * aligned, k1=len(mixture))


def _intersect_segments(
    segments: Sequence[Segment], span_s: Span, sample_rate: int
) -> Iterator[tuple[Segment, Span, slice]]:
    """Yield each segment that overlaps `span_s`, the overlap, and its sample indices within `span_s`."""
    for segment in segments:
        start_s, end_s = max(segment.suspect_s[0], span_s[0]), min(segment.suspect_s[1], span_s[1])
        if start_s < end_s:
            indices = slice(*(round((time_s - span_s[0]) * sample_rate) for time_s in (start_s, end_s)))
            yield segment, (start_s, end_s), indices


def _decode_stereo(probe: Probe, span_s: Span, sample_rate: int) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the start time and the (2, sample_count) samples of each block up to the end of `span_s`."""
    if probe.audio_stream_index is None:
        return
    resampler, frame_format, input_end_s, output_s = None, None, 0.0, 0.0
    for frame in _decode_frames(probe, probe.audio_stream_index, span_s[0] - _SEEK_MARGIN_S):
        time_s = input_end_s if frame.time is None else frame.time - probe.first_frame_time_s
        if time_s > span_s[1] + _SEEK_MARGIN_S:
            return
        current_format = frame.format.name, frame.layout.name, frame.sample_rate
        if not resampler or current_format != frame_format or time_s > input_end_s + _MAX_TIMESTAMP_ERROR_S:
            resampler, frame_format = av.AudioResampler("fltp", "stereo", sample_rate), current_format
            input_end_s = output_s = time_s
        input_end_s += frame.samples / frame.sample_rate
        frame.pts = None
        with suppress(av.FFmpegError, ValueError):  # an unsupported layout stays silent
            for block in resampler.resample(frame):
                yield output_s, block.to_ndarray()
                output_s += block.samples / sample_rate


def _decode_frames(probe: Probe, stream_index: int, start_s: float) -> Iterator[av.AudioFrame]:
    """Yield the decodable frames of a stream, from `start_s` or earlier."""
    with open_container(probe.path) as container:
        stream = container.streams[stream_index]
        if not isinstance(stream, av.AudioStream) or not (codec := stream.codec_context):
            return
        if start_s > 0:
            with suppress(av.FFmpegError), register_decoder_call():  # an unseekable file is read whole
                container.seek(round((start_s + probe.first_frame_time_s) * av.time_base))
        for packet in read_packets(container, stream):
            frames = []
            with suppress(av.FFmpegError, ValueError), register_decoder_call():
                frames = codec.decode(packet)
            yield from (frame for frame in frames if frame.samples and frame.sample_rate)
