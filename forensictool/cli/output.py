"""Prints results to standard output, and progress, notices and errors to standard error."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Literal

from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn

from forensictool import progress
from forensictool.errors import OutputError
from forensictool.records import Result
from forensictool.reports import csv, terminal
from forensictool.reports.json import to_json
from forensictool.reports.messages import summarize_result

_CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL)  # Windows reports EINVAL


class _ResultConsole(Console):
    def on_broken_pipe(self) -> None:
        raise  # Rich would exit; the caller decides


class _MessageConsole(Console):
    def on_broken_pipe(self) -> None:
        _discard_output(sys.stderr)  # Rich would exit


_results = _ResultConsole()
_messages = _MessageConsole(stderr=True)


def print_line(line: object) -> None:
    _results.print(terminal.to_text(line), soft_wrap=True)


def print_error(message: str) -> None:
    _messages.print(terminal.to_text(f"error: {message}", "red"), soft_wrap=True)


def print_warning(message: str) -> None:
    _messages.print(terminal.to_text(f"warning: {message}", "yellow"), soft_wrap=True)


def print_json(records: Iterable[object]) -> None:
    for record in records:
        print(to_json(record), flush=True)


def print_table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    _results.print(terminal.render_table(headers, rows))


class ResultPrinter:
    """With `defer_write_errors`, a failed standard output does not stop the run before its report."""

    def __init__(self, output_format: Literal["json", "csv", "text"], defer_write_errors: bool) -> None:
        self._output_format, self._defer_write_errors = output_format, defer_write_errors
        self._csv_header = csv.format_header()  # emptied once it is printed
        self._write_error: OSError | None = None

    def print_result(self, result: Result) -> None:
        try:
            self._write_result(result)
        except OSError as error:
            _discard_output(sys.stdout)
            self._write_error = error
            if not self._defer_write_errors:
                self.raise_deferred_error()
                raise SystemExit(1) from error
        if result.error:
            print_error(result.error.message)
        for warning in result.warnings:
            print_warning(f"{result.file}: {warning}")

    def raise_deferred_error(self) -> None:
        """A closed pipe is no error: its reader wanted no more."""
        if (error := self._write_error) and error.errno not in _CLOSED_PIPE_ERRNOS:
            raise OutputError(
                "unwritable", f"Standard output cannot be written ({error.strerror}). Redirect it elsewhere."
            ) from error

    def _write_result(self, result: Result) -> None:
        if self._output_format == "json":
            print_json([result])
        elif self._output_format == "csv":
            sys.stdout.buffer.write((self._csv_header + csv.format_row(result)).encode())
            sys.stdout.buffer.flush()
            self._csv_header = ""
        elif (summary := summarize_result(result)).outcome != "error":
            _results.print(terminal.render_heading(result.file, summary), soft_wrap=True)
            _results.print(terminal.render_body(summary))


def _discard_output(stream: IO[str]) -> None:
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


class ProgressDisplay(progress.Listener):
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._printed_notices: set[str] = set()  # several workers may send the same one
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            *Progress.get_default_columns()[1:],
            TimeElapsedColumn(),
            console=_messages,
            transient=True,
            redirect_stdout=False,
            disable=quiet or not _messages.is_terminal,
        )

    def show_notice(self, text: str) -> None:
        if not self._quiet and text not in self._printed_notices:
            self._printed_notices.add(text)
            _messages.print(terminal.to_text(text, "dim"), soft_wrap=True)

    @contextmanager
    def show_task(self, description: str, total: float | None) -> Iterator[progress.Advance]:
        task_id = self.bars.add_task(terminal.to_text(description).plain, total=total)
        try:
            yield lambda amount: self.bars.advance(task_id, amount)
        finally:
            self.bars.remove_task(task_id)

    @contextmanager
    def pause_rendering(self) -> Iterator[None]:
        self.bars.stop()
        yield
        self.bars.start()


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[ProgressDisplay]:
    display = ProgressDisplay(quiet)
    with progress.attach_listener(display), display.bars:
        yield display
