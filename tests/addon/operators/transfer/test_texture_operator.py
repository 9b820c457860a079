"""Transfer Texture."""

import os
import subprocess
import sys

import bpy
import numpy as np
import pytest
from mathutils import Color

from nfm_blender.scene import meshes
from nfm_blender.scene.shading import uv_maps
from tests.addon.scenes import add_mesh, select_objects, take_snapshot
from tests.addon.transfer_scenes import (
    PIXELS,
    add_grid,
    create_textured_material,
    get_base_color_node,
    read_corner_xy,
    read_pixels,
    read_uv,
    store_closest_point_match,
)


def test_bake_preserves_alpha_and_color_space_after_save(grids, tmp_path):
    source, target = grids
    source.data.materials[0] = create_textured_material("Data", PIXELS, "Non-Color")
    assert bpy.ops.nfm.transfer_texture(size=8) == {"FINISHED"}
    assert target.data.uv_layers.keys() == ["UVMap"]
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "bäke.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "bäke.blend"))
    image = get_base_color_node(bpy.data.objects["Target"].active_material).image
    assert image.colorspace_settings.name == "Non-Color"
    assert read_pixels(image) == pytest.approx(PIXELS.transpose(1, 0, 2), abs=0.005)
    assert get_base_color_node(bpy.data.objects["Source"].active_material).image != image


def test_float_image_keeps_range_through_mapping_node(grids):
    source, target = grids
    bright = np.dstack([PIXELS[..., :3] * 9, np.ones((8, 8))])
    source.data.materials[0] = material = create_textured_material("Glow", bright, is_float=True)
    nodes, links = material.node_tree.nodes, material.node_tree.links
    mapping = nodes.new("ShaderNodeMapping")
    mapping.inputs["Location"].default_value = 0.25, 0, 0
    links.new(nodes.new("ShaderNodeTexCoord").outputs["UV"], mapping.inputs["Vector"])
    links.new(mapping.outputs[0], get_base_color_node(material).inputs["Vector"])
    bpy.ops.nfm.transfer_texture(size=8)
    image = get_base_color_node(target.active_material).image
    image.buffers_free()
    assert read_pixels(image) == pytest.approx(np.roll(bright, -2, 1).transpose(1, 0, 2), abs=0.02)


@pytest.mark.parametrize("storage", ["<UDIM>", "<UVTILE>", "packed"])
def test_udim_tiles_are_baked_into_one_image(grids, tmp_path, storage):
    source, target = grids
    names = ("u2_v1", "u3_v2") if storage == "<UVTILE>" else ("1002", "1013")
    for name, pixels in zip(names, (PIXELS, np.full((3, 3, 4), 0.2)), strict=True):
        tile = get_base_color_node(create_textured_material(name, pixels)).image
        tile.save(filepath=str(tmp_path / f"skin.{name}.png"))
    bpy.ops.image.open(filepath=str(tmp_path / f"skin.{names[0]}.png"), use_udim_detecting=True)
    (image,) = (image for image in bpy.data.images if image.source == "TILED")
    get_base_color_node(source.active_material).image = image
    assert [tile.number for tile in image.tiles] == [1002, 1013]
    top = np.repeat(read_corner_xy(source)[::4, 1] > 0.6, 4)
    uv_maps.write_uv(
        source, "UVMap", read_corner_xy(source) + [1, 0] + top[:, None], overwrite=True
    )
    uv_maps.write_uv(target, "UVMap", read_corner_xy(target), overwrite=True)
    if storage == "packed":
        image.pack()
        (tmp_path / "skin.1013.png").unlink()
    bpy.ops.nfm.transfer_texture(size=8)
    baked = read_pixels(get_base_color_node(target.active_material).image)
    assert baked[:5] == pytest.approx(PIXELS[:5], abs=0.005)
    assert baked[6:] == pytest.approx(0.2, abs=0.005)
    if storage != "packed":
        (tmp_path / f"skin.{names[1]}.png").unlink()
        with pytest.raises(RuntimeError, match='1013" cannot be loaded'):
            bpy.ops.nfm.transfer_texture(size=8)


def test_materials_share_one_baked_image(grids):
    source, target = grids
    source.data.materials.append(create_textured_material("White", np.ones((2, 2, 4))))
    source.data.polygons.foreach_set("material_index", [0, 0, 1] * 3)
    bpy.ops.nfm.transfer_texture(size=12)
    (image,) = {get_base_color_node(material).image for material in target.data.materials}
    assert [face.material_index for face in target.data.polygons] == [0, 0, 0, 1] * 4
    assert (read_pixels(image) == 1).all(axis=(1, 2)).tolist() == [False] * 8 + [True] * 4


def test_normal_map_in_node_group_is_rotated(grids):
    source, target = grids
    group = bpy.data.node_groups.new("Bumps", "ShaderNodeTree")
    image, normal_map = (
        group.nodes.new("ShaderNodeTexImage"),
        group.nodes.new("ShaderNodeNormalMap"),
    )
    tilted = np.full((2, 2, 4), [0.8, 0.6, 0.9, 1])
    image.image = original = get_base_color_node(
        create_textured_material("Leaning", tilted, "Non-Color")
    ).image
    group.links.new(image.outputs["Color"], normal_map.inputs["Color"])
    source.active_material.node_tree.nodes.new("ShaderNodeGroup").node_tree = group
    bpy.ops.nfm.transfer_texture(size=8)
    baked = target.active_material.node_tree.nodes["Group"].node_tree.nodes[image.name].image
    assert read_pixels(baked)[4, 4] == pytest.approx([0.6, 0.8, 0.9, 1], abs=0.01)
    assert image.image == original


@pytest.mark.parametrize("domain", ["POINT", "CORNER", "vertices", "points"])
def test_colors_transfer_to_attribute_and_image(addon, domain):
    source, target = add_grid("Scan", 30), add_grid("Target", 2)
    if domain.islower():
        source = add_mesh("Cloud", meshes.read_positions(source.data))
    if domain == "points":
        if bpy.app.version < (4, 5):
            pytest.skip("this Blender cannot convert to a point cloud")
        select_objects(source)
        bpy.ops.object.convert(target="POINTCLOUD")
    target.data.uv_layers.remove(target.data.uv_layers[0])
    x = (
        read_corner_xy(source)[:, 0]
        if domain == "CORNER"
        else meshes.read_positions(source.data)[:, 0]
    )
    layer = source.data.attributes.new(
        "Col", "FLOAT_COLOR", "POINT" if domain.islower() else domain
    )
    layer.data.foreach_set("color", np.c_[x, 0 * x, 0 * x, 1 + 0 * x].ravel())
    store_closest_point_match(source, target)
    bpy.ops.nfm.transfer_texture(size=32)
    red = meshes.read_array(target.data.attributes["Col"].data, "color", np.float32, 4)[:, 0]
    assert red == pytest.approx(meshes.read_positions(target.data)[:, 0], abs=1e-3)
    column, row = (read_uv(target)[2] * 32).astype(int)
    baked_value = read_pixels(get_base_color_node(target.active_material).image)[row, column, 0]
    assert baked_value == pytest.approx(0.735, abs=0.04), "half of red, in sRGB"


def test_overlapping_layout_is_replaced_by_default(grids):
    _, target = grids
    uv_maps.write_uv(target, "UVMap", np.abs(read_uv(target) - 0.5), overwrite=True)
    bpy.ops.nfm.transfer_texture(size=8, uv_layout="OWN")
    assert target.data.uv_layers.keys() == ["UVMap"]
    bpy.ops.nfm.transfer_texture(size=8)
    assert target.data.uv_layers.active.name == "NFM Bake"


def test_missing_image_or_uv_map_is_reported(grids, tmp_path):
    source, _ = grids
    image = get_base_color_node(source.active_material).image
    image.source, image.filepath = "FILE", str(tmp_path / "gone.png")
    before = take_snapshot()
    with pytest.raises(RuntimeError, match='"Paint" cannot be loaded'):
        bpy.ops.nfm.transfer_texture()
    assert take_snapshot() == before
    source.data.materials.clear()
    source.data.uv_layers.remove(source.data.uv_layers[0])
    for operator, message in (("transfer_texture", "no colour"), ("transfer_uv", "no UV map")):
        with pytest.raises(RuntimeError, match=f'"Source" has {message}'):
            getattr(bpy.ops.nfm, operator)()


def reopen_baked_image(tmp_path):
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "bake.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "bake.blend"))
    return get_base_color_node(bpy.data.objects["Target"].active_material).image


@pytest.mark.parametrize("is_data", [False, True])
@pytest.mark.parametrize(
    ("file_format", "mode", "depth"),
    [("PNG", "BW", "16"), ("PNG", "RGBA", "16"), ("TIFF", "RGB", "16"), ("OPEN_EXR", "RGBA", "32")],
)
def test_deep_image_keeps_its_values(grids, tmp_path, file_format, mode, depth, is_data):
    node, settings = get_base_color_node(grids[0].active_material), bpy.context.scene.render
    settings = settings.image_settings
    settings.file_format, settings.color_mode, settings.color_depth = file_format, mode, depth
    pixels = np.random.default_rng(0).uniform(0.2, 1, (8, 8, 4))
    generated = get_base_color_node(create_textured_material("Deep", pixels, is_float=True)).image
    generated.save_render(str(tmp_path / "deep"))
    node.image = bpy.data.images.load(str(tmp_path / "deep"))
    node.image.colorspace_settings.is_data = is_data
    expected = read_pixels(node.image).transpose(1, 0, 2)
    bpy.ops.nfm.transfer_texture(size=8)
    baked = reopen_baked_image(tmp_path)
    assert baked.colorspace_settings.is_data == is_data
    assert read_pixels(baked) == pytest.approx(expected, abs=5e-5)


def add_uniform_colors(obj, color):
    layer = obj.data.attributes.new("Col", "FLOAT_COLOR", "POINT")
    layer.data.foreach_set("color", np.tile(color, len(layer.data)))


@pytest.mark.parametrize("color", [(0.5, 0.3, 0.2), (4.0, 0.3, 0.2)])
def test_baked_colors_keep_their_scene_linear_values(grids, tmp_path, color):
    grids[0].data.materials.clear()
    add_uniform_colors(grids[0], (*color, 1))
    bpy.ops.nfm.transfer_texture(size=8)
    image = reopen_baked_image(tmp_path)
    baked = Color(read_pixels(image)[4, 4, :3])
    baked = baked if image.is_float else baked.from_srgb_to_scene_linear()
    assert baked[:] == pytest.approx(color, abs=0.01) and image.is_float == (color[0] > 1)


def test_baking_under_aces_configuration():
    """Blender reads its OCIO configuration once per process."""
    test = f"{__file__}::test_baked_colors_keep_their_scene_linear_values"
    environment = os.environ | {"OCIO": "ocio://cg-config-latest"}
    subprocess.run([sys.executable, "-m", "pytest", test], env=environment, check=True, timeout=300)


@pytest.mark.parametrize("first", ["image", "colors", "plain", "plain with unused colors"])
def test_material_without_image_is_kept_on_its_faces(grids, first):
    source, target = grids
    material = source.active_material
    tree, image_node = material.node_tree, get_base_color_node(material)
    if first != "image":
        tree.nodes.remove(image_node)
    if "colors" in first:
        add_uniform_colors(source, (0, 1, 0, 1))
    if first == "colors":
        output = tree.nodes.new("ShaderNodeVertexColor").outputs["Color"]
        tree.links.new(output, tree.nodes["Principled BSDF"].inputs["Base Color"])
    source.data.materials.append(red := bpy.data.materials.new("Red"))
    source.data.polygons.foreach_set("material_index", [0, 0, 1] * 3)
    bpy.ops.nfm.transfer_texture(size=8)
    assigned = [target.data.materials[face.material_index] for face in target.data.polygons]
    assert assigned == [*[assigned[0]] * 3, red] * 4
    if first.startswith("plain"):
        assert assigned[0] == material and len(bpy.data.images) == 1
    else:
        expected = PIXELS.transpose(1, 0, 2)[:5] if first == "image" else [0, 1, 0, 1]
        baked = read_pixels(get_base_color_node(assigned[0]).image)
        assert np.allclose(baked[:5], expected, atol=0.005)
