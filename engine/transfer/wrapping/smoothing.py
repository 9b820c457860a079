"""Screened Poisson smoothing of displacements on the full mesh, in linear time."""

import numpy as np
from scipy.sparse import diags

from ...core.arrays import Bools, Floats
from ...geometry import linalg, mesh, topology
from ...geometry.welded_mesh import WeldedMesh

ITERATION_COUNT = 25


class DisplacementSmoother:
    def __init__(self, welded: WeldedMesh) -> None:
        lengths = mesh.compute_edge_lengths(welded.points, welded.edges)
        weights = (welded.areas[welded.edges].mean(axis=1) / (lengths**2 + 1e-30)).clip(0.1, 4)
        self.laplacian = topology.build_laplacian(welded.edges, len(welded.points), 0.7 * weights)

    def smooth_values(
        self,
        goals: Floats,
        weights: Floats,
        initial: Floats,
        is_free: Bools | None = None,
        details: Floats | None = None,
    ) -> Floats:
        """Minimize the Dirichlet energy plus the distance to `goals` (n, 3) by `weights` (n,).

        Only the `is_free` rows of `initial` change. `details` (n, 3) are Laplacian coordinates to
        preserve. A fixed number of conjugate gradient steps bounds the cost, and so also the number
        of edges that a change spreads over.
        """
        rows = np.arange(len(goals)) if is_free is None else np.flatnonzero(is_free)
        laplacian, weights = self.laplacian[rows], weights[rows]
        residual = weights[:, None] * (goals[rows] - initial[rows]) - laplacian @ initial
        residual += 0 if details is None else details[rows]
        matrix = laplacian[:, rows] + diags(weights + 1e-12)
        scaling = diags(1 / np.sqrt(matrix.diagonal()))  # Jacobi preconditioning
        matrix, residual = scaling @ matrix @ scaling, scaling @ residual
        step, direction, error = np.zeros_like(residual), residual.copy(), _sum_squares(residual)
        for _ in range(ITERATION_COUNT):
            if error < 1e-24:
                break
            product = matrix @ direction
            length = error / linalg.dot(direction.ravel(), product.ravel())
            step += length * direction
            residual -= length * product
            previous_error, error = error, _sum_squares(residual)
            direction *= error / previous_error
            direction += residual
        result = initial.copy()
        result[rows] += scaling @ step
        return result


def _sum_squares(values: Floats) -> float:
    return float(linalg.dot(values.ravel(), values.ravel()))
