"""Benign audio conversions at random strengths, as arguments for the ffmpeg program."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

RENDER_RATE = 48000  # Hz; every conversion receives this rate
NOMINAL_LEVEL_DB = -20  # the level of loud speech, in dBFS, that the dynamics conversions are set for


@dataclass(frozen=True)
class AudioConversion:
    kind: str
    filters: str = "anull"
    encoder: tuple[str, ...] = ()  # output options, if this conversion is a lossy encoding
    speed: float = 1.0  # the video must be played this much faster to stay in sync


def draw_conversions(random: Random, edit_kind: str | None = None) -> tuple[AudioConversion, ...]:
    """Draw a chain of one to three conversions that keeps `edit_kind`. At most one alters timing."""
    excluded_kinds = ("downmix", "upmix") if edit_kind == "one-channel-replaced" else ()
    chain = random.sample(
        [kind for kind in CONVERSION_KINDS if kind not in excluded_kinds], random.randint(1, 3)
    )
    surplus = [kind for kind in chain if kind in _TIMING_KINDS][1:]
    return tuple(draw_conversion(kind, random) for kind in chain if kind not in surplus)


def draw_conversion(kind: str, random: Random) -> AudioConversion:
    if kind in _ENCODERS:
        name, bit_rates, sample_rates = _ENCODERS[kind]
        options = (
            "-c:a",
            name,
            "-b:a",
            f"{random.choice(bit_rates)}k",
            "-ar",
            str(random.choice(sample_rates)),
        )
        return AudioConversion(kind, encoder=options)
    if kind in _SPEED_FILTERS:
        is_slight = random.random() < 0.4
        speed = round(2 ** random.uniform(*((-0.15, 0.15) if is_slight else (-1, 1))), 3)
        return AudioConversion(kind, _SPEED_FILTERS[kind](speed), speed=speed)
    return AudioConversion(kind, _FILTERS[kind](random))


def _format_rate_change(speed: float) -> str:
    return f"asetrate={round(RENDER_RATE * speed)}"


def _draw_amplitude(random: Random, low_db: float, high_db: float) -> str:
    """Draw an amplitude between `low_db` and `high_db` relative to loud speech."""
    return f"{10 ** ((NOMINAL_LEVEL_DB + random.uniform(low_db, high_db)) / 20):.5f}"


def _draw_equalizer(random: Random) -> str:
    frequency_hz = math.exp(random.uniform(math.log(200), math.log(4000)))
    return (
        f"bass=g={random.uniform(-12, 12):.1f},treble=g={random.uniform(-12, 12):.1f},"
        f"equalizer=f={frequency_hz:.0f}:t=o:w=1:g={random.uniform(-12, 12):.1f}"
    )


def _draw_reverberation(random: Random) -> str:
    """Draw the early reflections of a room, as when a loudspeaker is recorded."""
    decay_ms, strength = random.uniform(30, 90), random.uniform(0.1, 0.4)
    delays_ms = [random.uniform(3, 3 * decay_ms) for _ in range(24)]
    gains = [strength * math.exp(-delay_ms / decay_ms) for delay_ms in delays_ms]
    delay_list, gain_list = ("|".join(f"{value:.3f}" for value in values) for values in (delays_ms, gains))
    return f"aecho=1:0.7:{delay_list}:{gain_list}"


def _draw_fades(random: Random) -> str:
    fade = (
        f"afade=d={random.uniform(0.2, 1.2):.2f}:curve={random.choice(['tri', 'qsin', 'hsin', 'qua', 'log'])}"
    )
    return f"{fade},areverse,{fade},areverse,asetpts=N/SR/TB"


_ENCODERS = {  # encoder, bit rates in kbit/s, sample rates in Hz
    "aac": ("aac", (16, 24, 32, 48, 64), (16000, 22050, 44100)),
    "mp3": ("libmp3lame", (16, 24, 32, 64), (11025, 16000, 22050)),
    "opus": ("libopus", (8, 12, 16, 24, 32), (48000,)),
    "ac3": ("ac3", (64, 96), (32000, 48000)),
}
_SPEED_FILTERS: dict[str, Callable[[float], str]] = {
    "speed-with-pitch": _format_rate_change,
    "tempo-overlap-add": lambda speed: f"atempo={speed}",
    "tempo-phase-vocoder": lambda speed: f"rubberband=tempo={speed}",
}
_FILTERS: dict[str, Callable[[Random], str]] = {
    "resampling": lambda random: f"aresample={random.choice([8000, 11025, 16000, 22050, 44100])}",
    "downmix": lambda random: "aformat=channel_layouts=mono",
    "upmix": lambda random: (
        f"aformat=channel_layouts=stereo,pan=stereo|c0=c0|c1={random.choice([1, 0.5, 0])}*c1"
    ),
    "gain": lambda random: f"volume={random.uniform(-25, 6):.1f}dB",
    "clipping": lambda random: f"volume={random.uniform(10, 18):.1f}dB,aformat=s16,volume=-12dB",
    "equalizer": _draw_equalizer,
    "band-limit": lambda random: f"highpass={random.randint(80, 400)},lowpass={random.randint(2500, 7000)}",
    "loudness": lambda random: f"loudnorm=I={random.randint(-24, -12)}",
    "dynamic-normalization": lambda random: random.choice(
        [f"dynaudnorm=f={random.randint(50, 500)}:g=7", f"speechnorm=e={random.randint(3, 12)}:r=0.0005"]
    ),
    "compression": lambda random: (
        f"acompressor=threshold={_draw_amplitude(random, -20, -3)}:ratio={random.randint(2, 12)}"
        f":attack={random.randint(2, 30)}:release={random.randint(50, 300)}:makeup=2"
    ),
    "noise-gate": lambda random: (
        f"agate=threshold={_draw_amplitude(random, -28, -12)}:ratio={random.randint(2, 10)}"
        f":range={random.choice([0.001, 0.01, 0.06])}:release={random.randint(50, 250)}"
    ),
    "noise-reduction": lambda random: f"afftdn=nr={random.randint(10, 40)}:nf={random.randint(-50, -25)}",
    "hiss": lambda random: (
        f"anull[clean];anoisesrc=r={RENDER_RATE}:a={_draw_amplitude(random, -40, -20)}:seed=1[hiss];"
        "[clean][hiss]amix=normalize=0:duration=first"
    ),
    "reverberation": _draw_reverberation,
    "fades": _draw_fades,
    "delay": lambda random: f"adelay={random.randint(20, 1000)}:all=1",
    "advance": lambda random: f"atrim=start={random.uniform(0.02, 1):.3f},asetpts=PTS-STARTPTS",
    "clock-drift": lambda random: _format_rate_change(1 + random.uniform(-0.001, 0.001)),
    "pitch-shift": lambda random: (
        f"rubberband=pitch={2 ** (random.choice([-1, 1]) * random.uniform(0.5, 3) / 12):.3f}"
    ),
}
_TIMING_KINDS = {*_SPEED_FILTERS, "delay", "advance", "pitch-shift"}
CONVERSION_KINDS = (*_ENCODERS, *_SPEED_FILTERS, *_FILTERS)
