"""The random pairs of `evaluate localize`: their ground truth, their reuse and their figures."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from random import Random

import av
import cv2
import numpy as np
import pytest
from synthetic_case import animate_image, load_sample_image, write_video

import forensictool
from forensictool.datasets.loading import load_examples
from forensictool.errors import DataError
from forensictool.evaluation.chains import sampling, scoring
from forensictool.evaluation.chains.conversions import STAGES, Conversion, VideoFormat
from forensictool.evaluation.chains.corpus import Corpus, Truth, read_truth
from forensictool.evaluation.chains.edit import DrawnEdit, UnsuitableExcerptError
from forensictool.evaluation.chains.excerpts import ExcerptCache, select_footage
from forensictool.evaluation.chains.overlays import OVERLAYS
from forensictool.evaluation.chains.region_edits import REGION_EDITS
from forensictool.evaluation.chains.rendering import render_pair
from forensictool.evaluation.chains.sampling import Chain, Recipe
from forensictool.evaluation.chains.scoring import ScoredPair, summarize_chains
from forensictool.evaluation.chains.timeline_edits import TIMELINE_EDITS
from forensictool.records import Box, Localization, View

VIDEO_CONVERSIONS = {kind: draw for stage in STAGES.values() for kind, draw in stage.items()}


@pytest.fixture(scope="module", name="label_file")
def write_label_file(tmp_path_factory, run_ffmpeg):
    """Two 3 s portraits, 144 pixels high, with modulated noise for speech."""
    directory = tmp_path_factory.mktemp("footage")
    for seed, (name, crop) in enumerate([("admiral", "null"), ("astronaut", "crop=iw/2:ih/2:iw/4:ih/10")]):
        video = write_video(directory / "silent.mp4", animate_image(load_sample_image(name), 3, seed))
        audio = f"anoisesrc=d=3:c=pink:seed={seed},tremolo=4:0.9"
        inputs = "-i", video, "-f", "lavfi", "-i", audio
        run_ffmpeg(
            *inputs, "-vf", f"{crop},scale=-2:144,setsar=1", "-preset", "ultrafast", directory / f"{name}.mp4"
        )
    (directory / "labels.csv").write_text("path,label\nadmiral.mp4,real\nastronaut.mp4,real\n")
    return directory / "labels.csv"


@pytest.fixture(scope="module", name="excerpts")
def build_excerpt_cache(label_file, tmp_path_factory):
    return ExcerptCache(select_footage(load_examples([label_file])), tmp_path_factory.mktemp("excerpts"))


def read_luma(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)]).astype(
            np.float32
        )


def measure_audio_s(path):
    with av.open(path) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


def render_edit(excerpts, kind, is_accepted=lambda edit: True):
    """Render the first accepted edit of `kind`, with no conversion, into the working directory."""
    for seed in range(100):
        random = Random(seed)
        original = excerpts.draw_original(random)
        donor = excerpts.draw_donor(random, original)
        try:
            edit = sampling.EDITS[kind](random, original, donor)
        except UnsuitableExcerptError:
            continue
        if is_accepted(edit):
            render_pair(Recipe(original, Chain({}, {}), donor, kind, edit), Random(1), Path())
            return original, edit
    pytest.fail(f"no {kind} edit was drawn")


@pytest.mark.parametrize("kind", VIDEO_CONVERSIONS)
def test_a_conversion_keeps_the_duration_and_the_audio_in_sync(excerpts, kind):
    random = Random(0)
    original = excerpts.draw_original(random)
    chain = Chain(
        {kind: VIDEO_CONVERSIONS[kind](random, VideoFormat(original.size, original.frame_rate, 3))}, {}
    )

    render_pair(Recipe(original, chain), random, Path())

    with av.open("suspect.mp4") as container:
        stream = container.streams.video[0]
        video_s = float(stream.duration * stream.time_base)
    assert video_s == pytest.approx(3 - sum(chain.video[kind].margins_s) * (kind == "trim"), abs=0.15)
    assert measure_audio_s("suspect.mp4") == pytest.approx(video_s, abs=0.12)


@pytest.mark.parametrize("kind", [*REGION_EDITS, *OVERLAYS])
def test_a_region_edit_changes_its_box_during_its_span(excerpts, kind):
    original, edit = render_edit(excerpts, kind)

    difference = np.abs(read_luma("suspect.mp4") - read_luma("original.mp4"))
    frame_index = int(sum(edit.required_s) / 2 * original.frame_rate)
    x, y, width, height = map(int, edit.box)
    assert cv2.blur(difference[frame_index], (3, 3))[y : y + height, x : x + width].max() > 20
    assert np.median(difference[frame_index]) <= 3


@pytest.mark.parametrize("kind", ["cut", "insert", "replacement", "repeat", "freeze"])
def test_an_edit_of_one_frame_leaves_every_other_frame_in_order(excerpts, kind):
    original, edit = render_edit(excerpts, kind, lambda edit: edit.frame_count == 1)

    frames, original_frames = read_luma("suspect.mp4"), read_luma("original.mp4")
    shift = {"cut": -1, "replacement": 0}.get(kind, 1)
    start = round(edit.span_s[0] * original.frame_rate)
    assert len(frames) == len(original_frames) + shift
    for frame_index, expected_index in [(start - 1, start - 1), (start + 3, start + 3 - shift)]:
        assert np.abs(original_frames - frames[frame_index]).mean((1, 2)).argmin() == expected_index
    is_foreign = np.abs(original_frames - frames[start]).mean((1, 2)).min() > 20
    assert is_foreign == (kind in ("insert", "replacement"))


@pytest.mark.parametrize("kind", TIMELINE_EDITS)
def test_a_timeline_edit_changes_the_video_and_audio_durations_alike(excerpts, kind):
    original, edit = render_edit(
        excerpts, kind, lambda edit: edit.frame_count is None or edit.frame_count > 8
    )

    expected_s = pytest.approx(original.duration_s + edit.added_s, abs=0.1)
    assert original.get_time_s(len(read_luma("suspect.mp4"))) == expected_s
    assert measure_audio_s("suspect.mp4") == expected_s


@pytest.mark.parametrize(
    ("conversion", "is_preserved"),
    [
        (
            Conversion(
                visible_box=Box(0.05, 0.05, 0.5, 0.5), margins_s=(0.9, 1.9), scale=0.6, min_frame_count=2
            ),
            True,
        ),
        (Conversion(visible_box=Box(0.15, 0, 0.8, 1)), False),
        (Conversion(margins_s=(1.05, 0)), False),
        (Conversion(margins_s=(0, 2.95)), False),
        (Conversion(scale=0.4), False),
        (Conversion(min_frame_count=3), False),
    ],
)
def test_a_conversion_that_could_remove_the_edit_is_rejected(conversion, is_preserved):
    edit = DrawnEdit((1, 1.08), (1, 1.08), box=Box(40, 40, 30, 30), min_scale=0.5, frame_count=2)

    assert (
        sampling.is_edit_preserved(edit, [conversion], VideoFormat((400, 300), Fraction(25), 4))
        == is_preserved
    )


def test_benign_pairs_cover_every_conversion_in_chains_of_one_to_three(excerpts):
    chains = [
        sampling.draw_recipe(excerpts, 3, index, False).chain
        for index in range(len(sampling.CONVERSION_KINDS))
    ]

    kinds = [[*chain.video, *chain.audio] for chain in chains]
    assert {len(chain) for chain in kinds} == {1, 2, 3}
    assert {kind for chain in kinds for kind in chain} == set(sampling.CONVERSION_KINDS)
    assert len(VIDEO_CONVERSIONS) + len(sampling.EDITS) >= 40


def test_the_seed_alone_determines_a_pair(excerpts):
    def generate_steps(seed, name):
        Path(name).mkdir()
        return Corpus(excerpts.footage, seed, Path(name)).prepare_pair(0, True)[1].steps

    assert generate_steps(1, "first") == generate_steps(1, "second") != generate_steps(2, "third")


def test_kept_pairs_and_results_are_reused_only_for_the_same_seed_and_method(label_file, monkeypatch):
    options = {"copies": 0, "pairs": 1, "seed": 4, "keep": "pairs", "jobs": 1}
    first = forensictool.evaluate("localize", label_file, **options)
    modified_ns = Path("pairs/0000-edited/suspect.mp4").stat().st_mtime_ns
    monkeypatch.setattr(
        scoring, "submit_or_fail", lambda _, job, __: Localization(file=job.path, outcome="inconclusive")
    )

    second = forensictool.evaluate("localize", label_file, **options)
    other_method = forensictool.evaluate("localize", label_file, device="cpu", **options)

    assert read_truth(Path("pairs/0000-benign")).expected_outcome == "no-difference"
    assert [figure.files for figure in first.figures[:2]] == [1, 1]
    assert second == first
    assert [result.media for result in other_method.results] == [None, None]
    assert Path("pairs/0000-edited/suspect.mp4").stat().st_mtime_ns == modified_ns
    with pytest.raises(DataError, match="--seed 4"):
        forensictool.evaluate("localize", label_file, **options | {"seed": 5})


def test_a_saved_result_keeps_its_binary_mask(monkeypatch):
    result = Localization(file=Path("a"), view=View(0, 0, (1.0,) * 9, b"\x89PNG"))
    monkeypatch.setattr(scoring, "submit_or_fail", lambda *_: result)

    scoring.localize_pair(None, Path(), "method", {"model": None, "device": "cpu"})

    assert scoring.read_saved_result(Path()).localization == result


def test_overlaid_counts_as_found_only_where_it_is_expected():
    benign = Truth("no-difference", None, ("crop", "grain"), None, None, None, "a", "a", (2, 2), 3, (), 0, "")
    cut = replace(benign, expected_outcome="altered", edit="cut")
    caption = replace(benign, expected_outcome="overlaid", edit="caption")
    outcomes = [(cut, "overlaid"), (cut, "no-difference"), (caption, "overlaid"), (caption, "altered")]
    outcomes += [(benign, "altered"), (replace(benign, conversions=("crop",)), "inconclusive")]

    pairs = [ScoredPair(truth, Localization(file=Path("a"), outcome=outcome)) for truth, outcome in outcomes]
    figures = {(figure.data, figure.name): figure.value for figure in summarize_chains(pairs)}

    assert figures["edited pairs", "called no-difference"] == 0.25
    assert figures["edited pairs", "called altered or rightly overlaid"] == 0.5
    assert figures["edited pairs: cut", "called altered or rightly overlaid"] == 0
    assert figures["edited pairs", "overlays called altered"] == 0.5
    assert figures["benign pairs", "called altered"] == figures["benign pairs", "called inconclusive"] == 0.5
    assert figures["benign pairs: grain", "called altered"] == 1
