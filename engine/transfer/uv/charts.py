"""The source, cut along the seams of one UV map and the boundaries of its materials."""

from functools import cached_property, partial

import numpy as np

from ...core.arrays import Bools, Floats, Ints, map_chunks
from ...geometry import linalg, topology
from ...geometry.raster import compute_signed_areas
from ..surface_map import SurfaceMap
from ..surface_walk import SurfacePoints, SurfaceWalker
from ..validation import validate_corner_values

UV_TOLERANCE = 1e-5


class ChartMesh:
    """Has the triangles of the `SurfaceMap`. A point is a wedge: a vertex on one side of a seam."""

    def __init__(self, surface_map: SurfaceMap, uv: Floats, materials: Ints | None = None) -> None:
        source = surface_map.context.source
        uv = validate_corner_values(surface_map.context.source_shape, uv, "a UV map", 2)
        uv = uv.astype(np.float64, copy=False).take(surface_map.triangle_corners, axis=0)
        labels = np.zeros(len(uv)) if materials is None else materials[surface_map.triangle_face]
        corner_pairs = _find_joined_corners(source.triangles, uv, labels)
        wedges = topology.label_components(corner_pairs, source.triangles.size)
        self.triangles = wedges.reshape(-1, 3)
        corner_of_wedge = np.empty(wedges.max() + 1, np.int64)
        corner_of_wedge[wedges] = np.arange(len(wedges))
        self.points = source.points.take(source.triangles.ravel()[corner_of_wedge], axis=0)
        self.uv = uv.reshape(-1, 2).take(corner_of_wedge, axis=0)
        self.chart_labels = topology.label_components(corner_pairs[::2] // 3, len(uv))
        compute_jacobians = partial(_compute_jacobians, source.points)
        self.jacobians = map_chunks(compute_jacobians, source.triangles, uv)

    @cached_property
    def walker(self) -> SurfaceWalker:
        return SurfaceWalker(self.points, self.triangles)

    @cached_property
    def seam_half_edges(self) -> Ints:
        """The rows of `topology.get_half_edges(triangles)` that have no twin."""
        twins = find_twins(topology.get_half_edges(self.triangles))
        return np.flatnonzero(np.bincount(twins.ravel(), minlength=self.triangles.size) == 0)

    @cached_property
    def _seam_indicator(self) -> Floats:
        return 1.0 * topology.find_boundary_vertices(self.triangles, len(self.points))[:, None]

    def is_on_seam(self, points: SurfacePoints) -> Bools:
        return points.interpolate_values(self._seam_indicator, self.triangles)[:, 0] > 1 - 1e-4

    def interpolate_uv(self, points: SurfacePoints) -> Floats:
        return points.interpolate_values(self.uv, self.triangles)

    def is_linear(self, points: SurfacePoints, pairs: Ints, rtol: float, atol: float = 0) -> Bools:
        """Whether the Jacobians at both ends predict the UV step between `pairs` (p, 2) of points.

        `rtol` is relative to the predicted step, and `atol` is in UV units.
        """
        positions = points.interpolate_values(self.points, self.triangles)
        uv, labels = self.interpolate_uv(points), self.chart_labels[points.triangle]
        jacobians = self.jacobians.take(points.triangle, 0)

        def test_pairs(a: Ints, b: Ints) -> Bools:
            step, uv_step = (values.take(b, 0) - values.take(a, 0) for values in (positions, uv))
            result = labels[a] == labels[b]
            for end in (a, b):
                predicted = linalg.transform_vectors(jacobians.take(end, 0), step)
                tolerance = rtol * linalg.norm(predicted) + atol + UV_TOLERANCE
                result &= linalg.norm(uv_step - predicted) <= tolerance
            return result

        return map_chunks(test_pairs, *pairs.T)


def find_twins(half_edges: Ints) -> Ints:
    """(p, 2) pairs of row indices of `half_edges` (h, 2) that belong to the same edge."""
    keys = topology.encode_edges(half_edges)
    order = np.argsort(keys)
    shared = np.flatnonzero(np.diff(keys[order]) == 0)
    return np.c_[order[shared], order[shared + 1]]


def _find_joined_corners(triangles: Ints, uv: Floats, materials: Ints) -> Ints:
    """Pairs of triangle corners (3t + i) that meet across an edge that is not a seam.

    A corner on a seam is paired with itself.
    """
    points, corner_uv = triangles.ravel(), uv.reshape(-1, 2)
    areas = map_chunks(compute_signed_areas, uv)
    windings = np.sign(areas) * (np.abs(areas) > 1e-12)

    def join_twins(edge: Ints, twin: Ints) -> Ints:
        a, b = (np.c_[half, half - half % 3 + (half + 1) % 3] for half in (edge, twin))
        b = np.where((points[edge] != points[twin])[:, None], b[:, ::-1], b)
        joined = (np.abs(corner_uv.take(a, 0) - corner_uv.take(b, 0)) < UV_TOLERANCE).all((1, 2))
        joined &= materials[edge // 3] == materials[twin // 3]
        # The map folds where mirrored halves meet.
        joined &= windings[edge // 3] * windings[twin // 3] >= 0
        return np.stack([a, np.where(joined[:, None], b, a)], axis=2)

    return map_chunks(join_twins, *find_twins(topology.get_half_edges(triangles)).T).reshape(-1, 2)


def _compute_jacobians(points: Floats, triangles: Ints, uv: Floats) -> Floats:
    """(t, 2, 3) the derivative of UV with respect to position."""
    a, b = points.take(triangles.T[1:], 0) - points.take(triangles[:, 0], 0)
    normal = np.cross(a, b)
    normal /= np.maximum(linalg.dot(normal, normal), 1e-30)[:, None]
    dual_basis = np.stack([np.cross(b, normal), np.cross(normal, a)], axis=1)
    return np.einsum("tki,tkj->tij", uv[:, 1:] - uv[:, :1], dual_basis)
