"""The add-on's run-time state: the worker, its status and the job in progress."""

from typing import Any

import bpy

from ..errors import OperatorError
from ..feedback import Verdict, redraw_panels
from .interpreter import get_interpreter, get_preference
from .worker import Call, Request, Worker

POLL_INTERVAL = 0.2


class EngineSession:
    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.active_job: Any = None  # an `operators.job.Job`
        self.verdicts: list[Verdict] = []  # of the last job, until an undo or another file
        self.status: dict[str, Any] = {}  # from the warm-up: `device` and `versions`, or `error`
        self.previous_log: list[str] = []  # of the previous worker, for bug reports
        self._warm_up: Call | None = None
        self._timer = self.poll_warm_up  # bpy compares timers by identity

    def ensure_worker(self) -> Worker:
        """Return the worker, restarted if it is unresponsive or its interpreter has changed."""
        interpreter = get_interpreter()
        worker = self.worker
        if not (worker and worker.interpreter == interpreter and worker.is_responsive()):
            self.stop_worker()
            self.worker = worker = Worker(interpreter)
        return worker

    def submit_request(self, request: Request) -> Call:
        request.options["device"] = "cpu" if get_preference("device") == "CPU" else None
        return Call(self.ensure_worker(), request)

    def stop_worker(self) -> None:
        if self.worker:
            self.worker.stop()
            self.previous_log = self.worker.read_log() or self.previous_log
        self.worker = None

    def require_idle(self) -> None:
        if job := self.active_job:
            raise OperatorError(f"{job.label} is running. Wait, or press Esc to cancel it.")

    def schedule_warm_up(self) -> None:
        """Warm up each new worker once, and fetch its status. Safe to call while drawing."""
        restarted = self._warm_up and self.worker and self.worker is not self._warm_up.worker
        is_current = self.status and not restarted
        if not (is_current or bpy.app.background or bpy.app.timers.is_registered(self._timer)):
            self.status.clear()
            bpy.app.timers.register(self._timer, persistent=True)

    def poll_warm_up(self) -> float | None:
        """Timer callback: start or poll the warm-up. Returns the seconds until the next call."""
        try:
            if not self._warm_up or self._warm_up.is_closed:
                if self.active_job:
                    return POLL_INTERVAL
                self._warm_up = None  # stays None if the worker cannot start
                self._warm_up = self.submit_request(Request("warm_up"))
            result = self._warm_up.poll()
            if result is None:
                return POLL_INTERVAL
            self.status.update(result.options)
        except OperatorError as error:
            self.status["error"] = str(error)
        redraw_panels(bpy.context)
        return None

    def describe_status(self) -> str:
        if "device" in self.status:
            return f"The engine runs on: {self.status['device']}."
        return self.status.get("error", "The engine is starting.")

    def reset(self) -> None:
        """Stop the worker and discard its status."""
        if bpy.app.timers.is_registered(self._timer):
            bpy.app.timers.unregister(self._timer)
        self._warm_up = None
        self.status.clear()
        self.stop_worker()


session = EngineSession()


@bpy.app.handlers.persistent
def clear_verdicts(*_: Any) -> None:
    session.verdicts = []
