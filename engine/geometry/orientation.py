"""Consistent outward orientation of triangles."""

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from . import linalg, mesh, topology

VOXEL_SIZE = 0.15
MIN_CONVEXITY = 0.05


def find_inward_triangles(points: Floats, triangles: Ints) -> Bools:
    """(t,) the triangles to flip, on a mesh of area 1."""
    patch, flipped, on_boundary = _label_manifold_patches(triangles)
    count = patch.max() + 1
    vectors = mesh.compute_area_vectors(points, triangles)
    vectors[flipped] *= -1
    areas, centers = linalg.norm(vectors), mesh.compute_centroids(points, triangles)
    patch_areas = np.bincount(patch, areas)

    # A closed patch faces outward if its signed volume is positive. Holes invalidate that
    # volume, so an open patch uses the sum of its local volumes within voxels.
    is_open = np.bincount(patch, on_boundary) > 0
    group = patch
    if is_open.any():
        voxel = mesh.label_voxels(centers, VOXEL_SIZE)
        group = np.unique((voxel * is_open[patch]) * count + patch, return_inverse=True)[1]
    means = linalg.segment_mean(group, centers, areas, group.max() + 1)
    offsets = np.subtract(centers, means.take(group, axis=0), out=centers)
    volume = np.bincount(patch, linalg.dot(vectors, offsets))
    extent = np.bincount(patch, areas * linalg.norm(offsets))
    reliable = ~is_open | ((np.abs(volume) > MIN_CONVEXITY * extent) & (patch_areas > 0.02))

    # The other patches keep their input winding, unless the whole mesh is inverted.
    signs = np.where(np.bincount(patch, areas * flipped) > patch_areas / 2, -1, 1)
    signs *= -1 if (signs * volume).sum() < 0 else 1
    return flipped ^ (np.where(reliable, volume, signs) < 0)[patch]


def _label_manifold_patches(triangles: Ints) -> tuple[Ints, Bools, Bools]:
    """Per face: its manifold patch, whether it opposes that, and whether it is on a boundary."""
    count = len(triangles)
    faces = _pair_half_edges(triangles)
    opposed = np.equal(*triangles.take(faces.T))
    faces //= 3
    on_boundary = np.bincount(faces.ravel(), minlength=count) < 3
    if not opposed.any():
        return topology.label_components(faces, count), np.zeros(count, bool), on_boundary
    # Each face has a front (f) and a back (f + count); linked sides form the patch's two sides.
    links = np.c_[faces[:, 0], faces[:, 1] + count * opposed]
    sides = topology.label_components(np.r_[links, (links + count) % (2 * count)], 2 * count)
    front, back = sides[:count], sides[count:]
    return np.unique(np.minimum(front, back), return_inverse=True)[1], front > back, on_boundary


def _pair_half_edges(triangles: Ints) -> Ints:
    """(e, 2) the half-edges of each edge that has exactly two."""
    keys = topology.encode_half_edges(triangles)
    order = np.argsort(keys)
    keys.sort()
    same = np.r_[False, keys[1:] == keys[:-1], False]
    del keys
    is_first = same[1:-1] & ~same[:-2] & ~same[2:]
    return order[np.r_[is_first, False] | np.r_[False, is_first]].reshape(-1, 2)
