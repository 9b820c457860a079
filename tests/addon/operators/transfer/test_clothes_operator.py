"""Fit Clothes."""

import bpy
import numpy as np
import pytest

from engine import examples
from nfm_blender.scene import key_blocks, meshes
from nfm_blender.scene.shading import uv_maps
from tests.addon.scenes import add_example, add_mesh, assert_rejected, select_objects, take_snapshot
from tests.addon.transfer_scenes import (
    PIXELS,
    add_fox_rig,
    add_vest,
    compute_mean_distance,
    create_textured_material,
    read_uv,
    read_weights,
    read_world_vertices,
    set_pose,
    store_closest_point_match,
)


def list_copies():
    return sorted(name for name in bpy.data.objects.keys() if " on " in name)  # noqa: SIM118


def test_copy_fits_the_target_and_keeps_its_data(matched_foxes, rig, source):
    target_obj, (vest, rest) = matched_foxes[1], add_vest(source)
    uv = np.random.default_rng(0).random((len(vest.data.loops), 2))
    uv_maps.write_uv(vest, "UVMap", uv)
    vest.data.materials.append(create_textured_material("Wool", PIXELS))
    key_blocks.add_key(vest, "Lift", np.array([0, 0, 0.1]))
    target_obj.location.x, target_obj.scale, target_obj.rotation_euler.y = 5, (2, 2, 2), np.pi
    select_objects(target_obj)
    before = take_snapshot()["Vest"]
    assert bpy.ops.nfm.fit_clothes() == {"FINISHED"}

    copy = bpy.data.objects["Vest on Target"]
    expected = meshes.transform_to_world(target_obj, examples.posed(rest, "walk"))
    assert compute_mean_distance(read_world_vertices(copy), expected) == pytest.approx(
        0.02, abs=0.015
    )
    assert read_uv(copy) == pytest.approx(uv) and copy.active_material == vest.active_material
    weights = read_weights(copy, examples.BONES)
    assert np.abs(weights - examples.weights(rest)).sum(axis=1).mean() < 0.15
    rest_positions = read_world_vertices(copy)
    key_blocks.list_keys(copy)[0].value = 1
    motion = np.median(read_world_vertices(copy) - rest_positions, axis=0)
    assert motion == pytest.approx([0, 0, -0.2], abs=0.02)
    assert take_snapshot()["Vest"] == before


def test_copy_follows_the_posed_armature_of_the_target(addon, source, target):
    source_obj, target_obj = (
        add_example("Source", source),
        add_mesh("Target", target.rest, target.triangles),
    )
    store_closest_point_match(source_obj, target_obj)
    vest, rest = add_vest(source)
    vest.modifiers.new("Armature", "ARMATURE").object = add_fox_rig(source_obj)
    target_obj.parent = rig = add_fox_rig(target_obj)
    set_pose(rig, "leap")
    bpy.ops.nfm.fit_clothes()
    copy = bpy.data.objects["Vest on Target"]
    assert [modifier.object for modifier in copy.modifiers] == [rig] and copy.parent == rig
    for pose in ("leap", "walk"):
        set_pose(rig, pose)
        assert compute_mean_distance(read_world_vertices(copy), examples.posed(rest, pose)) < 0.02


def test_selected_garments_are_the_only_ones_fitted(matched_foxes, source):
    vest, _ = add_vest(source), add_vest(source, gap=0.02)
    select_objects(*matched_foxes, vest[0])
    bpy.ops.nfm.fit_clothes()
    assert list_copies() == ["Vest on Target"]


def test_garment_that_was_matched_with_the_body_is_found(addon, source, target):
    body, (vest, _) = add_example("Body", source), add_vest(source)
    store_closest_point_match((body, vest), add_mesh("Target", target.rest, target.triangles))
    bpy.ops.nfm.fit_clothes()
    assert list_copies() == ["Vest on Target"]


def test_mirrored_garment_is_fitted_whole(matched_foxes, source):
    vest, _ = add_vest(source)
    vest.modifiers.new("Mirror", "MIRROR").use_bisect_axis[0] = True
    bpy.ops.nfm.fit_clothes()
    copy = bpy.data.objects["Vest on Target"]
    assert not copy.modifiers and len(copy.data.vertices) == len(read_world_vertices(vest))


def test_missing_or_distant_garments_are_reported(matched_foxes, source):
    add_example("Another fox", examples.fox("leap", 800))
    assert_rejected(bpy.ops.nfm.fit_clothes, 'No garment lies on "Source"')
    vest, _ = add_vest(source)
    vest.location.x = 9
    select_objects(vest, matched_foxes[1])
    assert_rejected(bpy.ops.nfm.fit_clothes, '"Vest" does not lie on the source')
