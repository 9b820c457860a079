"""Keep garments outside a body, and outer garments outside inner ones.

Lengths are relative to the square root of the body's area.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, identity, vstack

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh, subdivision
from ...geometry.closest_point import SurfaceLocator, interpolate_barycentric
from ...geometry.welded_mesh import WeldedMesh
from ...geometry.winding import WindingGrid

PIXEL_SIZE = 0.002
MAX_EDGE_LENGTH = 0.02  # of the body, to trace where one of its shells enters another
CLEARANCE = 0.0015
MAX_FACE_DEPTH = 0.008  # a deeper face cuts through a limb, and pushing would only inflate it
MAX_LAYER_GAP, MAX_LAYER_COUNT = 0.03, 12
SMOOTH_ITERATION_COUNT, FINAL_ITERATION_COUNT = 8, 4


class Obstacle:
    """The outside of a body that may be built of overlapping shells."""

    def __init__(self, surface: WeldedMesh) -> None:
        self._winding = WindingGrid(*surface.decimated, PIXEL_SIZE)
        points, triangles, _ = subdivision.split_long_edges(*surface.decimated, MAX_EDGE_LENGTH)
        normals = linalg.normalize(mesh.compute_area_vectors(points, triangles))
        probes = mesh.compute_centroids(points, triangles) + 1.5 * PIXEL_SIZE * normals
        is_hidden = self._winding.contains_points(probes)
        self._locator = SurfaceLocator(points, triangles[~is_hidden | is_hidden.all()])

    def compute_distances(self, points: Floats) -> tuple[Floats, Floats]:
        """(q,) signed distances, negative inside, and (q, 3) the directions in which they grow."""
        closest, normals = self._locator.find_closest_points(points)
        offsets = points - closest
        distances, is_behind = linalg.norm(offsets), linalg.dot(offsets, normals) < 0
        is_inside = np.where(
            distances < 1.5 * PIXEL_SIZE, is_behind, self._winding.contains_points(points)
        )
        signs = np.where(is_inside, -1, 1)
        return signs * distances, linalg.normalize(signs[:, None] * offsets + 1e-4 * normals)


class _Layers(NamedTuple):
    """Pairs of a point and the closest point on another garment."""

    points: Ints
    corners: Ints
    barycentric: Floats
    heights: Floats
    """Of the point above the triangle, at rest."""
    is_outer: Bools
    """Whether the point is further from the body than the triangle."""


def resolve_collisions(
    garment: WeldedMesh,
    rest: Floats,
    points: Floats,
    gaps: Floats,
    obstacle: Obstacle,
    is_rigid: Bools,
) -> Floats:
    """Push `points` outward. They were `gaps` (n,) from the skin at `rest`.

    A component marked in `is_rigid` is only translated.
    """
    layers, labels = _find_layers(garment, rest, gaps), garment.component_labels
    count, triangles = len(points), garment.triangles
    # The body can also come through the middle of a face.
    centroids = csr_matrix(
        (np.full(triangles.size, 1 / 3), triangles.ravel(), np.arange(0, triangles.size + 1, 3)),
        (len(triangles), count),
    )
    probes = csr_matrix(vstack([identity(count), centroids]))
    slack = np.zeros(probes.shape[0])  # a lower bound of the distance that each probe may move
    for iteration in range(SMOOTH_ITERATION_COUNT + FINAL_ITERATION_COUNT):
        is_final = iteration >= SMOOTH_ITERATION_COUNT
        active = np.flatnonzero(slack[: count if is_final else None] <= 0)
        distances, directions = obstacle.compute_distances(probes[active] @ points)
        slack[active] = distances - CLEARANCE
        pushes = np.maximum(-slack[active], 0)[:, None] * directions
        pushes[(active >= count) & (distances < -MAX_FACE_DEPTH)] = 0
        entries = probes[active].tocoo()
        indices, vectors = entries.col, pushes[entries.row]
        if iteration <= SMOOTH_ITERATION_COUNT:
            layer_indices, layer_vectors = _separate_layers(layers, points)
            indices, vectors = np.r_[indices, layer_indices], np.r_[vectors, layer_vectors]
        offsets = _select_longest(indices, vectors, count)
        if not is_final:
            offsets = 0.6 * offsets + 0.6 * (garment.smoothing_matrix @ offsets)
        rigid_offsets = _select_longest(labels, offsets, len(is_rigid))[labels]
        offsets = np.where(is_rigid[labels, None], rigid_offsets, offsets)
        points = points + offsets
        slack -= probes @ linalg.norm(offsets)
    return points


def _find_layers(garment: WeldedMesh, rest: Floats, gaps: Floats) -> _Layers:
    labels, pairs = garment.component_labels, []
    face_labels = labels[garment.triangles[:, 0]]
    order = np.argsort(-np.bincount(labels, garment.areas))
    for label in order[np.isin(order, face_labels)][:MAX_LAYER_COUNT]:
        triangles, members = garment.triangles[face_labels == label], rest[labels == label]
        low, high = members.min(axis=0) - MAX_LAYER_GAP, members.max(axis=0) + MAX_LAYER_GAP
        rows = np.flatnonzero(((rest > low) & (rest < high)).all(axis=1) & (labels != label))
        locator = SurfaceLocator(rest, triangles)
        triangle, barycentric = locator.locate(rest[rows])
        corners = triangles[triangle]
        offsets = rest[rows] - interpolate_barycentric(rest, corners, barycentric)
        heights = linalg.dot(offsets, locator.normals[triangle])
        rises = gaps[rows] - linalg.dot(gaps[corners], barycentric)
        # One must lie above the other, and not beside it or on the opposite limb.
        distances = linalg.norm(offsets)
        is_stacked = (np.abs(heights) > 0.9 * distances) & (np.abs(rises) > 0.3 * distances)
        is_stacked &= distances < MAX_LAYER_GAP
        pairs.append([a[is_stacked] for a in (rows, corners, barycentric, heights, rises > 0)])
    return _Layers(*map(np.concatenate, zip(*pairs, strict=True)))


def _separate_layers(layers: _Layers, points: Floats) -> tuple[Ints, Floats]:
    """Points of the outer layers, and the offsets that return them to their side."""
    normals = linalg.normalize(mesh.compute_area_vectors(points, layers.corners))
    normals *= np.sign(layers.heights)[:, None]
    beneath = interpolate_barycentric(points, layers.corners, layers.barycentric)
    heights = linalg.dot(points[layers.points] - beneath, normals)
    pushes = (np.minimum(np.abs(layers.heights), CLEARANCE) - heights).clip(0)[:, None] * normals
    indices = np.r_[layers.points[layers.is_outer], layers.corners[~layers.is_outer].ravel()]
    return indices, np.r_[pushes[layers.is_outer], -pushes[~layers.is_outer].repeat(3, axis=0)]


def _select_longest(indices: Ints, vectors: Floats, count: int) -> Floats:
    """(count, 3) for each index, the longest of its `vectors`, or zero."""
    order, result = np.argsort(linalg.norm(vectors)), np.zeros((count, 3))
    result[indices[order]] = vectors[order]
    return result
