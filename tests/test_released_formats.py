"""Each sample was written by a release of its format, and must open in every later one."""

import json
import shutil
from pathlib import Path

import pytest

import forensictool
from forensictool.analyses import load_analyses
from forensictool.inference import model_file
from forensictool.reports import schema, write
from forensictool.reports.json import to_json_value
from forensictool.retrieval.store import manifest

SAMPLES = Path(__file__).parent / "samples"
RELEASES, RELEASE_0_6 = sorted(SAMPLES.glob("release-*")), SAMPLES / "release-0.6.0"
RELEASE_0_6_KINDS = ("detector", "hasher", "localizer")
ANALYSES = load_analyses().values()
FIRST_RELEASES = {"provenance": "release-0.8.0", "cluster": "release-0.8.0"}  # of the later analyses


@pytest.mark.parametrize("version", range(1, manifest.FORMAT_VERSION + 1))
def test_a_store_of_each_format_opens(version, case_directory):
    store = shutil.copytree(SAMPLES / f"store-{version}", "store")

    assert (
        forensictool.trace(SAMPLES / "suspect.mp4", store=store)[0].matches[0].original.name == "original.mp4"
    )
    forensictool.index(case_directory / "unrelated.mp4", store=store)
    assert forensictool.check_store(store) == 2


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_store_of_each_release_opens(release, case_directory):
    store = shutil.copytree(release / "store", "store")

    [result] = forensictool.trace(release / "suspect.mp4", store=store)
    forensictool.index(case_directory / "unrelated.mp4", store=store)

    assert result.matches[0].original.name == "original.mp4"
    assert forensictool.check_store(store) == 2


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_report_of_each_release_opens_whole(release):
    report = schema.load_report(release / "report")
    result = forensictool.verify(release / "report", inputs=release)

    assert {type(result) for result in report.results} == {
        analysis.result_type for analysis in ANALYSES if FIRST_RELEASES.get(analysis.name, "") <= release.name
    }
    for stored, loaded in zip(report.document["results"], to_json_value(report.results), strict=True):
        stored.pop("analysis", None)
        assert drop_added_fields(loaded, stored) == stored
    assert (result.report.holds, result.evidence.holds) == (True, True)
    assert result.findings.holds or f"from ftool {report.header.ftool}." in result.findings.notes[0]


def test_every_report_format_has_a_sample():
    formats = {schema.load_report(release / "report").header.format for release in RELEASES}

    assert formats == set(range(1, write.FORMAT + 1))


@pytest.mark.parametrize("kind", RELEASE_0_6_KINDS)
def test_a_model_trained_by_release_0_6_gives_the_same_output(kind):
    expected = json.loads((RELEASE_0_6 / "model-outputs.json").read_text())[kind]

    model = model_file.find_model(kind, RELEASE_0_6 / f"{kind}.safetensors")

    assert compute_sample_output(model) == pytest.approx(expected, rel=0.01)


def test_the_shipped_detector_of_release_0_6_opens_as_the_self_contained_one():
    model = model_file.find_model("detector", RELEASE_0_6 / "weights" / "detector.safetensors")

    assert model == model_file.find_model("detector")


def drop_added_fields(loaded, stored):
    if isinstance(loaded, dict):
        return {name: drop_added_fields(loaded[name], stored[name]) for name in loaded if name in stored}
    if isinstance(loaded, list):
        return [drop_added_fields(*pair) for pair in zip(loaded, stored, strict=True)]
    return loaded


def test_an_unsealed_report_opens_but_does_not_pass(run_ftool):
    run = run_ftool("verify", SAMPLES / "report-1", "--inputs", SAMPLES, "--json")

    [result] = run.records
    assert [result[name]["holds"] for name in ("report", "evidence", "findings")] == [None, True, True]
    assert run.returncode == 1


@pytest.mark.parametrize("name", ["report.json", "report.html"])
def test_an_edit_to_a_format_1_report_is_detected(name):
    path = Path(shutil.copytree(RELEASE_0_6 / "report", "report"), name)
    path.write_text(path.read_text().replace("matched", "no-match"))

    assert forensictool.verify("report").report.holds is False


@pytest.mark.parametrize("version", range(1, model_file.FORMAT + 1))
@pytest.mark.parametrize("kind", model_file.KINDS)
def test_a_model_of_each_format_gives_the_same_output(version, kind):
    model = model_file.find_model(kind, SAMPLES / f"{kind}-{version}.safetensors")

    assert compute_sample_output(model) == pytest.approx(model.training["sample output"], rel=0.01)


def compute_sample_output(model):
    import torch

    from forensictool.inference import torch_backend

    module = torch_backend.load_merged_module(model)
    shape = module.build_example_input()[0].shape
    return module((torch.arange(shape.numel()) * 7 % 251).byte().view(shape)).flatten()[:2].tolist()
