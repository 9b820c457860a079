"""NVIDIA support: a CUDA build of torch, installed into the extension's user directory.

It is moved into place only after it has computed on the GPU, so a failure keeps the CPU build.
"""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from subprocess import Popen
from typing import ClassVar

import bpy
from bpy.types import Context, Operator

from ..errors import OperatorError
from ..feedback import poll_with_message, redraw_panels
from . import interpreter
from .cuda_build import CudaBuild, query_gpu, select_build
from .session import session

UV_REQUIREMENT = "uv>=0.14,<0.15"
SMOKE_TEST = """
import sys, torch
if not torch.version.cuda:
    sys.exit("The package index has no CUDA build of torch for this computer.")
if not torch.cuda.is_available():
    sys.exit("No NVIDIA GPU with a recent driver was found.")
torch.ones(8, device="cuda").sum().item()
"""


class Installer:
    def __init__(self) -> None:
        self.process: Popen[bytes] | None = None
        self.outcome = ""
        self._timer = self.poll  # bpy compares timers by identity

    def start(self, directory: Path, build: CudaBuild, index_options: list[str]) -> None:
        self._directory, self._staging = directory, directory.with_name("staging")
        shutil.rmtree(directory.parent, ignore_errors=True)  # builds for other versions, too
        (self._staging / "tmp").mkdir(parents=True)
        self._processes = self._start_processes(build, index_options)
        self.process = next(self._processes)
        if not bpy.app.timers.is_registered(self._timer):
            bpy.app.timers.register(self._timer, persistent=True)

    def stop(self, outcome: str = "") -> None:
        if self.process:
            interpreter.kill_process(self.process)
            shutil.rmtree(self._staging, ignore_errors=True)
        self.process, self.outcome = None, outcome

    def read_last_line(self) -> str:
        return "".join(interpreter.read_log_tail(self._staging / "log")[-1:]).strip()

    def poll(self) -> float | None:
        """Timer callback: advance the installation. Returns the seconds until the next call."""
        try:
            if self.process and self.process.poll() is not None:
                interpreter.kill_process(self.process)  # closes its pipe
                if self.process.returncode:
                    raise OperatorError(self.read_last_line())
                if process := next(self._processes, None):
                    self.process = process
                else:
                    (self._staging / "site").rename(self._directory)
                    self.stop("NVIDIA support is installed.")
                    session.status.clear()
        except (OperatorError, OSError) as error:
            self.stop(f"NVIDIA support was not installed, and the CPU is used as before. {error}")
        redraw_panels(bpy.context)
        return 0.3 if self.process else None

    def _start_processes(self, build: CudaBuild, options: list[str]) -> Iterator[Popen[bytes]]:
        python, staging = interpreter.get_bundled_interpreter(), self._staging
        log, site = staging / "log", staging / "site"
        # pip unpacks gigabytes there, which a cancellation must delete.
        variables = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(staging / "tmp"))
        torch = [f"--target={site}", f"torch=={build.torch_version}"]
        install = ["pip", "install", "--only-binary=:all:", "--no-cache-dir"]
        pip = ["-m", *install, "--no-input", "--no-compile", "--disable-pip-version-check"]
        if options or build.is_pip_default:
            yield python.start([*pip, *options, *torch], log, **variables)
        else:  # uv knows PyTorch's index for each CUDA version
            yield python.start([*pip, f"--target={staging}/uv", UV_REQUIREMENT], log, **variables)
            # Not `python -m uv`: on Windows, killing that would leave uv running.
            uv = interpreter.Interpreter((str(staging / "uv" / "bin" / "uv"),), ())
            options = [f"--python={sys.executable}", f"--torch-backend={build.backend}"]
            yield uv.start([*install, *options, *torch], log, **variables)
        yield replace(python, paths=(site, *python.paths)).start(["-c", SMOKE_TEST], log)


installer = Installer()


def is_installed() -> bool:
    directory = interpreter.get_cuda_directory()
    return bool(directory and directory.is_dir())


def _get_index_options() -> list[str]:
    """Return pip's options for the Package Index preference."""
    index = interpreter.get_preference("index").strip()
    if index and "://" not in index:
        return ["--no-index", f"--find-links={bpy.path.abspath(index)}"]
    if not bpy.app.online_access:
        raise OperatorError("Turn on Allow Online Access, in Preferences > System > Network.")
    return [f"--index-url={index}"] if index else []


class InstallNvidia(Operator):
    """Download a CUDA build of torch (about 3 GB) into this add-on's user directory"""

    bl_idname = "nfm.install_nvidia"
    bl_label = "Install NVIDIA Support"
    bl_options: ClassVar[set[str]] = {"INTERNAL"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        if sys.platform == "darwin":
            raise OperatorError("Macs use their own GPU, with nothing to install.")
        if interpreter.get_preference("python") or not interpreter.get_cuda_directory():
            raise OperatorError("The engine runs on your own Python. Install a CUDA torch there.")
        if installer.process or is_installed():
            raise OperatorError("NVIDIA support is already installed or being installed.")
        _get_index_options()

    def execute(self, context: Context) -> set[str]:
        directory = interpreter.get_cuda_directory()
        assert directory
        try:
            build = select_build(query_gpu(), interpreter.get_torch_version())
            installer.start(directory, build, _get_index_options())
        except (OperatorError, OSError) as error:
            self.report({"ERROR"}, f"Cannot install NVIDIA support. {error}")
            return {"CANCELLED"}
        return {"FINISHED"}


class RemoveNvidia(Operator):
    """Stop the installation or delete NVIDIA support, and go back to the CPU"""

    bl_idname = "nfm.remove_nvidia"
    bl_label = "Remove NVIDIA Support"
    bl_options: ClassVar[set[str]] = {"INTERNAL"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        if not installer.process:
            session.require_idle()

    def execute(self, context: Context) -> set[str]:
        installer.stop()
        if directory := is_installed() and interpreter.get_cuda_directory():
            session.reset()  # Windows cannot delete libraries that are in use
            shutil.rmtree(directory.rename(directory.with_name("staging")), ignore_errors=True)
        return {"FINISHED"}
