"""Runs calls sequentially, while a thread reads new calls and cancellations."""

import json
import logging
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.progress import ProgressCallback
from .messages import Job, Message

OUT_OF_MEMORY = "The engine ran out of memory. Close other programs or decimate the meshes."
# torch, SuperLU and the operating system do not raise MemoryError.
ALLOCATION_FAILURE = re.compile(
    r"out of memory|not enough memory|(can't|cannot) allocate memory|bad.alloc|malloc fails", re.I
)
EXIT_WRITE_ERROR = 74  # EX_IOERR

log = logging.getLogger(__name__)


class Cancelled(BaseException):
    """Unwinds a job from its progress callback, past any `except Exception`."""


class Server:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.commands: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self.cancelled: set[str] = set()
        self.shutdown_lock = threading.Lock()

    def start_listener(self) -> None:
        # On Windows, libraries hang on import while another thread reads descriptor 0.
        lines = os.fdopen(os.dup(0), "rb")
        _redirect_to_null(0)
        threading.Thread(target=self._read_commands, args=(lines,), daemon=True).start()

    def serve_forever(self) -> None:
        # Imported after the listener starts: it is slow, and the client may exit meanwhile.
        from . import cache, matching, transfers

        self.cache, jobs = cache.WorkerCache(), matching.JOBS | transfers.JOBS
        try:
            while True:
                command = self.commands.get()
                if "cancel" in command:
                    self.cancelled.discard(command["cancel"])
                    shutil.rmtree(self.directory / command["cancel"], ignore_errors=True)
                else:
                    job = partial(jobs[command["job"]], self.cache)
                    self.run_call(command["call"], job, command["options"])
                    if command["job"] == "warm_up":
                        self.run_while_idle(partial(matching.run_trial_match, self.cache))
        finally:
            with self.shutdown_lock:  # wait for a shutdown in progress
                pass

    def run_while_idle(self, task: Callable[[ProgressCallback], None]) -> None:
        """Run `task` until it ends, or until its first progress report after a command arrives."""

        def require_idle(*_: Any) -> None:
            if not self.commands.empty():
                raise Cancelled

        with suppress(Cancelled, Exception):  # the next call reports what is wrong
            require_idle()
            task(require_idle)

    def run_call(self, call: str, job: Job, options: dict[str, Any]) -> None:
        directory = self.directory / call

        def send_reply(**fields: Any) -> None:
            line = json.dumps(fields).encode() + b"\n"
            with _exit_on_write_error(), open(directory / "replies", "ab") as replies:
                replies.write(line)

        def report_progress(stage: str, fraction: float) -> None:
            if call in self.cancelled:
                raise Cancelled
            send_reply(stage=stage, fraction=float(fraction))

        try:
            report_progress("Reading the shapes", 0)
            with np.load(directory / "request.npz") as arrays:
                request = Message(dict(arrays), options)
            result = job(request, report_progress)
            with _exit_on_write_error():
                np.savez(directory / "result.npz", **result.arrays)
            send_reply(options=result.options)
        except Cancelled:
            pass
        except InputError as error:
            send_reply(error=str(error))
        except Exception as error:  # a failed job must not end the process
            if isinstance(error, MemoryError) or ALLOCATION_FAILURE.search(str(error)):
                return send_reply(error=OUT_OF_MEMORY)
            log.exception("A job failed")
            send_reply(
                error=f"The engine failed ({type(error).__name__}: {error}). To report this, use "
                "Copy Diagnostics in the add-on's preferences."
            )

    def _read_commands(self, lines: Iterable[bytes]) -> None:
        try:
            for line in lines:
                command = json.loads(line)
                if "cancel" in command:
                    self.cancelled.add(command["cancel"])
                self.commands.put(command)
        finally:
            self.shutdown_lock.acquire()
            _redirect_to_null(1, 2)  # Windows cannot remove the log while it is open
            for _ in range(3):  # a running job may add a file during one pass
                shutil.rmtree(self.directory, ignore_errors=True)
            os._exit(0)


@contextmanager
def _exit_on_write_error() -> Iterator[None]:
    """The exit status is the only message that needs no disk space."""
    try:
        yield
    except OSError:
        raise SystemExit(EXIT_WRITE_ERROR) from None


def _redirect_to_null(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as null:
        for descriptor in descriptors:
            os.dup2(null.fileno(), descriptor)
