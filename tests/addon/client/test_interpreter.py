"""The choice of interpreter, and its environment."""

import os
import sys
import venv

import bpy
import pytest

from nfm_blender.client import interpreter
from nfm_blender.client.session import session
from nfm_blender.ui import preferences
from tests.addon.scenes import take_snapshot


def test_missing_python_is_reported(addon_preferences, foxes, tmp_path):
    addon_preferences.python = str(tmp_path / "no such; python")
    before = take_snapshot()
    with pytest.raises(RuntimeError, match=r"Cannot start .*no such; python"):
        bpy.ops.nfm.match_shapes()
    assert take_snapshot() == before


def test_custom_python_reports_missing_module(addon_preferences, foxes, tmp_path):
    venv.create(tmp_path / "bare")
    addon_preferences.python = str(
        tmp_path / "bare" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    )
    with pytest.raises(RuntimeError, match="No module named 'numpy'"):
        bpy.ops.nfm.match_shapes()
    assert "Traceback" in preferences.format_diagnostics()


def test_worker_follows_online_access_setting(
    addon_preferences, online_access, tmp_path, monkeypatch
):
    def read_offline_variable():
        script = "import os; print(os.environ.get('HF_HUB_OFFLINE'))"
        interpreter.get_interpreter().start(["-c", script], tmp_path / "log").communicate()
        return interpreter.read_log_tail(tmp_path / "log")

    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    addon_preferences.python = sys.executable
    previous_worker = session.ensure_worker()
    assert read_offline_variable() == ["None"]
    bpy.context.preferences.system.use_online_access = False
    assert read_offline_variable() == ["1"] and session.ensure_worker() is not previous_worker
