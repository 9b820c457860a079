"""Isotropic triangle meshes of a signed distance field, with an exact vertex count."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.arrays import Floats, Ints
from ..geometry import linalg, mesh, topology

SignedDistanceField = Callable[[Floats], tuple[Floats, Floats]]
"""From points (n, 3) to signed distances (n,) and outward directions (n, 3)."""


def tessellate_sdf(
    sdf: SignedDistanceField,
    bounding_points: Floats,
    margin: float,
    cell_size: float,
    vertex_count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Ints]:
    """Mesh a genus-0 surface that lies within `margin` of the box of `bounding_points`.

    `cell_size` is the size of the smallest detail.
    """
    for _ in range(100):
        points, triangles = _extract_surface_net(sdf, bounding_points, margin, cell_size, rng)
        if _is_sphere(points, triangles):
            break
    else:
        raise ValueError("The surface has handles, or details smaller than a cell.")
    points = _relax_vertices(sdf, points, triangles)
    while len(points) > vertex_count:
        points, triangles = _collapse_edges(points, triangles, len(points) - vertex_count, rng)
    while len(points) < vertex_count:
        points, triangles = _split_edges(points, triangles, vertex_count - len(points), rng)
    order = rng.permutation(vertex_count)
    return _relax_vertices(sdf, points, triangles)[order], np.argsort(order)[triangles]


def _extract_surface_net(
    sdf: SignedDistanceField,
    bounding_points: Floats,
    margin: float,
    cell_size: float,
    rng: np.random.Generator,
) -> tuple[Floats, Ints]:
    """Return the faces between the inside and outside cells of a randomly rotated grid."""
    rotation = Rotation.from_rotvec(rng.normal(0, 0.15, 3))
    box = rotation.inv().apply(bounding_points)
    low = box.min(axis=0) - margin - cell_size * rng.random(3)
    size = tuple(((box.max(axis=0) + margin - low) / cell_size).astype(int) + 2)
    inside = sdf(rotation.apply(low + cell_size * np.indices(size).reshape(3, -1).T))[0] < 0
    stride = np.array([size[1] * size[2], size[2], 1])
    quads = []
    for axis in range(3):
        step, u, v = np.roll(stride, -axis)
        crossing = np.flatnonzero(inside[:-step] != inside[step:])
        ring = crossing[:, None] + [-u - v, -v, 0, -u]
        quads.append(np.where(inside[crossing, None], ring, ring[:, ::-1]))
    corners, triangles = topology.remove_unreferenced(
        np.concatenate(quads)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3), len(inside)
    )
    points = low + cell_size * (np.transpose(np.unravel_index(corners, size)) + 0.5)
    return rotation.apply(points), triangles


def _is_sphere(points: Floats, triangles: Ints) -> bool:
    edges = topology.get_edges(triangles)
    closed = 2 * len(edges) == 3 * len(triangles) and len(triangles) == 2 * len(points) - 4
    return closed and not topology.label_components(edges, len(points)).any()


def _relax_vertices(sdf: SignedDistanceField, points: Floats, triangles: Ints) -> Floats:
    """Smooth the vertices tangentially and project them onto the surface."""
    smoothing_matrix = topology.build_smoothing_matrix(topology.get_edges(triangles), len(points))
    normals = sdf(points)[1]
    for _ in range(3):
        displacement = 0.6 * (smoothing_matrix @ points - points)
        points = points + displacement - normals * linalg.dot(displacement, normals)[:, None]
        distance, normals = sdf(points)
        points = points - distance[:, None] * normals
    return points


def _collapse_edges(
    points: Floats, triangles: Ints, max_count: int, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Collapse an independent set of short edges."""
    edges = topology.get_edges(triangles)
    graph = topology.build_adjacency(edges, len(points))
    # Link condition: a third common neighbor would make the surface non-manifold.
    candidates = edges[np.asarray((graph @ graph)[edges[:, 0], edges[:, 1]]).ravel() == 2]
    normals = mesh.compute_normals_and_areas(points, triangles)[0]
    cost = mesh.compute_edge_lengths(points, candidates) * (
        1 + mesh.compute_edge_lengths(normals, candidates)
    )
    candidates = candidates[
        np.argsort(cost * rng.uniform(1, 1.2, len(candidates)))[: len(candidates) // 3]
    ]
    rank = np.arange(len(candidates))
    vertex_rank = np.full(len(points), len(candidates))
    np.minimum.at(vertex_rank, candidates.ravel(), np.repeat(rank, 2))
    neighborhood_rank = np.minimum.reduceat(vertex_rank[graph.indices], graph.indptr[:-1])
    kept, removed = candidates[(neighborhood_rank[candidates] == rank[:, None]).all(axis=1)][
        :max_count
    ].T
    points, label = points.copy(), np.arange(len(points))
    points[kept], label[removed] = (points[kept] + points[removed]) / 2, kept
    triangles = label[triangles]
    used, triangles = topology.remove_unreferenced(
        triangles[topology.find_unique_triangles(triangles)], len(points)
    )
    return points[used], triangles


def _split_edges(
    points: Floats, triangles: Ints, max_count: int, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Split the edges that are the longest of both their triangles."""
    half_edges = topology.get_half_edges(triangles)
    twins = np.argsort(topology.encode_edges(half_edges)).reshape(-1, 2)
    lengths = np.empty(len(half_edges))
    lengths[twins] = mesh.compute_edge_lengths(points, half_edges[twins[:, 0]])[:, None]
    lengths[twins] *= rng.uniform(1, 1.01, (len(twins), 1))
    longest = lengths.reshape(-1, 3).argmax(axis=1)
    twins = twins[(longest[twins // 3] == twins % 3).all(axis=1)]
    twins = twins[np.argsort(-lengths[twins[:, 0]])[:max_count]]
    face, corner = np.divmod(twins.ravel(), 3)
    a, b, c = (triangles[face, (corner + offset) % 3] for offset in range(3))
    midpoints = len(points) + np.repeat(np.arange(len(twins)), 2)
    split_triangles = np.r_[
        np.delete(triangles, face, axis=0), np.c_[a, midpoints, c], np.c_[midpoints, b, c]
    ]
    return np.r_[points, points[half_edges[twins[:, 0]]].mean(axis=1)], split_triangles
