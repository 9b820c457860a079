"""The match in terms of the source's triangles, face corners and faces."""

from functools import cached_property

import numpy as np

from ..core.arrays import Bools, Floats, Ints, map_chunks
from ..core.match import Match
from ..core.shape import Shape
from ..geometry import linalg, mesh
from ..geometry.closest_point import SurfaceLocator
from .context import TransferContext, get_context
from .surface_walk import SurfacePoints, SurfaceWalker
from .validation import require_faces

NORMAL_WEIGHT = 0.01


def get_surface_map(source: Shape, target: Shape, match: Match) -> "SurfaceMap":
    """The surface map in `match.cache`, which is rebuilt whenever the context is."""
    require_faces(source, "a transfer of UVs or images")
    context, surface_map = get_context(source, target, match), match.cache.get("surface_map")
    if surface_map is None or surface_map.context is not context:
        surface_map = match.cache["surface_map"] = SurfaceMap(context)
    return surface_map


class SurfaceMap:
    """Triangle indices refer to the welded source."""

    locations: SurfacePoints
    """The image of each point of the welded target; `positions` has their coordinates."""
    triangle_corners: Ints
    """(t, 3) the source's face corners."""

    def __init__(self, context: TransferContext) -> None:
        self.context = context
        source, target, welded = context.source_shape, context.target_shape, context.source
        self.walker = SurfaceWalker(welded.points, welded.triangles)
        corners = source.triangle_corners[welded.shape_triangle]
        self.triangle_corners = np.where(welded.is_flipped[:, None], corners[:, ::-1], corners)
        self.triangle_face = source.triangle_face[welded.shape_triangle]
        self.locations = self.walker.walk_toward(self._find_triangles(), context.mapped_points)
        self.positions = self.walker.get_positions(self.locations)
        self.corner_points = context.target.point_of_vertex[target.corners]
        self.face_sizes = target.sizes.copy()
        self.face_starts = linalg.get_segment_starts(target.sizes)

    @cached_property
    def locator(self) -> SurfaceLocator:
        return SurfaceLocator(self.walker.points, self.walker.triangles, NORMAL_WEIGHT)

    def get_face_corners(self, faces: Ints) -> tuple[Ints, Ints]:
        """The corners of the target's `faces`, and each corner's index in `faces`."""
        owner, rank = linalg.enumerate_segments(self.face_sizes[faces])
        return self.face_starts[faces][owner] + rank, owner

    def find_continuous_edges(self, edges: Ints) -> Bools:
        """Whether the match is continuous along `edges` (e, 2) of the welded target."""

        def test_edges(edges: Ints) -> Bools:
            lengths = mesh.compute_edge_lengths(self.context.target.points, edges)
            limits = self.context.compute_length_limits(lengths)
            return mesh.compute_edge_lengths(self.positions, edges) <= limits

        return map_chunks(test_edges, edges)

    def locate_faces(self, faces: Ints) -> tuple[Ints, Floats]:
        """The triangle under the centroid of each of `faces`, and the positions of their corners.

        A face across a discontinuity of the match keeps its size, next to its central corner.
        """
        context, walker = self.context, self.walker
        corners, owner = self.get_face_corners(faces)
        points, sizes = self.corner_points[corners], self.face_sizes[faces]
        on_target, on_source = context.target.points[points], self.positions[points]
        central = find_central_corners(on_source, sizes)[owner]
        radial_vectors = on_source - on_source[central]
        lengths = linalg.norm(on_target - on_target[central])
        is_outlier = linalg.norm(radial_vectors) > context.compute_length_limits(lengths)
        radial_vectors = (
            linalg.normalize(radial_vectors) * lengths[:, None] * context.extrinsic_scale
        )
        on_source = np.where(is_outlier[:, None], on_source[central] + radial_vectors, on_source)
        centroids = _compute_face_means(on_source, sizes)
        starts = self.locations.triangle[np.where(is_outlier, points[central], points)]
        ends = walker.walk_toward(starts, centroids)
        best = linalg.segment_argmin(linalg.norm(walker.get_positions(ends) - centroids), sizes)
        return ends.triangle[best], on_source

    def transfer_face_labels(self, labels: Ints) -> Ints:
        """For each target face, the label of the source face under its centroid."""
        if np.ptp(labels) == 0:
            return np.full(len(self.face_starts), labels[0])
        triangles, point_count = self.walker.triangles, len(self.walker.points)
        triangle_labels = labels[self.triangle_face]
        point_labels = np.empty(point_count, labels.dtype)
        point_labels[triangles] = triangle_labels[:, None]
        is_boundary = np.zeros(point_count, bool)
        is_boundary[triangles[point_labels[triangles] != triangle_labels[:, None]]] = True
        corner_triangles = self.locations.triangle[self.corner_points]
        result = triangle_labels[corner_triangles[self.face_starts]]
        is_ambiguous = is_boundary[triangles].any(axis=1)[corner_triangles]
        is_ambiguous |= triangle_labels[corner_triangles] != result.repeat(self.face_sizes)
        ambiguous = np.flatnonzero(np.logical_or.reduceat(is_ambiguous, self.face_starts))
        result[ambiguous] = triangle_labels[self.locate_faces(ambiguous)[0]]
        return result

    def _find_triangles(self) -> Ints:
        context = self.context
        keys = _hash_triangles(context.source.triangles)
        queries = _hash_triangles(context.source.point_of_vertex[context.matched_corners])
        order = np.argsort(keys)
        triangle = order[np.searchsorted(keys[order], queries).clip(max=len(keys) - 1)]
        # A face that is degenerate, or triangulated differently in this pose, has no such triangle.
        if (is_missing := keys[triangle] != queries).any():
            triangle[is_missing] = self.locator.locate(context.mapped_points[is_missing])[0]
        return triangle


def find_central_corners(values: Floats, sizes: Ints) -> Ints:
    """(f,) the corner of each face whose row of `values` is nearest to the face's mean."""
    return linalg.segment_argmin(linalg.norm(values - _compute_face_means(values, sizes)), sizes)


def get_next_corners(sizes: Ints) -> Ints:
    """(c,) the successor of each corner in its face."""
    ends = np.cumsum(sizes)
    corners = np.arange(1, sizes.sum() + 1)
    corners[ends - 1] = ends - sizes
    return corners


def _compute_face_means(values: Floats, sizes: Ints) -> Floats:
    sums = np.add.reduceat(values, linalg.get_segment_starts(sizes))
    return (sums / sizes[:, None]).repeat(sizes, axis=0)


def _hash_triangles(triangles: Ints) -> Ints:
    """The hash does not depend on the order of the corners."""
    mixed = (triangles.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)).sum(axis=1)
