"""Recall and false matches of the audio search, on 5 s of real speech with music 10 dB below, at 48 kbit/s.

    python benchmarks/audio_search.py LABELS.csv SEED QUERY_COUNT WORK_DIRECTORY \
        --speech DIR... --music DIR...

The videos of LABELS.csv (column `path`) are indexed. Each --speech directory holds one speaker's WAV files,
which are joined into recordings of a minute. Every second one is indexed, and the others give queries that
must match nothing, unless the waveforms are the same.
The search is the one that `trace` runs, without the video stages.
"""

import argparse
import csv
from collections import Counter
from functools import cache
from pathlib import Path

import av
import numpy as np
from scipy.signal import correlate

import forensictool
from forensictool.audio.decoding import AudioTrack
from forensictool.audio.fingerprint import build_audio_query, compute_fingerprint, decode_audio_file
from forensictool.retrieval.audio_search import SharedAudio, find_shared_audio, match_audio_at
from forensictool.retrieval.store.reader import Store

RATE = 44100  # Hz
QUERY_S, RECORDING_S, MIN_MUSIC_S = 5, 60, 30
MUSIC_DB = -10
MAX_TIME_ERROR_S = 0.1
MIN_DUPLICATE_CORRELATION = 0.8


@cache
def read_samples(path: Path, rate: int = RATE) -> np.ndarray:
    """Return up to about the first minute of `path` as float32 mono."""
    resampler, parts = av.AudioResampler("flt", "mono", rate), []
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            parts += [part.to_ndarray()[0] for part in resampler.resample(frame)]
            if frame.time > 1.1 * RECORDING_S:
                break
    return np.concatenate(parts)


def write_clip(path: Path, samples: np.ndarray, rate: int, codec: str) -> Path:
    """Write mono `samples` under blank video. A lossy `codec` gets 48 kbit/s."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 1, width=64, height=64)
        audio = container.add_stream(codec, rate, layout="mono", bit_rate=48000)
        blank = np.zeros((64, 64, 3), np.uint8)
        for _ in range(len(samples) // rate):
            container.mux(video.encode(av.VideoFrame.from_ndarray(blank, "rgb24")))
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*audio.encode(frame), *audio.encode(None), *video.encode(None)])
    return path


def join_recordings(speech_directory: Path, work_directory: Path) -> list[Path]:
    paths = sorted(path for path in speech_directory.rglob("*.wav") if path.parent.name != "silence")
    pattern = f"{speech_directory.name}-*.mkv"
    if not any(work_directory.glob(pattern)):
        samples = np.concatenate([read_samples(path, 8000) for path in paths])
        for index, part in enumerate(np.array_split(samples, len(samples) // (RECORDING_S * 8000))):
            write_clip(work_directory / pattern.replace("*", f"{index:03}"), part, 8000, "flac")
    return sorted(work_directory.glob(pattern))


def draw_excerpt(rng: np.random.Generator, paths: list[Path]) -> tuple[Path, float, np.ndarray]:
    """Return a random one of `paths`, the start (s) of a random excerpt, and its samples at -23 dBFS."""
    samples = read_samples(path := paths[rng.integers(len(paths))])
    start = rng.integers(len(samples) - QUERY_S * RATE + 1)
    excerpt = samples[start : start + QUERY_S * RATE]
    return path, start / RATE, excerpt * 0.07 / (excerpt.std() + 1e-9)


def encode_and_decode(samples: np.ndarray, work_directory: Path) -> AudioTrack:
    return decode_audio_file(write_clip(work_directory / "query.mp4", samples, RATE, "aac"))


def is_same_waveform(speech: np.ndarray, original: Path, segment: SharedAudio) -> bool:
    """Return whether `original` holds the middle second of `segment`. Prompts reuse phrases."""
    start, original_start = (
        round((sum(span_s) - 1) / 2 * RATE) for span_s in (segment.suspect_s, segment.original_s)
    )
    excerpt, margin = speech[start:][:RATE], RATE // 50
    window = read_samples(original)[original_start - margin :][: RATE + 2 * margin]
    peak = correlate(window, excerpt, "valid").max()
    return bool(peak > MIN_DUPLICATE_CORRELATION * np.linalg.norm(window) * np.linalg.norm(excerpt))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name, value_type in (("labels", Path), ("seed", int), ("query_count", int), ("work_directory", Path)):
        parser.add_argument(name, type=value_type)
    for name in ("--speech", "--music"):
        parser.add_argument(name, type=Path, nargs="+", required=True)
    arguments = parser.parse_args()
    (directory := arguments.work_directory.resolve()).mkdir(parents=True, exist_ok=True)
    with arguments.labels.open(newline="") as file:
        videos = [(arguments.labels.parent / row["path"]).resolve() for row in csv.DictReader(file)]
    videos = [path for path in videos if len(read_samples(path)) >= QUERY_S * RATE]
    recordings = [path for speech in arguments.speech for path in join_recordings(speech, directory)]
    music = [
        path
        for root in arguments.music
        for path in sorted(root.rglob("*"))
        if path.suffix in (".wav", ".ogg", ".mp3") and len(read_samples(path)) >= MIN_MUSIC_S * RATE
    ]
    forensictool.index([*videos, *recordings[::2]], store=directory / "store", jobs=1)
    rng, trials, successes = np.random.default_rng(arguments.seed), Counter(), Counter()

    def record_trial(name: str, is_success: bool) -> None:
        trials[name] += 1
        successes[name] += is_success

    with Store(directory / "store") as store:
        for query_index in range(2 * arguments.query_count):
            kind, paths = [
                ("video", videos),
                ("recording", recordings[::2]),
                *2 * [("left out", recordings[1::2])],
            ][query_index % 4]
            source, start_s, speech = draw_excerpt(rng, paths)
            mixture = speech + 10 ** (MUSIC_DB / 20) * draw_excerpt(rng, music)[2]
            query = build_audio_query(encode_and_decode(mixture, directory))
            matches = {
                store.manifest.originals[sha256].path: segments
                for sha256, segments in find_shared_audio(query, store).segments.items()
            }
            segments = [
                segment
                for segment in matches.pop(source, [])
                if abs(segment.original_s[0] - segment.suspect_s[0] - start_s) <= MAX_TIME_ERROR_S
            ]
            if kind != "left out":
                record_trial(f"Found at the right time, from a {kind}", bool(segments))
                record_trial("Found and distinctive", any(segment.is_distinctive for segment in segments))
            record_trial("Another original matched", bool(matches))
            matches = {
                path: others
                for path, others in matches.items()
                if not all(is_same_waveform(speech, path, segment) for segment in others)
            }
            record_trial("Another original matched, and its waveform differs", bool(matches))
            if matches or (kind != "left out" and not segments):
                print(f"{source.name} at {start_s:.2f} s: {segments}; others: {matches}", flush=True)
        duration_s = sum(original.duration_s for original in store.manifest.originals.values())
    for query_index in range(arguments.query_count // 2):
        # Two clips share their music at the same offset, with different speech or with none.
        shared = draw_excerpt(rng, music)[2]
        music_db = (-10, 0, 10, None)[query_index % 4]
        original, suspect = (
            encode_and_decode(
                shared
                if music_db is None
                else (draw_excerpt(rng, paths)[2] * 10 ** (-music_db / 20) + shared) / 3,
                directory,
            )
            for paths in (videos, recordings)
        )
        span_s = 0, QUERY_S
        segments = match_audio_at(build_audio_query(suspect), compute_fingerprint(original), span_s, span_s)
        record_trial("Shared music called distinctive", any(segment.is_distinctive for segment in segments))
    print(f"{len(videos)} videos, {len(recordings[::2])} recordings, {duration_s:.0f} s; music: {len(music)}")
    for name in sorted(trials):
        print(f"{name}: {successes[name]} of {trials[name]}")


if __name__ == "__main__":
    main()
