"""Synthetic speech, and files that hold it."""

from fractions import Fraction
from functools import cache

import av
import numpy as np

from forensictool.records import Segment

RATE = 16000
DURATION_S = 6


@cache
def synthesize_speech(seed, duration_s=DURATION_S):
    """Return syllables of gliding harmonics under random formants, with short pauses and room noise."""
    random = np.random.default_rng(seed)
    parts = []
    while sum(map(len, parts)) < duration_s * RATE:
        length = int(random.uniform(0.15, 0.3) * RATE)
        pitch_hz = np.linspace(*random.uniform(110, 170) * random.uniform(0.85, 1.15, 2), length)
        harmonics = np.arange(1, 21)
        formants_hz = random.uniform([300, 900, 2200], [800, 2000, 3200])
        distances = (harmonics[:, None] * pitch_hz.mean() - formants_hz) / 120
        amplitudes = 1 / (1 + distances**2) @ [1, 0.5, 0.25]
        syllable = amplitudes @ np.sin(harmonics[:, None] * 2 * np.pi * np.cumsum(pitch_hz) / RATE)
        parts.append(syllable * np.hanning(length) ** 0.5 * random.uniform(0.08, 0.15))
        parts.append(np.zeros(int(random.choice([0.01, 0.03, 0.15]) * RATE)))
    speech = np.concatenate(parts)[: duration_s * RATE] + random.normal(0, 5e-4, duration_s * RATE)
    speech.flags.writeable = False
    return speech


def to_slice(start_s, end_s=None):
    return slice(round(start_s * RATE), None if end_s is None else round(end_s * RATE))


def replace_span(samples, start_s, end_s, replacement):
    edited = samples.copy()
    edited[to_slice(start_s, end_s)] = np.broadcast_to(replacement, samples.shape)[to_slice(start_s, end_s)]
    return edited


def create_segment(suspect_s=(0, DURATION_S), original_s=None):
    return Segment(suspect_s, original_s or suspect_s, (0, 0), (0, 0))


def write_audio(path, samples, codec="pcm_f32le", edit_packets=list, container_format="matroska", rate=RATE):
    """Encode `samples` in 20 ms frames. `edit_packets` may alter the list of packets before muxing."""
    channels = np.atleast_2d(samples).astype(np.float32)
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(channels)]
    with av.open(path, "w", container_format) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        packets = []
        for start in range(0, channels.shape[1], 320):
            frame = av.AudioFrame.from_ndarray(channels[:, start : start + 320].copy(), "fltp", layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start
            packets += stream.encode(frame)
        container.mux(edit_packets(packets + stream.encode(None)))
    return path
