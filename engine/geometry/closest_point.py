"""Closest points on a triangle mesh."""

from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import CHUNK_SIZE, Floats, Ints, map_chunks
from . import linalg, mesh, subdivision

MIN_PARALLEL_QUERY_COUNT = 4 * CHUNK_SIZE
LOCATOR_NORMAL_WEIGHT = 0.004  # for matching, on a surface of area 1


class SurfaceLocator:
    """Approximate closest points: the best of a few triangles, by a k-d tree of centroids.

    A normal opposite to the query's costs twice `normal_weight` in distance.
    """

    def __init__(self, points: Floats, triangles: Ints, normal_weight: float = 0.0) -> None:
        self.points, self.triangles, self.normal_weight = points, triangles, normal_weight
        # A centroid approximates only a small triangle.
        area = mesh.compute_total_area(points, triangles)
        max_length = 4 * np.sqrt(area / np.clip(len(triangles), 20_000, 100_000))
        points, triangles, self.parent = subdivision.split_long_edges(points, triangles, max_length)

        def embed_triangles(chunk: Ints, parent: Ints) -> Floats:
            normals = self._compute_normals(self.triangles.take(parent, axis=0))
            return self._compute_keys(mesh.compute_centroids(points, chunk), normals)

        keys = map_chunks(embed_triangles, triangles, self.parent)
        self.tree = cKDTree(keys, balanced_tree=False)

    @cached_property
    def normals(self) -> Floats:
        return map_chunks(self._compute_normals, self.triangles)

    def locate(
        self, queries: Floats, normals: Floats | None = None, candidates: int = 4
    ) -> tuple[Ints, Floats]:
        """(q,) triangles and (q, 3) barycentric coordinates for (q, 3) queries."""
        normals = np.zeros_like(queries) if normals is None else normals
        found, weights = np.empty(len(queries), np.int64), np.empty((len(queries), 3))
        workers = -1 if len(queries) > MIN_PARALLEL_QUERY_COUNT else 1
        for start in range(0, len(queries), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            keys = self._compute_keys(queries[chunk], normals[chunk])
            nearest = self.tree.query(keys, range(1, candidates + 1), eps=0.5, workers=workers)[1]
            nearby = self.parent[nearest]
            corners = self.points.take(self.triangles.take(nearby, axis=0), axis=0)
            barycentric, cost = project_to_triangles(queries[chunk, None], corners)
            if self.normal_weight:
                # Only back-facing triangles are penalized, so normals never shift the point.
                scaled_normals = self.tree.data.take(nearest, axis=0)[..., 3:]
                cost += (2 * np.minimum(linalg.dot(scaled_normals, normals[chunk, None]), 0)) ** 2
            best = np.arange(len(nearby)), cost.argmin(axis=1)
            found[chunk], weights[chunk] = nearby[best], barycentric[best]
        return found, weights

    def find_closest_points(
        self, queries: Floats, normals: Floats | None = None, candidates: int = 4
    ) -> tuple[Floats, Floats]:
        """(q, 3) the closest points themselves, and (q, 3) the surface's normals there."""
        triangle, barycentric = self.locate(queries, normals, candidates)
        points = interpolate_barycentric(self.points, self.triangles[triangle], barycentric)
        return points, self.normals[triangle]

    def _compute_normals(self, triangles: Ints) -> Floats:
        return linalg.normalize(mesh.compute_area_vectors(self.points, triangles))

    def _compute_keys(self, points: Floats, normals: Floats) -> Floats:
        return np.c_[points, self.normal_weight * normals] if self.normal_weight else points


def project_to_triangles(queries: Floats, corners: Floats) -> tuple[Floats, Floats]:
    """Barycentric closest points (..., 3) on triangles (..., 3, 3), and squared distances."""
    # With the axis first, each operation runs along whole arrays and not along rows of three.
    origin, b, c = np.ascontiguousarray(np.moveaxis(corners, (-2, -1), (0, 1)))
    u, v = b - origin, c - origin
    offset = np.stack([queries[..., axis] - origin[axis] for axis in range(3)])

    def compute_dot(first: Floats, second: Floats) -> Floats:
        return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]

    uu, uv, vv = compute_dot(u, u), compute_dot(u, v), compute_dot(v, v)
    uo, vo = compute_dot(u, offset), compute_dot(v, offset)

    def divide_clamped(dividend: Floats, divisor: Floats) -> Floats:
        return np.clip(dividend / np.maximum(divisor, 1e-300 + np.abs(dividend) * 1e-6), 0, 1)

    determinant: Floats = uu * vv - uv * uv
    s, t = (
        divide_clamped(vv * uo - uv * vo, determinant),
        divide_clamped(uu * vo - uv * uo, determinant),
    )
    total = np.maximum(s + t, 1)
    s, t = s / total, t / total

    def compute_cost(s: Floats | float, t: Floats | float) -> Floats:
        return s * (s * uu + 2 * t * uv - 2 * uo) + t * (t * vv - 2 * vo)

    # The closest point is inside, or on one of the three edges.
    cost, on_uv = compute_cost(s, t), divide_clamped(vo - uo + uu - uv, uu - 2 * uv + vv)
    for edge_s, edge_t in (
        (divide_clamped(uo, uu), 0.0),
        (0.0, divide_clamped(vo, vv)),
        (1 - on_uv, on_uv),
    ):
        edge_cost = compute_cost(edge_s, edge_t)
        is_closer = edge_cost < cost
        s, t = np.where(is_closer, edge_s, s), np.where(is_closer, edge_t, t)
        cost = np.minimum(edge_cost, cost)
    barycentric = np.stack([np.maximum(1 - s - t, 0), s, t], axis=-1)
    return barycentric, np.maximum(cost + compute_dot(offset, offset), 0)


def interpolate_barycentric(values: Floats, corners: Ints, barycentric: Floats) -> Floats:
    """(q, c) per-vertex `values` (n, c) at points given by (q, 3) vertices and their weights."""
    return np.einsum("qk,qkc->qc", barycentric, values.take(corners, axis=0))
