"""Baselines from Blender's own tools: Data Transfer, and a bake in Cycles."""

from pathlib import Path

import bpy
import numpy as np

from benchmarks.characters.transfer_cases import Case
from engine import Shape
from engine.core.arrays import Floats
from nfm_blender.scene import vertex_groups
from nfm_blender.scene.shading import nodes, uv_maps


def run_data_transfer_uv(case: Case) -> Floats:
    """The target is rigidly aligned to the source first, which favors Data Transfer."""
    source, target = _create_scene(case, case.source.vertices, case.aligned_target)
    uv_maps.write_uv(source, "UVMap", case.uv)
    bpy.ops.object.data_transfer(data_type="UV", loop_mapping="POLYINTERP_NEAREST")
    return uv_maps.read_uv(target.data, "UVMap")


def run_data_transfer_weights(case: Case, target_vertices: Floats) -> Floats:
    source, target = _create_scene(case, case.source.vertices, target_vertices)
    for index, column in enumerate(case.weights.T):
        rows = np.flatnonzero(column)
        vertex_groups.write_weights(
            source.vertex_groups.new(name=f"bone {index}"), rows, column[rows]
        )
    bpy.ops.object.data_transfer(
        data_type="VGROUP_WEIGHTS",
        vert_mapping="POLYINTERP_NEAREST",
        layers_select_src="ALL",
        layers_select_dst="NAME",
    )
    names = source.vertex_groups.keys()
    weights = np.stack(list(vertex_groups.read_weights(bpy.context, target, names)), axis=1)
    if not weights.any():
        raise RuntimeError("Data Transfer wrote no weights, so there is nothing to compare with.")
    return weights


def bake_reference(case: Case, image: Path, layout: Floats, size: int) -> Floats:
    source, target = _create_scene(case, case.posed_like_target, case.target.vertices)
    baked = bpy.data.images.new("Baked", size, size)
    for obj, uv, displayed in (
        (source, case.uv, bpy.data.images.load(str(image))),
        (target, layout, baked),
    ):
        displayed.colorspace_settings.name = "Non-Color"
        obj.data.materials.append(
            nodes.create_image_material(displayed, uv_maps.write_uv(obj, "UVMap", uv))
        )
    tree = source.active_material.node_tree
    tree.links.new(tree.nodes.active.outputs[0], tree.nodes["Material Output"].inputs["Surface"])
    bpy.context.view_layer.objects.active = target
    bpy.context.scene.render.engine, bpy.context.scene.cycles.samples = "CYCLES", 1
    bpy.ops.object.bake(type="EMIT", use_selected_to_active=True, cage_extrusion=0.003, margin=2)
    pixels = np.empty((size, size, 4), np.float32)
    baked.pixels.foreach_get(pixels.ravel())
    return pixels[..., :3]


def add_object(shape: Shape, vertices: Floats) -> bpy.types.Object:
    data = bpy.data.meshes.new("Shape")
    faces = np.split(shape.corners, np.cumsum(shape.sizes)[:-1])
    data.from_pydata(vertices.tolist(), [], [face.tolist() for face in faces])
    obj = bpy.data.objects.new("Shape", data)
    bpy.context.scene.collection.objects.link(obj)
    obj.select_set(True)
    return obj


def _create_scene(case: Case, source: Floats, target: Floats) -> tuple[bpy.types.Object, ...]:
    """Add and select both objects. Data Transfer requires the source to be active."""
    bpy.ops.wm.read_homefile(use_empty=True)
    objects = add_object(case.source, source), add_object(case.target, target)
    bpy.context.view_layer.objects.active = objects[0]
    return objects
