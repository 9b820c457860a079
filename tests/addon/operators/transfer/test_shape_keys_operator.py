"""Transfer Shape Keys."""

import bpy
import numpy as np
import pytest

from nfm_blender.scene import key_animation, key_blocks, meshes
from tests.addon.transfer_scenes import (
    add_fox_rig,
    add_grid,
    read_world_vertices,
    store_closest_point_match,
)


@pytest.mark.parametrize("modifier", ["", "TRIANGULATE"])
def test_names_ranges_and_masks_are_preserved(addon, modifier):
    source_obj, target_obj = add_grid("Source", 4), add_grid("Target", 2)
    if modifier:
        source_obj.modifiers.new("", modifier)
    store_closest_point_match(source_obj, target_obj)
    source_obj.vertex_groups.new(name="Half").add(range(25), 0.5, "REPLACE")
    lift = key_blocks.add_key(
        source_obj, "Lift", meshes.read_positions(source_obj.data)[:, :1] * [0, 0, 1], value=1
    )
    lift.slider_max, lift.slider_min, lift.vertex_group = 3, 2, "Half"
    target_obj.rotation_euler, target_obj.scale = (1, 2, 3), (5, 5, 5)
    assert bpy.ops.nfm.transfer_shape_keys() == {"FINISHED"}
    (key,) = key_blocks.list_keys(target_obj)
    assert (key.name, key.slider_min, key.slider_max) == ("Lift", 2, 3)
    expected = key_blocks.read_basis(target_obj)[:, :1] * [0, 0, 0.5]
    assert key_blocks.read_key(key) - key_blocks.read_basis(target_obj) == pytest.approx(
        expected, abs=0.01
    )


@pytest.fixture
def grids(addon):
    source_obj, target_obj = add_grid("Source", 4), add_grid("Target", 2)
    store_closest_point_match(source_obj, target_obj)
    return source_obj, target_obj


def add_lift(obj, name, height, relative_key=None):
    key = key_blocks.add_key(obj, name, key_blocks.read_basis(obj)[:, :1] * [0, 0, height])
    key.relative_key = relative_key or key.relative_key
    return key


def read_lifts(obj):
    return {
        k.name: round(float(key_blocks.read_offsets(k)[-1, 2]), 2)
        for k in key_blocks.list_keys(obj)
    }


def read_height(obj, frame=1):
    bpy.context.scene.frame_set(frame)
    return pytest.approx(read_world_vertices(obj)[-1, 2], abs=0.01)


def add_driver(key, block, data_path):
    driver = key.driver_add("value").driver
    driver.type, target = "SUM", driver.variables.new().targets[0]
    target.id_type = block.id_type
    target.id, target.data_path = block, data_path


@pytest.mark.parametrize("seed", range(6))
def test_every_key_keeps_its_motion_under_random_relative_keys(grids, seed):
    rng = np.random.default_rng(seed)
    for obj, names in zip(grids, ("ABCD", "CDEFG"), strict=True):
        keys = [add_lift(obj, name, rng.integers(1, 9) / 10) for name in names]
        for key in keys:
            key.relative_key = key.id_data.key_blocks[int(rng.integers(len(keys) + 1))]
    expected = read_lifts(grids[1]) | read_lifts(grids[0])
    bpy.ops.nfm.transfer_shape_keys(overwrite=True)
    assert read_lifts(grids[1]) == expected


def test_selected_keys_keep_relative_key_and_mute(grids):
    jaw = add_lift(grids[0], "jaw", 0.2)
    add_lift(grids[0], "eye_L", 0.5, jaw).mute = True
    add_lift(grids[0], "eye_R", 0.1, add_lift(grids[0], "brow", 0.4))
    with pytest.raises(RuntimeError, match='no shape key "nose"'):
        bpy.ops.nfm.transfer_shape_keys(key_names="jaw, nose")
    bpy.ops.nfm.transfer_shape_keys(key_names="eye*, jaw")
    assert read_lifts(grids[1]) == {"jaw": 0.2, "eye_L": 0.3, "eye_R": -0.3}
    settings = [(key.relative_key.name, key.mute) for key in key_blocks.list_keys(grids[1])]
    assert settings == [("Basis", False), ("jaw", True), ("Basis", False)]


@pytest.mark.parametrize("has_own_key", [False, True])
def test_absolute_keys_play_at_the_same_times(grids, has_own_key):
    source_obj, target_obj = grids
    keys = [add_lift(source_obj, f"Key {height}", height) for height in (0.2, 0.9, 0.5)]
    source_obj.shape_key_remove(keys[1])
    block = source_obj.data.shape_keys
    block.use_relative = False
    for frame, block.eval_time in ((1, 0), (9, 30)):
        block.keyframe_insert("eval_time", frame=frame)
    if has_own_key:
        add_lift(target_obj, "Own", 1)
    for _ in range(2):
        bpy.ops.nfm.transfer_shape_keys(overwrite=True)
        assert target_obj.data.shape_keys.use_relative == has_own_key
        for frame in range(1, 10):
            assert read_height(target_obj, frame) == read_height(source_obj, frame).expected


def test_drivers_read_the_targets_rig_and_keys(grids):
    rigs = [add_fox_rig(obj) for obj in grids]
    bone_name = rigs[0].pose.bones[0].name
    for obj, rig in zip(grids, rigs, strict=True):
        obj.modifiers[0].show_viewport, rig.pose.bones[0].location.x = False, 0
    add_lift(grids[1], "Jaw", 7)
    add_driver(add_lift(grids[0], "Jaw", 0.2), rigs[0], f'pose.bones["{bone_name}"].location[0]')
    add_driver(add_lift(grids[0], "Chin", 0.4), grids[0].data.shape_keys, 'key_blocks["Jaw"].value')
    rigs[0]["only here"] = 0.0
    add_driver(add_lift(grids[0], "Ear", 1), rigs[0], '["only here"]')
    bpy.ops.nfm.transfer_shape_keys()
    rigs[1].pose.bones[0].location.x = 0.5
    assert (read_height(grids[0]), read_height(grids[1])) == (0, 0.3)
    assert (
        grids[1].data.shape_keys.animation_data.drivers[2].driver.variables[0].targets[0].id
        == rigs[0]
    )


@pytest.mark.parametrize("has_own_action", [False, True])
def test_actions_and_strips_are_copied_for_the_new_keys_only(grids, has_own_action):
    source_obj, target_obj = grids
    for name, height in (("Strip", 0.2), ("Own", 0.4)):
        key = add_lift(source_obj, name, height)
        for frame, key.value in ((1, 0), (5, 1)):
            key.keyframe_insert("value", frame=frame)
        if name == "Strip":
            animation = key.id_data.animation_data
            animation.nla_tracks.new().strips.new("Clip", 3, animation.action).scale = 2
            animation.action = None
    own_key = add_lift(target_obj, "Own", 5)
    if has_own_action:
        own_key.keyframe_insert("value", frame=1)
    bpy.ops.nfm.transfer_shape_keys()
    for frame in range(1, 13):
        assert read_height(target_obj, frame) == read_height(source_obj, frame).expected


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("stray", "value"), [(0.2, 0), (0.004, 1), (-0.5, 0)])
def test_key_that_changes_a_mirror_seam_is_kept(addon, side, stray, value):
    objects = add_grid("Source", 2), add_grid("Target", 2)
    objects[side].modifiers.new("Mirror", "MIRROR")
    for obj in {objects[0], objects[side]}:
        key = key_blocks.add_key(obj, obj.name, np.array([stray, 0, 0.3]), value)
        key.keyframe_insert("value", frame=1)
    store_closest_point_match(*objects)
    bpy.ops.nfm.transfer_shape_keys()
    result = bpy.data.objects.get("Target whole", objects[1])
    assert key_blocks.read_offsets(key_blocks.list_keys(result)[0])[:, 2] == pytest.approx(
        0.3, abs=0.02
    )
    assert len(key_animation.find_animated_paths(result.data.shape_keys)) == 1 + side


def test_transfer_rig_takes_over_the_drivers_of_earlier_keys(foxes):
    rig = add_fox_rig(foxes[0])
    add_driver(
        add_lift(foxes[0], "Jaw", 0.2), rig, f'pose.bones["{rig.pose.bones[0].name}"].location[0]'
    )
    store_closest_point_match(*foxes)
    bpy.ops.nfm.transfer_shape_keys()
    bpy.ops.nfm.transfer_rig()
    drivers = [obj.data.shape_keys.animation_data.drivers[0].driver for obj in foxes]
    assert foxes[1].find_armature() not in (None, rig)
    assert [d.variables[0].targets[0].id for d in drivers] == [rig, foxes[1].find_armature()]
