"""A worker's main loop: `python -m forensictool.execution.worker_process [MODULE_TO_PRELOAD...]`.

It reads requests from standard input and writes messages to standard output.
"""

import itertools
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from forensictool import progress
from forensictool.errors import FtoolError, InputError
from forensictool.execution import protocol
from forensictool.inference.devices import has_cuda_fault
from forensictool.media import watchdog

_HEARTBEAT_INTERVAL_S = 0.5


class _ParentConnection(progress.Listener):
    def __init__(self) -> None:
        # Redirect descriptor 1, so that what a library prints cannot corrupt the message stream.
        self._stream = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._task_ids = itertools.count()

    def send_message(self, message: protocol.Message) -> None:
        """Exits the process if the parent has closed the pipe."""
        data = pickle.dumps(message)
        try:
            with self._lock:
                self._stream.write(data)
                self._stream.flush()
        except OSError:
            os._exit(0)

    def show_notice(self, text: str) -> None:
        self.send_message(protocol.Notice(text))

    @contextmanager
    def show_task(self, description: str, total: float | None) -> Iterator[progress.Advance]:
        task_id = next(self._task_ids)
        self.send_message(protocol.TaskStarted(task_id, description, total))
        try:
            yield lambda amount: self.send_message(protocol.TaskAdvanced(task_id, amount))
        finally:
            self.send_message(protocol.TaskEnded(task_id))


def _send_heartbeats(parent: _ParentConnection, is_busy: threading.Event) -> None:
    """Send none while one decoder call is blocked, so that the parent's timeout expires."""
    calls: set[object] = set()
    while is_busy.wait():
        time.sleep(_HEARTBEAT_INTERVAL_S)
        previous_calls, calls = calls, watchdog.get_active_calls()
        if not previous_calls & calls:
            parent.send_message(protocol.Heartbeat())


def _handle_request(request: protocol.Request) -> object:
    """Return the job's result, or the `FtoolError` that the parent should raise."""
    os.chdir(request.working_directory)
    for name in [name for name in os.environ if name.startswith(protocol.FORWARDED_VARIABLE_PREFIXES)]:
        del os.environ[name]
    os.environ.update(request.variables)
    path = request.job.path
    try:
        return request.job.execute_job(request.thread_count)
    except FtoolError as error:
        return error
    except MemoryError:
        return InputError("too-large", f"{path}: out of memory. Lower --jobs, or analyse a smaller copy.")
    except Exception as error:
        traceback.print_exc()
        if has_cuda_fault():
            cause = str(error).partition("\n")[0]
            return InputError(
                "gpu-fault",
                f"{path}: the GPU failed on this file ({cause}). Run it again, or use --device cpu.",
            )
        return InputError(
            "internal",
            f"{path}: ftool failed on this file ({error!r}). Run it with --debug and report what it prints.",
        )
    finally:
        os.chdir(request.working_directory.anchor)  # Windows cannot delete a process's working directory


def serve_requests(preloaded_modules: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    parent, is_busy = _ParentConnection(), threading.Event()
    threading.Thread(target=_send_heartbeats, args=(parent, is_busy), daemon=True).start()
    for module in preloaded_modules:
        with suppress(ImportError):  # the first job imports it again, and reports the error
            import_module(module)
    with progress.attach_listener(parent), suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            is_busy.set()
            result = _handle_request(request)
            is_busy.clear()
            parent.send_message(protocol.JobEnded(result, is_worker_reusable=not has_cuda_fault()))
    os._exit(0)


if __name__ == "__main__":
    serve_requests(sys.argv[1:])
