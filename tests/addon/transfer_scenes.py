"""Helpers that build and inspect textured and rigged objects."""

import bpy
import numpy as np
import pytest

from engine import Match, Shape, examples
from engine.core.shape import Polygons
from engine.geometry import mesh
from engine.geometry.closest_point import SurfaceLocator
from nfm_blender.scene import meshes, vertex_groups
from nfm_blender.scene.shading import uv_maps
from tests.addon.scenes import add_mesh, select_objects, store_match

PIXELS = np.random.default_rng(0).integers(1, 255, (8, 8, 4)) / 255


def add_grid(name, count):
    """Add the unit square in quads, with UVs that equal x and y."""
    y, x = np.indices((count + 1, count + 1)).reshape(2, -1) / count
    quads = np.flatnonzero(np.maximum(x, y) < 1)[:, None] + [0, 1, count + 2, count + 1]
    obj = add_mesh(name, np.c_[x, y, 0 * x], quads)
    uv_maps.write_uv(obj, "UVMap", np.c_[x, y][quads.ravel()])
    return obj


def store_closest_point_match(source, target):
    """Select two coincident shapes and store their match. Each side may be a tuple."""
    sides = [side if isinstance(side, tuple) else (side,) for side in (source, target)]
    select_objects(*sides[0], *sides[1])
    source_surface, target_surface = (
        meshes.read_evaluated_surface(bpy.context, side) for side in sides
    )

    def project_points(surface, points, reverse=None):
        confidence, count = np.ones(len(points)), len(surface.vertices)
        if len(surface.sizes) == 0:
            distances = np.linalg.norm(points[:, None] - surface.vertices, axis=2)
            corners = distances.argmin(axis=1)[:, None].repeat(3, axis=1)
            weights = np.full(corners.shape, 1 / 3)
            return Match(
                np.full(len(points), -1), corners, weights, confidence, count, reverse=reverse
            )
        shape = Shape(surface.vertices, Polygons(surface.corners, surface.sizes))
        triangle, weights = SurfaceLocator(shape.vertices, shape.triangles).locate(points)
        face, corners = shape.triangle_face[triangle], shape.triangles[triangle]
        return Match(face, corners, weights, confidence, count, reverse=reverse)

    store_match(
        *sides,
        project_points(
            source_surface,
            target_surface.vertices,
            project_points(target_surface, source_surface.vertices),
        ),
    )


def read_uv(obj, name=""):
    return uv_maps.read_uv(obj.data, name)


def set_custom_normals(mesh, corner_normals, storage):
    """`storage` is "relative" to the faces, or "free" for vectors in object space."""
    mesh.shade_smooth()
    if storage == "relative":
        mesh.normals_split_custom_set(corner_normals.tolist())
    elif bpy.app.version < (4, 5):
        pytest.skip("this Blender has no free normals")
    else:
        layer = mesh.attributes.new("custom_normal", "FLOAT_VECTOR", "CORNER")
        layer.data.foreach_set("vector", corner_normals.ravel())


def create_textured_material(name, pixels, color_space="", is_float=False):
    image = bpy.data.images.new(name, *pixels.shape[1::-1], alpha=True, float_buffer=is_float)
    if color_space:
        image.colorspace_settings.name = color_space
    image.pixels.foreach_set(pixels.astype(np.float32).ravel())
    material = bpy.data.materials.new(name)
    if not material.node_tree:
        material.use_nodes = True
    tree = material.node_tree
    node = tree.nodes.new("ShaderNodeTexImage")
    node.image = image
    tree.links.new(node.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Base Color"])
    return material


def get_base_color_node(material):
    return material.node_tree.nodes["Principled BSDF"].inputs["Base Color"].links[0].from_node


def read_pixels(image):
    return np.reshape(image.pixels[:], (*image.size[:][::-1], 4))


def read_world_vertices(*objects):
    return meshes.read_evaluated_surface(bpy.context, objects).vertices


def add_fox_rig(obj):
    """Add the skeleton and weights of a fox in the rest pose."""
    rig = bpy.data.objects.new("Rig", bpy.data.armatures.new("Rig"))
    bpy.context.scene.collection.objects.link(rig)
    selected = [*bpy.context.selected_objects, bpy.context.active_object]
    select_objects(rig)
    bpy.ops.object.mode_set(mode="EDIT")
    weights = examples.weights(read_world_vertices(obj)).round(2)
    for index, (name, parent) in enumerate(zip(examples.BONES, examples.PARENTS, strict=True)):
        bone = rig.data.edit_bones.new(name)
        # Along y, so that each bone's own axes are the world's.
        bone.head, bone.tail = examples.HEADS[index], examples.HEADS[index] + [0, 0.1, 0]
        bone.parent = rig.data.edit_bones.get(parent)
        indices = np.flatnonzero(weights[:, index])
        vertex_groups.write_weights(
            obj.vertex_groups.new(name=name), indices, weights[indices, index]
        )
    bpy.ops.object.mode_set(mode="OBJECT")
    obj.modifiers.new("Armature", "ARMATURE").object = rig
    select_objects(*selected)
    return rig


def add_vest(example, gap=0.01):
    """Add a tube around the trunk of the fox `example`. Returns it, and its rest positions."""
    is_covered = (np.abs(example.rest[:, 1] + 0.1) < 0.3) & (example.rest[:, 2] > 0.3)
    used, faces = np.unique(
        example.triangles[is_covered[example.triangles].all(axis=1)], return_inverse=True
    )
    normals = mesh.compute_normals_and_areas(example.vertices, example.triangles)[0]
    vest = add_mesh("Vest", (example.vertices + gap * normals)[used], faces.reshape(-1, 3))
    return vest, example.rest[used]


def set_pose(rig, pose, frame=None):
    for bone in rig.pose.bones:
        bone.rotation_mode = "XYZ"
        bone.rotation_euler = np.radians(examples.POSES[pose].get(bone.name, (0, 0, 0)))
        if frame is not None:
            bone.keyframe_insert("rotation_euler", frame=frame)


def compute_mean_distance(points, expected):
    return np.linalg.norm(points - expected, axis=1).mean()


def read_weights(obj, names):
    return np.stack(list(vertex_groups.read_weights(bpy.context, obj, names)), axis=1)


def read_corner_xy(obj):
    return meshes.read_positions(obj.data)[meshes.read_polygons(obj.data)[0], :2]
