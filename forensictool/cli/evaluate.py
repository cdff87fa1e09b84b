from pathlib import Path
from typing import Annotated, Literal, cast, get_args

import typer

import forensictool
from forensictool.cli import options


def run_evaluate(
    task: Annotated[
        Literal["detect", "generated", "trace", "localize"], typer.Argument(help="The command to measure.")
    ],
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Data sets or label CSVs.")],
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        typer.Option(help="The rows to use.", show_default="test if there is one, else all"),
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For detect: draw ROC curves and a t-SNE here.")
    ] = None,
    save_model: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For detect: copy the model here, with these error rates for reports."
        ),
    ] = None,
    copies: Annotated[
        int, typer.Option(min=0, metavar="N", help="For trace and localize: copies of each seeded edit.")
    ] = 10,
    bits: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", help="For trace: a code length to try. May be repeated.", show_default="512"
        ),
    ] = None,
    pairs: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="For trace and localize: random pairs of each class.",
            show_default="5 times --copies",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="For trace and localize: the seed of the random pairs.")
    ] = 0,
    keep: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For trace and localize: keep the random pairs here, and reuse them."
        ),
    ] = None,
    model: options.Model = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Measure detect, its test for generated video, trace or localize on labelled data.

    Example: ftool evaluate detect labels.csv
    """
    from forensictool.cli import output
    from forensictool.records import Bits

    code_lengths = cast(list[Bits], bits or [512])
    if not set(code_lengths) <= set(get_args(Bits.__value__)):
        raise typer.BadParameter("it must be 64, 128, 256, 512 or 1024", param_hint="--bits")
    with output.show_progress(quiet):
        evaluation = forensictool.evaluate(
            task,
            data,
            split=split,
            plots=plots,
            save_model=save_model,
            copies=copies,
            bits=code_lengths,
            pairs=pairs,
            seed=seed,
            keep=keep,
            model=model,
            device=device,
            jobs=jobs,
        )
    rows = [
        (
            figure.data,
            figure.name,
            f"{figure.value:.3f}",
            "{:.3f}–{:.3f}".format(*figure.interval) if figure.interval else "",
            figure.files,
        )
        for figure in evaluation.figures
    ]
    if as_json:
        output.print_json(evaluation.figures)
    else:
        output.print_table(("Data", "Figure", "Value", "95% interval", "Files"), rows)
    failures = {result.error.message: None for result in evaluation.results if result.error}
    for message in failures:
        output.print_error(message)
    raise typer.Exit(int(bool(failures)))
