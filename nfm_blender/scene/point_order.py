"""Detects the reordering of vertices that are in no face, which a topology hash cannot see.

Moving the points is not a reordering. A signature is stored in .blend files: a little-endian
uint64 hash of each point's position, then the float32 positions of a sample of the points.
"""

import numpy as np
from bpy.types import Mesh, PointCloud
from numpy.typing import NDArray

from . import meshes

SAMPLE_COUNT = 512
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
MAX_STRETCH = 3.0  # of the distance between neighbors, relative to the size of the cloud
MAX_SEPARATED_FRACTION = 0.1


def compute_signature(data: Mesh | PointCloud) -> bytes:
    """Return an empty signature if fewer than two vertices are in no face."""
    points = _read_loose_points(data)
    if len(points) < 2:
        return b""
    return _hash_points(points).tobytes() + _sample_points(points).tobytes()


def is_reordered(data: Mesh | PointCloud, signature: bytes) -> bool:
    """`data` must have the topology hash that it had when `signature` was computed."""
    if not signature:
        return False
    points = _read_loose_points(data)
    hashes, sample = _hash_points(points), _sample_points(points)
    if len(signature) != hashes.nbytes + sample.nbytes:
        return True
    stored_hashes = np.frombuffer(signature, "<u8", len(points))
    if not (has_moved := hashes != stored_hashes).any():
        return False
    if np.isin(hashes[has_moved], stored_hashes[has_moved]).sum() >= 2:
        return True  # points have taken each other's exact positions
    stored_sample = np.frombuffer(signature, "<f4", offset=hashes.nbytes).reshape(-1, 3)
    return _are_neighbors_separated(stored_sample, sample)


def _are_neighbors_separated(before: NDArray[np.float32], after: NDArray[np.float32]) -> bool:
    """A deformation keeps neighbors together, and a reordering does not."""
    with np.errstate(all="ignore"):  # the engine reports non-finite coordinates
        old, new = (np.linalg.norm(p[:, None] - p, axis=2) for p in (before, after))
        old, new = old / old.mean(), new / new.mean()
        np.fill_diagonal(old, np.inf)
        pairs = np.arange(len(old)), old.argmin(axis=1)
        limits = MAX_STRETCH * np.maximum(old[pairs], np.median(old[pairs]))
        return bool((new[pairs] > limits).mean() > MAX_SEPARATED_FRACTION)


def _read_loose_points(data: Mesh | PointCloud) -> NDArray[np.float32]:
    is_loose = np.ones(meshes.count_vertices(data), bool)
    is_loose[meshes.read_polygons(data)[0]] = False
    return meshes.read_positions(data)[is_loose].astype("<f4", copy=False)


def _sample_points(points: NDArray[np.float32]) -> NDArray[np.float32]:
    return points[:: len(points) // SAMPLE_COUNT + 1]


def _hash_points(points: NDArray[np.float32]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(points), "<u8")
    for column in points.view("<u4").T:
        hashes = (hashes + column) * HASH_MULTIPLIER
    return hashes
