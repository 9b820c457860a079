"""Puts a mesh under an armature: its modifiers, its parent and its rest positions."""

from collections.abc import Iterable, Mapping
from typing import Any

import bpy
import numpy as np
from bpy.types import Context, Modifier, Object
from mathutils import Matrix
from numpy.typing import NDArray

from .. import key_blocks, meshes
from ..grouping import Character, list_ancestors
from ..multi_object import find_collection
from ..shading.normals import make_normals_relative
from ..transaction import Transaction, override_attribute

MODIFIER_SETTINGS = (
    *("use_deform_preserve_volume", "use_vertex_groups", "use_bone_envelopes"),
    *("use_multi_modifier", "invert_vertex_group"),
)
REFINING_MODIFIERS = {"SUBSURF", "SOLIDIFY"}


def list_armature_modifiers(*objects: Object) -> list[Modifier]:
    return [m for obj in objects for m in obj.modifiers if m.type == "ARMATURE"]


def replace_armature_modifiers(
    obj: Object, rig: Object, models: Character, group_names: Mapping[str, str], txn: Transaction
) -> list[str]:
    """Deform `obj` by `rig` as the largest of `models` is deformed. Returns the modifiers' names.

    `group_names` maps the groups of `models` to those of `obj`. Call `txn.edit_mesh(obj)` first.
    """
    stacks = (
        [m for m in list_armature_modifiers(model) if m.object and m.show_viewport]
        for model in sorted(models, key=lambda model: -meshes.count_vertices(model.data))
    )
    previous, names = [m.name for m in list_armature_modifiers(obj)], []
    for template in next(filter(None, stacks), [None]):
        modifier = obj.modifiers.new("Armature", "ARMATURE")
        modifier.object = rig
        if template:
            modifier.vertex_group = group_names.get(template.vertex_group, "")
            for setting in MODIFIER_SETTINGS:
                setattr(modifier, setting, getattr(template, setting))
        # After the modifiers that complete the mesh, and before those that refine it.
        index = obj.modifiers.find(modifier.name)
        refining = (i for i, m in enumerate(obj.modifiers[:index]) if m.type in REFINING_MODIFIERS)
        obj.modifiers.move(index, next(refining, index))
        names.append(modifier.name)

    def remove_previous() -> None:  # exporters and `find_armature` also see a disabled one
        meshes.retain_modifiers(obj, set(obj.modifiers.keys()) - set(previous))
        obj.modifiers[names[0]].name = "Armature"

    txn.on_commit(remove_previous)
    return names


def parent_to_rig(
    context: Context, obj: Object, rig: Object, matrix: Matrix, sources: Character, txn: Transaction
) -> None:
    """Parent `obj` to `rig` with the world `matrix`, unless constraints or children prevent that.

    An object that carries `rig` or `sources` stays as it is. A constrained one keeps its matrix.
    """
    if obj in _list_dependencies([rig, *sources]):
        return
    dependencies = _list_dependencies([rig])
    for constraint in obj.constraints:
        # The parent now provides this motion, and would double it.
        if constraint.enabled and dependencies & _list_dependencies(_list_targets(constraint)):
            txn.set_attribute(constraint, "enabled", False)
            txn.notes.append(f'The constraint "{constraint.name}" of "{obj.name}" is disabled.')
    if constraints := [constraint for constraint in obj.constraints if constraint.enabled]:
        with override_attribute(constraints, "enabled", False):
            context.view_layer.update()
            matrix = obj.matrix_world.copy()
    # Through the parent inverse, so that the object's location, rotation and scale stay.
    inverse = rig.matrix_world.inverted_safe() @ matrix @ obj.matrix_basis.inverted_safe()
    for name in ("matrix_parent_inverse", "parent_bone", "parent_type"):  # setting resets these
        txn.set_attribute(obj, name, getattr(obj, name))
    txn.set_attribute(obj, "parent", rig)
    obj.parent_type, obj.matrix_parent_inverse = "OBJECT", inverse
    context.view_layer.update()


def move_vertices(obj: Object, old_matrix: Matrix, transforms: NDArray[Any]) -> None:
    """Apply world `transforms`, (3, 4) or (n, 3, 4), to the mesh as it was under `old_matrix`."""
    inverse = np.linalg.pinv(np.array(obj.matrix_world))
    local = inverse[:3, :3] @ transforms @ np.array(old_matrix)
    local[..., 3] += inverse[:3, 3]
    if not np.allclose(local, np.eye(4)[:3], atol=1e-6):
        _transform_mesh(obj, local)


def measure_jacobians(context: Context, obj: Object, modifiers: list[str]) -> NDArray[Any]:
    """Return the (n, 3, 3) local derivatives of the named `modifiers`, by finite differences."""
    points = key_blocks.read_mix(context, obj).astype(np.float64)
    step = 0.05 * float(np.ptp(points, axis=0).max()) or 1
    shapes = [points, *(points + step * axis for axis in np.eye(3))]
    deformed, *probes = key_blocks.evaluate_shapes(context, obj, modifiers, len(points), shapes)
    return np.stack([(probe - deformed) / step for probe in probes], axis=2).astype(np.float64)


def remove_pose(context: Context, obj: Object, modifiers: list[str]) -> None:
    """Move the vertices so that the named Armature `modifiers` take them to where they are now."""
    points = goals = key_blocks.read_mix(context, obj).astype(np.float64)
    jacobians = measure_jacobians(context, obj, modifiers)
    transposed = jacobians.transpose(0, 2, 1)
    inverses = np.linalg.solve(transposed @ jacobians + 1e-6 * np.eye(3), transposed)
    for _ in range(3):  # Newton steps, since bendy bones and envelopes are not affine
        (deformed,) = key_blocks.evaluate_shapes(context, obj, modifiers, len(goals), [points])
        points = points + np.einsum("nij,nj->ni", inverses, goals - deformed)
    translations = points - np.einsum("nij,nj->ni", inverses, goals)
    _transform_mesh(obj, np.concatenate([inverses, translations[..., None]], axis=2))


def create_rig_instance(context: Context, rig: Object, target: Object, offset: Matrix) -> Object:
    """Return a linked duplicate of `rig` that copies its pose, moved by the world `offset`."""
    collection = find_collection(context, target)
    root, instance = bpy.data.objects.new(f"{target.name} root", None), rig.copy()
    root.matrix_world = offset @ rig.matrix_world @ rig.matrix_basis.inverted_safe()
    instance.name, instance.parent, instance.parent_type = f"{target.name} rig", root, "OBJECT"
    instance.matrix_parent_inverse = Matrix()
    instance.constraints.clear()
    for driver in list(instance.animation_data.drivers) if instance.animation_data else ():
        instance.animation_data.drivers.remove(driver)
    for bone in instance.pose.bones:
        for constraint in list(bone.constraints):
            bone.constraints.remove(constraint)
        constraint = bone.constraints.new("COPY_TRANSFORMS")
        constraint.target, constraint.subtarget = rig, bone.name
        constraint.owner_space = constraint.target_space = "POSE"
    for obj in (root, instance):
        collection.objects.link(obj)
        obj.select_set(False)
    context.view_layer.update()
    return instance


def _transform_mesh(obj: Object, transforms: NDArray[Any]) -> None:
    """Apply local affine `transforms` to the vertices, every shape key and the custom normals."""
    mesh, linear = obj.data, transforms[..., :3]
    make_normals_relative(mesh)
    layers = [(mesh.attributes["position"].data, "vector")]
    layers += [(key.points, "co") for key in getattr(mesh.shape_keys, "key_blocks", ())]
    for items, field in layers:
        points = meshes.read_array(items, field, np.float32, 3)
        points = np.einsum("...ij,...j->...i", linear, points) + transforms[..., 3]
        items.foreach_set(field, points.astype(np.float32).ravel())
    if np.median(np.linalg.det(linear.reshape(-1, 3, 3)[:1000])) < 0:
        mesh.flip_normals()
    mesh.update()


def _list_targets(constraint: Any) -> list[Object]:
    owners = getattr(constraint, "targets", [constraint])
    return [target for owner in owners if (target := getattr(owner, "target", None))]


def _list_dependencies(objects: Iterable[Object]) -> set[Object]:
    """Return `objects`, and all whose motion moves them through parents and constraints."""
    queue = list(objects)
    for obj in queue:
        targets = (t for c in obj.constraints if c.enabled for t in _list_targets(c))
        queue += {*list_ancestors(obj), *targets} - set(queue)
    return set(queue)
