"""Transfer Pose."""

import re
from contextlib import ExitStack
from typing import Any

import bpy
import numpy as np
from bpy.props import BoolProperty
from bpy.types import Context, Key, Object
from numpy.typing import NDArray

from ...client.scheduler import Task
from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene import key_blocks, meshes, multi_object
from ...scene.armature import actions, skeleton
from ...scene.references import ObjectRef, resolve_objects
from ...scene.selection import Character, Pair, find_rig
from ...scene.transaction import Transaction, is_linked, override_attribute
from ..base import JobOperator
from ..requests import add_skin, create_request
from .replacement import replace_mirrored_targets, simulate_replacement

POSE_KEY = "NFM Pose"
POSE_KEY_NAME = re.compile(
    rf"{POSE_KEY}( -?\d+)?(\.\d+)?"
)  # a key that the user has renamed is kept
MAX_POSITIONS = 200_000_000  # vertices times frames


class TransferPose(JobOperator):
    """Give the target the source's current pose as a shape key, keeping its own proportions"""

    bl_idname = "nfm.transfer_pose"
    bl_label = "Transfer Pose"
    icon = "POSE_HLT"
    per_character = True

    animation: BoolProperty(
        name="Frame Range",
        description="Bake every frame of the scene or preview range as animated shape keys",
    )
    overwrite: BoolProperty(
        name="Replace Earlier Poses",
        description="Delete the shape keys of earlier pose transfers instead of muting them",
    )

    def build_request(self, context: Context, pair: Pair) -> Request:
        multi_object.require_meshes(pair.targets, "shape keys")
        key_blocks.require_relative_keys(*pair.targets)
        request = create_request(context, pair, "pose")
        source_count = request.options["match.source_count"]
        source = multi_object.read_rest_surface(context, pair.sources)
        if len(source.vertices) != source_count:
            source = meshes.read_evaluated_surface(context, pair.sources)
        elif rig := _find_posing_rig(pair.sources):
            add_skin(request, context, pair.sources, rig)
            request.arrays["poses"] = skeleton.read_poses(context, rig)[None]
        request.add_surface("source", source)
        with simulate_replacement(context, pair, request) as targets:
            target = read_unposed_surface(context, targets, POSE_KEY)
            request.add_surface("target", target)
        if self.animation:
            request.state = _get_frame_range(context, max(source_count, len(target.vertices)))
        else:
            posed = meshes.read_evaluated_surface(context, pair.sources)
            request.arrays["frames"] = posed.vertices[None]
        return request

    def stream_input(self, context: Context, request: Request, sources: list[ObjectRef]) -> Task:
        if not self.animation:
            return
        source_count, scene = request.options["match.source_count"], context.scene
        scene_name, initial_frame, subframe = scene.name, scene.frame_current, scene.frame_subframe
        request.arrays["frames"] = poses = np.empty((len(request.state), source_count, 3))
        bone_poses, suspensions = [], ExitStack()
        try:
            for keys in _list_baked_keys(resolve_objects(sources)):
                suspensions.enter_context(actions.suspend_actions(keys))
            for index, frame in enumerate(request.state):
                yield "Reading frames", index / len(poses)
                context.scene.frame_set(frame)
                source = meshes.read_evaluated_surface(context, resolve_objects(sources))
                if len(source.vertices) != source_count:
                    raise OperatorError(
                        f'The vertex count of "{source.name}" changes at frame {frame}. Apply or '
                        "disable the modifiers that generate its geometry, and match again."
                    )
                poses[index] = source.vertices
                if "poses" in request.arrays:
                    rig = skeleton.get_source_rig(resolve_objects(sources))
                    bone_poses.append(skeleton.read_poses(context, rig))
            if bone_poses:
                request.arrays["poses"] = np.array(bone_poses)
        finally:
            suspensions.close()
            if scene := bpy.data.scenes.get(scene_name):
                scene.frame_set(initial_frame, subframe=subframe)

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        targets, frames = replace_mirrored_targets(context, pair, txn), result.state
        for target, rows in multi_object.iterate_parts(targets):
            txn.edit_mesh(target)
            key_blocks.unpin_key(target, txn)
            for key in key_blocks.list_keys(target, POSE_KEY):
                key.mute = True
            if frames or self.overwrite:
                _copy_key_action(target, txn)
            if self.overwrite:
                _remove_pose_keys(target)
            inverse = _compute_inverse_jacobian(context, target).astype(np.float32)
            for index, displacements in enumerate(result.arrays["moves"][:, rows]):
                if inverse.ndim == 2:
                    offsets = displacements @ inverse.T
                else:
                    offsets = np.einsum("nij,nj->ni", inverse, displacements)
                if frames:
                    _add_frame_key(context, target, frames[index], frames, offsets)
                else:
                    key_blocks.add_key(target, POSE_KEY, offsets, value=1)
        target_name, source_name = map(meshes.format_names, (targets, pair.sources))
        content = f"{len(frames)} frames" if frames else "the pose"
        return f'"{target_name}" has {content} of "{source_name}".'


def read_unposed_surface(context: Context, objects: Character, *prefixes: str) -> meshes.Surface:
    """Read the base surface with no key pinned, muting keys whose names start with `prefixes`."""
    keys = [key for obj in objects for key in key_blocks.list_keys(obj, prefixes)]
    with (
        override_attribute(objects, "show_only_shape_key", False),
        override_attribute(keys, "mute", True),
    ):
        return meshes.read_base_surface(context, objects)


def _find_posing_rig(sources: Character) -> Object | None:
    """Return the single armature of `sources`, unless it is at rest and shape keys pose them."""
    rigs = set(filter(None, map(find_rig, sources)))
    if len(rigs) != 1 or any(obj.type != "MESH" for obj in sources):
        return None
    rig = rigs.pop()
    has_keys = any(key.value and not key.mute for o in sources for key in key_blocks.list_keys(o))
    is_posed = any(not bone.matrix_basis.is_identity for bone in rig.pose.bones)
    is_used = is_posed or actions.is_animated(rig) or not has_keys
    return rig if rig.pose.bones and is_used else None


def _list_baked_keys(sources: Character) -> list[Key]:
    """Return earlier frame ranges, whose curves would be evaluated at every frame that is read."""
    needed = {getattr(obj.data, "shape_keys", None) for obj in sources}
    return [
        keys
        for keys in bpy.data.shape_keys
        if keys not in needed
        and not (is_linked(keys) or getattr(keys.animation_data, "use_tweak_mode", True))
        and any(map(POSE_KEY_NAME.fullmatch, keys.key_blocks.keys()))
    ]


def _copy_key_action(obj: Object, txn: Transaction) -> None:
    """Other objects may use the action of the shape keys, and a rollback needs it unchanged."""
    animation = obj.data.shape_keys and obj.data.shape_keys.animation_data
    if not (original := animation and animation.action):
        return
    copy, slot_handle = original.copy(), getattr(animation, "action_slot_handle", 0)
    actions.assign_clip(animation, actions.Clip(copy.name, None, slot_handle))

    def remove_unused_original() -> None:
        if not original.users:
            name = original.name
            bpy.data.actions.remove(original)
            copy.name = name

    txn.on_commit(remove_unused_original)


def _remove_pose_keys(obj: Object) -> None:
    """Remove the keys of earlier transfers with their curves. Other keys keep their motion."""
    keys = key_blocks.list_keys(obj)
    removed = {key.name: key for key in keys if POSE_KEY_NAME.fullmatch(key.name)}
    dependents = [k for k in keys if k.name not in removed and k.relative_key.name in removed]
    if dependents:
        offsets = [key_blocks.read_offsets(key) for key in dependents]
        key_blocks.write_keys(obj, [key.name for key in dependents], offsets, {})
    animation = removed and obj.data.shape_keys.animation_data
    if animation and animation.action:
        slot_handle = getattr(animation, "action_slot_handle", 0)
        owner = actions.get_curve_owner(animation.action, slot_handle)
        paths = {key.path_from_id("value") for key in removed.values()}
        for curve in list(owner.fcurves) if owner else ():
            if curve.data_path in paths:
                owner.fcurves.remove(curve)
    for key in removed.values():
        obj.shape_key_remove(key)


def _get_frame_range(context: Context, vertex_count: int) -> range:
    scene = context.scene
    frames = range(scene.frame_start, scene.frame_end + 1)
    if scene.use_preview_range:
        frames = range(scene.frame_preview_start, scene.frame_preview_end + 1)
    if len(frames) * vertex_count > MAX_POSITIONS:
        raise OperatorError(
            f"{len(frames)} frames of {vertex_count:,} vertices are too many for shape keys. Use "
            f"at most {MAX_POSITIONS // vertex_count} frames, or Transfer Rig."
        )
    return frames


def _compute_inverse_jacobian(context: Context, obj: Object) -> NDArray[Any]:
    """Return (3, 3) or (n, 3, 3): from a world displacement to the key offset that causes it.

    Modifiers act after shape keys, so the Jacobian is measured by finite differences.
    """
    if not any(m.show_viewport and m.type in meshes.DEFORM_MODIFIERS for m in obj.modifiers):
        return np.linalg.pinv(np.array(obj.matrix_world)[:3, :3])
    initial = meshes.read_base_surface(context, [obj]).vertices
    step = 0.01 * float(np.ptp(key_blocks.read_basis(obj), axis=0).max()) or 1
    probe_key, columns = key_blocks.add_key(obj, POSE_KEY, np.zeros(3), value=1), []
    for axis in np.eye(3):
        key_blocks.write_key(obj, probe_key, step * axis)
        columns.append((meshes.read_base_surface(context, [obj]).vertices - initial) / step)
    obj.shape_key_remove(probe_key)
    jacobian = np.stack(columns, axis=2)
    gram = jacobian.transpose(0, 2, 1) @ jacobian
    damping = 1e-4 * np.einsum("nii->n", gram).mean() + 1e-30
    return np.linalg.solve(gram + damping * np.eye(3), jacobian.transpose(0, 2, 1))


def _add_frame_key(context: Context, obj: Object, frame: int, frames: range, offsets: Any) -> None:
    key = key_blocks.add_key(obj, f"{POSE_KEY} {frame:04}", offsets)
    for keyframe in (frame - 1, frame + 1, frame):
        if keyframe in frames:
            key.value = float(keyframe == frame)
            key.keyframe_insert("value", frame=keyframe)
    # Blender evaluates the new F-curves only at the next frame change.
    key.value = float(frame == np.clip(context.scene.frame_current, frames[0], frames[-1]))
