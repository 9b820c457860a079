"""Read rigged files and voxel-remesh them, with Blender."""

from pathlib import Path

import bpy
import numpy as np

from ...core.arrays import Floats, Ints

FRAMES_PER_CLIP = 8


def voxel_remesh(points: Floats, triangles: Ints, voxel_size: float) -> tuple[Floats, Ints]:
    """The outer surface in a new tessellation, with touching parts fused."""
    data = bpy.data.meshes.new("posed")
    data.vertices.add(len(points))
    data.vertices.foreach_set("co", points.astype(np.float32).ravel())
    data.loops.add(triangles.size)
    data.loops.foreach_set("vertex_index", triangles.astype(np.int32).ravel())
    data.polygons.add(len(triangles))
    data.polygons.foreach_set("loop_start", np.arange(0, triangles.size, 3, dtype=np.int32))
    data.update()
    remesh_object = bpy.data.objects.new("posed", data)
    bpy.context.scene.collection.objects.link(remesh_object)
    remesh_object.modifiers.new("remesh", "REMESH").voxel_size = voxel_size
    remeshed = _read_mesh(remesh_object.evaluated_get(bpy.context.evaluated_depsgraph_get()))
    bpy.data.batch_remove([remesh_object, data])
    return remeshed


def read_rigged_file(path: Path) -> tuple[Floats, Ints, Floats, Floats]:
    """Rest points (n, 3), triangles, weights (n, b) and animation frames (frames, b, 3, 3)."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    importer = (
        bpy.ops.import_scene.fbx if path.suffix.lower() == ".fbx" else bpy.ops.import_scene.gltf
    )
    importer(filepath=str(path))
    armatures = [item for item in bpy.data.objects if item.type == "ARMATURE"]
    armature = max(armatures, key=lambda item: len(item.data.bones))
    bones = {bone.name: index for index, bone in enumerate(armature.data.bones)}
    armature.data.pose_position = "REST"
    bpy.context.view_layer.update()

    points, triangles, weights = np.empty((0, 3)), np.empty((0, 3), int), np.empty((0, len(bones)))
    for part in bpy.data.objects:
        if part.type != "MESH" or part.find_armature() != armature:
            continue
        part_points, part_triangles = _read_mesh(part)
        part_weights = np.zeros((len(part_points), len(bones)))
        for vertex in part.data.vertices:
            for member in vertex.groups:
                if (name := part.vertex_groups[member.group].name) in bones:
                    part_weights[vertex.index, bones[name]] = member.weight
        triangles = np.r_[triangles, part_triangles + len(points)]
        points, weights = np.r_[points, part_points], np.r_[weights, part_weights]

    rest = _read_bone_rotations(armature)
    armature.data.pose_position = "POSE"
    animation = armature.animation_data_create()
    animation.use_nla = False
    frames = []
    for action in bpy.data.actions:
        animation.action = action
        animation.action_slot = action.slots[0]
        first, last = action.frame_range
        for frame in np.linspace(first, last, FRAMES_PER_CLIP):
            bpy.context.scene.frame_set(int(frame))
            frames.append(_read_bone_rotations(armature) @ rest.transpose(0, 2, 1))
    bpy.ops.wm.read_factory_settings(use_empty=True)
    return points, triangles, weights, np.reshape(frames, (-1, len(bones), 3, 3))


def _read_bone_rotations(armature: bpy.types.Object) -> Floats:
    posed = (armature.pose.bones[bone.name] for bone in armature.data.bones)
    return np.array([(armature.matrix_world @ b.matrix).to_quaternion().to_matrix() for b in posed])


def _read_mesh(mesh_object: bpy.types.Object) -> tuple[Floats, Ints]:
    data, world = mesh_object.data, np.array(mesh_object.matrix_world)
    points = np.empty(3 * len(data.vertices), np.float32)
    data.vertices.foreach_get("co", points)
    triangles = np.empty(3 * len(data.loop_triangles), np.int32)
    data.loop_triangles.foreach_get("vertices", triangles)
    points = points.reshape(-1, 3) @ world[:3, :3].T + world[:3, 3]
    return points, triangles.reshape(-1, 3).astype(np.int64)
