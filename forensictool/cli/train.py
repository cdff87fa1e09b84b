from pathlib import Path
from typing import Annotated, Literal

import typer

import forensictool
from forensictool.cli import options


def run_train(
    kind: Annotated[
        Literal["detector", "generated", "hasher", "localizer", "verifier"],
        typer.Argument(help="The model to train."),
    ],
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA...", help="Data sets, directories of genuine footage or label CSVs."),
    ],
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_FILE",
            help="A shipped recipe or a TOML file.",
            show_default="that of the shipped model",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the weights, card and checkpoint go.")
    ] = Path("ftool-models"),
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Training steps; for the verifier, generated suspects.",
            show_default="the recipe's",
        ),
    ] = None,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
) -> None:
    """Train a network on your own data. A stopped run resumes when it is started again.

    Example: ftool train hasher archive/ --out my-models/
    """
    from forensictool.cli import output

    with output.show_progress(quiet):
        model = forensictool.train(kind, data, recipe=recipe, out=out, steps=steps, device=device)
    metrics = ((name, f"{value:.4g}") for name, value in model.validation.items())
    output.print_table(("Validation", "Value"), metrics)
    setting = {"verifier": "FTOOL_VERIFIER", "generated": "detect --generated-model"}.get(kind, "--model")
    output.print_line(f"Wrote {model.weights} and {model.card}. Use it with {setting}.")
