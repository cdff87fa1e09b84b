"""Builds the command of each analysis from its API function, and handles its output and exit status."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from forensictool import progress
from forensictool.analyses import load_analyses
from forensictool.analyses.base import Analysis, Option
from forensictool.cli import options
from forensictool.records import Result

_SHARED_OPTIONS = {
    "paths": options.Inputs,
    "store": options.Store,
    "top": options.Top,
    "model": options.Model,
    "device": options.Device,
    "jobs": options.Jobs,
    "ray": options.Ray,
}


def build_command(analysis: Analysis[Any]) -> Callable[..., None]:
    """Return a Typer command with the parameters of `analysis.function`, and those of `_run_analysis`."""
    api_parameters = inspect.signature(analysis.function).parameters
    parameters = [
        _build_parameter(parameter, analysis.options.get(name))
        for name, parameter in api_parameters.items()
        if name != "on_result"
    ]
    output_parameters = list(inspect.signature(_run_analysis).parameters.values())[2:]

    def run_command(**arguments: Any) -> None:
        output_arguments = {parameter.name: arguments.pop(parameter.name) for parameter in output_parameters}

        def call_api(on_result: Callable[[Result], None]) -> None:
            given = {name: value for name, value in arguments.items() if value is not None}
            if "on_result" in api_parameters:
                given["paths"] = options.expand_standard_input(given["paths"])
                analysis.function(**given, on_result=on_result)
            else:
                on_result(analysis.function(**given))

        _run_analysis(call_api, arguments["jobs"], **output_arguments)

    parameters += output_parameters
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_parameter(parameter: inspect.Parameter, option: Option | None) -> inspect.Parameter:
    parameter = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
    if not option:
        return parameter.replace(annotation=_SHARED_OPTIONS[parameter.name])
    settings: dict[str, Any] = {"help": option.help, "show_default": option.default_text or True}
    if option.is_positional:
        # Typer would report an unreadable input as a usage error.
        info = typer.Argument(readable=False, **settings)
    else:
        flag = f"--{parameter.name.replace('_', '-')}"
        info = typer.Option(flag, metavar=option.metavar, min=option.minimum, **settings)
    default = None if parameter.default == () else parameter.default
    value_type = option.value_type | None if default is None else option.value_type
    return parameter.replace(annotation=Annotated[value_type, info], default=default)


def _run_analysis(
    call_api: Callable[[Callable[[Result], None]], None],
    jobs: int | None,
    *,
    as_json: options.Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Write one row a file, for a spreadsheet.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write report.html and report.json here.")
    ] = None,
    case: Annotated[str | None, typer.Option(metavar="TEXT", help="For the report: the case's name.")] = None,
    examiner: Annotated[str | None, typer.Option(metavar="TEXT", help="For the report: who ran it.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="For the report: anything else.")] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OUTCOMES", help="Exit with status 3 on any of these outcomes, separated by commas."
        ),
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    from forensictool.cli import output
    from forensictool.reports.messages import summarize_result

    failing_outcomes = _parse_outcomes(fail_on or [])
    if as_json and as_csv:
        raise typer.BadParameter("choose --json or --csv, not both")
    if (case or examiner or note) and not report:
        raise typer.BadParameter("--case, --examiner and --note go into a report, so give --report too")
    if report:
        from forensictool.reports.write import require_no_report, write_report

        require_no_report(report)

    results: list[Result] = []
    with output.show_progress(quiet) as display:
        printer = output.ResultPrinter(
            "json" if as_json else "csv" if as_csv else "text", defer_write_errors=bool(report)
        )

        def handle_result(result: Result) -> None:
            results.append(result)
            with display.pause_rendering():
                printer.print_result(result)

        call_api(handle_result)
        if report:
            command = ["ftool", *sys.argv[1:]]
            page = write_report(
                results, report, case=case, examiner=examiner, note=note, command=command, jobs=jobs
            )
            progress.emit_notice(f"Wrote {page}")
        printer.raise_deferred_error()
    if any(summarize_result(result).outcome in failing_outcomes for result in results):
        raise typer.Exit(3)
    if any(result.error for result in results):
        raise typer.Exit(1)


def _parse_outcomes(arguments: list[str]) -> set[str]:
    known = {outcome for analysis in load_analyses().values() for outcome in analysis.outcomes}
    requested = {outcome.strip() for argument in arguments for outcome in argument.split(",")}
    if unknown := requested - known:
        raise typer.BadParameter(
            f"{min(unknown)!r} is not one of {', '.join(sorted(known))}", param_hint="--fail-on"
        )
    return requested
