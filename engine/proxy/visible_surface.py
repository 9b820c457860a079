"""The visible surface of a layered shape, such as a body under clothes."""

import numpy as np

from ..core.arrays import Floats, Ints
from ..geometry import linalg, mesh, point_cloud, topology

SPLAT_COUNT = 150_000
PIXEL_SIZE = 0.007
VIEW_COUNT = 24
MAX_VISIBLE_FRACTION = 0.93


def extract_visible_surface(
    points: Floats, faces: Ints, force: bool, density: float = 1.0
) -> tuple[Floats, Ints] | None:
    """Remesh the visible part of a mesh of area 1. Without `force`, None if little is occluded.

    `density` scales the number of vertices, and with it the cost.
    """
    splat_count, pixel_size = int(density * SPLAT_COUNT), PIXEL_SIZE / density**0.5
    indices, interpolation = mesh.sample_surface(points, faces, splat_count)
    splats = (interpolation @ points).astype(np.float32)
    normals = linalg.normalize(mesh.compute_area_vectors(points, faces)[indices]).astype(np.float32)

    z = np.linspace(-1, 1, 2 * VIEW_COUNT + 1)[1::2]  # a Fibonacci sphere
    azimuth, radius = np.arange(VIEW_COUNT) * np.pi * (3 - 5**0.5), np.sqrt(1 - z**2)
    views = np.c_[radius * np.cos(azimuth), radius * np.sin(azimuth), z].astype(np.float32)
    frames = linalg.compute_tangent_frames(views).astype(np.float32)
    visible = np.zeros(splat_count, bool)
    for view, frame in zip(views, frames, strict=True):
        row, column = (frame @ splats.T / pixel_size + 256).clip(0, 511).astype(np.int64)
        pixel, height = row * 512 + column, splats @ view
        z_buffer = np.full(512**2, -np.inf, np.float32)
        np.maximum.at(z_buffer, pixel, height)
        visible |= (height > z_buffer[pixel] - 0.6 * pixel_size) & (normals @ view > 0.4)
    if not 0.1 < visible.mean() < (np.inf if force else MAX_VISIBLE_FRACTION):
        return None

    oriented = np.c_[splats, normals][visible].astype(np.float64)
    voxel_size = 1.2 * np.sqrt(visible.mean() / (density * point_cloud.MAX_POINTS))
    labels = mesh.label_voxels(oriented[:, :3], voxel_size)
    counts = np.bincount(labels)
    means = linalg.segment_mean(labels, oriented, np.ones(len(labels)), len(counts))
    means = means[counts > 0.12 * np.median(counts)]
    faces = point_cloud.reconstruct_surface(means[:, :3], linalg.normalize(means[:, 3:]))
    used, faces = topology.remove_unreferenced(faces, len(means))
    return (means[used, :3], faces) if len(faces) > point_cloud.MIN_POINTS else None
