"""Accuracy of a vertex map. Errors are geodesic, x100, divided by sqrt(source area)."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from ..core.arrays import Floats, Ints
from ..core.shape import Shape
from ..geometry import linalg, mesh, topology

MAX_ERROR = 200.0  # also the error of a point on another connected component
PCK_THRESHOLDS = np.linspace(0, 10, 40)
DISTANCES_PER_CHUNK = 20_000_000


def compute_sqrt_area(shape: Shape) -> float:
    """sqrt(area), or the radius of a cloud."""
    if shape.is_cloud:
        return float(linalg.norm(shape.vertices.std(axis=0)))
    return float(np.sqrt(mesh.compute_total_area(shape.vertices, shape.triangles)))


def compute_geodesic_errors(
    source: Shape, truth: Ints, predicted: Ints, max_error: float = MAX_ERROR
) -> Floats:
    """Dijkstra distances along the source's edges, as in the literature."""
    graph = _build_edge_graph(source)
    errors = np.zeros(len(truth))
    mismatched = np.flatnonzero(truth != predicted)
    for chunk in np.array_split(
        mismatched, 1 + len(mismatched) * len(source.vertices) // DISTANCES_PER_CHUNK
    ):
        if len(chunk):
            distances = dijkstra(graph, indices=truth[chunk], limit=max_error)
            errors[chunk] = distances[np.arange(len(chunk)), predicted[chunk]]
    return np.minimum(errors, max_error)


def compute_pck(errors: Floats) -> Floats:
    """The fraction of points within each of `PCK_THRESHOLDS`."""
    return np.searchsorted(np.sort(errors), PCK_THRESHOLDS, side="right") / len(errors)


def compute_discontinuity(source: Shape, target: Shape, vertex: Ints) -> float:
    """The percentage of target edges whose endpoints map to distant source vertices."""
    edges = topology.get_edges(target.triangles)
    target_lengths = mesh.compute_edge_lengths(target.vertices, edges) / compute_sqrt_area(target)
    source_lengths = mesh.compute_edge_lengths(source.vertices[vertex], edges) / compute_sqrt_area(
        source
    )
    return 100 * np.count_nonzero(source_lengths > 0.05 + 3 * target_lengths) / max(len(edges), 1)


def _build_edge_graph(shape: Shape) -> csr_matrix:
    points = 100 * shape.vertices / compute_sqrt_area(shape)
    return mesh.build_distance_graph(points, topology.get_edges(shape.triangles))
