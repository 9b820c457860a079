"""NVIDIA support, installed from a local directory of stub wheels for a stub GPU."""

import os
import sys

import bpy
import pytest

from nfm_blender.client import cuda_build, interpreter
from nfm_blender.client.cuda_install import installer
from tests.addon.client.stub_wheels import write_wheel
from tests.addon.scenes import run_timer

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="Macs have no NVIDIA support")

TORCH_STUB = """
from types import SimpleNamespace as Stub
version = Stub(cuda={cuda!r})
cuda = Stub(is_available=lambda: {gpu})
def ones(count, device):
    return Stub(sum=lambda: Stub(item=lambda: count))
"""
UV_STUB = """#!python
import os, sys
sys.argv.remove("--torch-backend=cu126")
arguments = [argument for argument in sys.argv[1:] if not argument.startswith("--python=")]
os.execv(sys.executable, [sys.executable, "-m", *arguments])
"""


@pytest.fixture
def stub_gpus(monkeypatch):
    return lambda output: monkeypatch.setattr(
        cuda_build, "QUERY", [sys.executable, "-c", f"print({output!r})"]
    )


@pytest.fixture
def directory(addon_preferences, tmp_path, monkeypatch, stub_gpus):
    """The installation's destination. pip sees only the wheels in `tmp_path`."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    addon_preferences.index = str(tmp_path)
    path = tmp_path / "usér files" / "nvidia" / "build"
    monkeypatch.setattr(interpreter, "get_cuda_directory", lambda: path)
    monkeypatch.setattr(interpreter, "get_torch_version", lambda: "9.9")
    stub_gpus("8.6, 580.65.06, NVIDIA GeForce RTX 3060")
    yield path
    installer.stop()


def write_torch(directory, version="9.9", cuda="13.2", gpu=True):
    source = TORCH_STUB.format(cuda=cuda, gpu=gpu)
    write_wheel(directory, "torch", version, "torch/__init__.py", source)


def is_on_cpu(directory):
    is_bundled = interpreter.get_interpreter() == interpreter.get_bundled_interpreter()
    return is_bundled and not list(directory.parent.glob("*"))


def test_install_and_remove(directory, tmp_path):
    write_torch(tmp_path)
    bpy.ops.nfm.install_nvidia()
    assert directory not in interpreter.get_interpreter().paths
    run_timer(installer.poll)
    assert list(directory.parent.iterdir()) == [directory] and (directory / "torch").is_dir()
    assert interpreter.get_interpreter().paths[0] == directory
    bpy.ops.nfm.remove_nvidia()
    assert is_on_cpu(directory)


@pytest.mark.skipif(os.name == "nt", reason="the uv stub is a script")
def test_pascal_gpu_gets_cuda_12_through_uv(
    addon_preferences, directory, tmp_path, online_access, stub_gpus, monkeypatch
):
    stub_gpus("6.1, 580.65.06, NVIDIA GeForce GTX 1080")
    write_torch(tmp_path, "2.14.1")
    write_wheel(tmp_path, "uv", "0.14.0", "uv-0.14.0.data/scripts/uv", UV_STUB)
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    addon_preferences.index = ""
    bpy.ops.nfm.install_nvidia()
    run_timer(installer.poll)
    assert installer.outcome == "NVIDIA support is installed."
    assert (directory / "torch-2.14.1.dist-info").is_dir()


@pytest.mark.parametrize(
    ("output", "bundled_version", "expected"),
    [
        ("7.5, 580.1, T4", "2.16.0", ("cu132", "2.16.0")),
        ("6.1, 581.1, GTX 1060\n12.0, 581.1, RTX 5070", "2.16.0", ("cu132", "2.16.0")),
        ("7.0, 580.1, V100", "2.16.0", ("cu126", "2.14.1")),
        ("8.9, 570.1, RTX 4070", "2.16.0", ("cu126", "2.14.1")),
        ("5.0, 528.33, GTX 750", "2.13.0", ("cu126", "2.13.0")),
    ],
)
def test_select_build(stub_gpus, output, bundled_version, expected):
    stub_gpus(output)
    assert cuda_build.select_build(cuda_build.query_gpu(), bundled_version)[:2] == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("3.5, 580.1, Tesla K40", "Tesla K40 has compute capability 3.5"),
        ("12.0, 570.1, RTX 5070", "Update it to 580"),
        ("6.1, 515.1, GTX 1080", "Update it to 528"),
        ("No devices were found", "no NVIDIA GPU"),
        (None, "no NVIDIA GPU"),
    ],
)
def test_unsupported_gpu_is_refused_before_download(directory, stub_gpus, output, expected):
    stub_gpus(output)
    if output is None:
        cuda_build.QUERY[0] = str(directory / "missing")
    with pytest.raises(RuntimeError, match=expected):
        bpy.ops.nfm.install_nvidia()
    assert not installer.process and not directory.parent.exists()


@pytest.mark.parametrize(
    ("torch", "expected"),
    [
        ({"version": "1.0"}, "No matching distribution"),
        ({"cuda": None}, "no CUDA build"),
        ({"gpu": False}, "No NVIDIA GPU"),
    ],
)
def test_failed_installation_keeps_cpu_build(directory, tmp_path, torch, expected):
    write_torch(tmp_path, **torch)
    bpy.ops.nfm.install_nvidia()
    run_timer(installer.poll)
    assert expected in installer.outcome and is_on_cpu(directory)


def test_cancel_kills_pip(directory):
    bpy.ops.nfm.install_nvidia()
    pip = installer.process
    bpy.ops.nfm.remove_nvidia()
    assert pip.poll() is not None and is_on_cpu(directory)


def test_download_requires_online_access(addon_preferences, directory):
    addon_preferences.index = ""
    with pytest.raises(RuntimeError, match="Allow Online Access"):
        bpy.ops.nfm.install_nvidia()
    assert not directory.parent.exists()
