"""Samples the actions of an armature, and writes retargeted copies of them.

A row of samples has a location, a rotation in the owner's mode padded to 4 values, and a scale.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import bpy
import numpy as np
from bpy.types import ID, Action, FCurve, Object
from numpy.typing import NDArray

from ...errors import OperatorError
from .. import meshes

MAX_SAMPLE_COUNT = 5_000_000  # frames times bones, in one action
LINEAR = 1  # the value of Keyframe.interpolation for foreach_get
BONE_PATH = re.compile(r'pose\.bones\["((?:[^"\\]|\\.)*)"\]')
OBJECT_TRANSFORM_PATH = re.compile(
    r"(delta_)?(location|scale|rotation_(euler|quaternion|axis_angle))"
)
ROTATION_PROPERTIES = {"QUATERNION": "rotation_quaternion", "AXIS_ANGLE": "rotation_axis_angle"}
REST_ROTATIONS = {"QUATERNION": (1, 0, 0, 0), "AXIS_ANGLE": (0, 0, 1, 0)}


class Clip(NamedTuple):
    """The curves of one action for one slot. It holds no bpy data."""

    name: str
    library: str | None
    slot_handle: int  # 0 before Blender 4.4, which introduced slots

    @property
    def action(self) -> Action:
        if not (action := bpy.data.actions.get((self.name, self.library))):
            raise OperatorError(f'The action "{self.name}" was renamed or deleted. Try again.')
        return action


def find_clips(rig: Object) -> dict[Clip, str]:
    """Return the clips of `rig`, each with its role: "base", or "layer" or "additive" on one."""
    clips: dict[Clip, str] = {}
    has_base = False
    for user, is_played in _iterate_users(rig):
        blend_type = getattr(user, "blend_type", None) or user.action_blend_type
        role = "layer" if has_base and is_played else "base"
        role = "additive" if role == "layer" and blend_type != "REPLACE" else role
        clips.setdefault(_get_clip(user), role)
        has_base |= is_played
    for clip in _iterate_unassigned_clips(rig):
        clips.setdefault(clip, "base")
    return {clip: role for clip, role in clips.items() if _list_keyed_curves(clip)}


def list_rotation_modes(rig: Object) -> list[str]:
    return [owner.rotation_mode for owner in (*rig.pose.bones, rig)]


def sample_clip(rig: Object, clip: Clip) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the (f,) frames, the (f, b + 1, 10) samples, and the (b + 1, 10) keyed channels.

    The last row is the object's own transform.
    """
    curves, owners = _list_keyed_curves(clip), [*rig.pose.bones, rig]
    starts, ends = zip(*(curve.range()[:] for curve in curves), strict=True)
    start, end = min(starts), max(ends)
    if (end - start) * len(owners) > MAX_SAMPLE_COUNT:
        raise OperatorError(
            f'The action "{clip.name}" has {end - start:,.0f} frames; the limit for this rig is '
            f"{MAX_SAMPLE_COUNT // len(owners):,}. Split it, or disable Actions."
        )
    frames = np.unique(np.r_[start, np.arange(np.ceil(start + 0.01), end - 0.01), end])
    samples = np.zeros((len(owners), 10, len(frames)), np.float32)
    rest_rotations = [REST_ROTATIONS.get(owner.rotation_mode, (0,) * 4) for owner in owners]
    samples[:, 7:] = 1
    samples[:, 3:7] = np.array(rest_rotations)[..., None]
    is_keyed = np.zeros(samples.shape[:2], bool)
    channels = {
        key: (row, column) for row, o in enumerate(owners) for key, column in _list_channels(o)
    }
    for (path, index), (row, column) in channels.items():
        if row == len(owners) - 1:
            samples[row, column] = getattr(rig, path)[index]
    for curve in curves:
        if channel := channels.get((curve.data_path, curve.array_index)):
            samples[channel], is_keyed[channel] = _sample_curve(curve, frames), True
    return frames, samples.transpose(2, 0, 1), is_keyed


def write_clip(
    rig: Object, clip: Clip, frames: NDArray[Any], samples: NDArray[Any], is_keyed: NDArray[Any]
) -> Action:
    """Copy the clip's action, with (f, b, 7) `samples` in the (b, 7) channels that `is_keyed`."""
    action = clip.action.copy()
    action.name, action.use_fake_user = f"{rig.name}|{clip.name}", False
    for slot in list(getattr(action, "slots", ())):
        if slot.handle == clip.slot_handle:
            slot.name_display = rig.name
        else:
            action.slots.remove(slot)
    owner = get_curve_owner(action, clip.slot_handle)
    channels = [
        (key, row, column, bone.name)
        for row, bone in enumerate(rig.pose.bones)
        for key, column in _list_channels(bone)
        if column < 7 and is_keyed[row, column]
    ]
    replaced, cycle_modes = {key for key, *_ in channels}, None
    for curve in list(owner.fcurves):
        path = curve.data_path
        if (path, curve.array_index) in replaced or OBJECT_TRANSFORM_PATH.fullmatch(path):
            for modifier in (m for m in curve.modifiers if m.type == "CYCLES" and not m.mute):
                cycle_modes = modifier.mode_before, modifier.mode_after
            owner.fcurves.remove(curve)
    keys = np.empty((*is_keyed.shape, len(frames), 2), np.float32)
    keys[..., 0], keys[..., 1] = frames, samples[..., :7].transpose(1, 2, 0)
    steps = np.where(np.ptp(samples, axis=0) < 1e-6, max(len(frames) - 1, 1), 1).tolist()
    for (path, index), row, column, group in channels:
        curve = owner.fcurves.new(path, index=index)
        curve.group = owner.groups.get(group) or owner.groups.new(group)
        _write_keyframes(curve, keys[row, column, :: steps[row][column]])
        if cycle_modes:  # the offset continues root motion, and is zero in other curves
            cycles = curve.modifiers.new("CYCLES")
            modes = ("REPEAT_OFFSET" if m == "REPEAT" and column < 3 else m for m in cycle_modes)
            cycles.mode_before, cycles.mode_after = modes
    return action


def assign_actions(rig: Object, actions: dict[Clip, Action]) -> None:
    """Replace the actions of `rig`. Unassigned ones get a muted track each."""
    unassigned = dict(actions)
    for user, _ in list(_iterate_users(rig)):
        if action := actions.get(clip := _get_clip(user)):
            _set_action(user, action)
            unassigned.pop(clip, None)
    for clip, action in unassigned.items():
        track = (rig.animation_data or rig.animation_data_create()).nla_tracks.new()
        track.name, track.mute = clip.name, True
        _set_action(track.strips.new(clip.name, int(action.frame_range[0]), action), action)


@contextmanager
def suspend_actions(block: ID) -> Iterator[None]:
    """Keep the action and the NLA tracks of `block` from being evaluated."""
    if not (animation := block.animation_data):
        yield
        return
    settings = ("action", "action_slot_handle", "use_nla")
    previous = {name: getattr(animation, name) for name in settings if hasattr(animation, name)}
    animation.use_nla, animation.action = False, None
    try:
        yield
    finally:
        with suppress(ReferenceError):  # it was deleted meanwhile
            for name, value in previous.items():
                setattr(block.animation_data, name, value)


def assign_clip(user: Any, clip: Clip) -> None:
    """`user` is an `AnimData` or an NLA strip."""
    user.action = clip.action
    if hasattr(user, "action_slot_handle"):
        user.action_slot_handle = clip.slot_handle


def clear_actions(rig: Object) -> None:
    """Remove the action and the NLA tracks, and keep the drivers."""
    if animation := rig.animation_data:
        animation.action = None
        for track in list(animation.nla_tracks):
            animation.nla_tracks.remove(track)


def is_animated(obj: Object) -> bool:
    return any(is_played for _, is_played in _iterate_users(obj))


def _iterate_users(obj: Object) -> Iterator[tuple[Any, bool]]:
    """Yield the NLA strips and the `AnimData` that have an action, and whether each is played.

    The lowest layer comes first.
    """
    if not (animation := obj.animation_data):
        return
    for track in animation.nla_tracks:
        strips = list(track.strips)
        for strip in strips:
            strips += strip.strips  # those of a meta strip
            if strip.action:
                yield strip, animation.use_nla and not (track.mute or strip.mute)
    if animation.action:
        yield animation, True


def _iterate_unassigned_clips(rig: Object) -> Iterator[Clip]:
    """Importers leave actions that only their bone names and their own name link to a rig."""
    others = [obj for obj in bpy.data.objects if obj.type == "ARMATURE" and obj != rig]
    assigned = {user.action for obj in (rig, *others) for user, _ in _iterate_users(obj)}
    other_names, bone_names = {obj.name for obj in others}, set(rig.pose.bones.keys())
    for action in bpy.data.actions:
        if action in assigned or not action.users or action.name.split("|")[0] in other_names:
            continue
        slots = [(s.handle, s.name_display) for s in getattr(action, "slots", ())] or [(0, "")]
        for handle, slot_name in slots:
            clip = Clip(action.name, action.library and action.library.filepath, handle)
            paths = (BONE_PATH.match(curve.data_path) for curve in _list_keyed_curves(clip))
            names = {bpy.utils.unescape_identifier(found[1]) for found in paths if found}
            if slot_name not in other_names and len(names & bone_names) > 0.9 * len(names):
                yield clip


def _get_clip(user: Any) -> Clip:
    action = user.action
    library = action.library and action.library.filepath
    return Clip(action.name, library, getattr(user, "action_slot_handle", 0))


def get_curve_owner(action: Action, slot_handle: int) -> Any:
    """Return what has the `fcurves` and `groups` of a slot, or None."""
    if not hasattr(action, "slots"):
        return action
    bags = (bag for layer in action.layers for strip in layer.strips for bag in strip.channelbags)
    return next((bag for bag in bags if bag.slot_handle == slot_handle), None)


def _list_keyed_curves(clip: Clip) -> list[FCurve]:
    owner = get_curve_owner(clip.action, clip.slot_handle)
    curves = owner.fcurves if owner else ()
    return [c for c in curves if not c.mute and (c.keyframe_points or c.sampled_points)]


def _list_channels(owner: Any) -> Iterator[tuple[tuple[str, int], int]]:
    """Yield the data path and index of each transform channel of `owner`, and its column."""
    rotation = ROTATION_PROPERTIES.get(owner.rotation_mode, "rotation_euler")
    for name, start in (("location", 0), (rotation, 3), ("scale", 7)):
        path = owner.path_from_id(name)
        for index in range(len(getattr(owner, name))):
            yield (path, index), start + index


def _sample_curve(curve: FCurve, frames: NDArray[Any]) -> NDArray[Any]:
    points = curve.keyframe_points
    if points and not curve.modifiers and curve.extrapolation == "CONSTANT":
        times, values = meshes.read_array(points, "co", np.float32, 2).T
        if len(times) == 1:
            return values
        is_dense = len(times) == len(frames) and (abs(times - frames) <= 1e-5 * abs(frames)).all()
        if is_dense or (meshes.read_array(points, "interpolation", np.int32)[:-1] == LINEAR).all():
            return np.interp(frames, times, values)
    return np.fromiter(map(curve.evaluate, frames.tolist()), np.float32, len(frames))


def _write_keyframes(curve: FCurve, keys: NDArray[np.float32]) -> None:
    points = curve.keyframe_points
    points.add(len(keys))
    points.foreach_set("co", keys.ravel())
    points.foreach_set("interpolation", [LINEAR] * len(keys))
    curve.update()


def _set_action(user: Any, action: Action) -> None:
    user.action = action
    if hasattr(action, "slots"):
        user.action_slot = action.slots[0]
