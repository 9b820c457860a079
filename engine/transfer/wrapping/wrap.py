"""Fit the source's mesh onto the target's surface."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Floats, Ints
from ...core.match import Match
from ...core.shape import Shape
from ..context import TransferContext, get_context
from ..rig.pose_solver import solve_pose
from ..surface_walk import SurfaceWalker
from ..validation import require_faces
from . import occlusion
from .folds import FoldRemover
from .interior import Interior
from .nonrigid_icp import register_to_surface
from .projection import Projector
from .smoothing import DisplacementSmoother
from .target_surface import CloudSurface, MeshSurface, TargetSurface

CAVITY_RELIABILITY = 0.01  # a cavity that the other shape lacks is matched to its skin


class WrappedMesh(NamedTuple):
    vertices: Floats
    is_mirrored: bool
    """Whether `vertices` are a reflection, so that the faces' winding points inward."""


def wrap(source: Shape, target: Shape, match: Match) -> Floats:
    """(m, 3) the source's vertices on the target's surface.

    Occluded, small and masked parts, and those beyond the target's boundary, move with the
    surface around them.
    """
    reverse = match.reverse or invert_match(source, target, match, source)
    return wrap_mesh(source, target, reverse).vertices


def invert_match(source: Shape, target: Shape, match: Match, template: Shape) -> Match:
    """An approximate match from `template`, which coincides with the source, to the target."""
    context = get_context(source, target, match)
    is_usable = np.full(len(context.reliability), target.is_cloud)
    is_usable[context.target.triangles] = True
    reliability = context.reliability * is_usable
    reliable = np.flatnonzero(is_usable & (reliability >= 0.5 * reliability.max()))
    queries = context.source.normalize_positions(template.vertices)
    distances, nearest = cKDTree(context.mapped_points[reliable]).query(queries, workers=-1)
    confidence = 1 / (1 + (distances / (3 * np.median(distances) + 0.005)) ** 2)
    vertices = context.target.vertex_of_point[reliable[nearest]]
    inverse = build_vertex_match(vertices, confidence, len(target.vertices))
    if not target.is_cloud:  # refine from vertices to points on the triangles around them
        walker = SurfaceWalker(context.mapped_points, context.target.triangles)
        first = walker.vertex_triangles.indptr[reliable[nearest]]
        found = walker.walk_toward(walker.vertex_triangles.indices[first], queries)
        corners = context.target.vertex_of_point[walker.triangles[found.triangle]]
        inverse = replace(inverse, corners=corners, barycentric=found.barycentric)
    inverse = replace(inverse, mirrored=match.mirrored)
    inverse.cache["surfaces"] = match.cache.get("surfaces")
    return inverse


def build_vertex_match(vertices: Ints, confidence: Floats, source_count: int) -> Match:
    corners, weights = np.repeat(vertices[:, None], 3, axis=1), np.full((len(vertices), 3), 1 / 3)
    return Match(np.full(len(vertices), -1), corners, weights, confidence, source_count)


def wrap_mesh(template: Shape, target: Shape, reverse: Match) -> WrappedMesh:
    """`wrap`, given the point on `target` of every vertex of `template`."""
    require_faces(template, "wrapping")
    # The template is the target of this context, which is not cached because it is modified.
    context = TransferContext(target, template, reverse)
    welded = context.target
    is_cavity = occlusion.find_cavities(welded)
    surface: TargetSurface
    if target.is_cloud:
        surface = CloudSurface(context.source, target)
    else:
        is_target_cavity = occlusion.find_cavities(context.source)
        surface = MeshSurface(context.source, target, is_target_cavity)
        is_hidden = context.matrix @ is_target_cavity[context.source.point_of_vertex] > 0.5
        context.reliability[is_hidden & ~is_cavity] *= CAVITY_RELIABILITY
    context.reliability[is_cavity] *= CAVITY_RELIABILITY
    is_occluded = is_cavity | occlusion.find_enclosed_points(welded, context.graph)
    is_accessory, is_inset = occlusion.find_accessories(welded, is_occluded)
    is_skin = ~(is_occluded | is_accessory | context.graph.is_attached)
    is_skin &= ~template.ignored[welded.vertex_of_point]

    scales = context.reflection * context.scale
    points = solve_pose(context, context.mapped_points / scales).points * scales
    if is_skin[welded.triangles].all(axis=1).any():
        start = register_to_surface(context, points, is_skin, surface)
        smoother = DisplacementSmoother(welded)
        projector = Projector(context, surface, is_skin, smoother)
        points = projector.project_points(projector.fit_details(start))
        folds = FoldRemover(context, smoother)
        points = folds.remove_folds(points)
        if not is_skin.all():
            interior = Interior(context, is_skin, is_occluded, is_inset, smoother)
            points = interior.resolve_crossings(interior.follow_skin(points, start))
            points = folds.remove_folds(points)
    vertices = context.source.denormalize_positions(points)[welded.point_of_vertex]
    return WrappedMesh(vertices, is_mirrored=bool(context.reflection[0] < 0))
