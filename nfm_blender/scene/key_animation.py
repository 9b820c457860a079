"""Copies the drivers, actions and NLA tracks of shape keys."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bpy.types import ID, AnimData, DriverTarget, FCurve, Key, Object, ShapeKey

KEY_PATH = re.compile(r'key_blocks\["(?:[^"\\]|\\.)*"\]|^eval_time$')
STRIP_SETTINGS = (
    *("action_frame_start", "action_frame_end", "scale", "repeat", "frame_start_ui"),
    *("blend_type", "extrapolation", "blend_in", "blend_out", "use_reverse", "mute"),
)


def copy_animation(source: Key, target: Key, paths: Mapping[str, str]) -> list[FCurve]:
    """Copy what animates the keys in `paths`, from source to target data path.

    Returns the new drivers, whose variables still read the source.
    """
    if not (animation := source.animation_data):
        return []
    is_driven = any(_rename_path(curve.data_path, paths) for curve in animation.drivers)
    tracks = [
        (track, [strip for strip in track.strips if _animates_paths(strip, paths)])
        for track in animation.nla_tracks
    ]
    if not (is_driven or _animates_paths(animation, paths) or any(strips for _, strips in tracks)):
        return []
    new_animation = target.animation_data or target.animation_data_create()
    for track, strips in tracks:
        if strips:
            _copy_track(track, strips, new_animation, paths)
    if _animates_paths(animation, paths):
        if new_animation.action:  # it may be shared, so the new curves play below it
            track = new_animation.nla_tracks.new()
            track.name = animation.action.name
            strip = _add_strip(track, animation, paths, animation.action.frame_range[0])
            strip.frame_start_ui = strip.action_frame_start
        else:
            new_animation.action = _copy_action(animation, paths)
            _assign_slot(new_animation)
    drivers = []
    for curve in list(animation.drivers):
        if path := _rename_path(curve.data_path, paths):
            drivers.append(new_animation.drivers.from_existing(src_driver=curve))
            drivers[-1].data_path = path
    return drivers


def retarget_drivers(
    drivers: list[FCurve], replacements: Mapping[ID, ID], paths: Mapping[str, str]
) -> set[ID]:
    """Point each variable at the replacement of its data-block, with keys renamed by `paths`.

    Returns the data-blocks that are still read because the replacement lacks the property or bone.
    """
    retained = set()
    for target in (target for curve in drivers for target in iterate_driver_targets(curve)):
        if (block := replacements.get(target.id)) is None:
            continue
        has_key = KEY_PATH.search(target.data_path)
        path = _rename_path(target.data_path, paths) if has_key else target.data_path
        if path is not None and _can_resolve(block, path, target.bone_target):
            target.id, target.data_path = block, path
        else:
            retained.add(target.id)
    return retained


def redirect_drivers(objects: Iterable[Object], rig: Object, new_rig: Object) -> None:
    """Make the drivers of the keys of `objects` read `new_rig`, a copy of `rig`."""
    for keys in filter(None, (obj.data.shape_keys for obj in objects)):
        if keys.animation_data:
            replacements = {rig: new_rig, rig.data: new_rig.data}
            retarget_drivers(list(keys.animation_data.drivers), replacements, {})


def drive_by_evaluation_time(key: ShapeKey, absolute_key: ShapeKey) -> None:
    """Make the relative `key` fade in and out linearly around the frame of `absolute_key`."""
    frames = [other.frame for other in absolute_key.id_data.key_blocks]
    index = frames.index(absolute_key.frame)
    driver = key.driver_add("value").driver
    variable = driver.variables.new()
    variable.name, target = "time", variable.targets[0]
    target.id_type = "KEY"
    # The evaluation time of `key` itself would be a dependency cycle.
    target.id, target.data_path = absolute_key.id_data, "eval_time"
    neighbors = frames[index - 1 : index + 2 : 2]
    ramps = [f"(time - {frame:g}) / {frames[index] - frame:g}" for frame in neighbors]
    driver.expression = f"max(0, min(1, {', '.join(ramps)}))"


def iterate_driver_targets(curve: FCurve) -> Iterator[DriverTarget]:
    return (target for variable in curve.driver.variables for target in variable.targets)


def replace_driver_targets(block: ID, replacements: Mapping[ID, ID]) -> None:
    """Make the drivers of `block` read each value of `replacements` instead of its key."""
    for curve in block.animation_data.drivers if block.animation_data else ():
        for target in iterate_driver_targets(curve):
            if target.id in replacements:
                target.id = replacements[target.id]


def find_animated_paths(keys: Key | None) -> set[str]:
    """Return the data paths of the keys that have a driver or an F-curve."""
    if not (animation := keys and keys.animation_data):
        return set()
    users = [animation, *(strip for track in animation.nla_tracks for strip in track.strips)]
    curves = [*animation.drivers, *(curve for user in users for curve in _list_curves(user))]
    return {found[0] for curve in curves if (found := KEY_PATH.match(curve.data_path))}


def _rename_path(data_path: str, paths: Mapping[str, str]) -> str | None:
    """Return `data_path` with its key replaced, or None if that key is not in `paths`."""
    found = KEY_PATH.search(data_path)
    return data_path.replace(found[0], paths[found[0]], 1) if found and found[0] in paths else None


def _can_resolve(block: ID, data_path: str, bone_name: str) -> bool:
    if bone_name and not (getattr(block, "pose", None) and bone_name in block.pose.bones):
        return False
    try:
        return not data_path or block.path_resolve(data_path, False) is not None
    except ValueError:
        return False


def _list_curves(user: Any) -> list[FCurve]:
    """`user` is an `AnimData` or an NLA strip."""
    return [curve for curves in _list_channels(user.action, user) for curve in curves]


def _list_channels(action: Any, user: Any) -> list[Any]:
    """Return the F-curve collections of `action` for the slot of `user`. Slots are new in 4.4."""
    if not (action and hasattr(action, "slots")):
        return [action.fcurves] if action else []
    bags = (bag for layer in action.layers for strip in layer.strips for bag in strip.channelbags)
    return [bag.fcurves for bag in bags if bag.slot_handle == user.action_slot_handle]


def _animates_paths(user: Any, paths: Mapping[str, str]) -> bool:
    return any(_rename_path(curve.data_path, paths) for curve in _list_curves(user))


def _copy_action(user: Any, paths: Mapping[str, str]) -> Any:
    action = user.action.copy()
    for slot in list(getattr(action, "slots", ())):
        if slot.handle != user.action_slot_handle:
            action.slots.remove(slot)
    for curves in _list_channels(action, user):
        for curve in list(curves):
            if path := _rename_path(curve.data_path, paths):
                curve.data_path = path
            else:
                curves.remove(curve)
    return action


def _assign_slot(user: Any) -> None:
    if hasattr(user.action, "slots"):
        user.action_slot = user.action.slots[0]


def _add_strip(track: Any, user: Any, paths: Mapping[str, str], frame: float) -> Any:
    strip = track.strips.new(user.action.name, int(frame), _copy_action(user, paths))
    _assign_slot(strip)
    return strip


def _copy_track(track: Any, strips: list[Any], target: AnimData, paths: Mapping[str, str]) -> None:
    new_track = target.nla_tracks.new()
    new_track.name, new_track.mute = track.name, track.mute
    for strip in strips:
        # A new strip has the length of its action, so it is added where it overlaps nothing.
        new_strip = _add_strip(new_track, strip, paths, strip.frame_start + 2)
        for name in STRIP_SETTINGS:
            setattr(new_strip, name, getattr(strip, name))
