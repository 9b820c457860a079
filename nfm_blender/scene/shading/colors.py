"""Reads and writes color attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bpy.types import Context, Mesh
from numpy.typing import NDArray

from .. import meshes
from ..selection import Character

COLOR_TYPES = {"FLOAT_COLOR", "BYTE_COLOR"}


def list_color_names(context: Context, objects: Character) -> list[str]:
    """Return the names of the evaluated color attributes, the one that renders first."""
    evaluated = [meshes.evaluate_mesh(context, obj) for obj in objects]
    layers = [a for data in evaluated for a in data.attributes if a.domain in {"POINT", "CORNER"}]
    names = dict.fromkeys(layer.name for layer in layers if layer.data_type in COLOR_TYPES)
    render_name = getattr(evaluated[0].attributes, "default_color_name", "")
    return sorted(names, key=lambda name: name != render_name)


def read_color_layer(layer: Any) -> NDArray[np.float32]:
    return meshes.read_array(layer.data, "color", np.float32, 4)


def read_colors(context: Context, objects: Character, name: str) -> tuple[NDArray[Any], bool]:
    """Return (n, 4) linear colors, and whether they are per corner rather than per vertex."""
    evaluated = [meshes.evaluate_mesh(context, obj) for obj in objects]
    layers = [data.attributes.get(name) for data in evaluated]
    per_corner = any(layer and layer.domain == "CORNER" for layer in layers)
    parts = []
    for data, layer in zip(evaluated, layers, strict=True):
        if layer and layer.data_type in COLOR_TYPES:
            values, domain = read_color_layer(layer), layer.domain
        else:
            values, domain = np.ones((meshes.count_vertices(data), 4), np.float32), "POINT"
        must_expand = per_corner and domain != "CORNER"
        parts.append(values[meshes.read_polygons(data)[0]] if must_expand else values)
    return np.concatenate(parts), per_corner


def write_colors(mesh: Mesh, name: str, values: NDArray[Any], overwrite: bool) -> str:
    """Returns the attribute's name, to which Blender appends a number if `name` exists."""
    if overwrite and (existing := mesh.attributes.get(name)) and existing.data_type in COLOR_TYPES:
        mesh.attributes.remove(existing)
    layer = mesh.attributes.new(name, "FLOAT_COLOR", "POINT")
    layer.data.foreach_set("color", values.astype(np.float32).ravel())
    return layer.name


def remove_color_layers(mesh: Mesh, names: Sequence[str]) -> None:
    for name in names:
        if name in mesh.attributes:
            mesh.attributes.remove(mesh.attributes[name])
    layers = mesh.color_attributes
    for field in ("active_color_name", "default_color_name"):
        if getattr(layers, field, "") in names:  # Blender 5 keeps a removed attribute's name
            setattr(layers, field, layers[0].name if layers else "")
