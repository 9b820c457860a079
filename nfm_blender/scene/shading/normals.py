"""Keeps custom normals valid while a mesh is cut or deformed.

Blender stores them relative to the surrounding faces, which follows a deformation but not a cut.
From version 4.5 they can also be vectors in object space, which survive a cut but stay fixed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from bpy.types import Mesh
from numpy.typing import NDArray

from ..meshes import read_array


def read_corner_normals(mesh: Mesh) -> NDArray[np.float32]:
    return read_array(mesh.corner_normals, "vector", np.float32, 3)


def make_normals_relative(mesh: Mesh) -> None:
    """Convert custom normals in object space to ones that follow the faces."""
    if _has_free_normals(mesh):
        vectors = read_corner_normals(mesh)
        mesh.attributes.remove(mesh.attributes["custom_normal"])
        mesh.shade_smooth()  # free normals ignore flat shading
        _write_relative_normals(mesh, vectors)


@contextmanager
def preserve_normals(mesh: Mesh) -> Iterator[None]:
    """Keep the directions of custom normals while the block splits edges and faces with BMesh."""
    if not mesh.has_custom_normals or _has_free_normals(mesh):
        yield
        return
    vectors = read_corner_normals(mesh)
    layer = mesh.attributes.new("NFM Normals", "FLOAT_VECTOR", "CORNER")
    layer.data.foreach_set("vector", vectors.ravel())
    name = layer.name
    yield
    vectors = read_array(mesh.attributes[name].data, "vector", np.float32, 3)
    mesh.attributes.remove(mesh.attributes[name])
    _write_relative_normals(mesh, vectors)


def _has_free_normals(mesh: Mesh) -> bool:
    layer = mesh.attributes.get("custom_normal")
    return mesh.has_custom_normals and layer is not None and layer.data_type == "FLOAT_VECTOR"


def _write_relative_normals(mesh: Mesh, vectors: NDArray[Any]) -> None:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    mesh.normals_split_custom_set(vectors / lengths.clip(min=1e-12))
