"""A uniform remesh of a surface with a few thousand vertices, independent of its tessellation."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Bools, Floats, Ints
from ..geometry import components, linalg, mesh, subdivision, topology
from ..geometry.clustering import Patches, cluster_by_grid, cluster_by_ward
from ..geometry.welded_mesh import WeldedMesh
from .visible_surface import extract_visible_surface

MIN_BOUNDARY_LENGTH = 0.12  # shorter boundary loops are mesh defects, not missing parts


class ProxySizes(NamedTuple):
    vertex_count: int = 3000  # an upper bound; at least twice `sample_count`
    sample_count: int = 1024

    @property
    def density(self) -> float:
        return self.vertex_count / DEFAULT_SIZES.vertex_count

    @property
    def anchor_count(self) -> int:
        return count_anchors(self.sample_count)


DEFAULT_SIZES = ProxySizes()
CROP_SIZES = ProxySizes(1024, 512)


@dataclass(frozen=True, eq=False)
class Proxy:
    """A connected graph of area 1. Its first vertices are anchors, and those begin the samples.

    Both subsets cover it uniformly. Thin parts and bridges between components have only edges.
    """

    points: Floats
    normals: Floats
    areas: Floats
    triangles: Ints
    edges: Ints
    boundary: Bools
    vertex_to_sample: Ints
    surface_to_vertex: Ints
    scale: float  # from the surface's coordinates to the proxy's
    sizes: ProxySizes

    @property
    def oriented_samples(self) -> tuple[Floats, Floats]:
        return self.points[: self.sizes.sample_count], self.normals[: self.sizes.sample_count]


def count_anchors(sample_count: int) -> int:
    """A fixed ratio, so that the network can derive it from a tensor's shape."""
    return 3 * sample_count // 16


def build_proxy(surface: WeldedMesh, sizes: ProxySizes = DEFAULT_SIZES) -> Proxy:
    points, triangles = surface.points, surface.triangles
    labels = topology.label_components(triangles.take([0, 1, 1, 2], 1).reshape(-1, 2), len(points))
    if labels.max() == 0:
        return _remesh_surface(points, triangles, sizes)

    labels, areas = labels[triangles[:, 0]], mesh.compute_areas(points, triangles)
    kept = components.filter_components(labels, areas)
    fragmented, visible = areas[kept].sum() < 0.7, None
    if np.ptp(labels[kept]):
        visible = extract_visible_surface(
            points, triangles[kept | fragmented], fragmented, sizes.density
        )
    used, triangles = topology.remove_unreferenced(triangles[kept], len(points))
    proxy = _remesh_surface(*(visible or (points[used], triangles)), sizes)
    # Occluded and filtered points map to the nearest proxy vertex.
    indices = np.full(len(points), -1)
    if visible is None:
        indices[used] = proxy.surface_to_vertex
    indices[indices < 0] = cKDTree(proxy.points).query(points[indices < 0] * proxy.scale)[1]
    return replace(proxy, surface_to_vertex=indices)


def _remesh_surface(vertices: Floats, triangles: Ints, sizes: ProxySizes) -> Proxy:
    scale = mesh.compute_total_area(vertices, triangles) ** -0.5
    density = sizes.density
    max_length = 0.03 / density**0.5
    points, triangles, _ = subdivision.split_long_edges(vertices * scale, triangles, max_length)
    if len(points) < 1.5 * sizes.sample_count:  # many triangles on few vertices
        points, triangles, _ = subdivision.split_long_edges(points, triangles, max_length / 3)
    normals, areas = mesh.compute_normals_and_areas(points, triangles)
    edges, boundary = topology.get_edges_and_boundary(triangles)
    loops = topology.label_components(boundary, len(points))[boundary[:, 0]]
    loop_lengths = np.bincount(loops, mesh.compute_edge_lengths(points, boundary))
    boundary = boundary[loop_lengths[loops] > MIN_BOUNDARY_LENGTH]

    fine, point_to_fine = Patches(points, normals, areas + 1e-14, edges), np.arange(len(points))
    del normals, areas, edges  # `fine` replaces them, and shrinks
    is_dense = len(points) > 20_000 * density
    if is_dense and (cells := cluster_by_grid(fine, max_length / 3)).max() > sizes.vertex_count:
        fine, point_to_fine = fine.merge(cells), cells
    fine_to_coarse = cluster_by_ward(fine, sizes.vertex_count)
    coarse, medoids = fine.merge(fine_to_coarse), fine.find_medoids(fine_to_coarse)
    coarse = replace(coarse, points=fine.points[medoids], normals=linalg.normalize(coarse.normals))
    coarse = replace(coarse, edges=np.r_[coarse.edges, components.find_bridge_edges(coarse)])

    order, vertex_to_sample = _order_by_level(coarse, sizes)
    rank = np.argsort(order)
    point_to_vertex = rank[fine_to_coarse][point_to_fine]
    triangles = point_to_vertex[triangles]
    return Proxy(
        points=coarse.points[order],
        normals=coarse.normals[order],
        areas=coarse.areas[order],
        triangles=triangles[topology.find_unique_triangles(triangles)],
        edges=rank[coarse.edges],
        boundary=np.isin(np.arange(len(order)), point_to_vertex[boundary]),
        vertex_to_sample=rank[vertex_to_sample[order]],
        surface_to_vertex=point_to_vertex[: len(vertices)],
        scale=scale,
        sizes=sizes,
    )


def _order_by_level(patches: Patches, sizes: ProxySizes) -> tuple[Ints, Ints]:
    """The vertices with anchors first and other samples next, and each vertex's sample."""
    labels = cluster_by_ward(patches, sizes.sample_count)
    samples, clusters = patches.find_medoids(labels), patches.merge(labels)
    anchors = samples[clusters.find_medoids(cluster_by_ward(clusters, sizes.anchor_count))]
    levels = np.full(len(patches.points), 2)
    levels[samples], levels[anchors] = 1, 0
    return np.argsort(levels, kind="stable"), samples[labels]
