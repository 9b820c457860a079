"""Adaptive subdivision of triangle meshes."""

from functools import reduce

import numpy as np

from ..core.arrays import Floats, Ints
from .mesh import compute_side_lengths
from .topology import decode_edges, encode_edges, get_half_edges

MAX_NEW_VERTICES = 120_000  # bounds the subdivision of needle triangles


def split_long_edges(
    points: Floats, triangles: Ints, max_length: float
) -> tuple[Floats, Ints, Ints]:
    """Bisect edges until none is longer than `max_length`, without T-junctions.

    `points` may have more columns than x, y and z; all are interpolated, and the input points
    keep their indices. Also returns each new triangle's parent.
    """
    finished: list[tuple[Ints, Ints]] = []
    parent, max_points = np.arange(len(triangles)), len(points) + MAX_NEW_VERTICES
    while len(triangles):
        lengths = compute_side_lengths(np.ascontiguousarray(points[:, :3]), triangles)
        short = (reduce(np.maximum, lengths.T) <= max_length) | (len(points) > max_points)
        if not finished and short.all():
            return points, triangles, parent
        finished.append((triangles[short], parent[short]))
        triangles, parent, lengths = triangles[~short], parent[~short], lengths[~short]
        # Longest edges first, so that a sliver becomes a strip and not a grid.
        split = lengths > max(max_length, 0.6 * lengths.max(initial=0))
        keys, edge = np.unique(
            encode_edges(get_half_edges(triangles)[split.ravel()]), return_inverse=True
        )
        midpoints = np.full(triangles.shape, -1)
        midpoints[split] = len(points) + edge
        points = np.r_[points, points[decode_edges(keys)].mean(axis=1)]
        for _ in range(3):
            rows = midpoints.max(axis=1, initial=-1) >= 0
            first = np.where(midpoints[rows] >= 0, lengths[rows], -1).argmax(axis=1)
            corner_order = (first[:, None] + [0, 1, 2]) % 3
            (a, b, c), (m, bc, ca), (_, bc_length, ca_length) = (
                np.take_along_axis(array[rows], corner_order, axis=1).T
                for array in (triangles, midpoints, lengths)
            )
            unset = np.full(len(m), -1)
            triangles = np.r_[triangles[~rows], np.c_[a, m, c], np.c_[m, b, c]]
            midpoints = np.r_[midpoints[~rows], np.c_[unset, unset, ca], np.c_[unset, bc, unset]]
            outer = np.r_[np.c_[unset, unset, ca_length], np.c_[unset, bc_length, unset]]
            lengths = np.r_[lengths[~rows], outer]
            parent = np.r_[parent[~rows], parent[rows], parent[rows]]
    children, parents = zip(*finished, strict=True)
    return points, np.concatenate(children), np.concatenate(parents)
