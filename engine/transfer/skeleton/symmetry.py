"""The plane of bilateral symmetry of a sampled surface."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh
from ...geometry.welded_mesh import WeldedMesh

SAMPLE_COUNT, QUERY_COUNT = 20_000, 800
TOLERANCE = 0.004  # of sqrt(area)
MIN_SYMMETRIC_FRACTION = 0.5
AXIS_SNAP_COSINE = np.cos(np.radians(0.5))


class Plane(NamedTuple):
    normal: Floats
    offset: float

    def reflect_points(self, points: Floats) -> Floats:
        return points - 2 * (points @ self.normal - self.offset)[..., None] * self.normal


class SymmetryDetector:
    def __init__(self, surface: WeldedMesh) -> None:
        self.size, self.center = surface.size, surface.center
        points, self.normals = surface.points, None
        if len(surface.triangles):
            triangles, matrix = mesh.sample_surface(points, surface.triangles, SAMPLE_COUNT)
            vectors = mesh.compute_area_vectors(points, surface.triangles[triangles])
            points, self.normals = matrix @ points, linalg.normalize(vectors)
        self.points = surface.denormalize_positions(points)
        self.spacing = self.size / np.sqrt(len(points))
        self.tree = cKDTree(self.points, balanced_tree=False)
        self.queries = self.points[:: len(points) // QUERY_COUNT + 1]

    def find_plane(self, initial_normals: Floats | None = None) -> Plane | None:
        """The best plane by ICP from each of `initial_normals`, by default the principal axes."""
        if initial_normals is None:
            initial_normals = np.linalg.eigh(np.cov(self.points.T))[1].T
        planes = [self._refine_plane(Plane(n, n @ self.center), 3) for n in initial_normals]
        best = max(planes, key=lambda plane: self.find_symmetric(plane, self.queries).mean())
        plane = self._refine_plane(best, 8)
        if np.abs(plane.normal).max() > AXIS_SNAP_COSINE:
            normal = np.round(plane.normal)
            offset = plane.offset + (normal - plane.normal) @ self.center
            plane = self._refine_plane(Plane(normal, offset), 3, is_normal_fixed=True)
        is_found = self.find_symmetric(plane, self.queries).mean() > MIN_SYMMETRIC_FRACTION
        return plane if is_found else None

    def find_symmetric(self, plane: Plane, points: Floats) -> Bools:
        """Whether the reflection of each of `points` lies on the surface."""
        _, residuals, distances = self._measure_residuals(plane.reflect_points(points))
        tolerance = max(TOLERANCE * self.size, self.spacing * (self.normals is None))
        return (np.abs(residuals) < tolerance) & (distances < 2 * self.spacing + tolerance)

    def _measure_residuals(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The nearest normals, the distances along them, and the distances to the samples."""
        distances, nearest = self.tree.query(points, eps=0.2)
        offsets = points - self.points[nearest]
        normals = linalg.normalize(offsets) if self.normals is None else self.normals[nearest]
        return normals, linalg.dot(offsets, normals), distances

    def _refine_plane(self, plane: Plane, step_count: int, is_normal_fixed: bool = False) -> Plane:
        """Robust Gauss-Newton steps on point-to-plane distances."""
        centered = (self.queries - self.center) / self.size
        for _ in range(step_count):
            normal, offset = plane.normal, (plane.offset - plane.normal @ self.center) / self.size
            normals, residuals, _ = self._measure_residuals(plane.reflect_points(self.queries))
            residuals, cosines = residuals / self.size, normals @ normal
            tilts = centered * cosines[:, None] + normals * (centered @ normal - offset)[:, None]
            tangents = linalg.compute_tangent_frames(normal[None])[0] * (not is_normal_fixed)
            jacobian = 2 * np.c_[tilts @ tangents.T, -cosines]
            weights = 1 / (1 + (residuals / (2 * np.median(np.abs(residuals)) + 1e-7)) ** 2)
            gram = jacobian.T @ (weights[:, None] * jacobian) + 1e-6 * np.eye(3)
            step = np.linalg.solve(gram, jacobian.T @ (weights * residuals))
            normal = linalg.normalize(normal + step[:2] @ tangents)
            plane = Plane(normal, (offset + step[2]) * self.size + normal @ self.center)
        return plane


def find_mirror_indices(plane: Plane, points: Floats, tolerance: float) -> Ints:
    """(k,) for `points` (k, j, 3), the row that is the reflection of each row, or -1."""
    keys, reflected = (p.reshape(len(points), -1) for p in (points, plane.reflect_points(points)))
    distances, nearest = cKDTree(keys).query(reflected)
    is_mutual = linalg.norm(keys[nearest[nearest]] - keys) < 1e-3 * tolerance
    return np.where(is_mutual & (distances < tolerance), nearest, -1)
