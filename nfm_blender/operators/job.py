"""One run of an operator that needs the engine: build requests, call the worker, apply results."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from bpy.types import Context

from ..client.scheduler import Progress, Task, run_time_slice
from ..client.session import session
from ..client.worker import Call, Request, Result
from ..errors import OperatorError
from ..feedback import Verdict
from ..scene.meshes import format_names
from ..scene.references import ObjectRef, reference_objects, resolve_objects
from ..scene.selection import Pair
from ..scene.transaction import Transaction, enter_object_mode, require_editable
from ..storage import match_storage, migration


class JobSteps:
    """What an operator reads and writes, independent of how it is run."""

    bl_label: str
    per_character: ClassVar[bool] = False  # one request for all parts of a target, not one each

    @classmethod
    def get_pairs(cls, context: Context) -> list[Pair]:
        return match_storage.get_matched_pairs(context, cls.per_character)

    def build_request(self, context: Context, pair: Pair) -> Request:
        """Read the job's input, and leave the scene unchanged."""
        raise NotImplementedError

    def stream_input(self, context: Context, request: Request, sources: list[ObjectRef]) -> Task:
        """Add input that is slow to read to `request`. Hold no bpy data across a `yield`."""
        yield from ()

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        """Write `result` to the scene within the transaction `txn`. Returns the report."""
        raise NotImplementedError


@dataclass
class WorkItem:
    """The state of one pair within a job."""

    name: str
    sources: list[ObjectRef]
    targets: list[ObjectRef]
    request: Request | None = None  # None once the call has ended
    result: Result | None = None
    error: OperatorError | None = None

    @contextmanager
    def capture_error(self) -> Iterator[None]:
        try:
            yield
        except OperatorError as error:
            self.request, self.error = None, error.with_traceback(None)


class Job:
    """Starts on construction, and is the session's active job until it is closed.

    Pairs fail independently, and the job raises only if all of them do. Their calls are
    sequential, so that a worker that dies on one is restarted for the next.
    """

    def __init__(self, steps: JobSteps, context: Context) -> None:
        self.steps, self.label = steps, steps.bl_label
        self.cancel_requested = False
        self.on_close = ExitStack()
        self.verdicts: list[Verdict] = []
        self._items: list[WorkItem] = []
        self._call: Call | None = None
        self._input_task = self._read_input(context)
        self.input_progress: Progress | None = None  # None once all input is read
        try:
            self.poll()
        except BaseException:
            self.close()
            raise
        session.active_job = self

    @property
    def progress(self) -> Progress:
        if self.input_progress:
            return self.input_progress
        count, done_count = len(self._items), sum(not item.request for item in self._items)
        stage, fraction = (self._call.stage, self._call.fraction) if self._call else ("Done", 0)
        suffix = f" ({min(done_count + 1, count)} of {count})" if count > 1 else ""
        return stage + suffix, (done_count + fraction) / count

    def poll(self) -> bool:
        """Read or send input for one time slice. Returns whether all results are ready."""
        self.input_progress = run_time_slice(self._input_task)
        if self.input_progress:
            return False
        for item in self._items:
            if item.request:
                with item.capture_error():
                    self._call = self._call or session.submit_request(item.request)
                    item.result = self._call.poll()
                    if not item.result:
                        return False
                item.request = self._call = None
        self._require_any_success()
        return True

    def wait(self) -> None:
        while not self.poll():
            time.sleep(0.004)

    def apply_results(self, context: Context, *, restore_mode: bool = True) -> str:
        """Apply each result in its own transaction, and set `verdicts`. Returns the report."""
        with enter_object_mode(context, restore=restore_mode):
            migration.migrate_file()  # for objects appended since the file was opened
            for item in self._items:
                if item.result:
                    with item.capture_error():
                        self.verdicts.append(self._apply_result(context, item, item.result))
                if item.error:
                    self.verdicts.append(Verdict.from_error(item.name, item.error))
            self._require_any_success()
        session.verdicts = self.verdicts
        sentences = (sentence for verdict in self.verdicts for sentence in verdict.sentences)
        return " ".join(dict.fromkeys(sentences))

    def close(self) -> None:
        if self._call:
            self._call.cancel()
        if session.active_job is self:
            session.active_job = None
        self.on_close.close()
        self._input_task.close()

    def _read_input(self, context: Context) -> Task:
        shared_arrays: dict[str, Any] = {}
        with enter_object_mode(context):
            for pair in self.steps.get_pairs(context):
                references = reference_objects(pair.sources), reference_objects(pair.targets)
                self._items.append(item := WorkItem(format_names(pair.targets), *references))
                with item.capture_error():
                    require_valid_pair(pair)
                    item.request = self.steps.build_request(context, pair)
                    _intern_arrays(item.request.arrays, shared_arrays)
            for item in self._items:
                with item.capture_error():
                    if request := item.request:
                        yield from self.steps.stream_input(context, request, item.sources)
                        _intern_arrays(request.arrays, shared_arrays)

    def _apply_result(self, context: Context, item: WorkItem, result: Result) -> Verdict:
        pair = Pair(resolve_objects(item.sources), resolve_objects(item.targets))
        with Transaction() as txn:
            report = self.steps.apply_result(context, pair, result, txn)
            _unmark_source_copies(pair, txn)
        sentences, match = [report, *txn.notes], pair.target.nfm.match
        is_doubtful = match.doubtful and match_storage.get_sources(pair.target) == pair.sources
        if is_doubtful and match.summary not in report:
            sentences.append(f'"{format_names(pair.targets)}": {match.summary}')
        return Verdict("WARNING" if is_doubtful else "INFO", tuple(filter(None, sentences)))

    def _require_any_success(self) -> None:
        errors = [item.error for item in self._items if item.error]
        if len(errors) == len(self._items):
            raise type(errors[0])(" ".join(dict.fromkeys(map(str, errors))))


def require_valid_pair(pair: Pair) -> None:
    if pair.error:
        raise OperatorError(pair.error)
    for target in pair.targets:
        require_editable(target)


def _intern_arrays(arrays: dict[str, Any], shared_arrays: dict[str, Any]) -> None:
    """Replace each array that equals its namesake in `shared_arrays`, so that one copy remains."""
    for name, array in arrays.items():
        shared = shared_arrays.setdefault(name, array)
        same_type = np.asarray(shared).dtype == np.asarray(array).dtype
        if shared is not array and same_type and np.array_equal(shared, array):
            arrays[name] = shared


def _unmark_source_copies(pair: Pair, txn: Transaction) -> None:
    """A new copy of a source object must not become a part of the marked source."""
    marks = {obj.nfm.character for obj in pair.sources} - {None}
    for obj in txn.list_created_objects():
        if obj.nfm.character in marks:
            obj.nfm.character = None
