"""What a match file stores to recognize its shapes in any position and pose."""

import zlib
from collections.abc import Iterable
from functools import reduce

import numpy as np

from ..core.arrays import Floats, map_chunks
from ..core.shape import Shape
from ..geometry.mesh import compute_voxel_keys

SAMPLE_COUNT, NEIGHBOR_COUNT = 1024, 4
MAX_TREE_SIZE, VOXEL_RESOLUTION, HASH_TABLE_SIZE = 1_000_000, 200, 999_983
MAX_STRETCH = 3.0
MAX_STRETCHED_FRACTION = 0.15  # a pose separates the neighbors on limbs that touched
DISTANCE_TOLERANCE = 0.01  # relative to the RMS radius


def compute_checksum(arrays: Iterable[Floats]) -> str:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.ravel().data, checksum)
    return f"{checksum:08x}"


def describe_topology(shape: Shape) -> str:
    """A polygon is hashed by its lowest and highest index: its triangles depend on the pose."""
    corners, starts = shape.corners.astype("<i4"), np.cumsum(shape.sizes) - shape.sizes
    bounds = (
        reduce(ufunc, corners.reshape(-1, 3).T)  # several times faster than reduceat
        if len(corners) == 3 * len(starts)
        else ufunc.reduceat(corners, starts)
        for ufunc in (np.minimum, np.maximum)
    )
    return f"{len(shape.vertices)} {len(starts)} {compute_checksum(bounds)}"


def describe_points(shape: Shape) -> dict[str, Floats]:
    """Arrays that identify a shape whose topology does not: a cloud, or a soup such as STL's."""
    if len(shape.corners) > len(shape.vertices):
        return {}
    from scipy.spatial import cKDTree

    count = len(shape.vertices)
    samples = np.random.default_rng(0).choice(count, min(count, SAMPLE_COUNT), replace=False)
    candidates = np.arange(count)
    if count > MAX_TREE_SIZE:  # only the points that share a voxel with a sample are indexed
        size = np.ptp(shape.vertices[samples], axis=0).max() / VOXEL_RESOLUTION or 1
        keys = compute_voxel_keys(shape.vertices, size) % HASH_TABLE_SIZE
        candidates = np.flatnonzero(np.isin(keys, keys[samples], kind="table"))
    points = shape.vertices[candidates]
    tree = cKDTree(points, leafsize=256, balanced_tree=False, compact_nodes=False)
    neighbors = tree.query(shape.vertices[samples], range(1, min(count, NEIGHBOR_COUNT + 1) + 1))[1]
    neighbors = np.c_[samples, candidates[neighbors]].astype(np.int32)
    return {
        "neighbors": neighbors,
        "distances": _measure_neighbors(shape, neighbors),
        "hashes": _hash_points(shape),
    }


def has_same_points(shape: Shape, description: dict[str, Floats]) -> bool:
    """Whether `shape` is the described one, in the same order: its neighbors are still close."""
    if not description:
        return True
    is_same_set, is_same_order = _hash_points(shape) == description["hashes"]
    if is_same_set:
        return bool(is_same_order)
    distances = _measure_neighbors(shape, description["neighbors"])
    is_stretched = distances > MAX_STRETCH * description["distances"] + DISTANCE_TOLERANCE
    return bool(is_stretched.mean() <= MAX_STRETCHED_FRACTION)


def _measure_neighbors(shape: Shape, neighbors: Floats) -> Floats:
    """(samples,) the distance from each sample to its farthest neighbor, over the RMS radius."""
    points = shape.vertices[neighbors]
    radius = np.linalg.norm(points[:, 0].std(axis=0)) or 1
    return (np.linalg.norm(points - points[:, :1], axis=2).max(axis=1) / radius).astype(np.float32)


def _hash_points(shape: Shape) -> Floats:
    """A hash of the coordinates that ignores the order of the points, and one that does not."""
    factors = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
    hashes = map_chunks(
        lambda points: np.ascontiguousarray(points, "<f4").view("<u4") @ factors, shape.vertices
    )
    hashes ^= hashes >> np.uint64(29)
    return np.array([hashes.sum(), hashes @ np.arange(len(hashes), dtype=np.uint64)], np.uint64)
