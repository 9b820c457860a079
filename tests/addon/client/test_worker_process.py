"""Failures of the worker process."""

import errno
from unittest import mock

import bpy
import numpy as np
import pytest

from engine.worker.messages import Message
from engine.worker.server import Server
from nfm_blender.client import worker
from nfm_blender.client.session import session
from tests.addon.scenes import assert_rejected


def test_unresponsive_worker_is_restarted(addon, monkeypatch):
    monkeypatch.setattr(session, "worker", None)
    monkeypatch.setattr(worker, "CANCEL_TIMEOUT", 0)
    call = session.submit_request(worker.Request("warm_up"))  # still starting, so it cannot answer
    call.cancel()
    try:
        assert session.ensure_worker() is not call.worker
        assert call.worker.process.poll() is not None and not call.worker.directory.exists()
    finally:
        session.stop_worker()


@pytest.mark.parametrize(
    ("exception", "message"),
    [
        (MemoryError(), "ran out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: 8 bytes"), "ran out of memory"),
        (RuntimeError("MPS backend out of memory"), "ran out of memory"),
        (KeyError("x"), "KeyError"),
    ],
)
def test_job_exception_becomes_error_reply(tmp_path, exception, message):
    def raise_exception(request: Message, progress):
        raise exception

    np.savez(tmp_path / "request.npz")
    Server(tmp_path.parent).run_call(tmp_path.name, raise_exception, {})
    assert message in (tmp_path / "replies").read_text().splitlines()[-1]


@pytest.mark.parametrize("function", ["os.mkdir", "pathlib.Path.touch", "zipfile.ZipFile.open"])
@pytest.mark.parametrize("is_running", [False, True])
def test_unwritable_temporary_directory_is_reported(foxes, monkeypatch, function, is_running):
    if is_running:
        session.ensure_worker()
    else:
        monkeypatch.setattr(session, "worker", None)
    with mock.patch(function, side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert_rejected(
            bpy.ops.nfm.match_shapes, r"^Error: Cannot write to the temporary.*No space"
        )
    if not is_running:
        session.stop_worker()


def test_worker_that_cannot_reply_exits_with_write_error(tmp_path):
    with pytest.raises(SystemExit) as exit_info:
        Server(tmp_path).run_call("missing", lambda *_: Message(), {})
    assert exit_info.value.code == worker.EXIT_WRITE_ERROR


def test_idle_task_stops_when_command_arrives(tmp_path):
    server, completed_steps = Server(tmp_path), []

    def run_steps(progress):
        for step in range(5):
            progress("Step", 0)
            completed_steps.append(step)
            if step == 1:
                server.commands.put({"call": "click"})

    server.run_while_idle(run_steps)
    server.run_while_idle(run_steps)
    assert completed_steps == [0, 1]
