from pathlib import Path
from typing import Annotated

import typer

import forensictool
from forensictool.cli import options

_ANSWERS: dict[str, dict[bool | None, str]] = {
    "report": {True: "unchanged", False: "CHANGED", None: "NOT SEALED"},
    "evidence": {True: "unchanged", False: "CHANGED OR MISSING"},
    "environment": {True: "the same", False: "differs"},
    "findings": {True: "reproduced", False: "NOT REPRODUCED"},
}


def run_verify(
    report: Annotated[Path, typer.Argument(metavar="REPORT_DIR", help="A directory that --report wrote.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Where to search for files that have moved. May be repeated."),
    ] = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Check that a report and its evidence are unchanged, and reproduce its findings.

    Example: ftool verify case/ --inputs evidence/
    """
    from forensictool.cli import output

    with output.show_progress(quiet):
        result = forensictool.verify(report, inputs=inputs or (), device=device, jobs=jobs)
    if as_json:
        output.print_json([result])
    else:
        for name, check in vars(result).items():
            output.print_line(f"{name.capitalize()}: {_ANSWERS[name].get(check.holds, 'not checked')}")
            for note in check.notes:
                output.print_line(f"  {note}")
    has_passed = result.report.holds and result.evidence.holds and result.findings.holds is not False
    raise typer.Exit(0 if has_passed else 1)
