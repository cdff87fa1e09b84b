"""The command line. Each command parses its arguments, makes one API call and renders the result.

What only rendering needs is imported inside the commands, so that `--help` is fast.
"""

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from forensictool.analyses import ANALYSIS_NAMES, load_analyses
from forensictool.errors import FtoolError
from forensictool.inference.environment import get_cache_variables


def build_app() -> typer.Typer:
    from forensictool.cli import analyses, evaluate, models, store, train, verify

    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # rendering help with Rich would treble the time that it takes
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_apply_global_options)
    for name, analysis in load_analyses().items():
        app.command(name, help=analysis.help)(analyses.build_command(analysis))
    app.command("verify")(verify.run_verify)
    app.command("train")(train.run_train)
    app.command("evaluate")(evaluate.run_evaluate)
    app.add_typer(store.app, name="store")
    app.add_typer(models.app, name="models")
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"ftool {version('ftool')}")
        raise typer.Exit


def _apply_global_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks and library warnings.")] = False,
) -> None:
    """Video forensics: is a face forged, which original did a clip come from, and what was changed?

    Example: ftool index originals/ && ftool examine suspect.mp4
    """
    if debug:
        import logging

        logging.basicConfig()
        logging.getLogger("forensictool").setLevel(logging.DEBUG)
    else:
        warnings.simplefilter("ignore")


def main() -> None:
    os.environ.update(get_cache_variables())
    if len(sys.argv) > 2 and sys.argv[1] in ANALYSIS_NAMES and not sys.argv[2].startswith(("-h", "--help")):
        from forensictool.execution.worker_pool import prestart_worker

        prestart_worker("forensictool.analyses.context")
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 (None if descriptor 1 is closed)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as for stderr: the encoding may lack a character
    try:
        build_app()()
    except FtoolError as error:
        from forensictool.cli.output import print_error

        print_error(error.message)
        _exit_immediately(1)
    except SystemExit as stop:
        if stop.code == 130:
            _exit_immediately(130)
        raise


def _exit_immediately(status: int) -> None:
    """A normal exit would wait for the files that other threads are analysing."""
    sys.stdout.flush()
    os._exit(status)
