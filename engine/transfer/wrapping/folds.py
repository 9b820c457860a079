"""Remove the folded edges of a wrapped mesh by local Laplacian editing."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...geometry import linalg, mesh, topology
from ..context import TransferContext
from ..uv.charts import find_twins
from .smoothing import DisplacementSmoother

MIN_DIHEDRAL_COSINE = -0.35
CREASE_COSINE = -0.5  # an edge that is this sharp at rest may stay so
ITERATIONS_PER_RING = 4
INITIAL_WEIGHT, WEIGHT_DECAY, MIN_WEIGHT = 2.5, 0.4, 0.02  # relative to the stiffness of an edge
FAIRING_ITERATION_COUNT, RESTORING_ITERATION_COUNT = 6, 10
MAX_FAIRING_DISTANCE = 0.006


class FoldRemover:
    """A fold is an edge whose two faces oppose each other, and do not in the template."""

    def __init__(self, context: TransferContext, smoother: DisplacementSmoother) -> None:
        welded = context.target
        self.smoothing_matrix, self.smoother = welded.smoothing_matrix, smoother
        corners = welded.triangles[find_twins(topology.get_half_edges(welded.triangles)) // 3]
        cosines = _compute_dihedral_cosines(welded.points, corners)
        self.corners, cosines = corners[cosines >= CREASE_COSINE], cosines[cosines >= CREASE_COSINE]
        # Halfway to a crease, for an edge that is already sharper than the limit.
        self.limits = ((cosines + CREASE_COSINE) / 2).clip(max=MIN_DIHEDRAL_COSINE)
        rotations, scales = context.local_frames
        scales = welded.size / (scales * context.source.size)
        details = (smoother.laplacian @ welded.points) * scales[:, None]
        self.details = linalg.transform_vectors(rotations.swapaxes(1, 2), details)

    def remove_folds(self, points: Floats) -> Floats:
        """Fairing stays closest to the target, but shrinks the mesh, so its distance is limited.

        Where it does not suffice, as on the rim of a flattened shell, the template's shape returns.
        """
        edges = np.arange(len(self.limits))
        for details in (None, self.details, None):
            points, edges = self._relax_folds(points, edges, details)
        return points

    def _relax_folds(
        self, points: Floats, edges: Ints, details: Floats | None
    ) -> tuple[Floats, Ints]:
        """Lower the data weight in growing rings around folds. Also returns the remaining folds."""
        start, weights = points, np.full(len(points), INITIAL_WEIGHT)
        folds = self._select_folds(points, edges)
        count = FAIRING_ITERATION_COUNT if details is None else RESTORING_ITERATION_COUNT
        for iteration in range(count):
            if len(folds) == 0:
                break
            is_free = np.bincount(self.corners[folds].ravel(), minlength=len(points)) > 0
            for _ in range(iteration // ITERATIONS_PER_RING + (details is not None)):
                is_free = self.smoothing_matrix @ is_free > 0
            points = self.smoother.smooth_values(points, weights, points, is_free, details)
            if details is None:
                distances = linalg.norm(points - start).clip(MAX_FAIRING_DISTANCE)
                points = start + (points - start) * (MAX_FAIRING_DISTANCE / distances)[:, None]
            weights[is_free] = np.maximum(WEIGHT_DECAY * weights[is_free], MIN_WEIGHT)
            folds = self._select_folds(points, np.flatnonzero(is_free[self.corners].any((1, 2))))
        return points, folds

    def _select_folds(self, points: Floats, edges: Ints) -> Ints:
        return edges[_compute_dihedral_cosines(points, self.corners[edges]) < self.limits[edges]]


def _compute_dihedral_cosines(points: Floats, corners: Ints) -> Floats:
    """(e,) between the normals of pairs of triangles (e, 2, 3)."""
    normals = linalg.normalize(mesh.compute_area_vectors(points, corners.reshape(-1, 3)))
    return linalg.dot(normals[::2], normals[1::2])
