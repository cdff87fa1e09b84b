"""Failures that a user can act on. Each message names the file, the cause and the remedy."""


class FtoolError(Exception):
    """Base of every expected failure. `code` is stable, for scripts."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InputError(FtoolError):
    """One input cannot be analysed. A batch records this and continues."""


class StoreError(FtoolError):
    """The store is missing, corrupt or cannot be written."""


class ModelError(FtoolError):
    """A model cannot be found, fetched or run."""


class DataError(FtoolError):
    """Training data, a label file or a recipe is invalid."""


class OutputError(FtoolError):
    """A result cannot be written where it was asked for."""


class ClusterError(FtoolError):
    """A Ray cluster cannot be used."""


class ReportError(FtoolError):
    """A report cannot be read."""
