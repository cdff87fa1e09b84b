import json
import shutil
import subprocess
import sys
from base64 import b64decode
from collections import Counter
from dataclasses import fields, replace
from io import BytesIO
from pathlib import Path

import av
import numpy as np
import pytest
from browser_helpers import open_offline_page
from PIL import Image
from playwright.sync_api import expect
from synthetic_case import animate_image, load_sample_image, swap_face, write_video

import forensictool
from forensictool.analyses import context, load_analyses
from forensictool.analyses.examine import ExamineJob
from forensictool.analyses.images import render_face_images
from forensictool.detection.calibration import Calibration
from forensictool.detection.saliency_maps import get_saliency_mapper
from forensictool.inference.model_file import find_model
from forensictool.reports import html

MARKUP = "<img src=x onerror=alert(1)>[red]\x1b[31m"


@pytest.fixture(scope="module")
def examined(tmp_path_factory, case_directory, run_ffmpeg, original_path):
    """A directory with `evidence/` and its `report/`. The store is deleted."""
    directory = tmp_path_factory.mktemp("examined")
    (evidence := directory / "evidence").mkdir()
    suspect = evidence / f"{MARKUP}.mp4"
    run_ffmpeg(
        "-i",
        case_directory / "suspect.mp4",
        "-t",
        "1",
        "-vf",
        "crop=400:300",
        "-metadata",
        f"title={MARKUP}",
        suspect,
    )
    forensictool.index(shutil.copy(original_path, evidence), store=directory / "store")
    results = forensictool.examine([case_directory / "unrelated.mp4", suspect], store=directory / "store")
    forensictool.write_report(results, directory / "report", case="17", note=MARKUP)
    shutil.rmtree(directory / "store")
    return directory


@pytest.fixture(scope="module")
def forged_still(tmp_path_factory):
    path = tmp_path_factory.mktemp("still") / "forged.png"
    Image.fromarray(swap_face(load_sample_image("admiral"))).save(path)
    return forensictool.detect(path)[0]


@pytest.fixture
def page(examined):
    with open_offline_page(examined / "report" / "report.html") as page:
        yield page


def test_the_page_works_offline_and_keeps_text_as_text(page):
    top, button = page.locator(".viewer .top").first, page.get_by_role("button", name="Flicker").first
    page.locator(".viewer input").first.fill("20")
    expect(top).to_have_css("clip-path", "inset(0px 80% 0px 0px)")
    button.click()
    expect(top).to_have_css("clip-path", "inset(0px 100% 0px 0px)")
    expect(top).to_have_css("clip-path", "inset(0px 0% 0px 0px)")
    button.click()
    expect(top).to_have_css("clip-path", "inset(0px 80% 0px 0px)")

    text = page.inner_text("body")
    assert page.locator(".overview .outcome").all_inner_texts() == ["altered", "not-assessable"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert r"title: <img src=x onerror=alert(1)>[red]\x1b[31m" in text
    for phrase in (
        "of the reference video's 4.0 seconds, from 0:01.",
        "Before the excerpt",
        "cropped away",
        "Key frames",
        "Error rates of the detector",
        "Error rates of the comparison",
        "called no-difference",
    ):
        assert phrase in text


@pytest.mark.parametrize("outcome", ["manipulated", "inconclusive", "no-signs"])
def test_the_estimated_mask_is_painted_only_on_a_face_that_is_called_manipulated(outcome, forged_still):
    face = replace(forged_still.faces[0], outcome=outcome)

    [(_, _, mask)] = render_face_images(context.JobContext(1), replace(forged_still, faces=(face,)))

    rgb = np.asarray(Image.open(BytesIO(b64decode(mask.data_url.partition(",")[2]))), np.int16)
    assert ((rgb[..., 0] - rgb[..., 1] > 100).mean() > 0.1) == (outcome == "manipulated")
    assert ("not a finding" in mask.label) == (outcome != "manipulated")


def test_a_face_that_scores_as_genuine_gets_no_mask_however_one_frame_looks(forged_still):
    model = find_model("detector")
    calibration = Calibration(**model.calibration)
    face, rgb = forged_still.faces[0], np.array(Image.open(forged_still.file))
    cleared = replace(face, score=calibration.compute_score(calibration.no_signs_below))

    assert get_saliency_mapper(model).compute_saliency(rgb, face, face.samples[0]).mask.max() > 0.5
    assert get_saliency_mapper(model).compute_saliency(rgb, cleared, face.samples[0]).mask.max() < 0.5


def test_verify_finds_moved_evidence_and_needs_no_store(examined, run_ftool):
    moved = (examined / "evidence").rename(examined / "elsewhere")
    try:
        unresolved = forensictool.verify(examined / "report")
        run = run_ftool("verify", examined / "report", "--inputs", moved)
    finally:
        moved.rename(examined / "evidence")

    assert (unresolved.report.holds, unresolved.evidence.holds, unresolved.findings.holds) == (
        True,
        False,
        None,
    )
    assert run.returncode == 0
    for line in ("Report: unchanged", "Evidence: unchanged", "Environment: the same", "Findings: reproduced"):
        assert line in run.stdout


def test_the_findings_are_written_even_if_the_page_cannot_be_rendered(forged_still, monkeypatch):
    monkeypatch.setattr(html, "render_page", lambda *_: 1 / 0)

    with pytest.raises(forensictool.OutputError, match=r"report\.json was written"):
        forensictool.write_report(replace(forged_still, faces=()), "report")

    assert json.loads(Path("report/report.json").read_text())["results"][0]["sha256"] == forged_still.sha256
    assert forensictool.verify("report").report.holds
    Path("report/report.html").write_text("A page that ftool did not write")
    assert forensictool.verify("report").report.holds is False


def test_writing_a_report_decodes_nothing_in_the_calling_process(forged_still):
    script = (
        "import sys, forensictool;"
        "forensictool.write_report(forensictool.detect(sys.argv[1]), 'report');"
        "print(*sorted({'av', 'cv2', 'torch'} & sys.modules.keys()))"
    )

    process = subprocess.run(
        [sys.executable, "-c", script, forged_still.file], capture_output=True, text=True
    )

    assert (process.returncode, process.stdout.strip()) == (0, "")
    assert "Processed: Grad-CAM" in Path("report/report.html").read_text()


def test_a_report_stores_each_thresholds_record_whole(examined):
    stored = json.loads((examined / "report" / "report.json").read_text())["thresholds"]

    for stage, thresholds in load_analyses()["examine"].collect_thresholds().items():
        names = thresholds if isinstance(thresholds, dict) else [field.name for field in fields(thresholds)]
        assert set(names) <= stored[stage].keys()
    assert stored["detect"].keys() >= find_model("detector").calibration.keys()


def test_examine_reports_one_edit_list_for_a_pair(examined):
    result = json.loads((examined / "report" / "report.json").read_text())["results"][1]

    [match], [comparison] = result["trace"]["matches"], result["localize"]
    assert {edit["kind"] for edit in match["edits"]} == {"trim", "crop"}
    assert (match["segments"], match["edits"]) == (comparison["segments"], comparison["edits"])


def test_examine_hashes_and_scans_each_file_once(case_directory, store_directory, original_path, monkeypatch):
    calls = Counter()
    for name in ("probe_media", "compute_checksum"):
        function = getattr(context, name)
        monkeypatch.setattr(
            context,
            name,
            lambda path, name=name, function=function: calls.update([(name, path)]) or function(path),
        )

    result = ExamineJob(case_directory / "suspect.mp4", store_directory).execute_job(thread_count=2)

    assert result.outcome == "altered"
    assert {path for _, path in calls} == {case_directory / "suspect.mp4", original_path}
    assert list(calls.values()) == [1] * 4


def test_key_frames_are_one_a_scene_and_never_blank():
    scenes = [animate_image(load_sample_image(name), 1) for name in ("admiral", "cat", "coffee")]
    write_video(Path("clip.mp4"), np.concatenate([scenes[0], 0 * scenes[0], scenes[1], scenes[2], scenes[1]]))

    [result] = forensictool.frames("clip.mp4", "out")

    assert [int(frame.time_s) for frame in result.frames] in ([0, 2, 3], [0, 3, 4])
    assert sorted(Path("out").glob("*.jpg")) == [frame.path for frame in result.frames]
    with pytest.raises(forensictool.OutputError):
        forensictool.frames("clip.mp4", "out")


def test_the_side_by_side_video_has_every_frame_in_a_format_that_browsers_play(case_directory, original_path):
    forensictool.localize(case_directory / "suspect.mp4", original_path, video="both.mp4")

    with av.open("both.mp4") as container:
        frames = list(container.decode(video=0))
        assert (container.streams.video[0].cctx.name, frames[0].format.name, len(frames)) == (
            "h264",
            "yuv420p",
            50,
        )
    suspect, _, marked = np.split(frames[25].to_ndarray(format="rgb24").astype(int), 3, 1)
    assert (marked - suspect)[240, 248, 1] < -25
    assert abs(marked - suspect)[60, 40].max() < 12
