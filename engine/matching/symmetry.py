"""Bilateral symmetry in any pose: a shape's flipped match with itself."""

import numpy as np
from scipy.spatial import KDTree

from ..core.arrays import Floats, Ints
from ..core.progress import ProgressCallback
from ..core.shape import Shape
from ..geometry import linalg
from .matcher import Matcher

# Distances are relative to the diagonal of the shape's bounding box.
EXACT_TOLERANCE = 1e-5
MAX_ROUND_TRIP_ERROR = 0.03
MIN_SEPARATION = 0.02  # from the vertex itself, and from an existing pin
MIN_CONFIDENCE = 0.25


def mirror_pins(
    matcher: Matcher, source: Shape, target: Shape, pins: Ints, progress: ProgressCallback
) -> tuple[Ints, int]:
    """The (k, 2) symmetric counterparts that `pins` (p, 2) lack, and how many were not found.

    A pin on the plane of symmetry is its own counterpart.
    """
    shapes = source, target
    columns = zip(shapes, pins.T, strict=True)
    mirrored = np.stack([find_symmetric_vertices(matcher, *c, progress) for c in columns], axis=1)
    is_found = (mirrored >= 0).all(axis=1)
    is_new = is_found.copy()
    for shape, existing, candidates in zip(shapes, pins.T, mirrored.T, strict=True):
        distances = KDTree(shape.vertices[existing]).query(shape.vertices[candidates])[0]
        is_new &= distances > MIN_SEPARATION * _measure_size(shape.vertices)
    return mirrored[is_new], int((~is_found).sum())


def find_symmetric_vertices(
    matcher: Matcher, shape: Shape, vertices: Ints, progress: ProgressCallback
) -> Ints:
    """The vertex on the other side for each of `vertices`, or -1 where there is no reliable one."""
    points, size = shape.vertices, _measure_size(shape.vertices)
    if (exact := _reflect_exactly(points, vertices, EXACT_TOLERANCE * size)) is not None:
        return exact
    match = matcher.match(shape, shape, "balanced", flip=True, progress=progress)
    symmetric = match.vertex[vertices]
    errors = linalg.norm(points[match.vertex[symmetric]] - points[vertices])
    is_reliable = (errors < MAX_ROUND_TRIP_ERROR * size) & (
        match.confidence[vertices] > MIN_CONFIDENCE
    )
    return np.where(is_reliable & (not match.doubtful), symmetric, -1)


def _reflect_exactly(points: Floats, vertices: Ints, tolerance: float) -> Ints | None:
    """The reflection of `vertices`, if `points` are symmetric in x, as modelled characters are."""
    reflected = points * (-1, 1, 1) + (points[:, 0].min() + points[:, 0].max(), 0, 0)
    distances, indices = KDTree(points).query(reflected, distance_upper_bound=tolerance)
    return indices[vertices] if np.isfinite(distances).all() else None


def _measure_size(points: Floats) -> float:
    return float(np.linalg.norm(np.ptp(points, axis=0)))
