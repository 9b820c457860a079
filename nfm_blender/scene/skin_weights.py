"""A character's weights, read for the engine and written beside the groups that it already has."""

from collections.abc import Container, Iterable
from itertools import count
from typing import Any

import numpy as np
from bpy.types import Context, Object

from . import group_references, meshes, vertex_groups
from .grouping import Character, find_rig, list_ancestors
from .transaction import Transaction

MAX_NAME_BYTES = 63


def list_deforming_bones(*rigs: Object | None) -> set[str]:
    return {bone.name for rig in rigs if rig for bone in rig.data.bones if bone.use_deform}


def read_sparse_weights(context: Context, parts: Character) -> tuple[list[str], dict[str, Any]]:
    """Return the group names, and the evaluated meshes' nonzero weights in coordinate format.

    If `parts` have an armature, the array "bones" marks the groups that deform them.
    """
    group_indices: dict[str, int] = {}
    entries, start = [(np.empty(0, int), np.empty(0, int), np.empty(0, np.float32))], 0
    for obj in parts:
        vertex_count = meshes.count_evaluated_vertices(context, obj)
        names = obj.vertex_groups.keys()
        weights = vertex_groups.read_weights(context, obj, names)
        columns: Iterable[Any] = zip(names, weights, strict=True)
        if parent_bone := find_parent_bone(obj):
            bones = list_deforming_bones(find_rig(obj)) | {parent_bone}
            masks = (column for column in columns if column[0] not in bones)
            columns = (*masks, (parent_bone, np.ones(vertex_count, np.float32)))
        for name, column in columns:
            rows, group = np.flatnonzero(column), group_indices.setdefault(name, len(group_indices))
            entries.append((start + rows, np.full(len(rows), group), column[rows]))
        start += vertex_count
    columns = map(np.concatenate, zip(*entries, strict=True))
    arrays = dict(zip(("vertices", "groups", "weights"), columns, strict=True))
    if bones := list_deforming_bones(*map(find_rig, parts)):
        arrays["bones"] = np.array([name in bones for name in group_indices], bool)
    return list(group_indices), arrays


def write_groups(
    context: Context,
    obj: Object,
    names: list[str],
    arrays: dict[str, Any],
    rows: slice,
    txn: Transaction,
    *,
    bones: set[str],
    bind: bool = True,
    overwrite: bool = False,
) -> dict[str, str]:
    """Give `obj` the `rows` of the engine's weights. Returns the group that each name went to.

    `arrays` has "starts", "vertices" and "weights", by column. `bones` are all deforming bones.
    With `bind` or `overwrite` the new groups get their names, and no other group keeps one.
    """
    txn.edit_mesh(obj)
    group_names = _prepare_groups(context, obj, names, bones, txn, bind, overwrite)
    starts, vertex_count = arrays["starts"], rows.stop - rows.start
    for name, start, stop in zip(names, starts, starts[1:], strict=False):
        if group := obj.vertex_groups.get(group_names[name]):
            group.remove(range(vertex_count))
        else:
            group = obj.vertex_groups.new(name=group_names[name])
        indices = arrays["vertices"][start:stop] - rows.start
        in_part = (indices >= 0) & (indices < vertex_count)
        vertex_groups.write_weights(group, indices[in_part], arrays["weights"][start:stop][in_part])
    return group_names


def _prepare_groups(
    context: Context,
    obj: Object,
    names: list[str],
    bones: set[str],
    txn: Transaction,
    bind: bool,
    overwrite: bool,
) -> dict[str, str]:
    """Rename the groups of `obj` that must not deform it, and choose the new groups' names."""
    existing, new_names = obj.vertex_groups.keys(), set(names)
    relevant = [name for name in existing if name in bones or name in new_names]
    columns = vertex_groups.read_weights(context, obj, relevant, base=True)
    weighted = {name for name, column in zip(relevant, columns, strict=True) if column.any()}
    used = group_references.find_used_groups(obj).intersection(relevant)
    # The groups that must keep their weights. Replacing a mask also replaces it for its users.
    kept = (weighted - new_names) | (used & bones) if overwrite else weighted | used
    numbered, retired = kept & new_names, set[str]()
    if bind or overwrite or numbered.isdisjoint(bones):
        numbered, retired = numbered - bones, kept & bones & (weighted | new_names)
    elif any(modifier.type == "ARMATURE" for modifier in obj.modifiers):
        numbered |= new_names & bones  # or old and new weights would add up

    reserved = {*existing, *names, *bones}

    def reserve_name(name: str, suffix: str) -> str:
        reserved.add(unique_name := _make_unique_name(name, suffix, reserved))
        return unique_name

    if retired:
        old_names = {name: reserve_name(name, ".old") for name in sorted(retired)}
        group_references.rename_groups(obj, old_names, txn)
        txn.notes.append(f'The earlier bone groups of "{obj.name}" now end in ".old".')
    if numbered:
        txn.notes.append(f'"{obj.name}" had groups of the same names; the new ones are numbered.')
    return {name: reserve_name(name, "") if name in numbered else name for name in names}


def _make_unique_name(name: str, suffix: str, reserved: Container[str]) -> str:
    """Append `suffix` and if necessary a number, shortening `name` to fit Blender's limit."""
    endings = (f"{suffix}.{number:03}" if number else suffix for number in count())
    names = (name.encode()[: MAX_NAME_BYTES - len(e)].decode(errors="ignore") + e for e in endings)
    return next(candidate for candidate in names if candidate not in reserved)


def find_parent_bone(obj: Object) -> str:
    """Return the deforming bone that carries `obj`, unless a modifier deforms it instead."""
    has_modifier = any(m.type == "ARMATURE" and m.object for m in obj.modifiers)
    if has_modifier or obj.parent_type == "ARMATURE":
        return ""
    for child in (obj, *list_ancestors(obj)):
        if child.parent_type == "BONE" and child.parent and child.parent.type == "ARMATURE":
            bone = child.parent.data.bones.get(child.parent_bone)
            chain = (bone, *bone.parent_recursive) if bone else ()
            return next((item.name for item in chain if item.use_deform), child.parent_bone)
    return ""
