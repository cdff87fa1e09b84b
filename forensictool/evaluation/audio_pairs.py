"""Seeded audio edits, and rendering one with a chain of conversions through the ffmpeg program."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from forensictool.audio.decoding import SAMPLE_RATE, AudioTrack
from forensictool.errors import InputError
from forensictool.evaluation.audio_conversions import NOMINAL_LEVEL_DB, RENDER_RATE, AudioConversion
from forensictool.records import Span

EXPECTED_FINDINGS = {  # an outcome of `compare_audio`, or "step" for an entry in its `steps`
    "replaced-by-other-speaker": "differs",
    "replaced-by-same-speaker": "differs",
    "dubbed": "differs",
    "one-channel-replaced": "differs",
    "muted": "differs",
    "bleeped": "differs",
    "truncated": "differs",
    "voice-added": "added",
    "music-added": "added",
    "cut": "step",
}
_LOSSLESS_ENCODER = ("-c:a", "pcm_f32le")
_UPLOAD_ENCODER = ("-c:a", "aac", "-aac_coder", "fast", "-b:a", "96k")
_EDGE_S = 0.4
_LEVEL_RATE = 50  # Hz


@dataclass(frozen=True)
class Recording:
    path: Path
    track: AudioTrack  # of the first audio stream
    duration_s: float  # of the part to use, from the start


@dataclass(frozen=True)
class AudioEdit:
    kind: str
    span_s: Span  # on the original's clock
    graph: str  # a filter graph from [original] and [donor], with one unlabelled output


def draw_edit(kind: str, random: Random, original: Recording, donor: Recording) -> AudioEdit:
    """Draw an edit of `kind` that covers speech in `original`. Foreign speech comes from `donor`."""
    duration_s = original.duration_s
    length_s = min(0.25 * 8 ** random.random(), duration_s / 3)
    start_s = _draw_speech_start(random, original, length_s)
    if kind == "dubbed" or (kind == "music-added" and random.random() < 0.6):
        start_s, length_s = 0.0, duration_s
    elif kind == "truncated":
        start_s = min(max(start_s, 1.2), duration_s - 1)
        length_s = duration_s - start_s
    elif kind.endswith("-added"):
        length_s = min(duration_s - start_s, length_s + 0.5)
    end_s = start_s + length_s
    inside = f"between(t,{start_s:.3f},{end_s:.3f})"
    muted = f"asetnsamples=96,volume=0:enable='{inside}'"
    window = f"atrim=duration={length_s:.3f},asetpts=N/SR/TB,adelay={start_s * 1000:.0f}:all=1"
    mix = "amix=normalize=0:duration=first"
    donor_start_s = _draw_speech_start(random, donor, min(length_s, donor.duration_s / 2))
    loop = f"aloop=-1:{round(donor.duration_s * RENDER_RATE)}"
    speech = f"[donor]{loop},atrim=start={donor_start_s:.3f},asetpts=N/SR/TB,{window}"
    match kind:
        case "replaced-by-other-speaker" | "dubbed":
            graph = f"[original]{muted}[a];{speech}[b];[a][b]{mix}"
        case "replaced-by-same-speaker":
            source_s = _draw_speech_start(random, original, length_s, start_s)
            moved = f"atrim=start={source_s:.3f},asetpts=N/SR/TB,{window}"
            graph = f"[original]asplit[x][y];[x]{muted}[a];[y]{moved}[b];[a][b]{mix}"
        case "one-channel-replaced":
            split = "[original]aformat=channel_layouts=mono,asplit[left][x]"
            graph = f"{split};[x]{muted}[a];{speech}[b];[a][b]{mix}[right];[left][right]join"
        case "muted":
            graph = f"[original]{muted}"
        case "bleeped":
            graph = (
                f"[original]{muted}[a];aevalsrc=0.1*sin(2000*PI*t):s={RENDER_RATE},{window}[b];[a][b]{mix}"
            )
        case "truncated":
            graph = f"[original]atrim=end={start_s:.3f}"
        case "voice-added":
            graph = f"{speech},volume={random.uniform(-15, 3):.1f}dB[b];[original][b]{mix}"
        case "music-added":
            graph = (
                f"{_draw_music(random)},{window},volume={random.uniform(-20, 0):.1f}dB[b];[original][b]{mix}"
            )
        case "cut":
            graph = f"[original]asetnsamples=96,aselect='not({inside})',asetpts=N/SR/TB"
        case _:
            raise ValueError(f"kind is {kind!r}; expected one of {', '.join(EXPECTED_FINDINGS)}")
    return AudioEdit(kind, (start_s, end_s), graph)


def render_audio(
    original: Recording,
    donor: Recording,
    edit: AudioEdit | None,
    conversions: tuple[AudioConversion, ...],
    output_path: Path,
) -> None:
    """Write the audio of `original`, after `edit` and then `conversions`, to a Matroska file.

    A chain with no lossy encoding is encoded as AAC at 96 kbit/s, as an upload would be.
    """
    graph = edit.graph if edit else "[original]anull"
    input_paths = [original.path]
    if "[donor]" in graph:
        graph = f"[1:a:0]{_format_normalization(donor)},aformat=channel_layouts=mono[donor];{graph}"
        input_paths.append(donor.path)
    graph = f"[0:a:0]{_format_normalization(original)}[original];{graph}"
    has_encoding = any(conversion.encoder for conversion in conversions)
    encoder: tuple[str, ...] = _LOSSLESS_ENCODER if has_encoding else _UPLOAD_ENCODER
    with TemporaryDirectory(dir=output_path.parent) as directory:
        for index, conversion in enumerate(conversions, 1):
            graph += f",{conversion.filters},aresample={RENDER_RATE},aformat=channel_layouts=mono|stereo"
            if conversion.encoder and index == len(conversions):
                encoder = conversion.encoder
            elif conversion.encoder:
                intermediate_path = Path(directory, f"{index}.mka")
                _run_ffmpeg(input_paths, graph, conversion.encoder, intermediate_path)
                input_paths, graph = [intermediate_path], f"[0:a:0]aresample={RENDER_RATE}"
        _run_ffmpeg(input_paths, graph, encoder, Path(directory, "output.mka"))
        Path(directory, "output.mka").replace(output_path)


def _format_normalization(recording: Recording) -> str:
    gain_db = NOMINAL_LEVEL_DB - 10 * np.log10(recording.track.power)
    layout = "mono" if recording.track.channel_count == 1 else "stereo"
    return (
        f"aformat=flt:{RENDER_RATE}:{layout},asetpts=N/SR/TB,"
        f"atrim=end={recording.duration_s:.3f},volume={gain_db:.1f}dB"
    )


def _draw_speech_start(
    random: Random, recording: Recording, length_s: float, avoided_s: float = -np.inf
) -> float:
    """Draw the start of `length_s` seconds that are mostly speech, away from the start `avoided_s`."""
    block_count, window_length = int(recording.duration_s * _LEVEL_RATE), round(length_s * _LEVEL_RATE)
    samples = recording.track.read_samples(0, block_count * SAMPLE_RATE // _LEVEL_RATE)
    is_speech = samples.reshape(len(samples), block_count, -1).var(2).max(0) > recording.track.power / 30
    fractions = np.convolve(is_speech, np.ones(window_length) / window_length, "valid")
    starts_s = np.arange(len(fractions)) / _LEVEL_RATE
    fractions[(starts_s < _EDGE_S) | (starts_s + length_s > recording.duration_s - _EDGE_S)] = 0
    fractions[np.abs(starts_s - avoided_s) < length_s] = -1
    return random.choice(starts_s[fractions >= min(0.7, fractions.max())].tolist())


def _draw_music(random: Random) -> str:
    """Return a source of plucked chords that change on each beat, at about the nominal level."""
    beat = f"t*{random.uniform(1.5, 4):.2f}"
    base_hz, interval = random.uniform(130, 330), random.choice([2, 5, 7])
    root = f"st(0,2*PI*t*{base_hz:.1f}*pow(2,mod(floor({beat})*{interval},12)/12))"
    partials = "+".join(f"{1 / ratio:.2f}*sin({ratio}*ld(0))" for ratio in (1, 1.26, 1.5, 2, 3, 4))
    return f"aevalsrc='{root};0.12*exp(-1.5*mod({beat},1))*({partials})':s=16000,aresample={RENDER_RATE}"


def _run_ffmpeg(input_paths: list[Path], graph: str, encoder: tuple[str, ...], output_path: Path) -> None:
    inputs = [argument for path in input_paths for argument in ("-i", f"file:{path.absolute()}")]
    output = ["-vn", *encoder, "-f", "matroska", f"file:{output_path.absolute()}"]
    command = ["ffmpeg", "-v", "error", "-y", *inputs, "-filter_complex", graph, *output]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().partition("\n")[0]
        message = f"{input_paths[0]}: the ffmpeg program could not edit its audio ({cause})."
        raise InputError("edit-failed", message)
