"""Synthetic speech and music, as float32 mono at `SAMPLE_RATE`."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from forensictool.audio.decoding import SAMPLE_RATE

SENTENCES = (
    "The committee met on Tuesday, and after a long debate it approved the budget for the new bridge. "
    "Work will begin in the spring, if the weather and the river allow it.",
    "Nobody expected the river to rise so quickly. By midnight, the lower town was under water, "
    "and volunteers were carrying people to the school.",
)


@cache
def speak_sentence(index, voice="slt"):
    """Return `SENTENCES[index]`, of 8 s or more, from ffmpeg's flite. The test needs `run_ffmpeg`."""
    source = f"flite=text='{SENTENCES[index]}':voice={voice}"
    output = ["-ar", str(SAMPLE_RATE), "-f", "f32le", "-"]
    command = ["ffmpeg", "-nostdin", "-f", "lavfi", "-i", source, *output]
    samples = np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32)
    return samples * (0.1 / samples.std())


def synthesize_music(seed, sample_count):
    """Return random plucked chords, at the level of `speak_sentence`."""
    rng, times_s = np.random.default_rng(seed), np.arange(SAMPLE_RATE // 3) / SAMPLE_RATE
    notes_hz = 220 * 2 ** (rng.integers(0, 24, (sample_count // len(times_s) + 1, 3, 1, 1)) / 12)
    harmonics = np.arange(1, 5)[:, None]
    chords = (np.sin(2 * np.pi * notes_hz * harmonics * times_s) / harmonics).sum((1, 2))
    samples = (chords * np.exp(-6 * times_s)).ravel()[:sample_count]
    return (samples * 0.1 / samples.std()).astype(np.float32)


def write_wav(path, samples):
    wavfile.write(path, SAMPLE_RATE, samples.astype(np.float32))
    return Path(path)
