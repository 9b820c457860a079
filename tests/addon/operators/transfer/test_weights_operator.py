"""Transfer Weights."""

import bpy
import numpy as np
import pytest
from scipy.spatial import cKDTree

from engine import examples
from engine.geometry import mesh
from nfm_blender.scene import key_blocks, meshes
from tests.addon.scenes import (
    add_example,
    add_mesh,
    add_single_bone_rig,
    select_objects,
    store_match,
)
from tests.addon.transfer_scenes import (
    add_fox_rig,
    add_grid,
    add_vest,
    compute_mean_distance,
    read_weights,
    read_world_vertices,
    set_pose,
    store_closest_point_match,
)


def test_weights_are_normalized_and_existing_groups_kept(matched_foxes, rig, target):
    source_obj, target_obj = matched_foxes
    source_obj.vertex_groups.new(name="Mask").add(
        range(len(source_obj.data.vertices)), 0.25, "REPLACE"
    )
    target_obj.vertex_groups.new(name="Mask").add([0], 1, "REPLACE")
    assert bpy.ops.nfm.transfer_weights() == {"FINISHED"}
    weights = read_weights(target_obj, examples.BONES)
    assert weights.sum(axis=1) == pytest.approx(1, abs=1e-6)
    assert np.abs(weights - examples.weights(target.rest)).sum(axis=1).mean() < 0.05
    assert read_weights(target_obj, ["Mask", "Mask.001"]).sum(axis=0).tolist() == [
        1,
        len(weights) / 4,
    ]


def test_transformed_posed_target_follows_rig_after_bind(matched_foxes, rig, target):
    target_obj = matched_foxes[1]
    target_obj.location, target_obj.rotation_euler, target_obj.scale = (
        (50, 0, 9),
        (1, 2, 3),
        (-20, -20, 20),
    )
    target_obj.vertex_groups.new(name="head").add([0], 1, "REPLACE")
    set_pose(rig, "look")
    for _ in range(2):
        bpy.ops.nfm.transfer_weights(bind=True)
        assert (
            compute_mean_distance(
                read_world_vertices(target_obj), examples.posed(target.rest, "look")
            )
            < 0.01
        )
    set_pose(rig, "leap")
    assert (
        compute_mean_distance(read_world_vertices(target_obj), examples.posed(target.rest, "leap"))
        < 0.01
    )
    assert (
        target_obj.parent == rig
        and target_obj.location[:] == (50, 0, 9)
        and "head.old" in target_obj.vertex_groups
    )


def test_multi_object_target_deforms_consistently(addon, source, target):
    source_obj = add_mesh("Source", source.rest, source.triangles)
    front = target.rest[target.triangles, 1].mean(axis=1) < 0
    parts = []
    for name, faces in (("Front", target.triangles[front]), ("Hind", target.triangles[~front])):
        used, local_indices = np.unique(faces, return_inverse=True)
        parts.append(add_mesh(name, target.rest[used], local_indices.reshape(-1, 3)))
    rest = read_world_vertices(*parts)
    store_closest_point_match(source_obj, tuple(parts))
    set_pose(add_fox_rig(source_obj), "look")
    bpy.ops.nfm.transfer_pose()
    assert compute_mean_distance(read_world_vertices(*parts), examples.posed(rest, "look")) < 0.01
    bpy.ops.nfm.transfer_weights(bind=True)
    assert compute_mean_distance(read_world_vertices(*parts), examples.posed(rest, "look")) < 0.01


def test_bone_parented_source_transfers_full_weight(addon):
    source_obj, target_obj = add_grid("Helmet", 2), add_grid("Target", 3)
    source_obj.parent, source_obj.parent_type, source_obj.parent_bone = (
        add_single_bone_rig("Rig"),
        "BONE",
        "Bone",
    )
    select_objects(source_obj, target_obj)
    target_obj.matrix_world = source_obj.matrix_world
    store_closest_point_match(source_obj, target_obj)
    bpy.ops.nfm.transfer_weights()
    assert (read_weights(target_obj, ["Bone"]) == 1).all()


def assert_follows_rig(obj, rig, rest):
    set_pose(rig, "leap")
    assert compute_mean_distance(read_world_vertices(obj), examples.posed(rest, "leap")) < 0.015


def test_bind_leaves_no_shape_key_and_turns_existing_ones(matched_foxes, rig, target):
    target_obj = matched_foxes[1]
    normals = mesh.compute_normals_and_areas(target.vertices, target.triangles)[0]
    key = key_blocks.add_key(target_obj, "Inflate", 0.01 * normals)
    target_obj.data.normals_split_custom_set_from_vertices(normals)
    bpy.ops.nfm.transfer_weights(bind=True)
    assert key_blocks.list_keys(target_obj) == [key]
    basis = key_blocks.read_basis(target_obj)
    assert basis == pytest.approx(meshes.read_positions(target_obj.data))
    expected = mesh.compute_normals_and_areas(basis, target.triangles)[0]
    assert compute_mean_distance(key_blocks.read_offsets(key) / 0.01, expected) < 0.1
    corner_normals = meshes.read_array(target_obj.data.corner_normals, "vector", np.float32, 3)
    assert compute_mean_distance(corner_normals, expected[target.triangles.ravel()]) < 0.1
    assert_follows_rig(target_obj, rig, target.rest)


@pytest.mark.parametrize("kind", ["CHILD_OF", "COPY_LOCATION", "COPY_TRANSFORMS"])
def test_bind_keeps_constraints(matched_foxes, rig, target, kind):
    holder, constraint = add_grid("Holder", 1), matched_foxes[1].constraints.new(kind)
    constraint.target = holder
    bpy.context.view_layer.update()
    holder.location.x, holder.rotation_euler.z = 3, 1
    bpy.context.view_layer.update()
    bpy.ops.nfm.transfer_weights(bind=True)
    assert constraint.enabled
    assert_follows_rig(matched_foxes[1], rig, target.rest)


def test_bind_disables_a_constraint_to_a_bone(matched_foxes, rig, target):
    constraint = matched_foxes[1].constraints.new("CHILD_OF")
    constraint.target, constraint.subtarget = rig, "head"
    bpy.ops.nfm.transfer_weights(bind=True)
    assert_follows_rig(matched_foxes[1], rig, target.rest)


def test_bind_to_a_child_armature_does_not_move_it(matched_foxes, rig, target):
    target_obj = matched_foxes[1]
    target_obj.location.x, rig.location.x, rig.parent = 2, -2, target_obj
    bpy.context.view_layer.update()
    bpy.ops.nfm.transfer_weights(bind=True)
    assert rig.parent == target_obj and target_obj.parent is None
    assert_follows_rig(target_obj, rig, target.rest)


def test_bind_copies_armature_settings_and_replaces_old_modifiers(matched_foxes, rig):
    source_obj, target_obj = matched_foxes
    add_single_bone_rig("Old", target_obj)
    for obj in matched_foxes:
        obj.vertex_groups.new(name="Still").add([0], 1, "REPLACE")
    template = source_obj.modifiers[0]
    template.use_deform_preserve_volume = template.invert_vertex_group = True
    template.vertex_group = "Still"
    select_objects(source_obj, target_obj)
    bpy.ops.nfm.transfer_weights(bind=True)
    (modifier,) = target_obj.modifiers
    assert modifier.object == rig and modifier.vertex_group == "Still.001"
    assert modifier.use_deform_preserve_volume and modifier.invert_vertex_group


@pytest.mark.parametrize("pose", ["stand", "walk"])
def test_garment_is_bound_in_place_whatever_the_match(addon, source, pose):
    body = add_example("Body", source)
    rig = add_fox_rig(body)
    body.modifiers[0].use_deform_preserve_volume = True
    set_pose(rig, pose)
    vest, rest = add_vest(examples.fox(pose, 1500, seed=2))
    vest.scale.x = -1
    store_closest_point_match(body, vest)
    vest.scale.x = 1
    before = read_world_vertices(vest)
    bpy.ops.nfm.transfer_weights(bind=True)
    assert read_world_vertices(vest) == pytest.approx(before, abs=1e-5)
    weights = read_weights(vest, examples.BONES)
    assert np.abs(weights - examples.weights(rest)).sum(axis=1).mean() < 0.15


def test_many_bound_characters_stay_apart(matched_foxes, rig, target, truth):
    source_obj, first = matched_foxes
    second = add_example("Second", target)
    store_match(source_obj, second, truth)
    first.location.x, second.location.x, bpy.context.scene.nfm.source = 2, 4, source_obj
    select_objects(first, second)
    bpy.ops.nfm.transfer_weights(bind=True)
    set_pose(rig, "leap")
    for obj in (first, second):
        expected = examples.posed(target.rest, "leap") + np.array(obj.location)
        assert compute_mean_distance(read_world_vertices(obj), expected) < 0.04
        assert obj.find_armature().data == rig.data


def test_bound_target_exports_without_a_manual_step(matched_foxes, rig, target, tmp_path):
    bpy.ops.nfm.transfer_weights(bind=True)
    select_objects(rig, matched_foxes[1])
    path = str(tmp_path / "bound.glb")
    bpy.ops.export_scene.gltf(filepath=path, use_selection=True)
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.import_scene.gltf(filepath=path)
    obj = bpy.data.objects["Target"]
    assert obj.data.shape_keys is None and obj.find_armature()
    assert cKDTree(target.rest).query(read_world_vertices(obj))[0].mean() < 0.015
