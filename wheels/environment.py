"""Virtual environments, created by uv from the lock files."""

import os
import shutil
import sys
from ctypes.util import find_library
from pathlib import Path

from wheels import lock
from wheels.targets import BLENDERS, DEFAULT_BLENDER
from wheels.tools import ROOT, get_uv_variables, install_uv, run_command

# The shared libraries that bpy links to on Linux, with their ABI versions.
LIBS = {"GL": 1, "SM": 6, "Xfixes": 3, "Xi": 6, "xkbcommon": 0, "Xrender": 1, "Xt": 6, "Xxf86vm": 1}
DIRECTORIES = {"engine": ".venv", f"blender-{DEFAULT_BLENDER}": ".venv-blender"}


def create_bare_environment(blender: str) -> Path:
    """Create an environment with nothing but bpy, where a zip's missing wheel shows."""
    constraints = f"--constraints={lock.LOCKS[f'blender-{blender}'].path}"
    directory = ROOT / "build" / f"bare-{blender}"
    return _install_packages(directory, BLENDERS[blender].python, "bpy", constraints)


def create_environment(name: str) -> Path:
    """Install the lock file `name` into its environment, and return the interpreter."""
    locked, directory = lock.LOCKS[name], ROOT / DIRECTORIES.get(name, f"build/{name}")
    if not locked.is_current():
        sys.exit(f"{locked.path} does not match pyproject.toml. Run: python build.py lock")
    # Without bytecode, importing torch takes three times as long.
    arguments = ["--compile-bytecode", "--require-hashes", f"--requirements={locked.path}"]
    python = _install_packages(directory, locked.python, *arguments)
    # As in an editable install, scripts anywhere can import engine and nfm_blender.
    site_packages = "Lib" if os.name == "nt" else f"lib/python{locked.python}"
    (directory / site_packages / "site-packages/checkout.pth").write_text(f"{ROOT}\n", "utf-8")
    return python


def _install_packages(directory: Path, version: str, *install_arguments: str) -> Path:
    """Return the interpreter. An existing environment on another Python version is replaced."""
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    uv, variables = install_uv(), get_uv_variables()
    if not python.exists() or f"= {version}" not in (directory / "pyvenv.cfg").read_text("utf-8"):
        # uv downloads a Python that it cannot find, and does not see pyenv's inactive versions.
        pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
        search_path = [*map(str, pyenv.glob(f"versions/{version}.*/bin")), variables["PATH"]]
        variables["PATH"] = os.pathsep.join(search_path)
        run_command(uv, "venv", "--clear", f"--python={version}", directory, env=variables)
    run_command(uv, "pip", "install", f"--python={python}", *install_arguments, env=variables)
    return python


def install_system_libraries() -> None:
    missing = [f"lib{name}{abi}".lower() for name, abi in LIBS.items() if not find_library(name)]
    if sys.platform != "linux" or not missing:
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"Blender needs system libraries. On Debian: sudo apt install {' '.join(missing)}")
    run_command("apt-get", "update", "-qq")
    run_command("apt-get", "install", "-qq", "--no-install-recommends", *missing)
