"""Transfer Pose."""

from contextlib import closing

import bpy
import numpy as np
import pytest

from engine import examples
from nfm_blender.client import scheduler, worker
from nfm_blender.errors import OperatorError
from nfm_blender.operators import transfer
from nfm_blender.operators.job import Job, JobSteps
from nfm_blender.scene import key_animation, key_blocks
from tests.addon.scenes import add_single_bone_rig, select_objects
from tests.addon.transfer_scenes import compute_mean_distance, read_world_vertices, set_pose


def test_armature_pose_becomes_shape_key(matched_foxes, rig, target):
    target_obj = matched_foxes[1]
    set_pose(rig, "leap")
    assert bpy.ops.nfm.transfer_pose() == {"FINISHED"}
    assert (
        compute_mean_distance(read_world_vertices(target_obj), examples.posed(target.rest, "leap"))
        < 0.015
    )
    assert key_blocks.read_basis(target_obj) == pytest.approx(target.vertices, abs=1e-6)
    set_pose(rig, "look")
    bpy.ops.nfm.transfer_pose()
    assert (
        compute_mean_distance(read_world_vertices(target_obj), examples.posed(target.rest, "look"))
        < 0.015
    )
    assert [key.mute for key in key_blocks.list_keys(target_obj)] == [True, False]
    bpy.ops.nfm.transfer_pose(overwrite=True)
    assert [key.name for key in key_blocks.list_keys(target_obj)] == ["NFM Pose"]


def test_shape_key_pose_onto_scaled_rigged_target(matched_foxes, source, target):
    source_obj, target_obj = matched_foxes
    key_blocks.add_key(
        source_obj, "Look", examples.posed(source.rest, "look") - source.rest, value=1
    )
    target_rig = add_single_bone_rig("Own", target_obj)
    target_rig.pose.bones[0].rotation_quaternion = 0.8, 0, 0.6, 0
    select_objects(source_obj, target_obj)
    inverse_pose = np.array(
        target_rig.pose.bones[0].matrix @ target_rig.data.bones[0].matrix_local.inverted()
    )
    target_obj.scale = -1, 2, 0.5
    key_blocks.add_key(target_obj, "Undo the scale", 0 * target.vertices)
    unposed = np.c_[target.vertices, np.ones(len(target.rest))] @ inverse_pose
    key_blocks.write_key(
        target_obj,
        key_blocks.list_keys(target_obj)[0],
        unposed[:, :3] / target_obj.scale - target.vertices,
    )
    key_blocks.list_keys(target_obj)[0].value = 1
    assert compute_mean_distance(read_world_vertices(target_obj), target.vertices) < 1e-5
    bpy.ops.nfm.transfer_pose()
    offsets = read_world_vertices(target_obj) - examples.posed(target.rest, "look")
    assert compute_mean_distance(offsets, offsets.mean(axis=0)) < 0.02


@pytest.mark.parametrize(
    ("operator", "options"), [("transfer_pose", {}), ("transfer_weights", {"bind": True})]
)
def test_pinned_shape_key_is_unpinned(matched_foxes, rig, target, operator, options):
    target_obj = matched_foxes[1]
    key_blocks.add_key(target_obj, "Tall", target.vertices * [0, 0, 1])
    target_obj.show_only_shape_key, target_obj.active_shape_key_index = True, 1
    set_pose(rig, "look")
    getattr(bpy.ops.nfm, operator)(**options)
    assert (
        compute_mean_distance(read_world_vertices(target_obj), examples.posed(target.rest, "look"))
        < 0.015
    )


def test_frame_range_is_baked(matched_foxes, rig, target):
    scene = bpy.context.scene
    set_pose(rig, "stand", 1)
    set_pose(rig, "leap", 3)
    scene.frame_start, scene.frame_end, scene.frame_current = 1, 3, 2
    bpy.ops.nfm.transfer_pose(animation=True)
    assert scene.frame_current == 2 and len(key_blocks.list_keys(matched_foxes[1])) == 3
    before_frame_change = read_world_vertices(matched_foxes[1])
    scene.frame_set(2)
    assert compute_mean_distance(before_frame_change, read_world_vertices(matched_foxes[1])) < 1e-6
    for frame, pose in ((1, "stand"), (3, "leap")):
        scene.frame_set(frame)
        assert (
            compute_mean_distance(
                read_world_vertices(matched_foxes[1]), examples.posed(target.rest, pose)
            )
            < 0.015
        )


def test_replacing_poses_keeps_other_keys_and_other_users(matched_foxes, rig):
    target_obj, scene = matched_foxes[1], bpy.context.scene
    set_pose(rig, "stand", 1)
    set_pose(rig, "leap", 3)
    scene.frame_start, scene.frame_end = 1, 3
    bpy.ops.nfm.transfer_pose(animation=True)
    first, _, last = key_blocks.list_keys(target_obj)
    first.name = "NFM Pose kept"
    fix = key_blocks.add_key(target_obj, "Fix", np.array([0, 0, 1]))
    fix.relative_key = last
    motion, other_mesh = key_blocks.read_offsets(fix), target_obj.data.copy()
    paths = key_animation.find_animated_paths(other_mesh.shape_keys)
    bpy.ops.nfm.transfer_pose(overwrite=True)
    keys = target_obj.data.shape_keys
    assert keys.key_blocks.keys() == ["Basis", "NFM Pose kept", "Fix", "NFM Pose"]
    assert key_blocks.read_offsets(keys.key_blocks["Fix"]) == pytest.approx(motion, abs=1e-6)
    assert key_animation.find_animated_paths(keys) == {'key_blocks["NFM Pose kept"]'}
    assert key_animation.find_animated_paths(other_mesh.shape_keys) == paths


def test_heavy_target_keeps_its_volume(matched_foxes, rig, target):
    target_obj, triangles = matched_foxes[1], target.triangles
    normals = np.array([vertex.normal for vertex in target_obj.data.vertices])
    key_blocks.add_key(target_obj, "Heavy", 0.05 * normals, value=1)
    set_pose(rig, "leap")
    before = compute_volume(read_world_vertices(target_obj), triangles)
    bpy.ops.nfm.transfer_pose()
    assert compute_volume(read_world_vertices(target_obj), triangles) == pytest.approx(
        before, rel=0.05
    )


def compute_volume(vertices, triangles):
    return np.linalg.det(vertices[triangles]).sum() / 6


@pytest.fixture
def frame_job(matched_foxes, rig, monkeypatch):
    """A frame range job that suspends at every yield."""

    class FrameRangeSteps(JobSteps):
        bl_label, per_character, animation, overwrite = "Frames", True, True, False
        build_request, apply_result = (
            transfer.TransferPose.build_request,
            transfer.TransferPose.apply_result,
        )
        stream_input = transfer.TransferPose.stream_input

    monkeypatch.setattr(scheduler, "TIME_SLICE", 0)
    monkeypatch.setattr(worker, "CHUNK_BYTES", 10_000)
    scene = bpy.context.scene
    set_pose(rig, "stand", 1)
    set_pose(rig, "leap", 3)
    scene.frame_start, scene.frame_end, scene.frame_current = 1, 3, 7
    with closing(Job(FrameRangeSteps(), bpy.context)) as job:
        assert not job.poll() and not job.poll()
        assert scene.frame_current == 2 and job.progress == ("Reading frames", 2 / 3)
        yield job


def test_frames_are_streamed_in_time_slices(frame_job, matched_foxes, target):
    frame_job.wait()
    frame_job.apply_results(bpy.context)
    assert bpy.context.scene.frame_current == 7
    assert (
        compute_mean_distance(
            key_blocks.read_key(key_blocks.list_keys(matched_foxes[1])[2]),
            examples.posed(target.rest, "leap"),
        )
        < 0.015
    )


@pytest.mark.parametrize("poll_count", [0, 3], ids=["reading", "sending"])
def test_cancel_restores_current_frame(frame_job, matched_foxes, poll_count):
    for _ in range(poll_count):
        frame_job.poll()
    frame_job.close()
    assert bpy.context.scene.frame_current == 7 and not key_blocks.list_keys(matched_foxes[1])


def test_source_deleted_between_frames_is_reported(frame_job, matched_foxes):
    bpy.data.objects.remove(matched_foxes[0])
    with pytest.raises(OperatorError, match='"Source" was deleted'):
        frame_job.wait()
    assert bpy.context.scene.frame_current == 7
