"""Non-rigid ICP of a posed mesh onto the target surface, with decreasing stiffness."""

import numpy as np

from ...core.arrays import Bools, Floats
from ...geometry import linalg, mesh
from ...registration import icp
from ..context import TransferContext
from .target_surface import NORMAL_WEIGHT, SAMPLE_COUNT, TargetSurface

MATCH_RADIUS = 0.03
SMOOTHING_RADII = (0.05, 0.04, 0.03, 0.02, 0.015, 0.01, 0.007, 0.005)
MATCH_WEIGHT = 0.02  # relative to the closest-point term
OVERRELAXATION = 1.5


def register_to_surface(
    context: TransferContext, points: Floats, is_exposed: Bools, surface: TargetSurface
) -> Floats:
    """Move `points` (n, 3) smoothly: first to their matched positions, then onto `surface`."""
    model = _GraphTranslations(context, points, is_exposed)
    samples, normals = surface.sample_points()
    search = icp.build_symmetric_search(samples, normals, NORMAL_WEIGHT, eps=0.5)
    icp.run_icp(model, search, SMOOTHING_RADII, icp.compute_geman_mcclure_weights)
    return points + context.graph.prolongation @ model.translations


class _GraphTranslations:
    """An `icp.DeformationModel` with a translation per node. Its stage is the smoothing radius."""

    def __init__(self, context: TransferContext, points: Floats, is_exposed: Bools) -> None:
        self.context, welded, graph = context, context.target, context.graph
        offsets, weights = context.mapped_points - points, context.reliability * is_exposed
        self.match_offsets, weights = graph.restrict_values(offsets, weights)
        residuals = linalg.norm(self.match_offsets) / (0.08 * context.scale)
        self.match_weights = weights * graph.areas / (1 + residuals**2)
        solve = graph.build_solver(context.edge_weights, self.match_weights / MATCH_RADIUS**2)
        self.translations = solve(self.match_offsets)

        triangle, samples = mesh.sample_surface(welded.points, welded.triangles, SAMPLE_COUNT)
        kept = samples @ is_exposed > 0.5
        self.points, self.basis = samples[kept] @ points, samples[kept] @ graph.prolongation
        area_vectors = mesh.compute_area_vectors(points, welded.triangles[triangle[kept]])
        self.normals = linalg.normalize(area_vectors) * context.orientation

    def get_oriented_points(self, radius: float) -> tuple[Floats, Floats]:
        return self.points + self.basis @ self.translations, self.normals

    def get_kernel_radius(self, radius: float) -> float:
        return (radius + 0.01) * self.context.scale

    def solve(self, pairs: icp.Correspondences, weights: Floats, radius: float) -> None:
        """The data term is point-to-plane, so tangential errors of the match are smoothed out."""
        rows, count, weights = pairs.moving_indices, len(self.points), weights / (2 * SAMPLE_COUNT)
        steps = weights[:, None] * (pairs.plane_distances[:, None] * pairs.normals)
        node_weights = self.basis.T @ np.bincount(rows, weights, count)
        sums = node_weights[:, None] * self.translations
        sums += OVERRELAXATION * (self.basis.T @ linalg.segment_sum(rows, steps, count))
        sums += MATCH_WEIGHT * self.match_weights[:, None] * self.match_offsets
        totals = node_weights + MATCH_WEIGHT * self.match_weights + 1e-12
        solve = self.context.graph.build_solver(self.context.edge_weights, totals / radius**2)
        self.translations = solve(sums / totals[:, None])
