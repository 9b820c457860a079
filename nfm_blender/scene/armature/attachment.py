"""Attaches the parts of a character to a new armature, without moving them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from bpy.types import Context, Object
from mathutils import Matrix

from .. import key_blocks, meshes
from ..grouping import Character, find_rig, list_ancestors
from ..shading.normals import make_normals_relative
from ..transaction import Transaction, override_attribute
from .actions import is_animated
from .binding import list_armature_modifiers, replace_armature_modifiers


@contextmanager
def suspend_old_animation(context: Context, parts: Character) -> Iterator[None]:
    """Put the animated armatures of `parts` at rest: their pose is only that of one frame."""
    rigs = {rig.data for obj in parts if (rig := find_rig(obj)) and is_animated(rig)}
    with override_attribute(list(rigs), "pose_position", "REST"):
        context.view_layer.update()
        yield


def apply_old_pose(context: Context, obj: Object, txn: Transaction) -> None:
    """If an armature poses `obj`, give it a copy of its mesh that has this pose, keys included."""
    if not (names := [m.name for m in list_armature_modifiers(obj) if m.show_viewport]):
        return
    basis, count = key_blocks.read_basis(obj), meshes.count_vertices(obj.data)
    (posed,) = key_blocks.evaluate_shapes(context, obj, names, count, [basis])
    if np.abs(posed - basis).max() <= 1e-5 * np.ptp(basis, axis=0).max():
        return
    keys = [key_blocks.read_key(key) for key in key_blocks.list_keys(obj)]
    shapes = [posed, *key_blocks.evaluate_shapes(context, obj, names, count, keys)]
    original = obj.data
    txn.set_attribute(obj, "data", original.copy())
    txn.set_attribute(original, "use_fake_user", True)
    make_normals_relative(obj.data)
    obj.data.attributes["position"].data.foreach_set("vector", posed.ravel())
    for key, shape in zip(obj.data.shape_keys.key_blocks if keys else (), shapes, strict=False):
        key.points.foreach_set("co", shape.ravel())
    obj.data.update()
    txn.notes.append(f'"{obj.name}" keeps its pose. Its unposed mesh is "{original.name}".')


def attach_parts(
    parts: Character,
    rig: Object,
    sources: Character,
    group_names: list[dict[str, str]],
    txn: Transaction,
) -> None:
    """Make `rig` the parent and the only armature of `parts`, and a child of their parent."""
    old_rigs = set(map(find_rig, parts)) - {None}
    excluded = {*parts, *old_rigs}
    ancestors = list_ancestors(parts[0])
    highest = max((index for index, obj in enumerate(ancestors) if obj in excluded), default=-1)
    if parent := next(iter(ancestors[highest + 1 :]), None):
        rig.parent, rig.parent_type = parent, "OBJECT"
        rig.matrix_parent_inverse = parent.matrix_world.inverted_safe()
    for obj, names in zip(parts, group_names, strict=True):
        replace_armature_modifiers(obj, rig, sources, names, txn)
        inverse = rig.matrix_basis.inverted() @ _get_parent_matrix(obj)
        txn.on_commit(partial(_set_parent, obj, rig, inverse))
    for old_rig in filter(None, old_rigs):
        txn.notes.append(f'"{old_rig.name}" is unchanged, and no longer deforms the target.')


def _get_parent_matrix(obj: Object) -> Matrix:
    """Return what the parent multiplies the transform of `obj` by, before constraints."""
    if not obj.parent:
        return Matrix()
    if obj.parent_type in {"OBJECT", "ARMATURE"}:
        return obj.parent.matrix_world @ obj.matrix_parent_inverse
    return obj.matrix_world @ obj.matrix_basis.inverted_safe()


def _set_parent(obj: Object, rig: Object, inverse: Matrix) -> None:
    obj.parent, obj.parent_type, obj.parent_bone = rig, "OBJECT", ""
    obj.matrix_parent_inverse = inverse
