"""The engine reads files written by Blender's exporters."""

import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix, Vector
from PIL import Image
from scipy.spatial import KDTree

from engine import files
from nfm_blender.scene.shading import nodes, uv_maps


def test_glb_uvs_include_texture_transform(tmp_path):
    bpy.ops.wm.read_homefile(use_empty=True)
    mesh = bpy.data.meshes.new("Triangle")
    mesh.from_pydata(np.diag([1, 2, 3]).tolist(), [], [[0, 1, 2]])
    obj = bpy.data.objects.new("Triangle", mesh)
    bpy.context.collection.objects.link(obj)
    uv = np.array([[0.1, 0.2], [0.7, 0.3], [0.4, 0.9]])
    uv_maps.write_uv(obj, "Lightmap", uv / 3)
    material = nodes.create_image_material(
        bpy.data.images.new("Paint", 4, 4), uv_maps.write_uv(obj, "Own", uv)
    )
    mesh.materials.append(material)
    tree = material.node_tree
    image, mapping = tree.nodes.active, tree.nodes.new("ShaderNodeMapping")
    tree.links.new(image.inputs["Vector"].links[0].from_socket, mapping.inputs["Vector"])
    tree.links.new(mapping.outputs["Vector"], image.inputs["Vector"])
    transform = (0.25, -0.5, 0), Euler((0, 0, 0.4)), (2, 3, 1)
    for socket, value in zip(mapping.inputs[1:], transform, strict=True):
        socket.default_value = value
    bpy.ops.export_scene.gltf(filepath=str(tmp_path / "mapped.glb"))

    shape = files.read(tmp_path / "mapped.glb")
    order = np.argsort(np.abs(shape.vertices[shape.corners]).sum(axis=1))
    expected = [(Matrix.LocRotScale(*transform) @ Vector((*row, 0)))[:2] for row in uv]
    assert shape.uv[order] == pytest.approx(np.array(expected), abs=1e-5)


def add_monkey():
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.mesh.primitive_monkey_add()
    return bpy.context.object


def describe_corners(mesh):
    return np.c_[mesh.vertices[mesh.corners], mesh.uv]


def test_glb_instances_are_read(tmp_path):
    monkey, parent = add_monkey(), bpy.data.objects.new("Parent", None)
    for obj in (parent, *(copies := [monkey.copy(), monkey.copy()])):
        bpy.context.collection.objects.link(obj)
    for index, obj in enumerate([monkey, *copies]):
        obj.parent, obj.location.x, obj.rotation_euler.z = parent, 3 * index, index
    for name, is_instanced in (("plain", False), ("instanced", True)):
        bpy.ops.export_scene.gltf(filepath=str(tmp_path / name), export_gpu_instances=is_instanced)
    assert b"EXT_mesh_gpu_instancing" in (tmp_path / "instanced.glb").read_bytes()
    expected, actual = (files.read(tmp_path / f"{name}.glb") for name in ("plain", "instanced"))
    assert np.allclose(actual.vertices, expected.vertices, atol=1e-5)
    assert (actual.parts == expected.parts).all()


@pytest.mark.parametrize("is_ascii", [False, True])
def test_ply_with_custom_attributes_is_read(tmp_path, is_ascii):
    monkey = add_monkey()
    monkey.data.attributes.new("my weight", "FLOAT", "POINT")
    bpy.ops.wm.ply_export(filepath=str(tmp_path / "a.ply"), ascii_format=is_ascii)
    assert len(files.read(tmp_path / "a.ply").sizes) == len(monkey.data.polygons)


@pytest.mark.parametrize("extension", files.WRITERS)
def test_blender_imports_written_uvs_and_materials(tmp_path, extension):
    add_monkey()
    bpy.ops.wm.obj_export(filepath=str(tmp_path / "a.obj"))
    mesh = files.read(tmp_path / "a.obj")
    materials = [files.Material("Paint", texture=Image.new("RGB", (2, 2))), files.Material("Plain")]
    mesh = mesh.replace_materials(mesh.uv, materials, np.arange(len(mesh.sizes)) // 300)
    files.write(path := tmp_path / f"b{extension}", mesh)
    bpy.ops.wm.read_homefile(use_empty=True)
    importers = {".obj": bpy.ops.wm.obj_import, ".ply": bpy.ops.wm.ply_import}
    importers.get(extension, bpy.ops.import_scene.gltf)(filepath=str(path))
    imported = bpy.data.objects[0].data
    uv = np.array([item.uv for item in imported.uv_layers[0].data])
    x = [imported.vertices[loop.vertex_index].co.x for loop in imported.loops]
    assert KDTree(describe_corners(mesh)[:, [0, 3, 4]]).query(np.c_[x, uv])[0].max() < 1e-5
    if extension != ".ply":
        assert {material.name for material in imported.materials} == {"Paint", "Plain"}
        assert len(bpy.data.images) == 1
