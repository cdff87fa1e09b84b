"""What the parent process and a worker send each other, pickled, over the worker's pipes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

FORWARDED_VARIABLE_PREFIXES = ("FTOOL_", "HF_")


class Executable[R](Protocol):
    """A picklable, frozen dataclass that describes work on one file."""

    @property
    def path(self) -> Path: ...

    def execute_job(self, thread_count: int) -> R: ...


class Executor(Protocol):
    def submit_job[R](self, job: Executable[R]) -> R:
        """Block until `job` ends. Return its result, or raise its `FtoolError`. Thread-safe."""


@dataclass(frozen=True)
class Request:
    """A worker outlives an API call, so each request carries the caller's current state."""

    job: Executable[object]
    thread_count: int
    working_directory: Path
    variables: dict[str, str]


@dataclass(frozen=True)
class Heartbeat:
    pass


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class TaskStarted:
    task_id: int
    description: str
    total: float | None


@dataclass(frozen=True)
class TaskAdvanced:
    task_id: int
    amount: float


@dataclass(frozen=True)
class TaskEnded:
    task_id: int


@dataclass(frozen=True)
class JobEnded:
    result: object  # the job's return value, or its exception
    is_worker_reusable: bool


type Message = Heartbeat | Notice | TaskStarted | TaskAdvanced | TaskEnded | JobEnded
