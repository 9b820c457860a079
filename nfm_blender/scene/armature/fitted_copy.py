"""Creates a copy of an armature with other rest positions, and everything else kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import atan2, cos, pi, sin
from typing import Any

import bpy
import numpy as np
from bpy.types import Collection, Context, Object, PoseBone
from mathutils import Matrix, Vector
from numpy.typing import NDArray

from .. import key_animation
from ..transaction import is_linked, override_attribute
from . import actions, skeleton

REST_TOLERANCE = 2e-5  # of the armature's extent
MAX_SETTLE_COUNT = 6
BONE_SIZES = ("bbone_x", "bbone_z", "head_radius", "tail_radius", "envelope_distance")
DISTANCE_SETTINGS = {"STRETCH_TO": "rest_length", "LIMIT_DISTANCE": "distance"}


def create_fitted_copy(
    context: Context, source: Object, collection: Collection, name: str, arrays: dict[str, Any]
) -> Object:
    """Return the copy in its rest pose. Its animation data still has the source's actions.

    `arrays` has the world "matrices" and "lengths" in the order of `read_skeleton`, and the
    "alignment" of the source to the target.
    """
    alignment, matrices = Matrix(arrays["alignment"].tolist()), arrays["matrices"]
    rig = _copy_armature(source, name)
    with actions.suspend_actions(rig):
        collection.objects.link(rig)
        world = alignment @ source.matrix_world
        rotation = (
            world @ Matrix.Diagonal((-1 if world.is_negative else 1, 1, 1, 1))
        ).to_quaternion()
        scale = abs(source.matrix_world.determinant()) ** (1 / 3)
        rig.matrix_world = Matrix.LocRotScale(world.translation, rotation, (scale,) * 3)

        names = source.pose.bones.keys()
        local = np.array(rig.matrix_world.inverted()) @ matrices[: len(names)]
        _set_rest_bones(context, rig, names, local, arrays["lengths"], alignment.median_scale)
        replacements = {source: rig, source.data: rig.data}
        for helper, matrix in zip(
            skeleton.list_helpers(source), matrices[len(names) :], strict=True
        ):
            replacements[helper] = _copy_helper(
                helper, source, rig, Matrix(matrix.tolist()), alignment
            )
            collection.objects.link(replacements[helper])
        _replace_references(rig, replacements)
        context.view_layer.update()
        _refit_constraints(source, rig)
        _settle_constraints(context, rig)
    return rig


def _settle_constraints(context: Context, rig: Object) -> None:
    """Adopt the pose that constraints give `rig` as its rest pose, so that it deforms nothing."""
    if not any(skeleton.iterate_constraints(rig)):
        return
    bones = rig.pose.bones
    is_deforming = np.array([bone.bone.use_deform for bone in bones])
    previous_error = np.inf
    for _ in range(MAX_SETTLE_COUNT):
        poses = np.array(rig.matrix_world.inverted()) @ skeleton.read_poses(context, rig)
        rest = np.array([bone.bone.matrix_local for bone in bones])
        lengths = np.array([bone.bone.length for bone in bones])
        errors = np.abs(poses - rest)[:, :3]
        errors[:, :, :3] *= lengths[:, None, None]
        error = errors[is_deforming].max(initial=0)
        if error < REST_TOLERANCE * np.ptp(rest[:, :3, 3], axis=0).max() or error >= previous_error:
            return
        previous_error = error
        _set_rest_bones(context, rig, bones.keys(), poses, lengths, 1)
        for bone, constraint in skeleton.iterate_constraints(rig):
            if constraint.type == "STRETCH_TO" and constraint.target:
                constraint.rest_length = _measure_distance(rig, bone, constraint)


def _copy_armature(source: Object, name: str) -> Object:
    rig, data = source.copy(), source.data.copy()
    rig, data = (b.make_local(clear_liboverride=True) if is_linked(b) else b for b in (rig, data))
    rig.data, rig.name, data.name, data.pose_position = data, name, name, "POSE"
    rig.parent, rig.hide_viewport, rig.hide_select = None, False, False
    rig.constraints.clear()
    rig.delta_location, rig.delta_scale = (0, 0, 0), (1, 1, 1)
    rig.delta_rotation_euler, rig.delta_rotation_quaternion = (0, 0, 0), (1, 0, 0, 0)
    if rig.animation_data:
        rig.animation_data.use_tweak_mode = False
    for bone in rig.pose.bones:
        bone.matrix_basis.identity()
    return rig


@contextmanager
def _enter_edit_mode(context: Context, rig: Object) -> Iterator[None]:
    """Other selected armatures would enter Edit Mode as well."""
    objects, selected = context.view_layer.objects, list(context.selected_objects)
    active = objects.active
    try:
        for obj in selected:
            obj.select_set(False)
        objects.active = rig
        with context.temp_override(active_object=rig, object=rig):
            bpy.ops.object.mode_set(mode="EDIT")
            try:
                yield
            finally:
                bpy.ops.object.mode_set(mode="OBJECT")
    finally:
        rig.select_set(False)
        for obj in selected:
            obj.select_set(True)
        objects.active = active


def _set_rest_bones(
    context: Context,
    rig: Object,
    names: list[str],
    matrices: NDArray[Any],
    lengths: NDArray[Any],
    size_factor: float,
) -> None:
    with override_attribute([rig.data], "use_mirror_x", False), _enter_edit_mode(context, rig):
        bones = [rig.data.edit_bones[name] for name in names]
        sizes = [[getattr(bone, name) * size_factor for name in BONE_SIZES] for bone in bones]
        for bone, matrix, length in zip(bones, matrices, lengths, strict=False):
            bone.head, bone.tail = matrix[:3, 3], matrix[:3, 3] + matrix[:3, 1] * length
        for bone, matrix, bone_sizes in zip(bones, matrices, sizes, strict=False):
            bone.align_roll(Vector(matrix[:3, 2]))
            for name, size in zip(BONE_SIZES, bone_sizes, strict=True):
                setattr(bone, name, size)


def _copy_helper(
    helper: Object, source: Object, rig: Object, matrix: Matrix, alignment: Matrix
) -> Object:
    """The parent inverse takes the copy to `matrix`, so its own animation stays valid."""
    copy = helper.copy()
    copy.name, copy.parent = f"{rig.name} {helper.name}", rig
    if helper.parent == source and helper.parent_type == "BONE":
        copy.parent_type, copy.parent_bone = "BONE", helper.parent_bone
        bone = rig.data.bones[helper.parent_bone]
        parent = rig.matrix_world @ bone.matrix_local @ Matrix.Translation((0, bone.length, 0))
    else:
        copy.parent_type, parent = "OBJECT", rig.matrix_world
    is_scaled = helper.type == "CURVE" or helper.animation_data
    scale = helper.matrix_world.to_scale() * (alignment.median_scale if is_scaled else 1)
    world = matrix @ Matrix.Diagonal(scale).to_4x4()
    copy.matrix_parent_inverse = parent.inverted() @ world @ helper.matrix_basis.inverted_safe()
    return copy


def _replace_references(rig: Object, replacements: dict[Any, Any]) -> None:
    for owner, name in skeleton.iterate_constraint_targets(rig):
        if replacement := replacements.get(getattr(owner, name)):
            setattr(owner, name, replacement)
    for block in replacements.values():
        key_animation.replace_driver_targets(block, replacements)


def _refit_constraints(source: Object, rig: Object) -> None:
    """Update the settings that store a relation between rest positions."""
    pairs = zip(*map(skeleton.iterate_constraints, (source, rig)), strict=True)
    for (source_bone, original), (bone, constraint) in pairs:
        if constraint.type == "IK" and constraint.pole_target:
            constraint.pole_angle = _compute_pole_angle(rig, bone, constraint)
        elif not getattr(constraint, "target", None):
            continue
        elif name := DISTANCE_SETTINGS.get(constraint.type):
            if distance := _measure_distance(source, source_bone, original):
                ratio = _measure_distance(rig, bone, constraint) / distance
                setattr(constraint, name, getattr(original, name) * ratio)
        elif constraint.type == "CHILD_OF":
            previous, current = (
                _get_rest_matrix(c.target, c.subtarget) for c in (original, constraint)
            )
            constraint.inverse_matrix = current.inverted_safe() @ previous @ original.inverse_matrix


def _get_rest_matrix(obj: Object, bone_name: str, head_tail: float = 0) -> Matrix:
    """Return the world matrix of a constraint's target."""
    if obj.type != "ARMATURE" or not (bone := obj.data.bones.get(bone_name)):
        return obj.matrix_world
    offset = Matrix.Translation((0, head_tail * bone.length, 0))
    return obj.matrix_world @ bone.matrix_local @ offset


def _measure_distance(rig: Object, bone: PoseBone, constraint: Any) -> float:
    """Return the rest distance from `bone` to the target of `constraint`, in armature space."""
    target = _get_rest_matrix(constraint.target, constraint.subtarget, constraint.head_tail)
    return (rig.matrix_world.inverted() @ target.translation - bone.bone.head_local).length


def _compute_pole_angle(rig: Object, bone: PoseBone, constraint: Any) -> float:
    """Return the angle at which the IK solver leaves the chain in its rest pose.

    The solver turns the root's axis x cos(angle) + z sin(angle) toward the pole.
    """
    chain = skeleton.list_chain(bone, constraint)
    root = chain[0].bone
    pole = _get_rest_matrix(constraint.pole_target, constraint.pole_subtarget).translation
    direction = chain[-1].bone.tail_local - root.head_local
    normal = direction.cross(rig.matrix_world.inverted() @ pole - root.head_local)
    x_axis, _, z_axis = root.matrix_local.to_3x3().col
    angle = atan2(-x_axis.dot(normal), z_axis.dot(normal))
    is_toward_pole = (x_axis * cos(angle) + z_axis * sin(angle)).dot(normal.cross(direction)) > 0
    return angle if is_toward_pole else angle % (2 * pi) - pi
