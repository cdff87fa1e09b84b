import json
import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import forensictool
from forensictool.cli import build_app

app = build_app()


def list_commands(command=None, names=()):
    command = command or typer.main.get_command(app)
    yield names
    for name, child in getattr(command, "commands", {}).items():
        yield from list_commands(child, (*names, name))


@pytest.mark.parametrize("names", list(list_commands()), ids=" ".join)
def test_every_command_has_an_example_and_is_documented(names):
    assert "Example: ftool" in CliRunner().invoke(app, [*names, "--help"]).output
    assert " ".join(("ftool", *names)) in (Path(__file__).parents[1] / "docs" / "commands.md").read_text()


def test_every_public_name_resolves():
    assert all(callable(getattr(forensictool, name)) for name in forensictool.__all__)


@pytest.mark.parametrize("command", ["detect", "index", "trace", "examine"])
def test_bad_files_get_one_line_each_and_the_batch_continues(
    command, run_ftool, case_directory, store_directory
):
    Path("empty.mp4").touch()
    Path("notes.mp4").write_text("not a video\n" * 50)
    options = {"detect": [], "index": []}.get(command, ["--store", store_directory])

    run = run_ftool(
        command,
        "missing.mp4",
        "empty.mp4",
        "notes.mp4",
        case_directory / "unrelated.mp4",
        "--json",
        "-q",
        *options,
    )

    assert run.returncode == 1
    assert [record["error"] and record["error"]["code"] for record in run.records] == [
        "not-found",
        "empty",
        "not-media",
        None,
    ]
    assert [line.split(": ")[1] for line in run.stderr.splitlines()] == [
        "missing.mp4",
        "empty.mp4",
        "notes.mp4",
    ]
    assert all({"schema", "file", "sha256"} <= record.keys() for record in run.records)


def test_localize_names_the_file_that_is_missing(run_ftool, original_path):
    run = run_ftool("localize", original_path, "missing.mp4")

    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr == "error: missing.mp4: no such file. Check the path.\n"


def test_tracing_with_no_store_is_an_error_and_never_no_match(run_ftool, original_path):
    run = run_ftool("trace", original_path)

    assert (run.returncode, run.stdout) == (1, "")
    assert "ftool index" in run.stderr


def test_fail_on_outranks_a_failed_input(run_ftool, case_directory, store_directory):
    run = run_ftool(
        "trace",
        "-",
        "--store",
        store_directory,
        "--fail-on",
        "matched",
        "--json",
        stdin=f"missing.mp4\r\n{case_directory / 'suspect.mp4'}\r\n",
    )

    assert run.returncode == 3
    assert [record["outcome"] for record in run.records] == [None, "matched"]


@pytest.mark.parametrize("options", [["--bits", "100"], ["--fail-on", "fake"], ["--jobs", "0"]])
def test_wrong_usage_exits_with_2(options):
    assert CliRunner().invoke(app, ["trace", "clip.mp4", *options]).exit_code == 2


def test_a_warm_run_imports_no_torch(run_ftool, case_directory, store_directory, monkeypatch):
    arguments = (
        "examine",
        case_directory / "suspect.mp4",
        "--store",
        store_directory,
        "--json",
        "--device",
        "cpu",
    )
    run_ftool(*arguments)

    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    run = run_ftool("--debug", *arguments)

    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.records[0]["outcome"] == "altered"
    assert "onnxruntime" in imported
    assert not imported & {"torch", "timm", "huggingface_hub"}


def test_a_file_name_stays_text_in_the_terminal_and_the_report(run_ftool, case_directory, store_directory):
    name = "<img src=x>[red]\x1b[31m.mp4"
    shutil.copy(case_directory / "suspect.mp4", name)

    run = run_ftool("trace", name, "--store", store_directory, "--report", "report")

    assert r"<img src=x>[red]\x1b[31m.mp4: matched" in run.stdout
    assert "&lt;img src=x&gt;" in Path("report/report.html").read_text()
    assert "<img src=x>" not in Path("report/report.html").read_text()
    assert json.loads(Path("report/report.json").read_text())["results"][0]["file"] == name


def test_a_report_is_never_overwritten(run_ftool, original_path):
    Path("report.html").write_text("earlier")

    run = run_ftool("detect", original_path, "--report", ".")

    assert run.returncode == 1
    assert Path("report.html").read_text() == "earlier"
