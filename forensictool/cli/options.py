"""Arguments and options that several commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

# Typer would reject an unreadable file as wrong usage, and the rest of the batch with it.
Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...",
        readable=False,
        help="Videos, images or directories. - reads paths from standard input.",
    ),
]
Store = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="The store of originals.", show_default="$FTOOL_STORE, else ./ftool-index"
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME_OR_FILE", help="A model written by `ftool train`.", show_default="the shipped one"
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON object a line.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where the networks run.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Threads to use.", show_default="one a core")
]
Top = Annotated[
    int, typer.Option(min=1, metavar="N", help="The maximum number of originals to list for a file.")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or notices.")]


def expand_standard_input(paths: list[Path]) -> list[Path]:
    """Replace `-` with the paths on standard input, one a line."""

    def read_paths() -> list[Path]:
        return [
            Path(os.fsdecode(line))
            for line in sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf").splitlines()
            if line.strip()
        ]

    inputs = [path for argument in paths for path in (read_paths() if str(argument) == "-" else [argument])]
    if not inputs:
        raise typer.BadParameter("standard input listed no paths")
    return inputs
