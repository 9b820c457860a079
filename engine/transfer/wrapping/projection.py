"""Move a registered mesh onto the target's surface at full resolution."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Bools, Floats
from ...geometry import linalg, mesh
from ...registration import icp
from ..context import TransferContext
from .smoothing import DisplacementSmoother
from .target_surface import TargetSurface
from .untangle import UntangleProblem, untangle_mesh

MATCH_RADIUS, MATCH_KERNEL_RADIUS = 0.01, 0.02
SMOOTHING_RADII = (0.006, 0.003, 0.0015)
PROJECTION_DISTANCE = 0.03  # projection fades out between this distance and twice that


class ClosestPoints(NamedTuple):
    offsets: Floats
    weights: Floats
    normals: Floats
    is_projected: Bools


class Projector:
    """Only the `is_skin` points have a data term. The others move with their neighbors."""

    def __init__(
        self,
        context: TransferContext,
        surface: TargetSurface,
        is_skin: Bools,
        smoother: DisplacementSmoother,
    ) -> None:
        self.context, self.surface = context, surface
        self.is_skin, self.smoother = is_skin, smoother
        self.triangles = context.target.triangles[:, :: context.orientation]

    def fit_details(self, points: Floats) -> Floats:
        """Follow the match, then the closest points, with a smooth displacement.

        This aligns lids, lips and fingers, which the deformation graph is too coarse for.
        """
        context, smooth_values = self.context, self.smoother.smooth_values
        goals, areas = context.mapped_points - points, context.target.areas
        residuals = linalg.norm(goals) / (MATCH_KERNEL_RADIUS * context.scale)
        weights = context.reliability * self.is_skin * icp.compute_geman_mcclure_weights(residuals)
        offsets = smooth_values(goals, weights * areas / MATCH_RADIUS**2, np.zeros_like(points))
        for radius in SMOOTHING_RADII:
            found = self._find_closest_points(points + offsets)
            weights = found.weights * areas / radius**2
            offsets = smooth_values(offsets + found.offsets, weights, offsets)
        return points + offsets

    def project_points(self, points: Floats) -> Floats:
        """Snap to the surface, and flatten the faces that this inverts."""
        found = self._find_closest_points(points)
        projected = points + self._diffuse_offsets(found.offsets, found.weights)
        problem = UntangleProblem(points, self.triangles, found.is_projected, self.surface)
        inverted = problem.find_inverted_faces(projected, found.normals)
        untangled, is_folded = untangle_mesh(problem, projected, inverted)
        # A fold that cannot be flattened has no counterpart on the surface, so it keeps its shape.
        return points + self._diffuse_offsets(untangled - points, 1.0 * ~is_folded)

    def _find_closest_points(self, points: Floats) -> ClosestPoints:
        rows, normals = self.is_skin, mesh.compute_normals_and_areas(points, self.triangles)[0]
        closest, up, is_projected = points.copy(), normals.copy(), rows.copy()
        closest[rows], up[rows], is_projected[rows] = self.surface.project_points(
            points[rows], normals[rows]
        )
        distances = linalg.norm(closest - points) / (PROJECTION_DISTANCE * self.context.scale)
        weights = is_projected * (2 - distances).clip(0, 1)
        weights *= (4 * linalg.dot(up, normals)).clip(0, 1)
        return ClosestPoints(closest - points, weights, up, is_projected)

    def _diffuse_offsets(self, offsets: Floats, weights: Floats) -> Floats:
        """Blend `offsets`, by `weights` (n,), with the mean offset of the neighbors."""
        offsets = weighted = weights[:, None] * offsets
        for _ in range(4):
            means = self.context.target.smoothing_matrix @ offsets
            offsets = weighted + (1 - weights[:, None]) * means
        return offsets
