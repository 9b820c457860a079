"""Transfer UVs."""

import bpy
import numpy as np
import pytest

from nfm_blender.scene.shading import normals, uv_maps
from tests.addon.scenes import select_objects, take_snapshot
from tests.addon.transfer_scenes import (
    add_grid,
    read_corner_xy,
    read_uv,
    set_custom_normals,
    store_closest_point_match,
)


def test_adds_uv_map_and_material(grids):
    _, target = grids
    original_uv = read_uv(target)
    target.data.materials.append(bpy.data.materials.new("Own"))
    assert bpy.ops.nfm.transfer_uv() == {"FINISHED"}
    assert read_uv(target) == pytest.approx(read_corner_xy(target), abs=1e-4)
    assert (read_uv(target, "UVMap") == original_uv).all()
    assert target.data.materials.keys() == ["Own", "Paint"]
    assert {face.material_index for face in target.data.polygons} == {1}


def test_uv_map_node_is_remapped(grids):
    source, target = grids
    tree = source.active_material.node_tree
    tree.nodes.new("ShaderNodeUVMap").uv_map = "UVMap"
    bpy.ops.nfm.transfer_uv()
    assert target.active_material.node_tree.nodes["UV Map"].uv_map == "UVMap.001"
    assert tree.nodes["UV Map"].uv_map == "UVMap"


def test_uv_map_limit_requires_overwrite(grids):
    _, target = grids
    while target.data.uv_layers.new():
        pass
    before = take_snapshot()
    with pytest.raises(RuntimeError, match=r'"Target" would exceed the limit.*Delete 1'):
        bpy.ops.nfm.transfer_uv()
    with pytest.raises(RuntimeError, match="limit of 8 UV maps"):
        bpy.ops.nfm.transfer_texture(size=8, uv_layout="NEW")
    assert take_snapshot() == before
    bpy.ops.nfm.transfer_uv(overwrite=True)
    assert read_uv(target, "UVMap") == pytest.approx(read_corner_xy(target), abs=1e-4)


def test_cut_creates_copy_with_exact_seams_and_all_layers(grids):
    source, target = grids
    right = np.repeat(read_corner_xy(source)[::4, 0] > 0.3, 4)
    uv_maps.write_uv(source, "UVMap", read_corner_xy(source) + 2 * right[:, None], overwrite=True)
    target.shape_key_add(name="Basis")
    target.vertex_groups.new(name="All").add(range(25), 1, "REPLACE")
    bpy.ops.nfm.transfer_uv(cut=True)
    cut = bpy.data.objects["Target cut"]
    assert (len(target.data.polygons), len(cut.data.polygons)) == (16, 20)
    right = np.repeat(read_corner_xy(cut)[:, 0].reshape(-1, 4).mean(axis=1) > 1 / 3, 4)
    assert read_uv(cut) == pytest.approx(read_corner_xy(cut) + 2 * right[:, None], abs=1e-3)
    assert cut.data.shape_keys and all(vertex.groups for vertex in cut.data.vertices)


def test_shared_mesh_is_copied(grids):
    _, target = grids
    instance = bpy.data.objects.new("Twin", target.data)
    bpy.ops.nfm.transfer_uv()
    assert (len(instance.data.uv_layers), len(target.data.uv_layers)) == (1, 2)


def test_modifiers_and_negative_scale(addon):
    source, target = add_grid("Source", 2), add_grid("Target", 3)
    source.modifiers.new("", "SUBSURF").subdivision_type = "SIMPLE"
    target.modifiers.new("", "SOLIDIFY").thickness = 1e-3
    store_closest_point_match(source, target)
    source.scale, target.scale = (-1, 2, 1), (300, -100, 1)
    bpy.ops.nfm.transfer_uv()
    assert read_uv(target) == pytest.approx(read_corner_xy(target), abs=1e-3)


def test_multiple_targets(grids):
    source, first = grids
    second = add_grid("Second", 5)
    store_closest_point_match(source, second)
    select_objects(source, first, second)
    bpy.ops.nfm.transfer_uv()
    for target in (first, second):
        assert read_uv(target, "UVMap.001") == pytest.approx(read_corner_xy(target), abs=1e-4)


@pytest.mark.parametrize("storage", ["relative", "free"])
def test_cut_preserves_custom_normals(grids, storage):
    source, target = grids
    right = np.repeat(read_corner_xy(source)[::4].sum(axis=1) > 0.5, 4)
    uv_maps.write_uv(source, "UVMap", read_corner_xy(source) + 2 * right[:, None], overwrite=True)

    def compute_normals():
        vectors = np.c_[0.5 + 0.3 * read_corner_xy(target), np.ones(len(target.data.loops))]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    set_custom_normals(target.data, compute_normals(), storage)
    bpy.ops.nfm.transfer_uv(cut=True, overwrite=True)
    assert len(target.data.polygons) > 16 and "NFM Normals" not in target.data.attributes
    assert normals.read_corner_normals(target.data) == pytest.approx(compute_normals(), abs=0.01)
