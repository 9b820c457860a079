"""What scanning, remeshing and decimation do to a surface of area about 1."""

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree
from skimage.measure import marching_cubes

from ..core.arrays import Floats, Ints
from ..geometry import linalg, mesh, topology


def keep_largest_component(points: Floats, triangles: Ints) -> tuple[Floats, Ints]:
    used, triangles = topology.extract_largest_component(triangles, len(points))
    return points[used], triangles


def fuse_surface(points: Floats, triangles: Ints, voxel_size: float) -> tuple[Floats, Ints]:
    """Voxel-remesh closed shells to their outer surface, which fuses the parts that touch."""
    sample_count = int(7 * mesh.compute_total_area(points, triangles) / voxel_size**2)
    samples = mesh.sample_surface(points, triangles, sample_count)[1] @ points
    origin = samples.min(axis=0) - 4 * voxel_size
    voxels = np.rint((samples - origin) / voxel_size).astype(int)
    is_empty = np.ones(voxels.max(axis=0) + 5, bool)
    is_empty[tuple(voxels.T)] = False
    # The flood fill keeps one voxel from the surface, so that it cannot leak through a pinhole.
    region = ndimage.label(ndimage.binary_erosion(is_empty, border_value=1))[0]
    is_outside = ndimage.binary_dilation(region == region[0, 0, 0], iterations=3, mask=is_empty)
    occupancy = ndimage.gaussian_filter((~is_outside).astype(np.float32), 0.7)
    vertices, faces, normals, _ = marching_cubes(occupancy, 0.6, allow_degenerate=False)
    vertices = vertices.astype(float) * voxel_size + origin
    # Projection along the normals removes the grid's stairs.
    offsets = samples[cKDTree(samples, balanced_tree=False).query(vertices)[1]] - vertices
    heights = linalg.dot(offsets, normals).clip(-0.6 * voxel_size, 0.6 * voxel_size)
    return keep_largest_component(
        vertices + normals * heights[:, None], faces[:, ::-1].astype(np.int64)
    )


def cap_boundary(points: Floats, triangles: Ints) -> tuple[Floats, Ints]:
    """Close an open surface with one fan around the centroid of its boundary."""
    edges = topology.get_half_edges(triangles)
    edges = edges[topology.find_boundary_vertices(triangles, len(points))[edges].all(axis=1)]
    if len(edges) == 0:
        return points, triangles
    fan = np.c_[edges[:, ::-1], np.full(len(edges), len(points))]
    return np.r_[points, [points[edges[:, 0]].mean(axis=0)]], np.r_[triangles, fan]


def decimate_surface(points: Floats, triangles: Ints, cell_size: float) -> tuple[Floats, Ints]:
    """Vertex clustering. Vertices that face apart stay distinct, so thin parts keep a volume."""
    normals = mesh.compute_normals_and_areas(points, triangles)[0]
    edges = topology.get_edges(triangles)
    keys = mesh.compute_voxel_keys(points, cell_size) ^ (normals > 0.3) @ [
        1 << 20,
        1 << 41,
        1 << 62,
    ]
    cluster = topology.label_components(edges[keys[edges[:, 0]] == keys[edges[:, 1]]], len(points))
    points = linalg.segment_mean(cluster, points, np.ones(len(points)), cluster.max() + 1)
    triangles = cluster[triangles]
    return points, triangles[topology.find_unique_triangles(triangles)]


def cut_by_plane(
    points: Floats, triangles: Ints, area_fraction: float, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    heights = points @ rng.normal(size=3)
    return keep_largest_component(points, _select_lowest(points, triangles, heights, area_fraction))


def erode_holes(
    points: Floats, triangles: Ints, area_fraction: float, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Grow geodesic holes from 3 to 60 seeds."""
    areas = mesh.compute_normals_and_areas(points, triangles)[1]
    probabilities = areas / areas.sum() if rng.random() < 0.7 else None
    seeds = rng.choice(len(points), int(3 * 20 ** rng.random()), p=probabilities)
    distances = _compute_distances(points, triangles, seeds)
    triangles = _select_lowest(points, triangles, -distances, area_fraction)
    return keep_largest_component(points, triangles) if rng.random() < 0.6 else (points, triangles)


def cut_extremity(
    points: Floats, triangles: Ints, tip: int, area_fraction: float, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """The limb or head around the vertex `tip`, with an oblique cut."""
    distances = _compute_distances(points, triangles, np.array([tip]))
    distances += points @ rng.normal(0, 0.2, 3)
    kept = _select_lowest(points, triangles, distances, area_fraction)
    return keep_largest_component(points, kept)


def _compute_distances(points: Floats, triangles: Ints, seeds: Ints) -> Floats:
    graph = mesh.build_distance_graph(points, topology.get_edges(triangles))
    return dijkstra(graph, indices=seeds, min_only=True)


def _select_lowest(points: Floats, triangles: Ints, values: Floats, area_fraction: float) -> Ints:
    """The triangles with the lowest vertex `values` that make up `area_fraction` of the area."""
    order = np.argsort(values[triangles].max(axis=1))
    areas = np.cumsum(linalg.norm(mesh.compute_area_vectors(points, triangles))[order])
    return triangles[order[areas < area_fraction * areas[-1]]]
