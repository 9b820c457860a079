"""Closest points by greedy descent over adjacent triangles, which cannot cross a boundary."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from ..core.arrays import Bools, Floats, Ints, map_chunks
from ..geometry import linalg
from ..geometry.closest_point import interpolate_barycentric, project_to_triangles

MAX_STEP_COUNT = 200
MAX_VALENCE = 1024


class SurfacePoints(NamedTuple):
    """Points on a mesh: (q,) triangle indices and (q, 3) barycentric coordinates."""

    triangle: Ints
    barycentric: Floats

    def take_rows(self, rows: Ints | Bools) -> "SurfacePoints":
        return SurfacePoints(self.triangle[rows], self.barycentric[rows])

    def put_rows(self, rows: Ints | Bools, points: "SurfacePoints") -> None:
        self.triangle[rows], self.barycentric[rows] = points

    def concatenate_rows(self, other: tuple[Ints, Floats]) -> "SurfacePoints":
        return SurfacePoints(*map(np.concatenate, zip(self, other, strict=True)))

    def interpolate_values(self, values: Floats, triangles: Ints) -> Floats:
        """(q, c) `values` at these points; `triangles` (t, 3) are row indices of `values`."""
        interpolate = partial(interpolate_barycentric, values)
        return map_chunks(interpolate, triangles.take(self.triangle, 0), self.barycentric)


class SurfaceWalker:
    def __init__(self, points: Floats, triangles: Ints) -> None:
        self.points, self.triangles = points, triangles
        starts = np.arange(0, triangles.size + 1, 3)
        entries = (np.ones(triangles.size, bool), triangles.ravel(), starts)
        self.vertex_triangles = csr_matrix(entries, (len(triangles), len(points))).T.tocsr()

    def walk_toward(self, start_triangles: Ints, queries: Floats) -> SurfacePoints:
        """Descend from `start_triangles` (q,) to local minima of the distance to `queries`."""
        triangle = start_triangles.copy()
        return SurfacePoints(triangle, map_chunks(self._descend_in_place, triangle, queries))

    def get_positions(self, points: SurfacePoints) -> Floats:
        return points.interpolate_values(self.points, self.triangles)

    def _descend_in_place(self, triangle: Ints, queries: Floats) -> Floats:
        """Update `triangle`, and return the barycentric coordinates."""
        weights, costs = self._project_queries(queries, triangle)
        active = np.arange(len(triangle))
        for _ in range(MAX_STEP_COUNT):
            active = active[(weights[active].min(axis=1) < 1e-9) & (costs[active] > 1e-16)]
            if len(active) == 0:
                break
            candidates, owner = self._find_incident_triangles(triangle[active], weights[active])
            new_weights, new_costs = self._project_queries(queries[active[owner]], candidates)
            best = linalg.segment_argmin(new_costs, np.bincount(owner))
            is_closer = new_costs[best] < costs[active] * (1 - 1e-7)
            active, best = active[is_closer], best[is_closer]
            triangle[active], weights[active] = candidates[best], new_weights[best]
            costs[active] = new_costs[best]
        return weights

    def _project_queries(self, queries: Floats, triangle: Ints) -> tuple[Floats, Floats]:
        return project_to_triangles(queries, self.points.take(self.triangles[triangle], axis=0))

    def _find_incident_triangles(self, triangle: Ints, weights: Floats) -> tuple[Ints, Ints]:
        """The triangles at each point's edge or vertex, and the index of the point for each.

        A point on an edge must not use a whole one-ring, which leads around the end of a cut.
        """
        order = np.argsort(-weights, axis=1)
        ends = np.take_along_axis(self.triangles[triangle], order[:, :2], axis=1)
        other = np.where(weights.max(axis=1) > 1 - 1e-9, ends[:, 0], ends[:, 1])
        pivot, starts = ends[:, 0], self.vertex_triangles.indptr
        valences = np.minimum(starts[pivot + 1] - starts[pivot], MAX_VALENCE)
        owner, rank = linalg.enumerate_segments(valences)
        candidates = self.vertex_triangles.indices[starts[pivot][owner] + rank]
        candidates[rank == MAX_VALENCE - 1] = triangle[owner[rank == MAX_VALENCE - 1]]
        is_incident = (self.triangles[candidates] == other[owner, None]).any(axis=1)
        return candidates[is_incident], owner[is_incident]
