"""The normalized form of a shape that matching and the transfers work on.

A "vertex" is a row of `Shape.vertices`. A "point" is a vertex of the welded mesh.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from ..core.arrays import Bools, Floats, Ints
from ..core.shape import Shape
from . import linalg, mesh, point_cloud, topology
from .clustering import Patches, cluster_by_grid
from .orientation import find_inward_triangles

WELD_DISTANCE = 2e-6  # relative to the shape's extent
CLOUD_NEIGHBOR_COUNT = 7
DENSE_TRIANGLE_COUNT, DECIMATION_CELL_SIZE = 400_000, 0.004


@dataclass(frozen=True, eq=False)
class WeldedMesh:
    """Oriented outward, centered and of area 1, without duplicate or degenerate triangles."""

    points: Floats
    triangles: Ints
    point_of_vertex: Ints
    """The point of each vertex; -1 for a vertex that was removed."""
    shape_triangle: Ints
    """(t,) rows of `Shape.triangles`; meaningless for a point cloud."""
    is_flipped: Bools
    """(t,) whether the winding is the reverse of the shape's."""
    center: Floats
    size: float

    @property
    def normals(self) -> Floats:
        """(n, 3); zero at points without a triangle."""
        return self._normals_and_areas[0]

    @cached_property
    def areas(self) -> Floats:
        return self._normals_and_areas[1] + 1e-12

    @cached_property
    def edges(self) -> Ints:
        return topology.get_edges(self.triangles)

    @cached_property
    def vertex_of_point(self) -> Ints:
        kept = np.flatnonzero(self.point_of_vertex >= 0)
        vertices = np.empty(len(self.points), np.int64)
        vertices[self.point_of_vertex[kept]] = kept
        return vertices

    @cached_property
    def smoothing_matrix(self) -> csr_matrix:
        return topology.build_smoothing_matrix(self.edges, len(self.points))

    @cached_property
    def component_labels(self) -> Ints:
        return topology.label_components(self.edges, len(self.points))

    @cached_property
    def decimated(self) -> tuple[Floats, Ints]:
        """Points and triangles of bounded density, for distances and inside tests.

        A nearest neighbor query takes longer the more triangles are at about the same distance.
        """
        if len(self.triangles) < DENSE_TRIANGLE_COUNT:
            return self.points, self.triangles
        patches = Patches(self.points, self.normals, self.areas, self.edges)
        labels = cluster_by_grid(patches, DECIMATION_CELL_SIZE)
        points = linalg.segment_mean(labels, self.points, self.areas, labels.max() + 1)
        triangles = labels[self.triangles]
        return points, triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]

    @cached_property
    def _normals_and_areas(self) -> tuple[Floats, Floats]:
        return mesh.compute_normals_and_areas(self.points, self.triangles)

    def normalize_positions(self, vertices: Floats) -> Floats:
        return (vertices - self.center) / self.size

    def denormalize_positions(self, points: Floats) -> Floats:
        return points * self.size + self.center


@dataclass(frozen=True, eq=False)
class WeldedCloud(WeldedMesh):
    """Has no triangles: edges and areas come from the nearest neighbors."""

    neighbor_edges: Ints
    disk_areas: Floats

    @cached_property
    def areas(self) -> Floats:
        return self.disk_areas

    @cached_property
    def edges(self) -> Ints:
        return topology.deduplicate_edges(self.neighbor_edges)


def clean_shape(shape: Shape) -> WeldedMesh:
    """The surface to match: without ignored or loose vertices, and with clouds triangulated."""
    vertices = shape.vertices
    triangles = _triangulate_cloud(shape) if shape.is_cloud else shape.triangles
    unmasked = np.flatnonzero(~reduce(np.logical_or, shape.ignored[triangles].T))
    if len(unmasked) == 0:
        raise shape.create_error("is masked completely. Leave some of its faces to match.")
    used, triangles = topology.remove_unreferenced(triangles.take(unmasked, axis=0), len(vertices))
    origin = np.array([axis[used].min() for axis in vertices.T])
    points = vertices.take(used, axis=0) - origin
    extent = points.max()
    points /= extent or 1

    first, welded = _find_duplicates(points, WELD_DISTANCE)
    triangles = welded[triangles]
    unique = topology.find_unique_triangles(triangles)
    triangles, unmasked = triangles.take(unique, axis=0), unmasked[unique]
    kept, triangles = topology.remove_unreferenced(triangles, len(first))
    point_of_welded = np.full(len(first), -1)
    point_of_welded[kept] = np.arange(len(kept))
    point_of_vertex = np.full(len(vertices), -1)
    point_of_vertex[used] = point_of_welded[welded]
    points = points.take(first[kept], axis=0)
    del used, first, welded, unique, kept, point_of_welded  # the orientation is the memory peak

    areas = mesh.compute_areas(points, triangles)
    if areas.sum() < 1e-7:
        raise shape.create_error(
            "has next to no surface for its extent. Give it faces with an area, and delete "
            "any that lie far from the rest."
        )
    center = areas @ mesh.compute_centroids(points, triangles) / areas.sum()
    size = float(np.sqrt(areas.sum()))
    points = (points - center) / size
    is_flipped = find_inward_triangles(points, triangles)
    triangles[is_flipped] = triangles[is_flipped, ::-1]
    for array in (points, triangles, point_of_vertex):
        array.flags.writeable = False  # shared through caches
    frame = origin + center * extent, size * extent
    return WeldedMesh(points, triangles, point_of_vertex, unmasked, is_flipped, *frame)


def weld_shape(shape: Shape, cleaned: Mapping[str, WeldedMesh] | None = None) -> WeldedMesh:
    """The surface to transfer data to or from: every vertex has a point, even if ignored or loose.

    `cleaned` has results of `clean_shape` to reuse, by `Shape.compute_digest`.
    """
    if shape.is_cloud:
        return _weld_cloud(shape)
    unmasked = copy.copy(shape)
    unmasked.ignored = np.zeros_like(shape.ignored)
    surface = (cleaned and cleaned.get(unmasked.compute_digest())) or clean_shape(unmasked)
    is_loose = surface.point_of_vertex < 0
    points = np.r_[surface.points, surface.normalize_positions(shape.vertices[is_loose])]
    point_of_vertex = surface.point_of_vertex.copy()
    point_of_vertex[is_loose] = np.arange(len(surface.points), len(points))
    return replace(surface, points=points, point_of_vertex=point_of_vertex)


def _find_duplicates(points: Floats, distance: float) -> tuple[Ints, Ints]:
    """The first point in each occupied voxel, and each point's index among those."""
    keys = mesh.compute_voxel_keys(points, distance)
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _weld_cloud(shape: Shape) -> WeldedCloud:
    extent = np.ptp(shape.vertices, axis=0).max() or 1.0
    first, point_of_vertex = _find_duplicates(shape.vertices, WELD_DISTANCE * extent)
    if len(first) <= CLOUD_NEIGHBOR_COUNT:
        raise shape.create_error("has too few distinct points. Choose a denser point cloud.")
    points = shape.vertices[first]
    distances, neighbors = cKDTree(points).query(points, CLOUD_NEIGHBOR_COUNT + 1, workers=-1)
    # Clamped, so that an outlier does not get a large area.
    radii = np.minimum(distances[:, -1], 3 * np.median(distances[:, -1]))
    areas = np.pi * radii**2 / CLOUD_NEIGHBOR_COUNT
    center, size = areas @ points / areas.sum(), float(np.sqrt(areas.sum()))
    edges = np.c_[np.arange(len(points)).repeat(CLOUD_NEIGHBOR_COUNT), neighbors[:, 1:].ravel()]
    empty = np.empty((0, 3), np.int64)
    geometry = (points - center) / size, empty, point_of_vertex, empty[:, 0], empty[:, 0] > 0
    return WeldedCloud(*geometry, center, size, edges, areas / size**2)


def _triangulate_cloud(shape: Shape) -> Ints:
    indices = np.flatnonzero(~shape.ignored)
    indices = indices[point_cloud.subsample_points(shape.vertices[indices])]
    if len(indices) >= point_cloud.MIN_POINTS:
        points = shape.vertices[indices] - shape.vertices[indices].mean(axis=0)
        points /= np.abs(points).max()
        if np.linalg.svd(points, compute_uv=False)[1] > 1e-3:
            triangles = point_cloud.reconstruct_surface(points)
            if len(triangles):
                return indices[triangles]
    raise shape.create_error(
        f"has no faces, and its points do not outline a surface. Give it faces, or at least "
        f"{point_cloud.MIN_POINTS} distinct points that are not in one line."
    )
