"""Subprocesses, and a private copy of uv."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
UV_VERSION = "0.14.1"


def run_command(*command: str | Path, **options: Any) -> None:
    """Run `command` in the checkout, and exit with its status if it fails."""
    if status := subprocess.run(command, cwd=ROOT, **options).returncode:
        sys.exit(status)


def install_uv() -> str:
    """Return the path of uv, which pip installs under build/ on first use."""
    directory = ROOT / "build" / f"uv-{UV_VERSION}"
    if not directory.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
        run_command(*pip, f"--target={directory}", f"uv=={UV_VERSION}")
    return shutil.which("uv", path=directory / "bin") or sys.exit(f"Delete {directory} and retry.")


def get_uv_variables() -> dict[str, str]:
    """Return the environment variables with pip's package sources, which uv does not read."""
    names = ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS")
    sources = {f"UV_{name}": value for name in names if (value := os.environ.get(f"PIP_{name}"))}
    return sources | os.environ
