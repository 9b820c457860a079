"""The Python interpreter that runs the engine, and its module search path."""

import os
import subprocess
import sys
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import bpy

from ..errors import OperatorError
from .bundled_wheels import resolve_package_paths

ADDON_DIRECTORY = Path(__file__).resolve().parents[1]
ADDON_PACKAGE = __package__.rpartition(".")[0]
ENGINE_PARENT = ADDON_DIRECTORY if (ADDON_DIRECTORY / "engine").is_dir() else ADDON_DIRECTORY.parent
"""The engine is inside the add-on in the zip, and beside it in a checkout."""


@dataclass(frozen=True)
class Interpreter:
    command: tuple[str, ...]
    paths: tuple[Path, ...]
    online: bool = field(default_factory=lambda: bpy.app.online_access)

    def start(self, arguments: list[str], log: Path, **variables: str) -> subprocess.Popen[bytes]:
        environment = os.environ | {
            **variables,
            "PYTHONPATH": os.pathsep.join(map(str, self.paths)),
            "PYTHONUTF8": "1",
        }
        if not self.online:
            environment["HF_HUB_OFFLINE"] = "1"  # a model may name an image network to download
        if self.command[0] != sys.executable:
            environment.pop("PYTHONHOME", None)
        try:
            with open(log, "wb") as output:
                return subprocess.Popen(
                    [*self.command, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env=environment,
                    process_group=0,  # Ctrl+C in Blender's terminal must not reach the child
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
        except OSError as error:
            raise OperatorError(
                f'Cannot start "{self.command[0]}" ({error.strerror}). Choose another Python in '
                "the add-on's preferences, or clear that field."
            ) from None


def get_preference(name: str) -> str:
    """Returns "" if the add-on was registered from a script, and so has no preferences."""
    addon = bpy.context.preferences.addons.get(ADDON_PACKAGE)
    return getattr(addon.preferences, name) if addon and addon.preferences else ""


def get_interpreter() -> Interpreter:
    if custom_python := get_preference("python"):
        return Interpreter((bpy.path.abspath(custom_python), "-P"), (ENGINE_PARENT,))
    python, cuda = get_bundled_interpreter(), get_cuda_directory()
    return replace(python, paths=(cuda, *python.paths)) if cuda and cuda.is_dir() else python


def get_bundled_interpreter() -> Interpreter:
    """Return Blender's Python, with the wheels that Blender unpacked from the zip."""
    unpacked = Path(bpy.utils.user_resource("EXTENSIONS"), ".local")
    paths = resolve_package_paths(
        sorted(ADDON_DIRECTORY.glob("wheels/*.whl")),
        [Path(entry) for entry in sys.path if Path(entry).is_relative_to(unpacked)],
        lambda: Path(bpy.utils.extension_path_user(ADDON_PACKAGE), "wheels"),
    )
    return Interpreter((sys.executable, "-s", "-P"), (ENGINE_PARENT, *paths))


def get_cuda_directory() -> Path | None:
    """Return the CUDA torch directory for this Python and torch version; None in a checkout."""
    if not (ADDON_PACKAGE.startswith("bl_ext.") and get_torch_version()):
        return None
    name = f"{get_torch_version()}-{sys.implementation.cache_tag}"
    return Path(bpy.utils.extension_path_user(ADDON_PACKAGE), "nvidia", name)


@cache
def get_torch_version() -> str:
    """Return the version of the torch wheel in the zip; empty in a checkout."""
    versions = (wheel.name.split("-")[1] for wheel in ADDON_DIRECTORY.glob("wheels/torch-*.whl"))
    return next(versions, "").partition("+")[0]


def kill_process(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    with suppress(OSError):
        assert process.stdin
        process.stdin.close()


def read_log_tail(log: Path) -> list[str]:
    with suppress(FileNotFoundError), open(log, encoding="utf-8", errors="replace") as lines:
        return list(deque((line.rstrip() for line in lines if line.strip()), 40))
    return []
