"""The engine's libraries at the versions in the zip, whatever other extensions install.

Blender unpacks the wheels of all extensions into one directory and keeps only the newest of each.
"""

import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

from ..errors import OperatorError


def resolve_package_paths(
    wheels: list[Path], shared_paths: list[Path], get_private_directory: Callable[[], Path]
) -> list[Path]:
    """Return the worker's search path. Each replaced wheel is unpacked privately, once."""
    infos = [info for path in shared_paths for info in path.glob("*.dist-info")]
    installed = {info.stem.lower() for info in infos}
    if any(name.startswith("numpy-") for name in installed):
        installed, shared_paths = set(), []  # it would hide Blender's numpy, which the wheels fit
    replaced = [w for w in wheels if "-".join(w.name.lower().split("-")[:2]) not in installed]
    return [*(_unpack_wheel(wheel, get_private_directory()) for wheel in replaced), *shared_paths]


def _unpack_wheel(wheel: Path, parent: Path) -> Path:
    name, version, *_, python_tag, _, _ = wheel.stem.split("-")
    directory = parent / name / f"{version}-{python_tag}"
    if not directory.exists():
        shutil.rmtree(directory.parent, ignore_errors=True)  # other versions, and partial copies
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(staging := directory.with_name("staging"))
            staging.rename(directory)
        except OSError as error:
            raise OperatorError(
                f"Another extension conflicts with {name} {version}, and a private copy cannot be "
                f"written to {parent} ({error.strerror}). Free space, or disable that extension."
            ) from None
    return directory
