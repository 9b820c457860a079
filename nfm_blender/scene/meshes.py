"""Meshes and point clouds as arrays.

The *base* mesh is `obj.data`. The *evaluated* mesh is the result of its shape keys and modifiers.
"""

import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np
from bpy.types import Context, Mesh, Object, PointCloud
from mathutils import Vector
from numpy.typing import NDArray

from ..errors import OperatorError

SHAPE_TYPES = {"MESH", "POINTCLOUD"}
DEFORM_MODIFIERS = {
    *("ARMATURE", "CAST", "CORRECTIVE_SMOOTH", "CURVE", "DISPLACE", "HOOK", "LAPLACIANDEFORM"),
    *("LAPLACIANSMOOTH", "LATTICE", "MESH_CACHE", "MESH_DEFORM", "SHRINKWRAP", "SIMPLE_DEFORM"),
    *("SMOOTH", "SURFACE_DEFORM", "WARP", "WAVE"),
}


@dataclass(frozen=True, eq=False)
class Surface:
    """The geometry of one object, or the concatenated parts of a character."""

    name: str
    vertices: NDArray[np.float64]  # (n, 3) in world space
    corners: NDArray[np.int32]  # the vertex index of each face corner
    sizes: NDArray[np.int32]  # the corner count of each face
    part_counts: tuple[int, ...] = ()  # the vertex count of each part, if there are several


def read_array(items: Any, field: str, dtype: Any, width: int = 1) -> NDArray[Any]:
    """Read `field` of all `items` of a bpy collection as (n,), or as (n, width)."""
    values = np.empty(len(items) * width, dtype)
    items.foreach_get(field, values)
    return values if width == 1 else values.reshape(-1, width)


def count_vertices(data: Mesh | PointCloud) -> int:
    return len(data.vertices if isinstance(data, Mesh) else data.points)


def read_positions(data: Mesh | PointCloud) -> NDArray[np.float32]:
    if not count_vertices(data):
        return np.empty((0, 3), np.float32)
    return read_array(data.attributes["position"].data, "vector", np.float32, 3)


def read_polygons(data: Mesh | PointCloud) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return `Surface.corners` and `Surface.sizes`."""
    if not (isinstance(data, Mesh) and data.polygons):
        return np.empty(0, np.int32), np.empty(0, np.int32)
    corners = read_array(data.attributes[".corner_vert"].data, "value", np.int32)
    if len(corners) == 3 * len(data.polygons):  # "loop_start" has no fast path in foreach_get
        return corners, np.full(len(data.polygons), 3, np.int32)
    starts = read_array(data.polygons, "loop_start", np.int32)
    return corners, np.diff(starts, append=np.int32(len(corners)))


def hash_topology(data: Mesh | PointCloud) -> str:
    """Return the vertex count and a CRC of the faces. The string is stored in .blend files."""
    corners, sizes = read_polygons(data)
    return f"{count_vertices(data)} {zlib.crc32(corners.data, zlib.crc32(sizes.data)):08x}"


def parse_vertex_count(topology_hash: str) -> int:
    return int(topology_hash.split()[0])


def evaluate_mesh(context: Context, obj: Object) -> Mesh | PointCloud:
    """Return the evaluated mesh, which is valid until the next depsgraph update."""
    evaluated = obj.evaluated_get(context.evaluated_depsgraph_get())
    if not evaluated.is_evaluated and (obj.modifiers or getattr(obj.data, "shape_keys", None)):
        message = f'"{obj.name}" is disabled in this view layer. Enable it in the Outliner.'
        raise OperatorError(message)
    comparable = _only_deforms(obj) and obj.mode == "OBJECT"
    if comparable and count_vertices(evaluated.data) != count_vertices(obj.data):
        obj.data.update_tag()  # a script has changed the mesh without tagging it
        evaluated = obj.evaluated_get(context.evaluated_depsgraph_get())
    # Geometry nodes that convert a scan to points or instances leave an empty mesh.
    return evaluated.data if evaluated.data and count_vertices(evaluated.data) else obj.data


def count_evaluated_vertices(context: Context, obj: Object) -> int:
    return count_vertices(evaluate_mesh(context, obj))


def read_evaluated_surface(context: Context, objects: Sequence[Object]) -> Surface:
    evaluated = ((obj, evaluate_mesh(context, obj)) for obj in objects)
    return _join_surfaces([_read_surface(o, read_positions(data), data) for o, data in evaluated])


def read_base_surface(context: Context, objects: Sequence[Object]) -> Surface:
    """Read the base meshes, displaced by their shape keys and deform modifiers."""
    return _join_surfaces([_read_surface(o, _read_deformed(context, o), o.data) for o in objects])


def has_generated_topology(context: Context, obj: Object) -> bool:
    """Whether modifiers make the evaluated topology differ from the base topology."""
    if _only_deforms(obj):
        return False
    return hash_topology(evaluate_mesh(context, obj)) != hash_topology(obj.data)


def transform_to_world(obj: Object, points: NDArray[Any]) -> NDArray[np.float64]:
    matrix = np.array(obj.matrix_world, np.float64)
    with np.errstate(invalid="ignore"):  # the engine reports infinite coordinates
        return points @ matrix[:3, :3].T + matrix[:3, 3]


def transform_offsets_to_local(matrix: Any, offsets: NDArray[Any]) -> NDArray[np.float64]:
    """Invert the linear part of `matrix`. An axis with zero scale maps to zero."""
    return offsets @ np.linalg.pinv(np.array(matrix, np.float64)[:3, :3]).T


def get_world_position(context: Context, obj: Object, vertex: int) -> Vector:
    """`vertex` indexes the evaluated mesh."""
    return obj.matrix_world @ evaluate_mesh(context, obj).attributes["position"].data[vertex].vector


def format_names(objects: Sequence[Object | Surface]) -> str:
    return objects[0].name + (f" and {len(objects) - 1} more" if len(objects) > 1 else "")


def list_modifiers(obj: Object, *, deforming: bool) -> list[str]:
    """Return the names of the modifiers that only move vertices, or of all the others."""
    return [m.name for m in obj.modifiers if (m.type in DEFORM_MODIFIERS) == deforming]


def retain_modifiers(obj: Object, names: Container[str]) -> None:
    for modifier in list(obj.modifiers):
        if modifier.name not in names:
            obj.modifiers.remove(modifier)


@contextmanager
def create_temporary_copy(
    context: Context, obj: Object, modifiers: Container[str] | None = None
) -> Iterator[Object]:
    """Yield a copy in the scene that shares the mesh, with only the named `modifiers` if given."""
    copy = obj.copy()
    try:
        copy.hide_viewport = False
        if modifiers is not None:
            retain_modifiers(copy, modifiers)
        context.scene.collection.objects.link(copy)
        yield copy
    finally:
        bpy.data.objects.remove(copy)


def _only_deforms(obj: Object) -> bool:
    return not list_modifiers(obj, deforming=False)


def _read_deformed(context: Context, obj: Object) -> NDArray[np.float32]:
    if not has_generated_topology(context, obj):
        return read_positions(evaluate_mesh(context, obj))
    with create_temporary_copy(context, obj, list_modifiers(obj, deforming=True)) as cage:
        return read_positions(evaluate_mesh(context, cage))


def _read_surface(obj: Object, positions: NDArray[Any], data: Mesh | PointCloud) -> Surface:
    return Surface(obj.name, transform_to_world(obj, positions), *read_polygons(data))


def _join_surfaces(parts: list[Surface]) -> Surface:
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0] + [len(part.vertices) for part in parts[:-1]], dtype=np.int32)
    return Surface(
        format_names(parts),
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([part.corners + start for part, start in zip(parts, starts, strict=True)]),
        np.concatenate([part.sizes for part in parts]),
        tuple(len(part.vertices) for part in parts),
    )
