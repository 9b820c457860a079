"""Characters, each with a voxel-remeshed, rotated copy in another pose, and the true match."""

from dataclasses import dataclass
from pathlib import Path

import bpy
import numpy as np
from scipy.spatial.transform import Rotation

from engine import Match, Shape
from engine.core.arrays import Floats
from engine.core.shape import Polygons
from engine.corpus.assets.blender import voxel_remesh
from engine.geometry import linalg, mesh
from engine.geometry.closest_point import SurfaceLocator
from nfm_blender.scene import meshes

VOXEL_SIZE = 0.007  # of sqrt(area)
SPOT_NECK = np.array([0, 0.25, 0.2])
MIN_POSE_DISTANCE = 0.03  # mean distance between the two poses, of sqrt(area)


@dataclass(frozen=True, eq=False)
class Case:
    """The source has area 1, so that every distance is a fraction of sqrt(area)."""

    source: Shape
    rest: Floats
    """The source's vertices in its rest pose."""
    posed_like_target: Floats
    """The source's vertices in the target's pose and orientation."""
    uv: Floats
    """Empty where the file has none, as are the weights."""
    weights: Floats
    target: Shape
    truth: Match

    @property
    def aligned_target(self) -> Floats:
        """The target, rigidly aligned with the source."""
        return align_rigidly(self.target.vertices, self.truth.matrix @ self.source.vertices)


def load_case(path: Path, head_only: bool = False) -> Case:
    """`head_only` is for Spot, who has no rig: her head turns, instead of her whole body."""
    rng = np.random.default_rng(0)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    importers = {".fbx": bpy.ops.import_scene.fbx, ".obj": bpy.ops.wm.obj_import}
    importers.get(path.suffix, bpy.ops.import_scene.gltf)(filepath=str(path))
    rig = next((obj for obj in bpy.data.objects if obj.type == "ARMATURE"), None)
    parts = [obj for obj in bpy.data.objects if obj.type == "MESH" and obj.find_armature() == rig]
    if rig:
        rig.data.pose_position = "REST"
    rest = meshes.read_evaluated_surface(bpy.context, parts)
    faces = Polygons(rest.corners, rest.sizes)
    triangles = Shape(rest.vertices, faces).triangles
    size = np.sqrt(mesh.compute_total_area(rest.vertices, triangles))

    def sample_pose() -> Floats:
        deform = _rotate_head if head_only else _twist_body
        return (_sample_rig_pose(rig, parts, rng) if rig else deform(rest.vertices, rng)) / size

    source_vertices, posed_like_target = sample_pose(), sample_pose()
    while (
        linalg.norm(align_rigidly(posed_like_target, source_vertices) - source_vertices).mean()
        < MIN_POSE_DISTANCE
    ):
        posed_like_target = sample_pose()
    posed_like_target = Rotation.random(random_state=rng).apply(posed_like_target)
    source, target = (
        Shape(source_vertices, faces),
        Shape(*voxel_remesh(posed_like_target, triangles, VOXEL_SIZE)),
    )
    reference = Shape(posed_like_target, faces)
    truth = match_closest_points(reference, target, match_closest_points(target, reference))
    return Case(
        source,
        rest.vertices / size,
        posed_like_target,
        _read_uv(parts),
        _read_weights(rig, parts),
        target,
        truth,
    )


def align_rigidly(points: Floats, goals: Floats) -> Floats:
    """`points`, rigidly aligned with `goals` by least squares."""
    points, center = points - points.mean(axis=0), goals.mean(axis=0)
    return Rotation.align_vectors(goals - center, points)[0].apply(points) + center


def match_closest_points(source: Shape, shape: Shape, reverse: Match | None = None) -> Match:
    """The true match of two coincident shapes. Points inside the remesh get no confidence."""
    triangle, barycentric = SurfaceLocator(source.vertices, source.triangles).locate(shape.vertices)
    corners = source.triangles[triangle]
    distances = linalg.norm(
        np.einsum("qk,qkc->qc", barycentric, source.vertices[corners]) - shape.vertices
    )
    face, count = source.triangle_face[triangle], len(source.vertices)
    return Match(face, corners, barycentric, 1.0 * (distances < VOXEL_SIZE), count, reverse=reverse)


def _sample_rig_pose(rig: bpy.types.Object, parts: list, rng: np.random.Generator) -> Floats:
    """A frame of one of the character's clips; without clips, every bone rotated at random."""
    rig.data.pose_position = "POSE"
    if clips := [action for action in bpy.data.actions if action.frame_range.length > 5]:
        animation = rig.animation_data_create()
        animation.use_nla, animation.action = False, clips[rng.integers(len(clips))]
        animation.action_slot = animation.action.slots[0]
        bpy.context.scene.frame_set(int(rng.uniform(*animation.action.frame_range)))
    else:
        rig.animation_data_clear()
        for bone in rig.pose.bones:
            bone.rotation_mode, bone.rotation_euler = "XYZ", rng.normal(0, 0.2, 3)
    return meshes.read_evaluated_surface(bpy.context, parts).vertices


def _twist_body(vertices: Floats, rng: np.random.Generator) -> Floats:
    """A pose for a model without a rig: its two ends rotated in opposite directions."""
    centered = vertices - vertices.mean(axis=0)
    coordinates = centered @ np.linalg.svd(centered, full_matrices=False)[2][0]
    rotation_vectors = (
        np.tanh(coordinates / coordinates.std())[:, None]
        * 0.3
        * linalg.normalize(rng.normal(size=3))
    )
    return Rotation.from_rotvec(rotation_vectors).apply(centered)


def _rotate_head(vertices: Floats, rng: np.random.Generator) -> Floats:
    blend = ((vertices - SPOT_NECK) @ [0, 2, 2] + 0.5).clip(0, 1)[:, None]
    rotation_vectors = blend**2 * (3 - 2 * blend) * 0.4 * linalg.normalize(rng.normal(size=3))
    return Rotation.from_rotvec(rotation_vectors).apply(vertices - SPOT_NECK)


def _read_uv(parts: list) -> Floats:
    if not all(part.data.uv_layers for part in parts):
        return np.empty((0, 2))
    return np.concatenate(
        [meshes.read_array(p.data.uv_layers[0].uv, "vector", "f4", 2) for p in parts]
    )


def _read_weights(rig: bpy.types.Object | None, parts: list) -> Floats:
    if rig is None:
        return np.empty((0, 0))
    bones = {bone.name: index for index, bone in enumerate(rig.data.bones)}
    rows = []
    for part in parts:
        rows.append(np.zeros((len(part.data.vertices), len(bones))))
        for vertex in part.data.vertices:
            for member in vertex.groups:
                if (name := part.vertex_groups[member.group].name) in bones:
                    rows[-1][vertex.index, bones[name]] = member.weight
    weights = np.concatenate(rows)
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
