"""Choosing and encoding the excerpts of genuine footage that serve as originals."""

import threading
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from random import Random

import numpy as np

from forensictool import progress
from forensictool.audio.decoding import decode_audio
from forensictool.datasets.example import Example
from forensictool.errors import InputError
from forensictool.evaluation.audio_pairs import Recording
from forensictool.evaluation.chains.text import draw_label_text, format_text
from forensictool.evaluation.ffmpeg_program import format_input, run_ffmpeg
from forensictool.media.clip import Size
from forensictool.media.container import open_container
from forensictool.media.opening import open_clip

MIN_DURATION_S = 3
ORIGINAL_ENCODER = ("-c:v", "libx264", "-preset", "ultrafast", "-crf", "18", "-pix_fmt", "yuv420p")
# Each value's relative frequency. Small, short excerpts dominate because they cost the least to compare.
_SHORT_SIDE_WEIGHTS = {240: 33, 360: 34, 480: 18, 720: 10, 1080: 5}
_DURATION_WEIGHTS = {3: 40, 4: 26, 5: 16, 8: 11, 15: 5, 30: 2}  # seconds
_MAX_DURATIONS_S = {720: 8, 1080: 4}  # by short side
_MAX_START_S = 6
_FRAME_RATES = (Fraction(24000, 1001), Fraction(24), Fraction(25), Fraction(30000, 1001), Fraction(30))
_LABEL_PROBABILITY = 0.25
_AUDIO_STREAM_INDEX = 1


@dataclass(frozen=True)
class Footage:
    """A genuine video."""

    path: Path
    group: str
    size: Size
    frame_rate: Fraction  # the nearest of `_FRAME_RATES`
    duration_s: float
    has_audio: bool


@dataclass(frozen=True)
class Excerpt:
    """An encoded part of `footage`, at a constant frame rate. It is silent if `footage` has no audio."""

    path: Path
    footage: Footage
    size: Size
    frame_count: int

    @property
    def frame_rate(self) -> Fraction:
        return self.footage.frame_rate

    @property
    def duration_s(self) -> float:
        return self.get_time_s(self.frame_count)

    def get_time_s(self, frame_index: int) -> float:
        return float(frame_index / self.frame_rate)

    def read_frame(self, frame_index: int) -> np.ndarray:
        """Return one frame as 8-bit RGB, (height, width, 3)."""
        with open_clip(self.path, 1) as clip:
            [frame] = clip.read_frames([min(frame_index, len(clip) - 1)])
            return frame.render(self.size)

    def read_recording(self) -> Recording:
        return Recording(self.path, decode_audio(self.path, _AUDIO_STREAM_INDEX, 0), self.duration_s)


def select_footage(examples: Sequence[Example]) -> list[Footage]:
    """Return the videos of at least `MIN_DURATION_S`: those with audio, or all if none has audio."""
    footage = []
    for example in examples:
        try:
            footage.append(_probe_footage(example))
        except InputError as error:
            progress.emit_notice(f"Left out: {error}")
    footage = [item for item in footage if item.duration_s >= MIN_DURATION_S - 0.05]
    return [item for item in footage if item.has_audio] or footage


def _probe_footage(example: Example) -> Footage:
    with open_clip(example.path, 1) as clip:
        size, duration_s, frame_count = clip.size, clip.duration_s, len(clip)
    if frame_count == 1:
        return Footage(example.path, example.group, size, _FRAME_RATES[0], 0, False)
    with open_container(example.path) as container:
        has_audio = bool(container.streams.audio)
    rate = frame_count / duration_s
    rate /= max(1, round(rate / 27))  # 50 and 60 fps keep every second frame
    nearest_rate = min(_FRAME_RATES, key=lambda candidate: abs(candidate - rate))
    return Footage(example.path, example.group, size, nearest_rate, duration_s, has_audio)


class ExcerptCache:
    """Draws excerpts of `footage`, and encodes each distinct one once into `directory`. Thread-safe."""

    def __init__(self, footage: Sequence[Footage], directory: Path) -> None:
        self.footage = footage
        self._directory = directory
        self._locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)

    def draw_original(self, random: Random) -> Excerpt:
        """Draw a size and a duration, then footage that has them or is closest. Nothing is upscaled."""
        [short_side] = random.choices(list(_SHORT_SIDE_WEIGHTS), list(_SHORT_SIDE_WEIGHTS.values()))
        [duration_s] = random.choices(list(_DURATION_WEIGHTS), list(_DURATION_WEIGHTS.values()))
        duration_s = min(duration_s, _MAX_DURATIONS_S.get(short_side, duration_s))
        short_side = min(short_side, max(min(item.size) for item in self.footage))
        candidates = [item for item in self.footage if min(item.size) >= short_side]
        length_s = min(duration_s, max(item.duration_s for item in candidates))
        candidates = [item for item in candidates if item.duration_s >= length_s - 0.05]
        # Large footage is the only source of large excerpts, so it is drawn less often for the others.
        [footage] = random.choices(candidates, [1 / max(item.size) for item in candidates])
        # The start is fixed for each footage, size and length, so that pairs share encoded excerpts.
        max_start_s = min(_MAX_START_S, max(0, int(footage.duration_s - length_s)))
        start_s = zlib.crc32(ascii((footage.path.name, short_side, length_s)).encode()) % (max_start_s + 1)
        return self._encode_excerpt(footage, short_side, start_s, length_s, _LABEL_PROBABILITY)

    def draw_donor(self, random: Random, original: Excerpt) -> Excerpt:
        """Draw an excerpt to take foreign content from, of another group if there is one."""
        others = [item for item in self.footage if item.group != original.footage.group]
        footage = random.choice(others or [item for item in self.footage if item != original.footage])
        return self._encode_excerpt(footage, min(360, *footage.size), 0, MIN_DURATION_S, 0)

    def _encode_excerpt(
        self, footage: Footage, short_side: int, start_s: int, duration_s: float, label_probability: float
    ) -> Excerpt:
        width, height = (round(side * short_side / min(footage.size) / 2) * 2 for side in footage.size)
        frame_count = round(min(duration_s, footage.duration_s - start_s) * footage.frame_rate)
        key = ascii((footage.path.parts[-3:], short_side, start_s, frame_count))
        random, label = Random(key), "null"
        if random.random() < label_probability:  # text that a copy keeps must not become a finding
            label = format_text(
                draw_label_text(random), random, max(12, height // 36), width / 12, height / 16
            )
        path = self._directory / f"{zlib.crc32((key + label).encode()):08x}.mp4"
        excerpt = Excerpt(path, footage, (width, height), frame_count)
        audio = "[0:a:0]aresample=first_pts=0" if footage.has_audio else "anullsrc=cl=mono"
        graph = (
            f"[0:v:0]fps={footage.frame_rate}:start_time=0,tpad=stop=2:stop_mode=clone,trim=start={start_s},"
            f"trim=end_frame={frame_count},setpts=PTS-STARTPTS,scale={width}:{height},setsar=1,{label}[video];"
            f"{audio},aformat=channel_layouts=mono|stereo,apad,"
            f"atrim=start={start_s}:duration={excerpt.duration_s},asetpts=PTS-STARTPTS[audio]"
        )
        arguments = [
            *format_input(footage.path),
            "-filter_complex",
            graph,
            "-map",
            "[video]",
            "-map",
            "[audio]",
        ]
        with self._locks[path]:
            if not path.exists():
                audio_encoder = "-c:a", "aac", "-aac_coder", "fast", "-b:a", "128k"
                run_ffmpeg(footage.path, [*arguments, *ORIGINAL_ENCODER, *audio_encoder], path)
        return excerpt
