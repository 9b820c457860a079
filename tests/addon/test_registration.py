"""Registering and unregistering the add-on."""

import os
import subprocess
import sys
from pathlib import Path

import bpy
import pytest

import nfm_blender
from nfm_blender.client import interpreter
from tests.addon.scenes import wait_until

EXIT_STATEMENTS = {
    "disable": "nfm_blender.unregister(); assert worker.process.poll() is not None",
    "quit": "",
    "crash": "os._exit(3)",
}


@pytest.mark.parametrize("exit_mode", EXIT_STATEMENTS)
def test_worker_exits_with_blender(tmp_path, exit_mode):
    script = f"""
import os, sys, bpy, nfm_blender
nfm_blender.register()
worker = nfm_blender.session.submit_request(nfm_blender.client.worker.Request("warm_up")).worker
assert worker.directory.exists()
print("worker", worker.process.pid, flush=True)
{EXIT_STATEMENTS[exit_mode]}
assert not {{"torch", "scipy", "engine"}} & set(sys.modules)
"""
    completed = subprocess.run(
        [sys.executable, "-c", script],
        cwd=interpreter.ENGINE_PARENT,
        env=os.environ | dict.fromkeys(("TMPDIR", "TEMP"), str(tmp_path)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert completed.returncode == (3 if exit_mode == "crash" else 0), completed.stderr
    wait_until(lambda: not list(tmp_path.glob("nfm-*")))
    if sys.platform == "linux":
        process = Path("/proc", completed.stdout.partition("worker ")[2].split()[0], "cmdline")
        wait_until(lambda: not process.exists() or not process.read_bytes())


def test_addon_modules_do_not_shadow_worker_imports():
    """In the zip, the add-on's directory is on the worker's path."""
    module_names = {path.stem for path in interpreter.ADDON_DIRECTORY.iterdir()} - {
        "__pycache__",
        "engine",
    }
    assert not module_names & (
        sys.stdlib_module_names | {"nvidia", "cuda", "torch", "numpy", "scipy"}
    )


def test_operators_and_properties_have_descriptions(addon):
    for cls in nfm_blender.CLASSES:
        if issubclass(cls, bpy.types.Operator):
            operator = getattr(bpy.ops.nfm, cls.bl_idname.partition(".")[2]).get_rna_type()
            assert operator.description, cls
            assert all(option.description for option in operator.properties), cls
