"""A comparison's outcome follows from its findings and from what was not compared."""

from pathlib import Path

import pytest
from audio_helpers import synthesize_speech, write_audio

import forensictool
from forensictool.analyses.best_original import select_deciding_comparisons
from forensictool.analyses.examine import _combine_results
from forensictool.analyses.findings import list_observations
from forensictool.localization.outcome import apply_outcome
from forensictool.records import (
    Audio,
    Box,
    Detection,
    Edit,
    Face,
    Localization,
    Media,
    Reason,
    Region,
    Segment,
    Trace,
    UncomparedInterval,
    View,
)

SUSPECT = Path("suspect.mp4")
ONE_FRAME_GAP = (UncomparedInterval("video", (1.0, 1.04), "poor-fit"),)
AUDIO_GAP = (UncomparedInterval("audio", (0.0, 4.0), "unsupported"),)


def build_region(kind):
    return Region(kind, (0, 1), Box(0, 0, 9, 9), (0, 24), View(0, 0, ()))


def build_comparison(name="a.mp4", span_s=(0, 10), uncertainty=None, **findings):
    segments = (Segment(span_s, span_s, (0, 0), (0, 0)),)
    findings = {"audio": Audio("same")} | findings
    return apply_outcome(
        Localization(file=SUSPECT, original=Path(name), segments=segments, **findings), uncertainty
    )


@pytest.mark.parametrize(
    ("findings", "outcome", "reason_code"),
    [
        ({}, "no-difference", None),
        ({"edits": (Edit("mirror"),), "audio": Audio("absent")}, "no-difference", None),
        ({"not_compared": ONE_FRAME_GAP}, "inconclusive", "frames-not-compared"),
        ({"not_compared": AUDIO_GAP}, "inconclusive", "audio-not-compared"),
        ({"uncertainty": Reason("low-quality", "")}, "inconclusive", "low-quality"),
        ({"audio": Audio("added")}, "overlaid", None),
        ({"edits": (Edit("end-card", suspect_s=(8, 10)),)}, "overlaid", None),
        (
            {"regions": (build_region("overlay"),), "not_compared": AUDIO_GAP},
            "overlaid",
            "audio-not-compared",
        ),
        ({"regions": (build_region("other"),), "not_compared": AUDIO_GAP}, "altered", None),
        ({"audio": Audio("differs")}, "altered", None),
        ({"edits": (Edit("cut", suspect_s=(1, 1)),)}, "altered", None),
    ],
)
def test_the_outcome_follows_from_the_findings_and_the_gaps(findings, outcome, reason_code):
    result = build_comparison(**findings)

    assert (result.outcome, result.reason_code) == (outcome, reason_code)


@pytest.mark.parametrize(
    ("pitch_ratio", "sentences"), [(0.85, ["Its audio is 15% lower in pitch."]), (1.001, [])]
)
def test_a_pitch_change_is_stated(pitch_ratio, sentences):
    media = Media("mp4", "h264", (640, 360), 10, 250, True, {}, False)

    result = build_comparison(audio=Audio("same", pitch_ratio=pitch_ratio), original_media=media)

    assert list(list_observations(result)) == sentences


def build_partial_comparison(name, span_s):
    return build_comparison(name, span_s, edits=(Edit("insert", suspect_s=(0, 1)),))


@pytest.mark.parametrize(
    ("comparisons", "expected_names"),
    [
        ([build_partial_comparison("b", (0, 4)), build_comparison("a")], "a"),
        ([build_partial_comparison("b", (0, 4)), build_comparison("a", not_compared=AUDIO_GAP)], "a"),
        ([build_partial_comparison("b", (0, 4)), build_partial_comparison("a", (4, 10))], "ab"),
        (
            [build_comparison("a", not_compared=AUDIO_GAP), build_comparison("b", audio=Audio("differs"))],
            "ab",
        ),
    ],
    ids=["copy", "inconclusive copy", "splice", "inconclusive never hides altered"],
)
def test_each_part_is_judged_against_the_original_that_explains_it_best(comparisons, expected_names):
    deciding = select_deciding_comparisons(comparisons)

    assert "".join(str(comparison.original) for comparison in deciding) == expected_names


@pytest.mark.parametrize(
    ("detected", "expected"), [("no-signs", "inconclusive"), ("manipulated", "manipulated")]
)
def test_an_inconclusive_comparison_never_clears_a_face(detected, expected):
    detection = Detection(
        file=SUSPECT, outcome=detected, faces=(Face(0.5, detected, None, (), (0, 1), 1, None),)
    )

    result = _combine_results(detection, Trace(file=SUSPECT), [build_comparison(not_compared=ONE_FRAME_GAP)])

    assert result.outcome == expected
    assert "no face differs" not in result.summary


def test_a_copy_is_unchanged_although_another_original_shares_part_of_it(run_ffmpeg, case_directory):
    shared, *others = (
        case_directory / "originals" / f"{name}.mp4" for name in ("cat", "admiral", "astronaut")
    )
    for name, other in zip("ab", others, strict=True):
        graph = "[0]trim=0:1.5[x];[1]trim=0:3[y];[2]trim=2:3.5,setpts=PTS-STARTPTS[z];"
        graph += "[x][y][z]concat=3,scale=320:240"
        run_ffmpeg("-i", other, "-i", shared, "-i", other, "-filter_complex", graph, f"{name}.mp4")
    forensictool.index(["a.mp4", "b.mp4"])

    [result] = forensictool.examine("a.mp4")

    assert [comparison.outcome for comparison in result.localize] == ["no-difference", "altered"]
    assert result.outcome == "no-difference"


def test_a_default_subtitle_stream_is_not_compared(run_ffmpeg, original_path):
    Path("text.srt").write_text("1\n00:00:00,500 --> 00:00:02,000\nWords that nobody said\n")
    run_ffmpeg(
        "-i", original_path, "-i", "text.srt", "-c", "copy", "-disposition:s", "default", "subtitled.mkv"
    )

    result = forensictool.localize("subtitled.mkv", original_path)

    assert (result.outcome, result.reason_code) == ("inconclusive", "subtitles-not-compared")


@pytest.mark.parametrize(("speed", "expected"), [(0.99, "inconclusive"), (1, "altered")])
def test_one_repeated_frame_is_no_edit_where_the_audio_shows_a_speed_change(
    speed, expected, run_ffmpeg, original_path
):
    write_audio(Path("speech.mka"), synthesize_speech(0, 4))
    run_ffmpeg("-i", original_path, "-i", "speech.mka", "-vf", "scale=240:180", "original.mp4")
    filters = "-vf", "setpts=PTS/0.99,fps=25", "-af", f"asetrate={round(16000 * speed)}"
    run_ffmpeg("-i", "original.mp4", *filters, "suspect.mp4")

    assert forensictool.localize("suspect.mp4", "original.mp4").outcome == expected
