"""Benign conversions at random strengths, as arguments for the ffmpeg program."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from random import Random

from forensictool.evaluation.chains.text import draw_handle_text, format_text
from forensictool.evaluation.ffmpeg_program import CROP_TO_EVEN_SIZE
from forensictool.media.clip import Size
from forensictool.records import Box

WHOLE_FRAME = Box(0, 0, 1, 1)


@dataclass(frozen=True)
class VideoFormat:
    """The video that enters a chain. Conversions after the `framing` stage may see another size."""

    size: Size
    frame_rate: Fraction
    duration_s: float


@dataclass(frozen=True)
class Conversion:
    """A conversion's filters, and what an edit must satisfy to survive it."""

    video_filters: str = "null"
    audio_filters: str = "anull"
    encoder: tuple[str, ...] = ()  # the video's output options, if the conversion is an encoding
    original_filters: str = ""  # applied to the original instead of the suspect
    visible_box: Box = WHOLE_FRAME  # the area that stays visible, in fractions of the frame
    margins_s: tuple[float, float] = (0, 0)  # removed or faded at the start and at the end
    scale: float = 1  # the factor by which resolution is kept
    min_frame_count: int = 1  # of an edit; a shorter one may be dropped or be equal to this conversion


type ConversionFactory = Callable[[Random, VideoFormat], Conversion]


def _draw_trim(random: Random, video: VideoFormat) -> Conversion:
    start, end = (
        round(random.uniform(0.03, 0.2) * video.duration_s * video.frame_rate) * is_trimmed
        for is_trimmed in random.choice([(1, 0), (0, 1), (1, 1)])
    )
    stop = round(video.duration_s * video.frame_rate) - end
    start_s, stop_s = float(start / video.frame_rate), float(stop / video.frame_rate)
    return Conversion(
        f"trim=start_frame={start}:end_frame={stop},setpts=PTS-STARTPTS",
        f"atrim={start_s:.4f}:{stop_s:.4f},asetpts=PTS-STARTPTS",
        margins_s=(start_s, video.duration_s - stop_s),
    )


def _draw_fades(random: Random, video: VideoFormat) -> Conversion:
    length_s, color = round(random.uniform(0.2, 0.8), 2), random.choice(["black", "black", "white"])
    fade_in, fade_out = f"in:d={length_s}", f"out:st={video.duration_s - length_s:.3f}:d={length_s}"
    return Conversion(
        f"fade={fade_in}:c={color},fade={fade_out}:c={color}",
        random.choice(["anull", f"afade={fade_in},afade={fade_out}"]),
        margins_s=(length_s, length_s),
    )


def _build_crop(box: Box) -> Conversion:
    return Conversion(
        f"crop=iw*{box.width:.3f}:ih*{box.height:.3f}:iw*{box.x:.3f}:ih*{box.y:.3f}", visible_box=box
    )


def _draw_crop(random: Random, video: VideoFormat) -> Conversion:
    width, height = random.uniform(0.65, 0.97), random.uniform(0.65, 0.97)
    return _build_crop(Box(random.uniform(0, 1 - width), random.uniform(0, 1 - height), width, height))


def _draw_aspect_crop(random: Random, video: VideoFormat) -> Conversion:
    aspect = video.size[0] / video.size[1]
    ratios = [target / aspect for target in (9 / 16, 4 / 5, 1, 16 / 9)]
    ratio = random.choice([ratio for ratio in ratios if abs(math.log(ratio)) > 0.1 and ratio < 2])
    width, height = min(1, ratio), min(1, 1 / ratio)
    return _build_crop(Box((1 - width) / 2, (1 - height) / 2, width, height))


def _build_centered_box(fraction: float) -> Box:
    return Box((1 - fraction) / 2, (1 - fraction) / 2, fraction, fraction)


def _draw_zoom(random: Random, video: VideoFormat) -> Conversion:
    gain = random.uniform(0.04, 0.3)
    progress = random.choice(["{}", "(1-{})"]).format(f"on/{float(video.duration_s * video.frame_rate):.0f}")
    return Conversion(
        # zoompan passes the input's end time on without converting it to its own time base.
        f"settb={1 / video.frame_rate},zoompan=z=1+{gain:.3f}*{progress}"
        ":x=(iw-iw/zoom)/2:y=(ih-ih/zoom)/2:d=1"
        f":s={video.size[0]}x{video.size[1]}:fps={video.frame_rate}",
        visible_box=_build_centered_box(1 / (1 + gain)),
    )


def _draw_pan(random: Random, video: VideoFormat) -> Conversion:
    fraction = random.uniform(0.72, 0.92)
    progress = random.choice(["{}", "(1-{})"]).format(f"t/{video.duration_s:.2f}")
    return Conversion(
        f"crop=iw*{fraction:.3f}:ih*{fraction:.3f}:(iw-ow)*{progress}"
        f":(ih-oh)*{random.choice(['0.5', progress])}",
        visible_box=_build_centered_box(2 * fraction - 1),
    )


def _draw_lens_correction(random: Random, video: VideoFormat) -> Conversion:
    strength = random.choice([-1, -1, 1]) * random.uniform(0.02, 0.15)
    return Conversion(
        f"lenscorrection=k1={strength:.3f}:k2={random.uniform(-0.02, 0.02):.3f}:i=bilinear",
        visible_box=_build_centered_box(0.8),
    )


def _draw_tilt(random: Random, video: VideoFormat) -> Conversion:
    angle = random.choice([-1, 1]) * random.uniform(0.008, 0.06)
    return Conversion(f"rotate={angle:.3f}", visible_box=_build_centered_box(0.85))


def _draw_original_watermark(random: Random, video: VideoFormat) -> Conversion:
    width, height = video.size
    style = f"fontcolor=white@{random.uniform(0.5, 0.9):.2f}:shadowx=1:shadowy=1:shadowcolor=black@0.5"
    x, y = width * random.choice([0.04, 0.62]), height * 0.88
    return Conversion(
        original_filters=format_text(draw_handle_text(random), random, min(video.size) // 18, x, y, style)
    )


def _draw_recoloring(random: Random, video: VideoFormat) -> Conversion:
    presets = ("vintage", "cross_process", "strong_contrast")
    return Conversion(
        random.choice(
            [
                f"hue=h={random.randint(30, 330)}:s={random.uniform(0.7, 2):.2f}",
                f"curves=preset={random.choice(presets)}",
                "colorchannelmixer=.393:.769:.189:0:.349:.686:.168:0:.272:.534:.131",
                f"eq=gamma_r={random.uniform(0.6, 1.6):.2f}:gamma_b={random.uniform(0.6, 1.6):.2f}"
                ":contrast=1.3",
            ]
        )
    )


def _draw_blur(random: Random, video: VideoFormat) -> Conversion:
    sigma = random.uniform(0.5, 1.6)
    return Conversion(f"gblur={sigma:.2f}", scale=min(1, 0.9 / sigma))


def _draw_scaling(random: Random, low: float, high: float, video: VideoFormat) -> Conversion:
    factor = min(
        max(random.uniform(low, high), min(0.9, 144 / min(video.size))), 1.1 * 1080 / min(video.size)
    )
    flags = random.choice(["bilinear", "bicubic", "lanczos", "area"])
    return Conversion(f"scale=trunc(iw*{factor:.3f}/2)*2:-2:flags={flags}", scale=min(1, factor))


def _draw_stretch(random: Random, video: VideoFormat) -> Conversion:
    factor = random.uniform(0.75, 0.95)
    size = random.choice([f"iw*{factor:.3f}:ih", f"iw:ih*{factor:.3f}"])
    return Conversion(f"scale={size},setsar=1", scale=factor)


def _draw_padded_size(random: Random) -> tuple[str, str]:
    """Return the factors of the padded frame's width and height."""
    factor = f"{random.uniform(1.2, 1.8):.2f}"
    return random.choice([(factor, "1"), ("1", factor)])


def _draw_solid_padding(random: Random, video: VideoFormat) -> Conversion:
    width, height = _draw_padded_size(random)
    color = random.choice(["black", "black", "white", "0x203050"])
    return Conversion(f"{CROP_TO_EVEN_SIZE},pad=iw*{width}:ih*{height}:-1:-1:{color}")


def _draw_blurred_padding(random: Random, video: VideoFormat) -> Conversion:
    width, height = _draw_padded_size(random)
    zoom = max(width, height)
    return Conversion(
        f"{CROP_TO_EVEN_SIZE},split[sharp][copy];[copy]scale=iw/4:ih/4,gblur={random.uniform(3, 8):.1f},"
        f"crop=iw*{width}/{zoom}:ih*{height}/{zoom},scale=iw*4*{zoom}+16:ih*4*{zoom}+16,setsar=1[blurred];"
        "[blurred][sharp]overlay=(W-w)/2:(H-h)/2"
    )


def _draw_other_rate(random: Random, video: VideoFormat, rates: tuple[int, ...]) -> int:
    return random.choice([rate for rate in rates if abs(rate - video.frame_rate) > 0.5])


def _build_resampling(filters: str, rate: float, video: VideoFormat, scale: float = 1) -> Conversion:
    """Return a conversion to `rate` frames per second. An edit must last two frames at the lower rate."""
    return Conversion(filters, scale=scale, min_frame_count=math.ceil(2 * max(1, video.frame_rate / rate)))


def _draw_frame_rate(random: Random, video: VideoFormat) -> Conversion:
    rate = _draw_other_rate(random, video, (12, 15, 20, 24, 25, 30, 50, 60))
    return _build_resampling(f"fps={rate}", rate, video)


def _draw_frame_blending(random: Random, video: VideoFormat) -> Conversion:
    rate = _draw_other_rate(random, video, (20, 24, 25, 30, 50))
    return _build_resampling(f"framerate={rate}:interp_start=0:interp_end=255:scene=100", rate, video)


def _draw_motion_interpolation(random: Random, video: VideoFormat) -> Conversion:
    rate = _draw_other_rate(random, video, (24, 25, 30, 48))
    scale = min(1, 288 / min(video.size))  # motion estimation is too slow on larger frames
    filters = f"scale=trunc(iw*{scale:.3f}/2)*2:-2,minterpolate={rate}:search_param=8"
    return _build_resampling(filters, rate, video, scale)


def _draw_dropped_frames(random: Random, video: VideoFormat) -> Conversion:
    """Drop isolated frames. Each leaves a gap in the timestamps, or repeats the previous frame."""
    candidates = range(2, round(video.duration_s * video.frame_rate) - 2, 3)
    dropped = sorted(
        random.sample(candidates, min(60, math.ceil(len(candidates) * random.uniform(0.05, 0.4))))
    )
    condition = "+".join(f"eq(n,{index})" for index in dropped)
    refill = random.choice(["null", f"fps={video.frame_rate}"])
    return Conversion(f"select='not({condition})',{refill}", min_frame_count=3)


def draw_speed_change(random: Random, video: VideoFormat, speed: float) -> Conversion:
    """Draw a way to play `speed` times as fast: at the same frame rate or not, at the same pitch or not."""
    rate = random.choice([float(video.frame_rate), float(video.frame_rate) * speed])
    return Conversion(
        f"settb=AVTB,setpts=PTS/{speed},fps={rate:.3f}",
        random.choice(
            [f"atempo={speed}", f"aresample=48000,asetrate={round(48000 * speed)},aresample=48000"]
        ),
        min_frame_count=3,
    )


def _build_encoding(options: str) -> Conversion:
    return Conversion(encoder=("-c:v", *options.split()))


# Conversions are applied in the order of their stages, and a chain has at most one of each stage.
STAGES: dict[str, dict[str, ConversionFactory]] = {
    "original": {"watermark-on-original": _draw_original_watermark},
    "ends": {"trim": _draw_trim, "fades": _draw_fades},
    "framing": {
        "crop": _draw_crop,
        "aspect-crop": _draw_aspect_crop,
        "zoom": _draw_zoom,
        "pan": _draw_pan,
        "lens-correction": _draw_lens_correction,
        "tilt": _draw_tilt,
    },
    "orientation": {
        "mirror": lambda random, video: Conversion("hflip"),
        "quarter-turn": lambda random, video: Conversion(f"transpose={random.choice([1, 2])}"),
    },
    "color": {
        "levels": lambda random, video: Conversion(
            f"eq=contrast={random.uniform(0.75, 1.3):.2f}:brightness={random.uniform(-0.08, 0.1):.2f}"
            f":saturation={random.uniform(0.6, 1.6):.2f}"
        ),
        "gamma": lambda random, video: Conversion(f"eq=gamma={2 ** random.uniform(-0.6, 0.7):.2f}"),
        "grayscale": lambda random, video: Conversion("hue=s=0"),
        "strong-recoloring": _draw_recoloring,
        "color-matrix": lambda random, video: Conversion(
            f"{CROP_TO_EVEN_SIZE},colormatrix={random.choice(['bt601:bt709', 'bt709:bt601'])},"
            "setparams=colorspace=unknown"
        ),
    },
    "shading": {"vignette": lambda random, video: Conversion(f"vignette={random.uniform(0.3, 0.8):.2f}")},
    "detail": {
        "blur": _draw_blur,
        "sharpening": lambda random, video: Conversion(f"unsharp=5:5:{random.uniform(0.4, 1.8):.2f}"),
        "denoising": lambda random, video: Conversion(f"hqdn3d={random.uniform(3, 10):.1f}"),
        "grain": lambda random, video: Conversion(f"noise=c0s={random.randint(5, 22)}:c0f=t"),
    },
    "size": {
        "downscaling": lambda random, video: _draw_scaling(random, 0.4, 0.9, video),
        "upscaling": lambda random, video: _draw_scaling(random, 1.1, 1.6, video),
        "stretch": _draw_stretch,
    },
    "padding": {"solid-padding": _draw_solid_padding, "blurred-padding": _draw_blurred_padding},
    "rate": {
        "frame-rate": _draw_frame_rate,
        "frame-blending": _draw_frame_blending,
        "motion-interpolation": _draw_motion_interpolation,
        "dropped-frames": _draw_dropped_frames,
        "telecine": lambda random, video: _build_resampling(
            f"{CROP_TO_EVEN_SIZE},fps=24000/1001,telecine={random.choice(['top', 'bottom'])}", 24, video
        ),
        "interlacing": lambda random, video: _build_resampling(
            f"{CROP_TO_EVEN_SIZE},interlace={random.choice(['tff', 'bff'])}",
            float(video.frame_rate / 2),
            video,
        ),
        "deinterlacing": lambda random, video: Conversion(random.choice(["yadif", "bwdif=send_frame"])),
        "small-speed-change": lambda random, video: draw_speed_change(
            random, video, round(1 + random.choice([-1, 1]) * random.uniform(0.005, 0.042), 3)
        ),
    },
    "codec": {
        "h264-high-crf": lambda random, video: _build_encoding(
            f"libx264 -preset veryfast -crf {random.randint(29, 36)}"
        ),
        "h264-ultrafast": lambda random, video: _build_encoding(
            f"libx264 -preset ultrafast -crf {random.randint(24, 32)} -g {random.randint(10, 60)}"
        ),
        "hevc": lambda random, video: _build_encoding(
            f"libx265 -preset ultrafast -crf {random.randint(24, 33)} -x265-params log-level=none:pools=none"
        ),
        "vp9": lambda random, video: _build_encoding(
            f"libvpx-vp9 -deadline realtime -cpu-used 8 -b:v 0 -crf {random.randint(30, 46)}"
        ),
        "mpeg4": lambda random, video: _build_encoding(f"mpeg4 -q:v {random.randint(3, 12)}"),
    },
}
