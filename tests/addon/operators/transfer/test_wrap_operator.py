"""Wrap."""

import bpy
import numpy as np
import pytest

from engine import examples
from nfm_blender.scene import key_blocks, meshes
from nfm_blender.scene.shading import normals
from tests.addon.transfer_scenes import (
    add_grid,
    compute_mean_distance,
    read_uv,
    read_world_vertices,
    set_custom_normals,
    set_pose,
    store_closest_point_match,
)
from tests.engine.transfer.fixtures import compute_aligned_error


def test_copy_lies_on_target_with_all_data(matched_foxes, rig, source):
    source_obj, target_obj = matched_foxes
    source_obj.data.uv_layers.new()
    key_blocks.add_key(source_obj, "Rise", np.array([0, 0, 0.1]))
    set_pose(rig, "look")
    target_obj.location.x, target_obj.scale = 10, (2, 2, 2)
    assert bpy.ops.nfm.wrap() == {"FINISHED"}
    copy = bpy.data.objects["Source on Target"]
    assert (
        compute_mean_distance(
            read_world_vertices(copy), examples.posed(source.rest, "walk") * 2 + [10, 0, 0]
        )
        < 0.02
    )
    assert meshes.hash_topology(copy.data) == meshes.hash_topology(source_obj.data)
    assert (read_uv(copy) == read_uv(source_obj)).all() and copy.vertex_groups.keys() == [
        *examples.BONES
    ]
    rise = key_blocks.read_key(key_blocks.list_keys(copy)[0]) - key_blocks.read_basis(copy)
    assert np.median(rise[:, 2]) == pytest.approx(0.2, abs=0.02)
    assert key_blocks.read_basis(source_obj) == pytest.approx(source.rest, abs=1e-6)


def test_copy_has_fitted_rig_with_actions_and_drivers(matched_foxes, rig, source):
    source_obj, target_obj = matched_foxes
    set_pose(rig, "look", frame=1)
    driver = key_blocks.add_key(source_obj, "Driven", np.zeros(3)).driver_add("value").driver
    driver.variables.new().targets[0].id = rig
    target_obj.location.x = 10
    bpy.ops.nfm.wrap()
    copy = bpy.data.objects["Source on Target"]
    new_rig, expected = copy.find_armature(), examples.posed(source.rest, "walk")
    expected = expected + np.array([10, 0, 0])
    assert new_rig != rig and copy.parent == new_rig
    assert (
        copy.data.shape_keys.animation_data.drivers[0].driver.variables[0].targets[0].id == new_rig
    )
    assert compute_mean_distance(read_world_vertices(copy), expected) < 0.01
    (track,) = new_rig.animation_data.nla_tracks
    track.mute = False
    bpy.context.scene.frame_set(1)
    posed = read_world_vertices(copy)
    assert compute_aligned_error(posed, read_world_vertices(source_obj)) < 0.02
    assert compute_aligned_error(expected, read_world_vertices(source_obj)) > 0.03


def test_mirrored_source_wraps_both_halves(addon):
    source_obj, target_obj = add_grid("Source", 3), add_grid("Target", 30)
    source_obj.modifiers.new("Mirror", "MIRROR")
    source_obj.modifiers.new("Smooth", "SUBSURF").subdivision_type = "SIMPLE"
    target_obj.location.x, target_obj.scale.x = -1, 2
    store_closest_point_match(source_obj, target_obj)
    key_blocks.add_key(
        target_obj,
        "Bent",
        meshes.read_positions(target_obj.data)[:, :1] ** 2 * [0, 0, 0.4],
        value=1,
    )
    bpy.ops.nfm.wrap()
    copy = bpy.data.objects["Source on Target"]
    x, _, z = meshes.read_base_surface(bpy.context, [copy]).vertices.T
    assert len(x) == 28 and copy.modifiers.keys() == ["Smooth"] and np.ptp(x) > 1.9
    assert z == pytest.approx(0.1 * (x + 1) ** 2, abs=0.01)


@pytest.mark.parametrize("modifier", ["MIRROR", "TRIANGULATE"])
def test_masked_vertices_keep_their_shape(addon, modifier):
    source_obj, target_obj = add_grid("Source", 40), add_grid("Target", 30)
    source_obj.modifiers.new("", modifier)
    target_obj.location.x, target_obj.scale.x = -1, 2
    store_closest_point_match(source_obj, target_obj)
    points = meshes.read_positions(source_obj.data)
    radii = np.linalg.norm(points - [0.5, 0.5, 0], axis=1)
    points[:, 2] = 0.02 * (radii < 0.04)
    source_obj.data.vertices.foreach_set("co", points.ravel())
    source_obj.vertex_groups.new(name="Tooth").add(
        np.flatnonzero(radii < 0.08).tolist(), 1, "REPLACE"
    )
    heights = []
    for source_obj.nfm.mask in ("", "Tooth"):
        bpy.ops.nfm.wrap()
        copy = bpy.data.objects["Source on Target"]
        heights.append(read_world_vertices(copy)[:, 2].max())
        bpy.data.objects.remove(copy)
    assert heights[0] < 0.002 and heights[1] > 0.012


@pytest.fixture
def grids(addon):
    """The target is matched, and then scaled by 2 and rotated about the x axis."""
    source_obj, target_obj = add_grid("Source", 8), add_grid("Target", 9)
    store_closest_point_match(source_obj, target_obj)
    target_obj.scale, target_obj.rotation_euler.x = (2, 2, 2), np.pi / 2
    return source_obj, target_obj


def compute_distance_to_target(copy):
    return np.abs(read_world_vertices(copy)[:, 1]).max()


def add_bend_key(obj, name="Bend"):
    return key_blocks.add_key(obj, name, key_blocks.read_basis(obj)[:, :1] ** 2 * [0, 0, 0.1])


@pytest.mark.parametrize("kind", ["relative", "absolute", "pinned", "driven", "animated"])
def test_current_key_mix_lies_on_target_and_keeps_its_control(grids, kind):
    source_obj, scene = grids[0], bpy.context.scene
    key = add_bend_key(source_obj)
    key.value = 1
    if kind == "absolute":
        key.id_data.use_relative, key.id_data.eval_time = False, key.frame
    source_obj.show_only_shape_key, source_obj.active_shape_key_index = kind == "pinned", 1
    if kind == "driven":
        source_obj["bend"] = 1.0
        driver = key.driver_add("value").driver
        driver.type, driver_target = "SUM", driver.variables.new().targets[0]
        driver_target.id, driver_target.data_path = source_obj, '["bend"]'
    if kind == "animated":
        for frame, key.value in ((9, 0), (1, 1)):
            key.keyframe_insert("value", frame=frame)
    bpy.ops.nfm.wrap()
    copy = bpy.data.objects["Source on Target"]
    assert compute_distance_to_target(copy) < 1e-3
    if kind == "relative":
        key_blocks.list_keys(copy)[0].value = 0
    copy.data.shape_keys.eval_time, copy.active_shape_key_index, copy["bend"] = 0, 0, 0.0
    copy.update_tag()
    scene.frame_set(9)
    assert compute_distance_to_target(copy) == pytest.approx(0.2, abs=0.02)


def test_object_animation_and_modifier_drivers_are_kept(grids):
    source_obj = grids[0]
    source_obj.modifiers.new("Wave", "WAVE").height = 0
    source_obj.modifiers["Wave"].driver_add("width")
    source_obj.modifiers.new("Split", "EDGE_SPLIT").driver_add("split_angle")
    for frame, source_obj.location.y in ((9, 7), (1, 5)):
        source_obj.keyframe_insert("location", frame=frame)
    bpy.ops.nfm.wrap()
    copy = bpy.data.objects["Source on Target"]
    assert compute_distance_to_target(copy) < 1e-3
    assert [d.data_path for d in copy.animation_data.drivers] == ['modifiers["Split"].split_angle']
    bpy.context.scene.frame_set(9)
    assert compute_distance_to_target(copy) == pytest.approx(2, abs=1e-3)


def test_mirrored_source_keeps_shape_keys(addon):
    source_obj, target_obj = add_grid("Source", 4), add_grid("Target", 30)
    source_obj.modifiers.new("Mirror", "MIRROR")
    add_bend_key(source_obj)
    target_obj.location.x, target_obj.scale.x = -1, 2
    store_closest_point_match(source_obj, target_obj)
    mesh_count = len(bpy.data.meshes)
    bpy.ops.nfm.wrap()
    copy = bpy.data.objects["Source on Target"]
    copy.data.shape_keys.key_blocks["Bend"].value = 1
    x, _, z = read_world_vertices(copy).T
    assert len(x) == 45 and z == pytest.approx(0.1 * x**2, abs=0.005)
    assert len(bpy.data.meshes) == mesh_count + 1


def test_each_part_gets_its_own_keys(addon):
    parts, target_obj = (add_grid("Left", 4), add_grid("Right", 5)), add_grid("Target", 12)
    parts[1].location.x, target_obj.scale.x = 1, 2
    heights = [{"Both": 0.1, "Left": 0.2}, {"Right": 0.3, "Both": 0.1}]
    for part, part_heights in zip(parts, heights, strict=True):
        part.nfm.character = parts[0]
        for name, height in part_heights.items():
            key_blocks.add_key(part, name, np.array([0, 0, height]))
    store_closest_point_match(parts, target_obj)
    bpy.ops.nfm.wrap()
    for part, expected in zip(parts, heights, strict=True):
        keys = key_blocks.list_keys(bpy.data.objects[f"{part.name} on Target"])
        actual = {key.name: np.median(key_blocks.read_offsets(key)[:, 2]) for key in keys}
        assert actual == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("storage", ["relative", "free"])
def test_custom_normals_rotate_with_the_surface(grids, storage):
    mesh = grids[0].data
    set_custom_normals(mesh, np.tile([0.6, 0, 0.8], (len(mesh.loops), 1)), storage)
    bpy.ops.nfm.wrap()
    actual = normals.read_corner_normals(bpy.data.objects["Source on Target"].data)
    assert np.allclose(actual, [0.6, -0.8, 0], atol=0.02)


def test_copy_on_reflected_target_faces_outward(matched_foxes):
    matched_foxes[1].scale.x = -1
    bpy.ops.nfm.wrap()
    copy = bpy.data.objects["Source on Target"]
    corners = meshes.read_positions(copy.data)[meshes.read_polygons(copy.data)[0]]
    assert np.linalg.det(corners.reshape(-1, 3, 3)).sum() > 0 and copy.matrix_world.is_negative


def test_wrapped_library_override_survives_reopening(addon, tmp_path):
    collection = bpy.data.collections.new("Library")
    collection.objects.link(source_obj := add_grid("Source", 8))
    add_bend_key(source_obj)
    bpy.data.libraries.write(str(tmp_path / "library.blend"), {collection})
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(str(tmp_path / "library.blend"), link=True) as (_, loaded):
        loaded.collections = ["Library"]
    bpy.context.scene.collection.children.link(loaded.collections[0])
    override = loaded.collections[0].override_hierarchy_create(
        bpy.context.scene, bpy.context.view_layer, do_fully_editable=True
    )
    store_closest_point_match(override.objects["Source"], target_obj := add_grid("Target", 9))
    target_obj.rotation_euler.x = np.pi / 2
    bpy.ops.nfm.wrap()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    copy = bpy.data.objects["Source on Target"]
    assert not (copy.override_library or copy.data.override_library or copy.data.library)
    assert compute_distance_to_target(copy) < 1e-3 and len(key_blocks.list_keys(copy)) == 1
