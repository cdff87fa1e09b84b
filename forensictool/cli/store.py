from pathlib import Path
from typing import Annotated

import typer

import forensictool
from forensictool.cli import options
from forensictool.formatting import format_timestamp

app = typer.Typer(no_args_is_help=True, help="Manage a store of originals.\n\nExample: ftool store list")


@app.command("list")
def list_store(store: options.Store = None, as_json: options.Json = False) -> None:
    """List the indexed originals.

    Example: ftool store list --store archive-index/
    """
    from forensictool.cli import output

    originals = forensictool.list_store(store)
    rows = [
        (
            path,
            format_timestamp(original.duration_s),
            original.sha256[:12],
            "yes" if original.present else "no",
        )
        for original in originals
        for path in original.paths
    ]
    if as_json:
        output.print_json(originals)
    else:
        output.print_table(("Original", "Length", "SHA-256", "Present"), rows)


@app.command("remove")
def remove_originals(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", readable=False, help="Indexed files, or directories of them."),
    ],
    store: options.Store = None,
) -> None:
    """Remove originals and erase their stored data. The video files are not modified.

    Example: ftool store remove originals/old.mp4
    """
    from forensictool.cli import output

    removed = forensictool.remove_from_store(paths, store)
    for path in removed:
        output.print_line(f"{path}: removed")
    unknown_paths = [
        argument for argument in paths if not any(path.is_relative_to(argument.resolve()) for path in removed)
    ]
    for argument in unknown_paths:
        output.print_error(f"{argument}: it is not in the store. See `ftool store list`.")
    raise typer.Exit(int(bool(unknown_paths)))


@app.command("check")
def check_store(store: options.Store = None) -> None:
    """Check every byte of the store against its checksums, and list orphaned data.

    Example: ftool store check
    """
    from forensictool.cli import output

    original_count = forensictool.check_store(
        store, on_orphan=lambda orphan: output.print_line(orphan.description)
    )
    output.print_line(f"The store is intact. Originals: {original_count}.")


@app.command("merge")
def merge_stores(
    others: Annotated[list[Path], typer.Argument(metavar="STORE...", help="Stores to copy from.")],
    store: options.Store = None,
    quiet: options.Quiet = False,
) -> None:
    """Copy the originals of other stores into this one.

    Example: ftool store merge desk-a/ desk-b/ --store newsroom/
    """
    from forensictool.cli import output

    with output.show_progress(quiet):
        added_count = forensictool.merge_into_store(others, store)
    output.print_line(f"Originals added: {added_count}.")


@app.command("relocate")
def relocate_originals(
    old: Annotated[Path, typer.Argument(readable=False, help="The directory that the originals were in.")],
    new: Annotated[Path, typer.Argument(help="Where they are now.")],
    store: options.Store = None,
) -> None:
    """Record that originals have moved, without reading them again.

    Example: ftool store relocate /mnt/old-drive /mnt/archive
    """
    from forensictool.cli import output

    output.print_line(f"Files relocated: {len(forensictool.relocate_in_store(old, new, store))}.")
