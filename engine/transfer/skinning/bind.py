"""Prepare the target to be deformed by the source's own skeleton."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial.transform import Rotation

from ...core.arrays import Floats, Ints
from ...core.match import Match
from ...core.shape import Polygons, Shape
from ...geometry import linalg
from ..context import TransferContext, get_context
from ..rig.weights import interpolate_weights
from ..skeleton import bones
from ..skeleton.bones import Skeleton
from ..skeleton.fit import SkeletonFit, fit_skeleton
from ..skeleton.reference_pose import compute_reference_pose
from ..validation import validate_vertex_values
from . import contact

MAX_SIZE_RATIO = 4 / 3  # a larger difference is one of units, not of build
MAX_STRAIN = 0.025  # of a bone, to reach the source's joint
SAME_SHAPE_DISTANCE = 0.006  # of sqrt(area)
MAX_PIVOT_ERROR = 1.5  # relative to the radius of what a bone carries


@dataclass(frozen=True, eq=False)
class Binding:
    weights: csr_matrix
    """(n, g) in the columns of the source's."""
    vertices: Floats
    """(n, 3) the target on the source."""
    transforms: Floats | None = None
    """(n, 3, 4) the affine map of each vertex; None if the target was on the source already."""
    placement: Floats | None = None
    """(4, 4) the similarity transform that `transforms` have in common."""
    is_posed: bool = False
    """Whether `vertices` lie on the posed source, and not on its rest pose."""
    merged_count: int = 0
    """How many bones gave their weights to a parent, being too far from the target's joints."""


def bind_to_skeleton(
    source: Shape,
    target: Shape,
    match: Match,
    skeleton: Skeleton,
    weights: Floats | csr_matrix,
    group_bones: Ints | None = None,
    posed: Floats | None = None,
) -> Binding:
    """Weight the target, and bring it into the rest pose of `skeleton` with its own build.

    `group_bones` (g,) is the bone of each column of `weights` (m, g), or -1 for a mask; by default
    the columns are the bones. A target that lies on the source, or on its `posed` vertices (m, 3),
    does not move.
    """
    weights = csr_matrix(weights)
    group_bones = np.arange(weights.shape[1]) if group_bones is None else np.asarray(group_bones)
    is_bone, contexts = group_bones >= 0, [get_context(source, target, match)]
    if posed is not None and not np.array_equal(posed, source.vertices):
        posed = validate_vertex_values(source, posed, "a pose", 3)
        shape = Shape(posed, Polygons(source.corners, source.sizes), name=source.name)
        contexts.append(TransferContext(shape, target, match))
    if in_place := _find_contact(contexts):
        context, is_garment, is_posed = in_place
        result = interpolate_weights(context, weights, is_bone, is_garment=is_garment)
        return Binding(result, target.vertices, is_posed=is_posed)

    entries = np.ones(is_bone.sum()), (np.flatnonzero(is_bone), group_bones[is_bone])
    to_bones = csr_matrix(entries, (len(group_bones), len(skeleton.names)))
    fit = fit_skeleton(source, target, match, skeleton, weights @ to_bones)
    result = interpolate_weights(contexts[0], weights, is_bone)
    placement, transforms, errors = _pose_target(contexts[0], fit, result @ to_bones)
    vertices = bones.transform_points(transforms, target.vertices)

    substitutes = _find_substitutes(fit, errors)
    bone_groups = np.zeros(len(substitutes), np.int64)
    bone_groups[group_bones[is_bone]] = np.flatnonzero(is_bone)
    groups = np.arange(len(group_bones))
    columns = np.where(is_bone, bone_groups[substitutes[group_bones]], groups)
    result = result @ csr_matrix((np.ones(len(groups)), (groups, columns)), (len(groups),) * 2)
    return Binding(result, vertices, transforms, placement, False, int(np.sum(columns != groups)))


def _find_contact(contexts: list[TransferContext]) -> tuple[TransferContext, bool, bool] | None:
    """The context for a target in place, whether that is a garment, and whether it is posed."""
    candidates = []
    for index, context in enumerate(contexts):
        body = contact.Body(context.source)
        is_garment = contact.is_garment(context, body)
        if is_garment or contact.is_aligned(context):
            if is_garment:
                shapes = context.source_shape, context.target_shape
                context = contact.create_contact_context(*shapes, body, context.target)
            offsets = body.normalize_points(context.target) - context.mapped_points
            distance = context.target.areas @ linalg.norm(offsets)
            candidates.append((distance, (context, is_garment, index > 0)))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _pose_target(
    context: TransferContext, fit: SkeletonFit, weights: csr_matrix
) -> tuple[Floats, Floats, Floats]:
    """`Binding.placement` and `.transforms`, and (b,) each joint's distance from the source's."""
    anatomy, welded, linear = fit.anatomy, context.target, fit.orientation.T
    poses, goals = compute_reference_pose(fit), anatomy.skeleton.heads
    motions = poses @ fit.skeleton.inverse_matrices
    is_fitted = fit.hosts == np.arange(len(goals))
    areas = anatomy.areas * is_fitted / (anatomy.areas @ is_fitted)

    rows, point_areas = welded.vertex_of_point, welded.areas * context.reliability
    points = bones.transform_points(
        _blend_dual_quaternions(weights[rows], motions), context.target_shape.vertices[rows]
    )
    mapped = context.source.denormalize_positions(context.mapped_points)
    scale, translation, residual = _fit_scale(points @ linear.T, mapped, point_areas)
    is_same_shape = residual < SAME_SHAPE_DISTANCE * anatomy.size
    if not is_same_shape and 1 / MAX_SIZE_RATIO < scale < MAX_SIZE_RATIO:
        scale = 1.0
        translation = point_areas @ (mapped - points @ linear.T) / point_areas.sum()
    placement = bones.compose_matrices(scale * linear, translation)

    joints = bones.transform_points(placement, poses[:, :3, 3])
    shifts = _compute_shifts(fit, joints, goals - joints)
    shifts += areas @ (goals - joints - shifts)
    motions[:, :3, 3] += shifts @ linear / scale
    transforms = placement[:3] @ _blend_dual_quaternions(weights, motions)
    return placement, transforms, linalg.norm(goals - joints - shifts)


def _fit_scale(points: Floats, goals: Floats, areas: Floats) -> tuple[float, Floats, float]:
    """The scale and translation that take `points` to `goals`, and the mean residual."""
    areas = areas / areas.sum()
    offsets, goal_offsets = points - areas @ points, goals - areas @ goals
    scale = float(areas @ linalg.norm(goal_offsets) / (areas @ linalg.norm(offsets)))
    residual = float(areas @ linalg.norm(scale * offsets - goal_offsets))
    return scale, areas @ (goals - scale * points), residual


def _compute_shifts(fit: SkeletonFit, joints: Floats, errors: Floats) -> Floats:
    """(b, 3) translations toward the source's joints that strain no bone by over `MAX_STRAIN`."""
    shifts = np.zeros_like(errors)
    for bone in fit.anatomy.order:
        if (anchor := fit.anatomy.anchors[bone]) < 0:
            shifts[bone] = errors[bone]
            continue
        step, limit = errors[bone] - shifts[anchor], linalg.norm(joints[bone] - joints[anchor])
        length = min(linalg.norm(step), MAX_STRAIN * limit)
        shifts[bone] = shifts[anchor] + length * linalg.normalize(step)
    return shifts


def _find_substitutes(fit: SkeletonFit, errors: Floats) -> Ints:
    """(b,) each bone, or an ancestor if it would pivot far from its part, as a finger's may."""
    anatomy, substitutes = fit.anatomy, np.arange(len(errors))
    for bone in anatomy.order:
        areas = anatomy.regions.T @ anatomy.subtrees[bone]
        radius = areas @ linalg.norm(anatomy.points - anatomy.skeleton.heads[bone]) / areas.sum()
        anchor = anatomy.anchors[bone]
        if anchor >= 0 and errors[bone] > MAX_PIVOT_ERROR * radius:
            substitutes[bone] = substitutes[anchor]
    return substitutes


def _blend_dual_quaternions(weights: csr_matrix, motions: Floats) -> Floats:
    """(n, 4, 4) rigid blends of the (b, 4, 4) `motions`. Unlike linear ones, they keep volume."""
    real = Rotation.from_matrix(bones.orthonormalize_frames(motions[:, :3, :3])).as_quat(
        canonical=True
    )
    shifts, vectors, scalars = motions[:, :3, 3], real[:, :3], real[:, 3:]
    dual = np.c_[scalars * shifts + np.cross(shifts, vectors), -linalg.dot(shifts, vectors)]
    real, dual = weights @ real + [0, 0, 0, 1e-12], weights @ dual
    shifts = real[:, 3:] * dual[:, :3] - dual[:, 3:] * real[:, :3]
    shifts = (shifts + np.cross(real[:, :3], dual[:, :3])) / linalg.dot(real, real)[:, None]
    return bones.compose_matrices(Rotation.from_quat(real).as_matrix(), shifts)
