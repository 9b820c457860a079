"""Shape files and match files. Vertices and polygons keep the file's own order."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from . import gltf, obj, off, ply, stl, xyz
from .match_file import load_match, save_match
from .materials import Material
from .mesh import Mesh

__all__ = [
    "READERS",
    "WRITERS",
    "Material",
    "Mesh",
    "list_shape_files",
    "load_match",
    "read",
    "save_match",
    "write",
]

READERS: dict[str, Callable[[Path], Mesh]] = {
    ".obj": obj.read_obj,
    ".ply": ply.read_ply,
    ".off": off.read_off,
    ".stl": stl.read_stl,
    ".glb": gltf.read_gltf,
    ".gltf": gltf.read_gltf,
    ".xyz": xyz.read_xyz,
}
WRITERS = {".obj": obj.write_obj, ".ply": ply.write_ply, ".glb": gltf.write_glb}


def read(path: str | Path, *, needs_uv: bool = True) -> Mesh:
    """Read a mesh or point cloud, and validate its `shape`. UVs that are not needed may be None."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f'There is no file "{path}". Check the path.')
    if path.suffix.lower() not in READERS:
        raise InputError(f'"{path}" cannot be read. Export it as one of {" ".join(READERS)}.')
    reader = READERS[path.suffix.lower()]
    if reader is obj.read_obj:  # the only format whose UVs are expensive
        reader = partial(obj.read_obj, read_uv=needs_uv)
    try:
        with np.errstate(all="ignore"):  # `shape` reports non-finite coordinates
            mesh = replace(reader(path).remove_invalid_data(), name=path.name)
    except OSError as error:
        raise InputError(f'"{error.filename}" cannot be opened: {error.strerror}.') from None
    except (ValueError, OverflowError) as error:
        raise InputError(f'"{path}" cannot be read: {error}. Export it again.') from None
    except IndexError:
        raise InputError(f'"{path}" has an index out of range. Export it again.') from None
    with np.errstate(all="ignore"):
        _ = mesh.shape
    return mesh


def list_shape_files(directory: Path) -> list[Path]:
    """The shape files of `directory` by name, or those of its `off` subdirectory if it has one."""
    if not directory.is_dir():
        raise InputError(f'There is no directory "{directory}". Check the path.')
    directory = directory / "off" if (directory / "off").is_dir() else directory
    return sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in READERS)


def write(path: str | Path, mesh: Mesh) -> None:
    """Write a mesh atomically. OBJ and PLY keep their materials in sidecar files."""
    path = Path(path)
    if path.suffix.lower() not in WRITERS:
        raise InputError(f'"{path}" cannot be written. End its name in {" or ".join(WRITERS)}.')
    WRITERS[path.suffix.lower()](path, mesh)
