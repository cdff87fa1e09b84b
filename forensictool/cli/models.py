from pathlib import Path
from typing import Annotated

import typer

import forensictool
from forensictool.cli import options

app = typer.Typer(
    no_args_is_help=True, help="List the models, or download their weights.\n\nExample: ftool models list"
)


@app.command("list")
def run_list(as_json: options.Json = False) -> None:
    """List the shipped models, and whether each can run with no network.

    Example: ftool models list
    """
    from forensictool.cli import output

    models = forensictool.list_models()
    rows = [
        (
            model.name,
            model.sha256[:12],
            "yes" if model.ready else "no: run `ftool models fetch`",
            model.encoder or "",
        )
        for model in models
    ]
    if as_json:
        output.print_json(models)
    else:
        output.print_table(("Model", "SHA-256", "Ready", "Download"), rows)


@app.command("fetch")
def run_fetch(
    to: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A directory to carry to an offline machine.",
            show_default="the model directory",
        ),
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Download the encoder, the speech model and the C2PA trust lists. Offline, set FTOOL_MODELS to a copy.

    Example: ftool models fetch --to /media/usb/ftool-models
    """
    from forensictool.cli import output

    warnings: list[str] = []
    with output.show_progress(quiet):
        fetched = forensictool.fetch_models(to, on_warning=warnings.append)
    for path in fetched:
        output.print_line(path)
    for warning in warnings:
        output.print_warning(warning)
