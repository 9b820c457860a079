"""The engine's worker process and calls to it. `engine.worker` documents the protocol."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from ..errors import OperatorError
from ..scene.meshes import Surface
from .interpreter import Interpreter, kill_process, read_log_tail
from .scheduler import Task, run_time_slice

CANCEL_TIMEOUT = 10.0  # seconds after which a worker that runs a cancelled call is unresponsive
CHUNK_BYTES = 16_000_000
EXIT_WRITE_ERROR = 74  # see `engine.worker`
WRITE_ERROR = (
    "Cannot write to the temporary directory ({reason}). Free some disk space, or start Blender "
    "with the environment variable TMPDIR set to a writable directory."
)


@dataclass
class Request:
    """The name of an engine job, and its input."""

    job: str
    arrays: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    state: Any = None  # not sent, but passed on to the result; undo invalidates bpy data in it

    def add_surface(self, role: str, surface: Surface) -> None:
        for name in ("vertices", "corners", "sizes"):
            self.arrays[f"{role}.{name}"] = getattr(surface, name)
        if counts := surface.part_counts:
            self.arrays[f"{role}.parts"] = np.arange(len(counts), dtype=np.int32).repeat(counts)
        self.options[f"{role}.name"] = surface.name


@dataclass
class Result:
    arrays: dict[str, Any]
    options: dict[str, Any]
    state: Any = None  # the request's


class Worker:
    """A worker process, and the temporary directory through which it exchanges arrays."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        with _translate_write_errors():
            self.directory = Path(tempfile.mkdtemp(prefix="nfm-shape-match-"))
        self.cancel_times: dict[Path, float] = {}  # by call directory, until the worker deletes it
        self._log_path = self.directory / "log"
        self._final_log: list[str] = []
        arguments = ["-m", "engine.worker", str(self.directory)]
        try:
            with _translate_write_errors():
                self._log_path.touch()
            self.process = interpreter.start(arguments, self._log_path)
        except OperatorError:
            shutil.rmtree(self.directory, ignore_errors=True)
            raise

    def is_responsive(self) -> bool:
        self.cancel_times = {path: at for path, at in self.cancel_times.items() if path.exists()}
        timed_out = any(time.monotonic() - at > CANCEL_TIMEOUT for at in self.cancel_times.values())
        return self.process.poll() is None and self.directory.exists() and not timed_out

    def send_message(self, **message: Any) -> None:
        with suppress(OSError, ValueError):  # `Call.poll` reports a terminated worker
            assert self.process.stdin
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()

    def read_log(self) -> list[str]:
        """Return the tail of the worker's output, also after `stop`."""
        return read_log_tail(self._log_path) or self._final_log

    def stop(self) -> None:
        kill_process(self.process)
        self._final_log = self.read_log()
        shutil.rmtree(self.directory, ignore_errors=True)

    def describe_exit(self) -> str:
        lines = self.read_log()
        if self.process.returncode == EXIT_WRITE_ERROR:
            return WRITE_ERROR.format(reason="it is full or read-only")
        if self.process.returncode == 1 and lines:
            return f"The engine stopped ({lines[-1]}). Check the add-on's preferences."
        return (
            "The engine was stopped, possibly because memory ran out. Try again; if it recurs, "
            "close other programs or decimate the meshes."
        )


class Call:
    """An asynchronous call to a worker. It starts on construction."""

    def __init__(self, worker: Worker, request: Request) -> None:
        self.worker, self._state = worker, request.state
        self.stage, self.fraction = "Waiting for the engine", 0.0
        with _translate_write_errors():
            self.directory = Path(tempfile.mkdtemp(dir=worker.directory))
        self.is_closed = False
        self._reply_offset = 0
        self._result: Result | None = None
        self._send_task = self._send_request(request)
        run_time_slice(self._send_task)

    def poll(self) -> Result | None:
        """Return the result if it is ready. Never blocks."""
        if self._result:
            return self._result
        if run_time_slice(self._send_task):
            return None
        has_exited = self.worker.process.poll() is not None  # before reading its final reply
        if reply := self._read_latest_reply():
            if "error" in reply:
                self._close()
                raise OperatorError(reply["error"])
            if "options" in reply:
                with np.load(self.directory / "result.npz") as arrays:
                    self._result = Result(dict(arrays), reply["options"], self._state)
                self._close()
                return self._result
            self.stage, self.fraction = reply["stage"], reply["fraction"]
        if has_exited or not self.directory.exists():
            message = self.worker.describe_exit()
            self._close()
            self.worker.stop()
            raise OperatorError(message)
        return None

    def cancel(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._send_task.close()
            self.worker.cancel_times[self.directory] = time.monotonic()
            self.worker.send_message(cancel=self.directory.name)

    def _send_request(self, request: Request) -> Task:
        try:
            with _translate_write_errors():
                (self.directory / "replies").touch()
                yield from _write_arrays(self.directory / "request.npz", request.arrays)
        except OperatorError:
            self._close()
            raise
        self.worker.send_message(call=self.directory.name, job=request.job, options=request.options)

    def _read_latest_reply(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError), open(self.directory / "replies", "rb") as replies:
            replies.seek(self._reply_offset)
            complete_lines, newline, _ = replies.read().rpartition(b"\n")
            self._reply_offset += len(complete_lines + newline)
            return json.loads(complete_lines.splitlines()[-1]) if complete_lines else None
        return None

    def _close(self) -> None:
        self.is_closed = True
        shutil.rmtree(self.directory, ignore_errors=True)


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OperatorError(WRITE_ERROR.format(reason=error.strerror or error)) from None


def _write_arrays(path: Path, arrays: dict[str, Any]) -> Task:
    """`np.savez` in chunks, since a frame range can be gigabytes."""
    with ZipFile(path, "w") as archive:
        for index, (name, values) in enumerate(arrays.items()):
            array = np.ascontiguousarray(values)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
                for chunk in np.array_split(array.ravel(), 1 + array.nbytes // CHUNK_BYTES):
                    file.write(chunk.tobytes())
                    yield "Sending", index / len(arrays)
