"""Transfer of poses and animations. The target keeps its proportions and detail."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial.transform import Rotation

from ...core.arrays import Floats
from ...core.match import Match
from ...core.progress import ProgressCallback
from ...core.shape import Shape
from ...geometry import linalg
from ..context import TransferContext, get_context
from ..validation import validate_vertex_values
from .pose_solver import MotionTransfer, solve_pose

MAX_REFERENCE_COUNT = 24
SAME_POSE_RATIO = 0.4  # of the alignment error to that of the rest pose
AXIS_SNAP_ANGLE = np.radians(25)


@dataclass(frozen=True, eq=False)
class BindPose:
    vertices: Floats
    """(n, 3) the target in the source's rest pose, aligned with the source."""
    placement: Floats
    """(4, 4) the similarity transform that best approximates that deformation."""


def transfer_pose(source: Shape, target: Shape, match: Match) -> Floats:
    """(n, 3) the target in the source's pose, at its own position and size."""
    return transfer_animation(source, target, match, source.vertices[None])[0]


def transfer_animation(
    source: Shape,
    target: Shape,
    match: Match,
    frames: Floats,
    progress: ProgressCallback | None = None,
) -> Floats:
    """(f, n, 3) the target in each of `frames`, which are (f, m, 3) vertices of the source.

    Pass the source in its rest pose if it has one: the target is first deformed into the most
    similar known pose, and a smaller deformation is more accurate.
    """
    context = get_context(source, target, match)
    retargeter, welded = _Retargeter(context, frames), context.target
    result = np.empty((len(frames), *target.vertices.shape))
    for index, frame in enumerate(frames):
        if progress:
            progress("Posing", index / len(frames))
        points = (retargeter.compute_points(frame) - retargeter.translation) @ retargeter.rotation
        result[index] = welded.denormalize_positions(points)[welded.point_of_vertex]
    return result


def fit_to_rig(
    source: Shape, target: Shape, match: Match, weights: csr_matrix, posed: Floats | None = None
) -> BindPose:
    """Align the target with the source's rest pose, so that the source's bones can deform it.

    `weights` (n, bones) are the target's. Each bone's region is centered on that of the source, so
    limbs take the skeleton's lengths and keep their thickness. `posed` (m, 3) is the source in
    another pose, which helps if it resembles the target's.
    """
    context = get_context(source, target, match)
    retargeter = _Retargeter(context, (source.vertices if posed is None else posed)[None])
    welded, to_source = context.target, context.source.denormalize_positions
    points = retargeter.compute_points(source.vertices)
    goals = retargeter.compute_goals(source.vertices)
    weights = csr_matrix(weights)[welded.vertex_of_point]
    areas = welded.areas * context.reliability
    bone_areas = (weights.T @ areas + 1e-5)[:, None]
    for _ in range(3):
        points = points + weights @ (weights.T @ (areas[:, None] * (goals - points)) / bone_areas)

    rotation, translation, _ = _fit_rigid_transform(welded.points, points, welded.areas)
    scales, placement = context.scale * context.reflection, np.eye(4)
    placement[:3, :3] = scales[:, None] * rotation * context.source.size / welded.size
    placement[:3, 3] = to_source(scales * translation) - placement[:3, :3] @ welded.center
    return BindPose(to_source(scales * points)[welded.point_of_vertex], placement)


class _Retargeter:
    """Works in the source's frame at the target's scale. `rotation` and `translation` map to it."""

    def __init__(self, context: TransferContext, frames: Floats) -> None:
        self.context, graph, rest = context, context.graph, context.source_shape.vertices
        for frame in frames:
            validate_vertex_values(context.source_shape, frame, "a pose", 3)
        references = [rest, *frames[:: len(frames) // MAX_REFERENCE_COUNT + 1]]
        goal_nodes = (graph.restriction @ self.compute_goals(frame) for frame in references)
        weights = graph.areas * context.node_reliability
        errors = [_fit_rigid_transform(graph.nodes, nodes, weights)[2] for nodes in goal_nodes]
        goals = self.compute_goals(references[np.argmin(errors)])
        pose = solve_pose(context, goals)
        self.motion = MotionTransfer(context, goals, pose)
        # The target is placed like the source's rest pose, unless it clearly has another pose.
        is_at_rest = min(errors) > SAME_POSE_RATIO * errors[0]
        nodes = graph.restriction @ self.compute_points(rest) if is_at_rest else pose.nodes
        transform = _fit_rigid_transform(graph.nodes, nodes, graph.areas)
        # Upright characters in different poses align best at a tilt, so snap to the axes.
        octahedral = Rotation.create_group("O")
        angles = (octahedral * Rotation.from_matrix(transform[0].T)).magnitude()
        if angles.min() < min(AXIS_SNAP_ANGLE, 6 * transform[2]):
            rotation = octahedral[int(angles.argmin())].as_matrix()
            transform = _fit_rigid_transform(graph.nodes, nodes, graph.areas, rotation)
        self.rotation, self.translation, _ = transform

    def compute_goals(self, source_vertices: Floats) -> Floats:
        points = self.context.source.normalize_positions(self.context.matrix @ source_vertices)
        return points * self.context.reflection / self.context.scale

    def compute_points(self, source_vertices: Floats) -> Floats:
        return self.motion.compute_points(self.compute_goals(source_vertices))


def _fit_rigid_transform(
    points: Floats, goals: Floats, areas: Floats, fixed_rotation: Floats | None = None
) -> tuple[Floats, Floats, float]:
    """Robust Procrustes alignment. Returns the rotation, the translation and the mean residual."""
    weights = areas / areas.sum()
    for _ in range(8):
        center, goal_center = weights @ points, weights @ goals
        covariance = (goals - goal_center).T @ (weights[:, None] * (points - center))
        best_rotation = linalg.project_to_rotations(covariance[None])[0]
        rotation = best_rotation if fixed_rotation is None else fixed_rotation
        residuals = linalg.norm((points - center) @ rotation.T + goal_center - goals)
        weights = areas / (1 + (residuals / 0.03) ** 2)
        weights /= weights.sum()
    return rotation, goal_center - rotation @ center, float(areas @ residuals / areas.sum())
