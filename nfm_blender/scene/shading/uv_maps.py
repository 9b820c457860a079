"""Reads and writes UV maps."""

from typing import Any

import numpy as np
from bpy.types import Context, Mesh, Object
from numpy.typing import NDArray

from ...errors import OperatorError
from ..meshes import evaluate_mesh, read_array
from ..selection import Character

MAX_UV_MAPS = 8


def get_render_uv_name(mesh: Any) -> str:
    """Return the name of the UV map that image nodes use by default, or "" if there is none."""
    maps = getattr(mesh, "uv_layers", ())
    return next((layer.name for layer in maps if layer.active_render), maps[0].name if maps else "")


def read_uv(mesh: Mesh, name: str = "") -> NDArray[np.float32]:
    """Return (corners, 2): the map `name`, or else the render map, or else zeros."""
    layer = mesh.uv_layers.get(name) or mesh.uv_layers.get(get_render_uv_name(mesh))
    if layer is None:
        return np.zeros((len(mesh.loops), 2), np.float32)
    return read_array(layer.uv, "vector", np.float32, 2)


def read_evaluated_uv(context: Context, objects: Character, name: str) -> NDArray[np.float32]:
    return np.concatenate([read_uv(evaluate_mesh(context, obj), name) for obj in objects])


def require_uv_capacity(obj: Object, new_map_count: int) -> None:
    if (excess := len(obj.data.uv_layers) + new_map_count - MAX_UV_MAPS) > 0:
        raise OperatorError(
            f'"{obj.name}" would exceed the limit of {MAX_UV_MAPS} UV maps with {new_map_count} '
            f"more. Delete {excess} of its maps."
        )


def write_uv(obj: Object, name: str, uv: NDArray[Any], overwrite: bool = False) -> str:
    """Returns the map's name, to which Blender appends a number if `name` exists."""
    layer = obj.data.uv_layers.get(name) if overwrite else None
    if layer is None:
        require_uv_capacity(obj, 1)
        layer = obj.data.uv_layers.new(name=name, do_init=False)
    layer.uv.foreach_set("vector", uv.astype(np.float32).ravel())
    return layer.name


def activate_uv(mesh: Mesh, name: str) -> None:
    mesh.uv_layers.active = mesh.uv_layers[name]
    mesh.uv_layers[name].active_render = True
