"""Scanline rasterization into a square image. Pixel centers have integer coordinates."""

import numpy as np

from ..core.arrays import Floats, Ints
from . import linalg
from .closest_point import interpolate_barycentric

MAX_BATCH_PIXELS = 1_000_000


def compute_signed_areas(corners: Floats) -> Floats:
    """(t,) of 2D triangles (t, 3, 2)."""
    a, b = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    return (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2


def compute_edge_functions(corners: Floats) -> Floats:
    """(t, 3, 3): the barycentric coordinates of (x, y) are (x, y, 1) times this matrix."""
    start = np.roll(corners, -1, axis=1)
    edge = np.roll(corners, 1, axis=1) - start
    offset = edge[..., 1] * start[..., 0] - edge[..., 0] * start[..., 1]
    areas = 2 * compute_signed_areas(corners)[:, None, None]
    return np.stack([-edge[..., 1], edge[..., 0], offset], axis=1) / np.where(areas == 0, 1, areas)


def rasterize_triangles(corners: Floats, size: int) -> tuple[Ints, Ints]:
    """The triangle index and flat pixel index of every fragment of `corners` (t, 3, 2)."""
    low = np.ceil(corners[..., 1].min(axis=1)).clip(0, size).astype(np.int64)
    high = np.floor(corners[..., 1].max(axis=1)).clip(-1, size - 1).astype(np.int64)
    heights = np.where(compute_signed_areas(corners) != 0, high - low + 1, 0).clip(0)
    triangle, row = linalg.enumerate_segments(heights)
    row += low[triangle]
    functions = compute_edge_functions(corners)[triangle]
    slopes, offsets = functions[:, 0], functions[:, 1] * row[:, None] + functions[:, 2] + 1e-9
    roots = -offsets / np.where(slopes == 0, 1, slopes)
    left = np.ceil(np.where(slopes > 0, roots, 0).max(axis=1)).clip(0, size).astype(np.int64)
    right = np.floor(np.where(slopes < 0, roots, size).min(axis=1)).clip(-1, size - 1)
    widths = (right.astype(np.int64) - left + 1).clip(0)
    starts = (row * size + left - linalg.get_segment_starts(widths)).astype(np.int32)
    pixels = starts.repeat(widths) + np.arange(widths.sum(), dtype=np.int32)
    return triangle.astype(np.int32).repeat(widths), pixels


def compute_barycentric(edge_functions: Floats, pixels: Ints, size: int) -> Floats:
    """(q, 3) at flat `pixels` (q,), clamped to the triangles with `edge_functions` (q, 3, 3)."""
    row, column = np.divmod(pixels[:, None], size)
    weights = edge_functions[:, 0] * column + edge_functions[:, 1] * row + edge_functions[:, 2]
    weights = weights.clip(1e-9, 1)
    return weights / (weights @ np.ones((3, 1)))


def render_mesh(
    points: Floats, triangles: Ints, colors: Floats, size: int
) -> tuple[Floats, Floats]:
    """The (size, size, c) color and the z of the fragments with the largest z, on white."""
    image, depth = np.ones((size * size, colors.shape[1])), np.full(size * size, -np.inf)
    box_areas = np.ptp(points[triangles, :2].clip(0, size), axis=1).prod(axis=1)
    splits = np.flatnonzero(np.diff(np.cumsum(box_areas) // MAX_BATCH_PIXELS)) + 1
    for batch in np.split(triangles, splits):
        corners = points[batch, :2]
        triangle, pixels = rasterize_triangles(corners, size)
        vertices = batch[triangle]
        weights = compute_barycentric(compute_edge_functions(corners)[triangle], pixels, size)
        z = linalg.dot(weights, points[vertices, 2])
        np.maximum.at(depth, pixels, z)
        front = z == depth[pixels]
        image[pixels[front]] = interpolate_barycentric(colors, vertices[front], weights[front])
    return image.reshape(size, size, -1), depth.reshape(size, size)
