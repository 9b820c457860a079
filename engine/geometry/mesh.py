"""Measures of triangle meshes: points (n, 3) and triangles (t, 3)."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix

from ..core.arrays import Floats, Ints, map_chunks
from .linalg import norm, normalize
from .topology import build_adjacency


def compute_area_vectors(points: Floats, triangles: Ints) -> Floats:
    """(t, 3) each triangle's normal, scaled by its area."""
    return _map_triangles(_compute_area_vector, points, triangles)


def compute_areas(points: Floats, triangles: Ints) -> Floats:
    return _map_triangles(lambda *corners: norm(_compute_area_vector(*corners)), points, triangles)


def compute_total_area(points: Floats, triangles: Ints) -> float:
    return float(compute_areas(points, triangles).sum())


def compute_centroids(points: Floats, triangles: Ints) -> Floats:
    return _map_triangles(lambda a, b, c: (a + b + c) / 3, points, triangles)


def compute_side_lengths(points: Floats, triangles: Ints) -> Floats:
    """(t, 3) from each corner to the next."""
    return _map_triangles(
        lambda a, b, c: np.c_[norm(b - a), norm(c - b), norm(a - c)], points, triangles
    )


def _compute_area_vector(a: Floats, b: Floats, c: Floats) -> Floats:
    return np.cross(b - a, c - a) / 2


def _map_triangles(function: Callable[..., Floats], points: Floats, triangles: Ints) -> Floats:
    return map_chunks(lambda chunk: function(*points.take(chunk.T, axis=0)), triangles)


def compute_normals_and_areas(points: Floats, triangles: Ints) -> tuple[Floats, Floats]:
    """Per vertex: (n, 3) unit normals, and (n,) barycentric areas."""

    def compute_terms(a: Floats, b: Floats, c: Floats) -> Floats:
        vectors = _compute_area_vector(a, b, c)
        return np.c_[vectors, norm(vectors) / 3]

    starts = np.arange(0, triangles.size + 1, 3)
    incidence = csr_matrix(
        (np.ones(triangles.size), triangles.ravel(), starts), (len(triangles), len(points))
    )
    sums = incidence.T @ _map_triangles(compute_terms, points, triangles)
    return normalize(sums[:, :3]), sums[:, 3]


def sample_surface(points: Floats, triangles: Ints, count: int) -> tuple[Ints, csr_matrix]:
    """Uniform samples: their triangles, and their barycentric matrix (count, n)."""
    areas = np.cumsum(compute_areas(points, triangles))
    triangle = np.searchsorted(areas, (np.arange(count) + 0.5) / count * areas[-1])
    weights = np.random.default_rng(0).dirichlet(np.ones(3), count)
    entries = weights.ravel(), triangles[triangle].ravel(), np.arange(0, 3 * count + 1, 3)
    return triangle, csr_matrix(entries, (count, len(points)))


def compute_edge_lengths(points: Floats, edges: Ints) -> Floats:
    return map_chunks(lambda chunk: norm(np.subtract(*points.take(chunk.T, axis=0))), edges)


def build_distance_graph(points: Floats, edges: Ints) -> csr_matrix:
    """For shortest paths. No length is zero, which would read as no edge."""
    return build_adjacency(edges, len(points), compute_edge_lengths(points, edges) + 1e-9)


def compute_voxel_keys(points: Floats, size: float) -> Ints:
    """One integer per voxel of edge length `size`. Keys repeat every 2**21 voxels."""
    keys = np.zeros(len(points), np.int64)
    for axis in points.T:
        keys <<= 21
        keys |= ((axis - axis.min()) / size + 0.5).astype(np.int64) & (2**21 - 1)
    return keys


def label_voxels(points: Floats, size: float) -> Ints:
    return np.unique(compute_voxel_keys(points, size), return_inverse=True)[1]
