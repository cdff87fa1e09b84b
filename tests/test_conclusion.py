"""What an examination says first, from given records, and the outputs of a nightly run."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from browser_helpers import open_offline_page
from playwright.sync_api import expect

import forensictool
from forensictool.analyses.examine import _combine_results
from forensictool.files import compute_sha256
from forensictool.inference.model_file import find_model
from forensictool.records import (
    Audio,
    AudioMatch,
    AudioSegment,
    Box,
    Detection,
    Edit,
    Face,
    FaceSample,
    Fingerprint,
    Localization,
    Media,
    Method,
    Region,
    Rejected,
    Segment,
    Speech,
    Trace,
    View,
)
from forensictool.records.provenance import Provenance
from forensictool.reports.csv import format_header, format_row
from forensictool.reports.methods import list_error_rate_tables

SUSPECT, MEDIA = Path("suspect.mp4"), Media("mov,mp4", "h264", (640, 360), 20.0, 500, True, {}, False)
MARKUP = "<img src=x onerror=alert(1)>"
CUT = Edit("cut", suspect_s=(3, 3), original_s=(3, 6), suspect_frames=(75, 75), original_frames=(75, 149))
QUOTE = Speech("removed", (3, 3), (3, 6), "That is what my opponent wants.")


def build_region(kind, span_s):
    return Region(kind, span_s, Box(20, 300, 30, 30), (0, 0), View(0, 0, ()))


def build_examination(outcome=None, detected="inconclusive", credentials=None, **findings):
    """With no `outcome` of the comparison, no original matches."""
    face = Face(0.5, detected, None, (FaceSample(0, Box(0, 0, 99, 99), 0.5, 0),), (0, 1), 1, None)
    detection = Detection(file=SUSPECT, media=MEDIA, outcome=detected, reason="It is small.", faces=(face,))
    detection = replace(detection, sampled_frames=(0,), sampled_every_s=20)
    comparison = Localization(
        file=SUSPECT,
        media=MEDIA,
        original=Path("archive/a.mp4"),
        original_media=MEDIA,
        outcome=outcome,
        segments=(Segment((0, 20), (0, 20), (0, 499), (0, 499)),),
        compared_fraction=1,
        **findings,
    )
    return _combine_results(detection, Trace(file=SUSPECT), [comparison] if outcome else [], credentials)


def test_a_cut_leads_and_three_captions_are_one_finding():
    captions = tuple(build_region("overlay", span_s) for span_s in ((0, 2), (1, 2.5), (8, 9)))

    result = build_examination("altered", regions=captions, edits=(CUT,), speech=(QUOTE,))

    assert result.summary == (
        "3.0 seconds were removed at 0:03. "
        "The removed words were: “That is what my opponent wants.” (machine transcript)."
    )
    assert result.findings[0] == "Text or graphics were added from 0:00 to 0:02.5 and from 0:08 to 0:09."
    assert "detector" not in " ".join([*result.findings, *result.caveats])


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (
            {"regions": (build_region("other", (0, 20)),)},
            "A small area at the bottom left of the picture differs from the reference video throughout.",
        ),
        (
            {"regions": (build_region("face", (1, 4)),), "edits": (CUT,)},
            "A face differs from the reference video from 0:01 to 0:04.",
        ),
        (
            {
                "audio": Audio("differs", ((1, 2),)),
                "speech": (Speech("replaced", (1, 2), (1, 2), "no", "yes"),),
            },
            "The audio differs from the reference video from 0:01 to 0:02. "
            "The words “no” became “yes” (machine transcript).",
        ),
        (
            {"edits": (CUT, replace(CUT, suspect_s=(65.5, 65.5), original_s=(68.5, 68.7)))},
            "3.2 seconds were removed in 2 cuts, at 0:03 and 1:05.5.",
        ),
        (
            {"regions": (replace(build_region("other", (0, 20)), box=Box(0, 0, 640, 360)),)},
            "The whole picture differs from the reference video throughout.",
        ),
        (
            {"edits": (Edit("mirror"), Edit("speed", factor=0.75))},
            "It plays at 75% of the reference video's speed throughout.",
        ),
    ],
)
def test_the_conclusion_states_the_most_serious_finding(findings, expected):
    assert build_examination("altered", **findings).summary == expected


def test_an_edit_without_a_sentence_is_never_stated_as_no_difference():
    result = build_examination("altered", edits=(Edit("crop", suspect_s=(1, 2)),))

    assert result.summary == "It differs from a.mp4."


def test_a_clean_repost_is_not_doubted_by_an_inconclusive_detector():
    result = build_examination("no-difference", audio=Audio("same"), edits=(Edit("mirror"),))

    assert result.summary == "No difference from a.mp4 was found in the picture or the audio."
    assert "The whole picture was mirrored, as is common in a repost." in result.findings


def test_speech_from_other_footage_leads_when_no_footage_matches():
    music = AudioMatch(Path("song.mp4"), "1", (AudioSegment((0, 20), (0, 20), False),))
    speech = AudioMatch(Path("talk.mp4"), "2", (AudioSegment((2, 9), (62, 69), True),))
    traced = Trace(file=SUSPECT, outcome="no-match", audio_matches=(music, speech))

    result = _combine_results(build_examination().detect, traced, [])

    assert result.summary.startswith("Its speech from 0:02 to 0:09 is also in talk.mp4, at 1:02, under other")
    assert ["song.mp4" in text for text in result.findings] == [True]


def test_a_detector_that_contradicts_the_comparison_leads_with_both_stated():
    result = build_examination("no-difference", "manipulated")

    assert result.summary.startswith("The detector finds signs of a forged face")
    assert result.findings[0].startswith("No difference from a.mp4")
    assert "disagree" in result.caveats[0]


@pytest.mark.parametrize(
    ("trust", "compared", "expected"),
    [
        ("trusted", None, "generated"),
        ("trusted", "no-difference", "generated"),
        ("untrusted", None, "inconclusive"),
        ("invalid", "no-difference", "no-difference"),
    ],
)
def test_a_declaration_leads_but_only_a_trusted_one_sets_the_outcome(trust, compared, expected):
    credentials = Provenance(file=SUSPECT, outcome=trust, declares_generated=True, signer="Maker")

    result = build_examination(compared, credentials=credentials)

    assert result.outcome == expected
    assert result.summary.startswith("Its Content Credentials declare that it was generated by AI.")
    assert ("is trusted" in result.summary) == (trust == "trusted")


def test_the_csv_and_json_hold_the_edits_times_audio_and_provenance():
    credentials = Provenance(file=SUSPECT, outcome="untrusted", declares_generated=True)
    findings = {"edits": (CUT,), "speech": (replace(QUOTE, original_text="=1+1"),), "audio": Audio("same")}
    result = build_examination("altered", credentials=credentials, **findings)

    [row] = csv.DictReader([format_header(), format_row(result)])

    names = "outcome", "edits", "times", "audio", "original_words", "provenance", "declares_generated"
    expected = ["altered", "cut at 0:03.00", "0:03.00", "same", "'=1+1", "untrusted", "true"]
    assert [row[name] for name in names] == expected
    assert json.loads(result.to_json()) == result.to_dict()
    assert result.to_dict()["localize"][0]["speech"][0]["original_s"] == [3, 6]


def test_a_nightly_run_skips_what_was_examined_and_records_each_skipped_file(run_ftool):
    Path("inbox").mkdir()
    Path("inbox/renamed.mp4").write_text("the bytes of an examined video")
    Path("inbox/failed.mp4").write_text("not a video")
    Path("inbox/notes.txt").write_text("not a video either")
    examined = replace(build_examination(), sha256=compute_sha256(Path("inbox/renamed.mp4")))
    failed = examined.to_dict() | {
        "sha256": compute_sha256(Path("inbox/failed.mp4")),
        "error": {"code": "stalled"},
    }
    Path("monday.jsonl").write_text(f'{examined.to_json()}\n{json.dumps(failed)}\n{{"schema": 1, "fi')

    run = run_ftool("examine", "inbox", "--skip-examined", "monday.jsonl", "--json", "--report", "tuesday")
    [again] = forensictool.examine("inbox/renamed.mp4", skip_examined="tuesday")

    assert [(record["file"], record["skipped"] and record["skipped"]["code"]) for record in run.records] == [
        ("inbox/failed.mp4", None),
        ("inbox/renamed.mp4", "already-examined"),
        ("inbox/notes.txt", "not-media"),
    ]
    assert again.skipped.message.endswith("as suspect.mp4. Its outcome: inconclusive.")
    assert again.to_dict() == run.records[1]
    verification = forensictool.verify("tuesday")
    assert (verification.report.holds, verification.evidence.holds) == (True, True)
    assert verification.findings.holds is not False


@pytest.mark.parametrize(("name", "code"), [("missing.jsonl", "no-report"), ("rows.csv", "bad-report")])
def test_an_unusable_earlier_run_is_an_error(name, code):
    Path("rows.csv").write_text("file,outcome\n")

    with pytest.raises(forensictool.ReportError, match=name) as raised:
        forensictool.examine("clip.mp4", skip_examined=name)

    assert raised.value.code == code


def test_the_overview_sorts_and_filters_and_hides_unrelated_paths():
    credentials = Provenance(file=SUSPECT, outcome="trusted", declares_generated=True, signer=MARKUP)
    unrelated = Trace(file=SUSPECT, nearest=(Rejected(Path("/archive/informant.mp4"), "0", 99, "No."),))
    results = [
        replace(build_examination(detected="no-signs"), file=Path("b.mp4"), trace=unrelated),
        replace(build_examination(credentials=credentials), file=Path("a.mp4")),
        replace(build_examination("altered", edits=(CUT,)), file=Path("c.mp4")),
    ]

    with open_offline_page(path := forensictool.write_report(results, "report")) as page:
        names = page.locator(".overview tr:visible a")
        expect(names).to_have_text(["c.mp4", "a.mp4", "b.mp4"])
        for expected in (["a.mp4", "b.mp4", "c.mp4"], ["c.mp4", "b.mp4", "a.mp4"]):
            page.get_by_role("button", name="File").click()
            expect(names).to_have_text(expected)
        page.get_by_label("Filter by text").fill("REMOVED")
        expect(names).to_have_text(["c.mp4"])
        page.get_by_label("Filter by text").fill("")
        page.get_by_label("Filter by outcome").select_option("generated")
        expect(names).to_have_text(["a.mp4"])
        expect(page.locator(".conclusion").nth(1)).to_contain_text(MARKUP)
    assert "informant" not in path.read_text()


def test_a_search_has_its_error_rates():
    hasher = find_model("hasher")
    method = Method("trace", {}, {"hasher": Fingerprint(hasher.path, hasher.sha256)}, "cpu")

    [table] = list_error_rate_tables([Trace(file=SUSPECT, outcome="no-match", method=method)])

    assert (table.title, len(table.rates)) == ("Error rates of the search", 4)
