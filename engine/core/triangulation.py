"""Polygon triangulation: a fan where it is valid, and otherwise ear clipping."""

import numpy as np

from .arrays import Floats, Ints


def triangulate_polygons(vertices: Floats, corners: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Split polygons, given as one flat list of vertices and each polygon's size.

    Returns (t, 3) indices into `corners`, and (t,) the polygon of each triangle, in their order.
    """
    if (sizes == 3).all():
        return np.arange(len(corners)).reshape(-1, 3), np.arange(len(sizes))
    starts = np.cumsum(sizes) - sizes
    polygon = np.repeat(np.arange(len(sizes)), sizes - 2)
    triangles = np.empty((len(polygon), 3), np.int64)
    for size in np.unique(sizes):
        selected = np.flatnonzero(sizes == size)
        loops = starts[selected, None] + np.arange(size)
        rows = (starts - 2 * np.arange(len(sizes)))[selected, None] + np.arange(size - 2)
        triangles[rows] = loops[:, :1, None] + _triangulate_loops(vertices[corners[loops]])
    return triangles, polygon


def _triangulate_loops(loops: Floats) -> Ints:
    """(p, size, 3) polygon vertices to (p, size - 2, 3) indices into each polygon."""
    count, size, _ = loops.shape
    second = np.arange(1, size - 1)
    triangles = np.tile(np.stack([0 * second, second, second + 1], axis=1), (count, 1, 1))
    diagonals = loops[:, 1:] - loops[:, :1]
    fan_normals = np.cross(diagonals[:, :-1], diagonals[:, 1:])
    normal = fan_normals.sum(axis=1)
    concave = (np.einsum("pbc,pc->pb", fan_normals, normal) < 0).any(axis=1)
    if concave.any():
        triangles[concave] = _clip_ears(loops[concave], normal[concave])
    return triangles


def _clip_ears(loops: Floats, normal: Floats) -> Ints:
    count, size, _ = loops.shape
    rows = np.arange(count)
    active = np.tile(np.arange(size), (count, 1))
    triangles = []

    def compute_turn(a: Floats, b: Floats, c: Floats) -> Floats:
        return np.einsum("pvc,pc->pv", np.cross(b - a, c - a), normal)

    for remaining in range(size, 2, -1):
        points = loops[rows[:, None], active]
        convexity = compute_turn(np.roll(points, 1, axis=1), points, np.roll(points, -1, axis=1))
        ear = np.zeros(count, np.int64)
        searching = np.ones(count, bool)
        while searching.any():
            ear[searching] = convexity.argmax(axis=1)[searching]
            ear_corners = (ear[:, None] + [-1, 0, 1]) % remaining
            a, b, c = (points[rows, ear_corners[:, i], None] for i in range(3))
            inside = (compute_turn(a, b, points) >= 0) & (compute_turn(b, c, points) >= 0)
            inside &= compute_turn(c, a, points) >= 0
            inside[rows[:, None], ear_corners] = False
            convexity[rows, ear] = -np.inf
            # A self-intersecting polygon may have no ear: clip its last convex corner.
            searching &= inside.any(axis=1) & (convexity.max(axis=1) > 0)
        triangles.append(active[rows[:, None], ear_corners])
        active = active[np.arange(remaining) != ear[:, None]].reshape(count, -1)
    return np.stack(triangles, axis=1)
