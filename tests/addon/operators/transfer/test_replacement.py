"""A target with a Mirror modifier is replaced by a copy that can deform asymmetrically."""

import bpy
import numpy as np
import pytest

from nfm_blender.operators.transfer import pose
from nfm_blender.scene import key_blocks, meshes, vertex_groups
from tests.addon.scenes import add_single_bone_rig, select_objects, take_snapshot
from tests.addon.transfer_scenes import add_grid, read_world_vertices, store_closest_point_match


def compute_curl_offsets(points, curvature=0.6):
    """Bend only the half with negative x, which the Mirror modifier generates."""
    angle = curvature * points[:, 0].clip(max=0)
    return np.c_[np.sin(angle) - angle, 0 * angle, np.cos(angle) - 1] / curvature


@pytest.fixture
def grids(addon):
    source_obj, target_obj = add_grid("Source", 16), add_grid("Target", 4)
    source_obj.data.vertices.foreach_set(
        "co", (meshes.read_positions(source_obj.data) * [2, 1, 1] - [1, 0, 0]).ravel()
    )
    target_obj.modifiers.new("Mirror", "MIRROR")
    target_obj.modifiers.new("Smooth", "SUBSURF").subdivision_type = "SIMPLE"
    key_blocks.add_key(target_obj, "Own", np.array([0, 0.5, 0])).slider_max = 3
    store_closest_point_match(source_obj, target_obj)
    return source_obj, target_obj


def test_pose_deforms_one_half_and_copy_keeps_match(grids):
    source_obj, target_obj = grids
    key = key_blocks.add_key(
        source_obj, "Curl", compute_curl_offsets(meshes.read_positions(source_obj.data)), value=1
    )
    before = take_snapshot()["Target"][2:]
    bpy.ops.nfm.transfer_pose()
    replacement = bpy.context.object
    assert replacement.name == "Target whole" and replacement.modifiers.keys() == ["Smooth"]
    assert target_obj.hide_get() and take_snapshot()["Target"][2:] == before
    own_key, posed = key_blocks.list_keys(replacement)
    basis = key_blocks.read_basis(replacement)
    assert key_blocks.read_key(posed) - basis == pytest.approx(
        compute_curl_offsets(basis), abs=0.02
    )
    assert (
        np.allclose(key_blocks.read_key(own_key) - basis, [0, 0.5, 0]) and own_key.slider_max == 3
    )

    key_blocks.write_key(
        source_obj, key, compute_curl_offsets(key_blocks.read_basis(source_obj), 0.3)
    )
    bpy.ops.nfm.transfer_pose(overwrite=True)
    assert key_blocks.read_key(key_blocks.list_keys(replacement)[1]) - basis == pytest.approx(
        compute_curl_offsets(basis, 0.3), abs=0.02
    )
    assert bpy.ops.nfm.wrap() == {"FINISHED"}


def test_asymmetric_shape_key_stays_on_its_side(grids):
    key_blocks.add_key(grids[0], "Wink", compute_curl_offsets(meshes.read_positions(grids[0].data)))
    bpy.ops.nfm.transfer_shape_keys()
    replacement = bpy.context.object
    basis = key_blocks.read_basis(replacement)
    assert key_blocks.read_key(key_blocks.list_keys(replacement)[1]) - basis == pytest.approx(
        compute_curl_offsets(basis), abs=0.01
    )


def test_bone_moves_only_its_side(grids):
    source_obj, target_obj = grids
    rig = add_single_bone_rig("Rig", source_obj)
    select_objects(rig)
    bpy.ops.object.mode_set(mode="EDIT")
    rig.data.edit_bones.new("Wing").tail = (0, 1, 0)
    bpy.ops.object.mode_set(mode="OBJECT")
    wing = np.flatnonzero(meshes.read_positions(source_obj.data)[:, 0] < -0.4)
    source_obj.vertex_groups["Bone"].remove(wing.tolist())
    vertex_groups.write_weights(source_obj.vertex_groups.new(name="Wing"), wing, np.ones(len(wing)))
    select_objects(source_obj, target_obj)
    bpy.ops.nfm.transfer_weights(bind=True)
    rig.pose.bones["Wing"].location.z = 1
    x, _, z = read_world_vertices(bpy.context.object).T
    assert np.allclose(z[x < -0.6], 1, atol=0.01) and np.allclose(z[x > 0], 0, atol=0.01)


def test_mirror_added_after_match_invalidates_it(addon):
    source_obj, target_obj = add_grid("Source", 3), add_grid("Target", 4)
    store_closest_point_match(source_obj, target_obj)
    target_obj.modifiers.new("Mirror", "MIRROR")
    before = take_snapshot()
    with pytest.raises(RuntimeError, match=r'"Target" lacks the half.*Match again'):
        bpy.ops.nfm.transfer_pose()
    assert take_snapshot() == before


def test_rollback_removes_copy(grids, monkeypatch):
    monkeypatch.setattr(pose, "_compute_inverse_jacobian", None)
    before = take_snapshot()
    with pytest.raises(RuntimeError, match="not callable"):
        bpy.ops.nfm.transfer_pose()
    assert take_snapshot() == before and not grids[1].hide_get()
