"""Ambient visibility of points, from depth buffers of surface samples."""

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh

SPLAT_COUNT = 80_000
SPLATS_PER_PIXEL = 3
MAX_RESOLUTION = 1024
DEPTH_BIAS = np.float32(2)  # in pixels


def compute_view_directions(count: int) -> Floats:
    """(count, 3) a Fibonacci sphere."""
    z = np.linspace(-1, 1, 2 * count + 1)[1::2]
    azimuth, radius = np.arange(count) * np.pi * (3 - 5**0.5), np.sqrt(1 - z**2)
    return np.c_[radius * np.cos(azimuth), radius * np.sin(azimuth), z]


def compute_exposure(
    points: Floats, normals: Floats, queries: Ints, triangles: Ints, is_solid: Bools, views: Floats
) -> Floats:
    """(q,) the cosine-weighted fraction of `views` from which no triangle hides each query.

    Triangles that face the view have a depth bias, so that a surface does not hide itself. Those
    that are `is_solid` (t,) have no queries, and need none.
    """
    indices, interpolation = mesh.sample_surface(points, triangles, SPLAT_COUNT)
    vectors = mesh.compute_area_vectors(points, triangles)
    origin, splats = points[queries].mean(axis=0), interpolation @ points
    radius = max(linalg.norm(values - origin).max() for values in (splats, points[queries]))
    pixel_size = np.sqrt(SPLATS_PER_PIXEL * linalg.norm(vectors).sum() / SPLAT_COUNT)
    pixel_size = max(pixel_size, 2 * radius / MAX_RESOLUTION)
    resolution = int(2 * radius / pixel_size) + 3
    splats, positions = (
        ((values - origin) / pixel_size).T.astype(np.float32)
        for values in (splats, points[queries])
    )
    splat_normals = (linalg.normalize(vectors) * ~is_solid[:, None])[indices].T.astype(np.float32)
    query_normals = normals[queries].T.astype(np.float32)
    visible, total = np.zeros((2, len(queries)), np.float32)

    def project_points(frame: Floats, values: Floats) -> tuple[Ints, Floats]:
        row, column, depth = frame @ values
        row, column = ((axis + resolution / 2).astype(np.int32) for axis in (row, column))
        return row * resolution + column, depth

    frames = np.concatenate([linalg.compute_tangent_frames(views), views[:, None]], axis=1)
    for frame in frames.astype(np.float32):
        z_buffer = np.full(resolution**2, -np.inf, np.float32)
        pixels, depth = project_points(frame, splats)
        np.maximum.at(z_buffer, pixels, depth - DEPTH_BIAS * (frame[2] @ splat_normals > 0))
        pixels, depth = project_points(frame, positions)
        weights = np.maximum(frame[2] @ query_normals, 0)
        visible += weights * (depth > z_buffer[pixels] - 0.5)
        total += weights
    return visible / (total + 0.02 * len(views))
