"""Reads and writes material slots and the material index of each face."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bpy.types import Context, Material, Object
from numpy.typing import NDArray

from ..meshes import evaluate_mesh, read_array
from ..selection import Character

FORMER_MATERIAL_ATTRIBUTE = "NFM Former Material"


def read_materials(context: Context, objects: Character) -> tuple[list[Any], NDArray[Any]]:
    """Return the distinct materials (None for an empty slot), and each face's index into them."""
    index_of: dict[Material | None, int] = {}
    face_indices = []
    for obj in objects:
        face_slots = _read_face_slots(evaluate_mesh(context, obj))
        slots = obj.evaluated_get(context.evaluated_depsgraph_get()).material_slots
        materials = [slot.material and slot.material.original for slot in slots] or [None]
        indices = np.array([index_of.setdefault(m, len(index_of)) for m in materials], np.int32)
        face_indices.append(indices[face_slots.clip(0, len(materials) - 1)])
    return list(index_of), np.concatenate(face_indices)


def assign_materials(
    obj: Object, materials: Sequence[Any], face_indices: NDArray[Any], overwrite: bool
) -> None:
    """Without `overwrite`, the existing slots stay and an attribute records their assignment."""
    if not any(materials):
        return
    mesh, attributes = obj.data, obj.data.attributes
    if overwrite:
        mesh.materials.clear()
    elif len(mesh.materials) > 1 and FORMER_MATERIAL_ATTRIBUTE not in attributes:
        former = _read_face_slots(mesh)
        attributes.new(FORMER_MATERIAL_ATTRIBUTE, "INT", "FACE").data.foreach_set("value", former)
    slots = [slot.material for slot in obj.material_slots] if mesh.materials else []
    for material in materials:
        if material not in slots:
            mesh.materials.append(material)
            slots.append(material)
    slot_indices = np.array([slots.index(material) for material in materials], np.int32)
    layer = attributes.get("material_index") or attributes.new("material_index", "INT", "FACE")
    layer.data.foreach_set("value", slot_indices[face_indices])
    obj.active_material_index = int(slot_indices[0])
    mesh.update()


def _read_face_slots(mesh: Any) -> NDArray[np.int32]:
    if layer := mesh.attributes.get("material_index"):
        return read_array(layer.data, "value", np.int32)
    return np.zeros(len(getattr(mesh, "polygons", ())), np.int32)
