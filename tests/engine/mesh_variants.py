"""Variants of one mesh with the defects that artists' files have.

Each takes and returns vertices, faces and `origin`: each vertex's index in the clean mesh, or -1.
"""

import numpy as np
import trimesh

from engine.geometry import linalg, mesh, topology


def _append_mesh(v, f, origin, extra_vertices, extra_faces=()):
    extra_faces = np.array(extra_faces, int).reshape(-1, 3) + len(v)
    return (
        np.r_[v, extra_vertices],
        np.r_[f, extra_faces],
        np.r_[origin, [-1] * len(extra_vertices)],
    )


def _get_extent(v):
    return np.ptp(v, axis=0).max()


def make_triangle_soup(v, f, origin, rng):
    return v[f.ravel()], np.arange(f.size).reshape(-1, 3), origin[f.ravel()]


def add_loose_vertices(v, f, origin, rng):
    outliers = v.mean(axis=0) + rng.normal(size=(6, 3)) * _get_extent(v) * 50
    return _append_mesh(np.r_[outliers[:3], v], f + 3, np.r_[[-1] * 3, origin], outliers[3:])


def add_degenerate_faces(v, f, origin, rng):
    selected = f[rng.integers(len(f), size=20)]
    v, f, origin = _append_mesh(
        v, np.r_[f, selected, selected[:, [0, 0, 1]]], origin, v[selected[:, :2]].mean(axis=1)
    )
    return v, np.r_[f, np.c_[selected[:, :2], len(v) - 20 + np.arange(20)]], origin


def add_back_faces(v, f, origin, rng):
    return np.r_[v, v], rng.permutation(np.r_[f, f[:, ::-1] + len(v)]), np.r_[origin, origin]


def invert_faces(v, f, origin, rng):
    return v, f[:, ::-1], origin


def randomize_winding(v, f, origin, rng):
    return v, np.where(rng.random((len(f), 1)) < 0.5, f, f[:, ::-1]), origin


def add_non_manifold_fins(v, f, origin, rng):
    selected = f[rng.integers(len(f), size=25)]
    tips = v[selected[:, 0]] + 0.01 * _get_extent(v) * linalg.normalize(
        mesh.compute_area_vectors(v, selected)
    )
    fin_faces = np.c_[selected[:, :2], len(v) + np.arange(25)]
    return _append_mesh(v, np.r_[f, fin_faces], origin, tips)


def add_small_holes(v, f, origin, rng):
    return v, f[rng.random(len(f)) > 0.02], origin


def add_small_components(v, f, origin, rng):
    """Spheres on the surface, inside it and around it."""
    sphere, size = trimesh.creation.icosphere(1), _get_extent(v)
    centroids = v[f].mean(axis=1)
    spheres = [(p, 0.012) for p in centroids[rng.integers(len(f), size=8)]]
    spheres += [(np.median(centroids, axis=0), 0.04)]
    spheres += [
        (centroids.mean(axis=0) + size * linalg.normalize(d), 0.008)
        for d in rng.normal(size=(8, 3))
    ]
    for center, radius in spheres:
        v, f, origin = _append_mesh(
            v, f, origin, center + radius * size * sphere.vertices, sphere.faces
        )
    return v, f, origin


def add_outer_layer(v, f, origin, rng):
    """An offset copy of the middle of the body, as clothing would be."""
    coordinate = v[f].mean(axis=1)[:, np.ptp(v, axis=0).argmax()]
    used, layer = topology.remove_unreferenced(
        f[np.abs(coordinate - np.median(coordinate)) < 0.08 * _get_extent(v)], len(v)
    )
    normals = mesh.compute_normals_and_areas(v, f)[0] * np.sign(
        trimesh.Trimesh(v, f, process=False).volume
    )
    return _append_mesh(v, f, origin, (v + 0.006 * _get_extent(v) * normals)[used], layer)


def split_into_components(v, f, origin, rng):
    """Slabs with gaps between them, like a character made of many objects."""
    slab = (v[f].mean(axis=1) @ rng.normal(size=3) * 3 / _get_extent(v)).astype(int)
    keys, faces = np.unique(f + len(v) * (slab - slab.min())[:, None], return_inverse=True)
    offsets = rng.normal(size=(keys.max() // len(v) + 1, 3)) * 5e-4 * _get_extent(v)
    return v[keys % len(v)] + offsets[keys // len(v)], faces.reshape(-1, 3), origin[keys % len(v)]


def subdivide_locally(v, f, origin, rng):
    for _ in range(3):
        selected = v[f].mean(axis=1)[:, 1] < np.quantile(v[origin >= 0, 1], 0.15)
        v, f = trimesh.remesh.subdivide(v, f, np.flatnonzero(selected))
        origin = np.r_[origin, [-1] * (len(v) - len(origin))].astype(int)
    return v, f, origin


def add_scan_noise(v, f, origin, rng):
    for _ in range(2 if len(f) < 5000 else 0):
        v, f = trimesh.remesh.subdivide(v, f)
    origin = np.r_[origin, [-1] * (len(v) - len(origin))].astype(int)
    return v + rng.normal(size=v.shape) * 7e-4 * _get_extent(v[origin >= 0]), f, origin


def shrink_and_translate(v, f, origin, rng):
    return v * 1e-3 + [4e3, -2e3, 1e3], f, origin


def make_point_cloud(v, f, origin, rng):
    outliers = v.mean(axis=0) + rng.normal(size=(15, 3)) * _get_extent(v)
    return np.r_[v, v[:200], outliers], None, np.r_[origin, origin[:200], [-1] * 15]


MESH_VARIANTS = [
    make_triangle_soup,
    add_loose_vertices,
    add_degenerate_faces,
    add_back_faces,
    invert_faces,
    randomize_winding,
    add_non_manifold_fins,
    add_small_holes,
    add_small_components,
    add_outer_layer,
    split_into_components,
    subdivide_locally,
    add_scan_noise,
    shrink_and_translate,
]
