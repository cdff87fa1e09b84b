"""`verify` detects every edit to a report or its evidence, and never mistakes another release for one."""

import copy
import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import forensictool
from forensictool.analyses import get_analysis
from forensictool.analyses.differences import RecordComparer
from forensictool.reports.schema import load_report
from forensictool.reports.seal import apply_seal, compute_seal, remove_seal

JSON_PATH, PAGE_PATH = Path("report/report.json"), Path("report/report.html")


@pytest.fixture
def document(original_path, store_directory):
    """The contents of report.json, for a trace of `a.mp4`."""
    shutil.copy(original_path, "a.mp4")
    forensictool.write_report(forensictool.trace("a.mp4", store=store_directory), "report")
    return json.loads(JSON_PATH.read_text())


def get_answers():
    """Report, evidence, environment and findings."""
    return [check.holds for check in vars(forensictool.verify("report")).values()]


def save_resealed(document):
    document, page = apply_seal(document, remove_seal(PAGE_PATH.read_bytes(), document["seal"]))
    JSON_PATH.write_text(json.dumps(document))
    PAGE_PATH.write_bytes(page)


def test_a_changed_page_is_told_from_changed_evidence(document):
    assert get_answers() == [True] * 4
    PAGE_PATH.write_text("no match")
    assert get_answers() == [False, True, True, True]
    Path("a.mp4").write_text("other bytes")
    assert "a.mp4 has changed." in forensictool.verify("report").evidence.notes[0]


def test_the_seal_covers_the_page(document):
    PAGE_PATH.write_bytes(page := PAGE_PATH.read_bytes().replace(b">matched<", b">no-match<"))
    JSON_PATH.write_text(json.dumps(document | {"page_sha256": hashlib.sha256(page).hexdigest()}))

    assert forensictool.verify("report").report.holds is False


@pytest.mark.parametrize(
    "changes",
    [
        {"seal": None, "page_sha256": None, "environment": None},
        {"seal": None, "page_sha256": None, "environment": None, "format": 1, "ftool": "0.1.0"},
        {"page_sha256": None},
        {"format": 1},
    ],
)
def test_a_report_with_its_seal_removed_or_downgraded_fails(changes, document, run_ftool):
    edited = {name: value for name, value in (document | changes).items() if name not in changes or value}
    JSON_PATH.write_text(json.dumps(edited))

    assert run_ftool("verify", "report").returncode == 1


def test_a_deleted_page_fails_even_if_its_checksum_is_cleared(document):
    PAGE_PATH.unlink()
    JSON_PATH.write_text(json.dumps(document | {"page_sha256": None}))

    assert forensictool.verify("report").report.holds is False


def test_a_seal_that_the_page_does_not_show_fails(document):
    document["results"][0]["matches"][0]["segments"][0]["original_s"] = [2, 3]
    document["environment"]["av"] = "1.0"
    JSON_PATH.write_text(json.dumps(document | {"seal": compute_seal(document)}))

    assert get_answers() == [False, True, False, False]


def test_edited_findings_fail_under_a_new_seal(document):
    document["results"][0]["matches"][0]["confirmed_by"] = "motion"
    save_resealed(document)

    result = forensictool.verify("report")

    assert (result.report.holds, result.findings.holds) == (True, False)
    assert document["seal"] not in result.report.notes[0]
    assert "matches[0].confirmed_by is 'motion' in the report, and 'bytes'" in result.findings.notes[0]


def test_a_removed_match_is_detected_while_the_store_is_unchanged(document):
    document["results"][0] |= {"outcome": "no-match", "matches": []}
    save_resealed(document)

    assert forensictool.verify("report").findings.holds is False


def test_findings_of_another_release_are_not_presented_as_tampering(document, run_ftool):
    document["results"][0]["matches"][0]["score"] = 0.5
    save_resealed(document | {"ftool": "0.6.9"})

    run = run_ftool("verify", "report")

    assert run.returncode == 0
    assert "run `ftool verify` from ftool 0.6.9" in run.stdout
    assert "matches[0].score is 0.5 in the report, and 1 in the rerun" in run.stdout
    assert "NOT REPRODUCED" not in run.stdout


def test_another_release_is_no_excuse_once_the_seal_fails(document):
    document["results"][0]["matches"][0]["score"] = 0.5
    JSON_PATH.write_text(json.dumps(document | {"ftool": "0.6.9"}))

    assert get_answers() == [False, True, False, False]


def test_replaced_evidence_fails_even_if_a_true_copy_exists(document):
    shutil.copy("a.mp4", "report")
    Path("a.mp4").write_text("other bytes")

    assert get_answers() == [True, False, True, True]


def test_empty_evidence_is_reported_as_changed(document):
    document["results"][0]["sha256"] = "0" * 64
    save_resealed(document)
    Path("a.mp4").write_bytes(b"")

    result = forensictool.verify("report")

    assert (result.evidence.holds, result.evidence.notes) == (False, ("a.mp4 has changed.",))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"distance_bits"', '"bits"'),
        ('"identical": true', '"identical": "maybe"'),
        ('"outcome": "matched"', '"outcome": "no-match", "outcome": "matched"'),
    ],
)
def test_a_corrupt_report_is_an_error(old, new, document):
    JSON_PATH.write_text(JSON_PATH.read_text().replace(old, new))

    with pytest.raises(forensictool.ReportError, match="corrupt"):
        forensictool.verify("report")


@pytest.mark.skipif(os.name != "posix", reason="needs undecodable bytes in a file name")
def test_a_report_of_every_analysis_verifies(case_directory, original_path):
    name = shutil.copy(case_directory / "suspect.mp4", os.fsdecode(b"\xff.mp4"))
    results = [
        *forensictool.index([original_path, "missing.mp4"]),
        *forensictool.frames(name, "frames"),
        *forensictool.detect(case_directory / "unrelated.mp4", frames=2),
        forensictool.localize(name),
    ]
    forensictool.write_report(results, "report")

    assert get_answers() == [True] * 4


def list_leaf_paths(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from list_leaf_paths(item, (*path, key))
    elif value is not None:
        yield path


def edit_leaf(document, path):
    """Return a copy with the value at `path` moved beyond any tolerance."""
    parent = edited = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    value = parent[path[-1]]
    if isinstance(value, bool):
        parent[path[-1]] = not value
    elif isinstance(value, str):
        other_choices = {"altered": "inconclusive", "face": "other", "motion": "appearance"}
        parent[path[-1]] = other_choices.get(value, f"{value} edited")
    else:
        parent[path[-1]] = value + 100
    return edited


def test_an_edit_to_any_value_of_an_examination_is_detected(case_directory, store_directory):
    [result] = forensictool.examine(case_directory / "suspect.mp4", store=store_directory)
    forensictool.write_report(replace(result, method=None), "report")
    document = json.loads(JSON_PATH.read_text())
    comparer = RecordComparer(fps=25, has_recorded_store=True)
    paths = [
        path
        for path in list_leaf_paths(document["results"], ("results",))
        if not {"file", "original", "view"} & set(path)  # files may move, and a view is an illustration
    ]

    def is_detected(edited):
        JSON_PATH.write_text(json.dumps(edited))
        try:
            [recorded] = load_report(JSON_PATH.parent).results
        except forensictool.ReportError:
            return True
        return any(get_analysis(result).compare_results(recorded, result, comparer))

    assert not is_detected(document)
    assert {"summary", "faces", "confirmed_by", "edits", "regions"} <= {key for path in paths for key in path}
    assert [path for path in paths if not is_detected(edit_leaf(document, path))] == []
