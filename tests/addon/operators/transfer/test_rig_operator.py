"""Transfer Rig."""

import addon_utils
import bpy
import numpy as np
import pytest

from engine import examples
from nfm_blender.scene import key_blocks
from nfm_blender.scene.armature import actions
from tests.addon.scenes import (
    add_example,
    add_mesh,
    add_single_bone_rig,
    assert_rejected,
    select_objects,
    store_match,
)
from tests.addon.transfer_scenes import (
    add_fox_rig,
    compute_mean_distance,
    read_world_vertices,
    set_pose,
)


def compute_max_distance(points, expected):
    return np.linalg.norm(points - expected, axis=1).max()


def assert_has_pose(obj, rest, pose, tolerance=0.015):
    offsets = read_world_vertices(obj) - examples.posed(rest, pose)
    assert compute_mean_distance(offsets, offsets.mean(axis=0)) < tolerance


def add_action(rig, name, *poses):
    """Key one pose every two frames, in a new active action."""
    if rig.animation_data:
        rig.animation_data.action = None
    for index, pose in enumerate(poses):
        set_pose(rig, pose, 1 + 2 * index)
    rig.animation_data.action.name = name
    return rig.animation_data.action


def read_curves(rig):
    clips = actions.find_clips(rig)
    return {clip.name: actions.sample_clip(rig, clip)[1][:, :-1].tolist() for clip in clips}


def test_target_is_rigged_without_moving(matched_foxes, rig, target):
    target_obj = matched_foxes[1]
    target_obj.location, target_obj.rotation_euler.z, target_obj.scale = (3, 1, 0), 2, (2, 2, 2)
    key_blocks.add_key(target_obj, "Lift", np.array([0, 0, 0.5]))
    rig.data.collections.new("Legs").assign(rig.data.bones["shin.L"])
    rig.pose.bones["head"].custom_shape = shape = add_mesh("Widget", np.eye(3))
    set_pose(rig, "leap")
    before = read_world_vertices(target_obj)
    assert bpy.ops.nfm.transfer_rig() == {"FINISHED"}
    assert compute_max_distance(read_world_vertices(target_obj), before) < 1e-5
    copy = target_obj.find_armature()
    assert copy != rig and copy.data != rig.data and target_obj.parent == copy
    assert [(b.name, b.parent and b.parent.name) for b in copy.data.bones] == [
        (b.name, b.parent and b.parent.name) for b in rig.data.bones
    ]
    assert copy.data.collections["Legs"].bones.keys() == ["shin.L"]
    assert copy.pose.bones["head"].custom_shape == shape
    expected = target_obj.matrix_world @ rig.data.bones["neck"].head_local
    assert (copy.matrix_world @ copy.data.bones["neck"].head_local - expected).length < 0.04
    assert bpy.context.active_object == target_obj and not copy.select_get()
    key_blocks.list_keys(target_obj)[0].value = 1
    assert read_world_vertices(target_obj) - before == pytest.approx(
        0 * before + [0, 0, 1], abs=1e-5
    )


@pytest.mark.parametrize("mode", ["XYZ", "ZXY", "QUATERNION", "AXIS_ANGLE"])
def test_action_is_retargeted_in_every_rotation_mode(matched_foxes, rig, target, mode):
    path = actions.ROTATION_PROPERTIES.get(mode, "rotation_euler")
    for frame, pose in ((1, "stand"), (3, "look")):
        set_pose(rig, pose)
        for bone in rig.pose.bones:
            matrix, bone.rotation_mode = bone.matrix_basis.copy(), mode
            bone.matrix_basis = matrix
            bone.keyframe_insert(path, frame=frame)
    bpy.ops.nfm.transfer_rig()
    for frame, pose in ((1, "stand"), (3, "look")):
        bpy.context.scene.frame_set(frame)
        assert_has_pose(matched_foxes[1], target.rest, pose)


def test_tracks_and_unassigned_actions_are_copied(matched_foxes, rig, target):
    add_action(rig, "Spare", "stand", "walk").use_fake_user = True
    leap = add_action(rig, "Leap", "stand", "leap")
    rig.animation_data.action = None
    strip = rig.animation_data.nla_tracks.new().strips.new("Leap", 11, leap)
    strip.scale = 2
    before = read_curves(rig)
    bpy.ops.nfm.transfer_rig()
    assert read_curves(rig) == before and strip.action == leap
    tracks = matched_foxes[1].find_armature().animation_data.nla_tracks
    assert [(t.strips[0].action.name, t.mute) for t in tracks] == [
        ("Target Rig|Leap", False),
        ("Target Rig|Spare", True),
    ]
    bpy.context.scene.frame_set(15)
    assert_has_pose(matched_foxes[1], target.rest, "leap")


def test_object_motion_becomes_scaled_root_motion(matched_foxes, rig):
    source_obj, target_obj = matched_foxes
    source_obj.parent, target_obj.scale, target_obj.location.x = rig, (2, 2, 2), 5
    for frame, y in ((3, -1), (1, 0)):
        rig.location.y = y
        rig.keyframe_insert("location", frame=frame)
    bpy.ops.nfm.transfer_rig()
    centers = []
    for frame in (1, 3):
        bpy.context.scene.frame_set(frame)
        centers.append(read_world_vertices(target_obj).mean(axis=0))
    assert centers[0][0] == pytest.approx(5, abs=0.05)
    assert centers[1] - centers[0] == pytest.approx([0, -2, 0], abs=0.06)


def test_constraints_and_drivers_point_at_the_copy(matched_foxes, rig):
    select_objects(rig)
    bpy.ops.object.mode_set(mode="EDIT")
    for bone, tail in zip(examples.BONES, examples.TAILS, strict=True):
        rig.data.edit_bones[bone].tail = tail
    pole = rig.data.edit_bones.new("pole")
    pole.head, pole.tail, pole.use_deform = (0.125, 0.3, 0.31), (0.125, 0.4, 0.31), False
    bpy.ops.object.mode_set(mode="OBJECT")
    goal = bpy.data.objects.new("Goal", None)
    bpy.context.scene.collection.objects.link(goal)
    goal.location = rig.data.bones["forearm.L"].tail_local
    ik = rig.pose.bones["forearm.L"].constraints.new("IK")
    ik.target, ik.pole_target, ik.pole_subtarget, ik.chain_count = goal, rig, "pole", 2
    stretch = rig.pose.bones["tail"].constraints.new("STRETCH_TO")
    stretch.target, stretch.subtarget = rig, "head"
    stretch.rest_length = rig.data.bones["tail"].length
    rig.data["ik"] = 1.0
    driver = ik.driver_add("influence").driver
    driver.type, variable = "SUM", driver.variables.new().targets[0]
    variable.id_type, variable.id, variable.data_path = "ARMATURE", rig.data, '["ik"]'
    stretch.influence = 0
    select_objects(*matched_foxes)
    target_obj = matched_foxes[1]
    target_obj.scale, target_obj.location.x = (2, 2, 2), 4
    before = read_world_vertices(target_obj)
    bpy.ops.nfm.transfer_rig()
    copy = target_obj.find_armature()
    assert compute_max_distance(read_world_vertices(target_obj), before) < 1e-3
    new_ik = copy.pose.bones["forearm.L"].constraints[0]
    assert new_ik.pole_target == copy and new_ik.target.parent == copy and ik.target == goal
    assert copy.animation_data.drivers[0].driver.variables[0].targets[0].id == copy.data
    rest_length = copy.pose.bones["tail"].constraints[0].rest_length
    assert rest_length == pytest.approx(2 * stretch.rest_length, rel=0.1)
    new_ik.target.location.z += 0.1
    assert compute_max_distance(read_world_vertices(target_obj), before) > 0.05


@pytest.mark.parametrize("is_animated", [False, True])
def test_earlier_rig_is_replaced(matched_foxes, rig, target, is_animated):
    target_obj = matched_foxes[1]
    key_blocks.add_key(target_obj, "Lift", np.array([0, 0, 1]))
    target_obj.parent = old_rig = add_single_bone_rig("Old", target_obj)
    old_rig.pose.bones[0].rotation_quaternion = 0.5**0.5, 0, 0, 0.5**0.5
    if is_animated:
        old_rig.pose.bones[0].keyframe_insert("rotation_quaternion")
    select_objects(*matched_foxes)
    mesh, posed = target_obj.data, read_world_vertices(target_obj)
    bpy.ops.nfm.transfer_rig()
    assert [m.object for m in target_obj.modifiers] == [target_obj.parent] != [old_rig]
    expected = target.vertices if is_animated else posed
    assert compute_max_distance(read_world_vertices(target_obj), expected) < 1e-5
    assert mesh.users and mesh.vertices[0].co[:] == pytest.approx(target.vertices[0])
    assert old_rig.data.pose_position == "POSE"
    key_blocks.list_keys(target_obj)[0].value = 1
    motion = (read_world_vertices(target_obj) - expected).mean(axis=0)
    assert np.abs(motion) == pytest.approx([0, 0, 1] if is_animated else [1, 0, 0], abs=1e-4)


def test_each_target_gets_its_own_rig(matched_foxes, rig, target, truth):
    add_action(rig, "Look", "stand", "look")
    source_obj, first = matched_foxes
    second = add_example("Second", target)
    second.location.x = 3
    store_match(source_obj, second, truth)
    bpy.context.scene.nfm.source = source_obj
    select_objects(first, second)
    bpy.ops.nfm.transfer_rig()
    assert len({rig, first.find_armature(), second.find_armature()}) == len(bpy.data.actions) == 3
    bpy.context.scene.frame_set(3)
    offsets = read_world_vertices(second) - read_world_vertices(first)
    assert offsets.mean(axis=0) == pytest.approx([3, 0, 0], abs=0.01)


def test_source_without_armature_or_weights_is_rejected(matched_foxes):
    assert_rejected(bpy.ops.nfm.transfer_rig, '"Source" has no armature')
    add_fox_rig(matched_foxes[0])
    matched_foxes[0].vertex_groups.clear()
    assert_rejected(bpy.ops.nfm.transfer_rig, 'no weights for the bones of "Rig"')


@pytest.mark.parametrize("file_format", ["gltf", "fbx"])
def test_export_plays_the_same(matched_foxes, rig, tmp_path, file_format):
    add_action(rig, "Look", "stand", "look")
    target_obj, path = matched_foxes[1], str(tmp_path / f"fox.{file_format.replace('gltf', 'glb')}")
    target_obj.location, target_obj.rotation_euler.z, target_obj.scale = (3, 1, 0), 1, (2, 2, 2)
    bpy.ops.nfm.transfer_rig()
    bpy.context.scene.frame_set(3)
    expected = read_world_vertices(target_obj)
    bpy.data.batch_remove([matched_foxes[0], rig, bpy.data.actions["Look"]])
    getattr(bpy.ops.export_scene, file_format)(filepath=path)
    bpy.ops.wm.read_homefile(use_empty=True)
    options = {"anim_offset": 0} if file_format == "fbx" else {}
    getattr(bpy.ops.import_scene, file_format)(filepath=path, **options)
    bpy.context.scene.frame_set(2 if file_format == "fbx" else 3)  # FBX takes start at 0
    points = read_world_vertices(bpy.data.objects["Target"])[::10]
    assert np.linalg.norm(points[:, None] - expected, axis=2).min(axis=1).max() < 2e-3


def test_generated_rigify_rig(foxes, source, target, truth):
    source_obj, target_obj = foxes
    addon_utils.enable("rigify", default_set=True)
    try:
        rig = generate_rigify_fox()
    finally:
        addon_utils.disable("rigify", default_set=True)
    weights = examples.weights(source.rest).round(2)
    for name, column in zip(examples.BONES, weights.T, strict=True):
        group = source_obj.vertex_groups.new(name=f"DEF-{name}")
        for index in np.flatnonzero(column):
            group.add([int(index)], column[index], "REPLACE")
    source_obj.modifiers.new("Armature", "ARMATURE").object = rig
    for frame, height in ((3, -0.08), (1, 0)):
        rig.pose.bones["hips"].location = (
            rig.data.bones["hips"].matrix_local.to_3x3().inverted().col[2] * height
        )
        rig.pose.bones["hips"].keyframe_insert("location", frame=frame)
    select_objects(source_obj, target_obj)
    store_match(source_obj, target_obj, truth)
    target_obj.scale, target_obj.location.x = (2, 2, 2), 4
    before = read_world_vertices(target_obj)
    bpy.ops.nfm.transfer_rig(animation=False)
    assert compute_max_distance(read_world_vertices(target_obj), before) < 2e-3
    bpy.ops.nfm.transfer_rig()
    for frame in (1, 3):
        bpy.context.scene.frame_set(frame)
        expected = truth.matrix @ read_world_vertices(source_obj)
        offsets = read_world_vertices(target_obj) / 2 - expected
        assert compute_mean_distance(offsets, offsets.mean(axis=0)) < 0.015


def generate_rigify_fox():
    """The fox's front legs are Rigify arms, in IK. Its other bones are plain copies."""
    metarig = bpy.data.objects.new("metarig", bpy.data.armatures.new("metarig"))
    bpy.context.scene.collection.objects.link(metarig)
    select_objects(metarig)
    bpy.ops.object.mode_set(mode="EDIT")
    for index, name in enumerate(examples.BONES):
        bone = metarig.data.edit_bones.new(name)
        bone.head, bone.tail = examples.HEADS[index], examples.TAILS[index]
        bone.parent = metarig.data.edit_bones.get(examples.PARENTS[index])
        bone.use_connect = name.startswith(("forearm", "paw"))
    bpy.ops.object.mode_set(mode="OBJECT")
    metarig.data.collections.new("Main").rigify_ui_row = 1
    for bone in metarig.pose.bones:
        metarig.data.collections["Main"].assign(bone)
        if not bone.bone.use_connect:
            bone.rigify_type = "limbs.arm" if bone.name.startswith("arm") else "basic.super_copy"
    bpy.ops.pose.rigify_generate()
    return metarig.data.rigify_target_rig
