"""Rendering a recipe to an original and a suspect."""

import shutil
from pathlib import Path
from random import Random

from forensictool.evaluation.audio_pairs import render_audio
from forensictool.evaluation.chains.excerpts import ORIGINAL_ENCODER
from forensictool.evaluation.chains.sampling import Recipe
from forensictool.evaluation.ffmpeg_program import CROP_TO_EVEN_SIZE, format_input, run_ffmpeg

ORIGINAL_NAME, SUSPECT_NAME = "original.mp4", "suspect.mp4"


def render_pair(recipe: Recipe, random: Random, output_directory: Path) -> list[str]:
    """Write `ORIGINAL_NAME` and `SUSPECT_NAME`, and return a description of each step applied."""
    original_steps = _render_original(recipe, output_directory / ORIGINAL_NAME)
    audio_path = output_directory / "audio.mka"
    try:
        audio_steps = _render_audio(recipe, audio_path)
        audio_source = audio_path if audio_steps else recipe.original.path
        suspect_steps = _render_suspect(recipe, random, audio_source, output_directory / SUSPECT_NAME)
    finally:
        audio_path.unlink(missing_ok=True)
    return [*original_steps, *audio_steps, *suspect_steps]


def _render_original(recipe: Recipe, output_path: Path) -> list[str]:
    steps = recipe.edit, *recipe.chain.video.values()
    filters = ",".join(step.original_filters for step in steps if step and step.original_filters)
    if not filters:
        shutil.copyfile(recipe.original.path, output_path)
        return []
    arguments = [*format_input(recipe.original.path), "-vf", filters, *ORIGINAL_ENCODER, "-c:a", "copy"]
    run_ffmpeg(recipe.original.footage.path, arguments, output_path)
    return [f"original: {filters}"]


def _render_audio(recipe: Recipe, output_path: Path) -> list[str]:
    """Write the audio after its edit and its own conversions. Write nothing if it has neither."""
    edit, conversions = recipe.edit.audio if recipe.edit else None, tuple(recipe.chain.audio.values())
    if not recipe.original.footage.has_audio or not (edit or conversions):
        return []
    original = recipe.original.read_recording()
    render_audio(
        original, recipe.donor.read_recording() if recipe.donor else original, edit, conversions, output_path
    )
    steps = [" ".join(conversion.encoder) or conversion.filters for conversion in conversions]
    return [f"audio: {step}" for step in ([edit.graph, *steps] if edit else steps)]


def _render_suspect(recipe: Recipe, random: Random, audio_source: Path, output_path: Path) -> list[str]:
    conversions = recipe.chain.video.values()
    inputs = [*format_input(recipe.original.path), *format_input(audio_source)]
    video_graph = ",".join(
        [
            recipe.edit.video_graph if recipe.edit else "[original]null",
            *(conversion.video_filters for conversion in conversions),
        ]
    )
    audio_graph = ",".join(["aresample=48000", *(conversion.audio_filters for conversion in conversions)])
    graph = f"[0:v]null[original];{video_graph},{CROP_TO_EVEN_SIZE},setsar=1[video];[1:a]{audio_graph}[audio]"
    if recipe.donor and "[donor]" in graph:
        loop_count = int(recipe.original.duration_s / recipe.donor.duration_s)
        inputs += ["-stream_loop", str(loop_count), *format_input(recipe.donor.path)]
        graph = f"[2:v]fps={recipe.original.frame_rate}[donor];{graph}"
    default_encoder = "-c:v", "libx264", "-preset", "superfast", "-crf", str(random.randint(19, 28))
    encoder = next((conversion.encoder for conversion in conversions if conversion.encoder), default_encoder)
    streams = ["-filter_complex", graph, "-map", "[video]", "-map", "[audio]", "-pix_fmt", "yuv420p"]
    audio_encoder = "-c:a", "aac", "-aac_coder", "fast", "-b:a", "128k"
    run_ffmpeg(recipe.original.footage.path, [*inputs, *streams, *encoder, *audio_encoder], output_path)
    return [f"video: {video_graph}", f"audio: {audio_graph}", f"encoder: {' '.join(encoder)}"]
