"""Projection of mapped points onto the other shape: the last step of a match. It needs no torch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import CHUNK_SIZE, Floats, Ints
from ..core.shape import Shape
from ..geometry.closest_point import SurfaceLocator, interpolate_barycentric
from ..geometry.welded_mesh import WeldedMesh


class MappedPoints(NamedTuple):
    """Points of one shape in the other's coordinates, close to its surface."""

    points: Floats
    normals: Floats
    confidence: Floats


def map_in_threads(
    function: Callable[[Ints], tuple[Floats, ...]], count: int, thread_count: int | None
) -> list[Floats]:
    """Apply `function` to cache-sized ranges of `count` indices, and join each of its results."""
    first, *chunks = np.array_split(np.arange(count), count // CHUNK_SIZE + 1)
    samples = function(first)
    results = [np.empty((count, *values.shape[1:]), values.dtype) for values in samples]

    def store_rows(rows: Ints, arrays: tuple[Floats, ...]) -> None:
        for result, values in zip(results, arrays, strict=True):
            result[rows] = values

    store_rows(first, samples)
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(lambda rows: store_rows(rows, function(rows)), chunks))
    return results


def project_points(
    mapped: MappedPoints,
    shape: Shape,
    surface: WeldedMesh,
    locator: SurfaceLocator,
    thread_count: int | None,
) -> list[Floats]:
    """The closest faces, vertices and weights on `shape`, whose `surface` is in `locator`."""
    active = np.flatnonzero(~shape.ignored)
    tree = cKDTree(surface.normalize_positions(shape.vertices[active])) if shape.is_cloud else None

    def project_rows(rows: Ints) -> tuple[Floats, ...]:
        indices, weights = locator.locate(mapped.points[rows], mapped.normals[rows])
        if tree is not None:
            points = interpolate_barycentric(surface.points, surface.triangles[indices], weights)
            corners = active[tree.query(points)[1], None].repeat(3, axis=1)
            return np.full(len(rows), -1), corners, np.tile([1.0, 0, 0], (len(rows), 1))
        triangles = surface.shape_triangle[indices]
        weights = np.where(surface.is_flipped[indices, None], weights[:, ::-1], weights)
        return shape.get_faces(triangles), shape.triangles.take(triangles, axis=0), weights

    return map_in_threads(project_rows, len(mapped.points), thread_count)
