"""Inside tests for meshes that may be open, self-intersecting or built of overlapping shells."""

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.arrays import Bools, Floats, Ints
from . import linalg, raster

# Oblique, so that no ray runs along the faces of an axis-aligned model.
RAY_FRAME = Rotation.from_rotvec([0.31, 0.47, 0.19]).as_matrix()
MAX_RESOLUTION = 2048


class WindingGrid:
    """Approximates the generalized winding number by the signed crossings of six rays.

    The crossings are rasterized once, so the result is exact to about one `pixel_size`.
    """

    def __init__(self, points: Floats, triangles: Ints, pixel_size: float) -> None:
        rotated = points @ RAY_FRAME
        used = rotated[np.bincount(triangles.ravel(), minlength=len(points)) > 0]
        extent = np.ptp(used, axis=0).max()
        self._pixel_size = max(pixel_size, extent / MAX_RESOLUTION)
        self._origin = used.min(axis=0) - 2 * self._pixel_size
        self._size = int(extent / self._pixel_size) + 5
        grid_points = self._transform_to_grid(points)
        self._crossings = [
            self._rasterize_axis(np.roll(grid_points, axis, axis=1), triangles) for axis in range(3)
        ]

    def compute_winding_numbers(self, queries: Floats) -> Floats:
        """(q,) 1 inside a closed surface, 0 outside, and a fraction near an opening."""
        grid_points = self._transform_to_grid(queries).clip(0, self._size - 1)
        total = np.zeros(len(queries))
        for axis, (keys, sums) in enumerate(self._crossings):
            x, y, z = np.roll(grid_points, axis, axis=1).T
            start = (np.rint(y) * self._size + np.rint(x)) * self._size
            order = np.argsort(start)  # a search in ascending order stays in the CPU cache
            below, level, above = (
                sums[np.searchsorted(keys, (start + depth)[order])] for depth in (0, z, self._size)
            )
            total[order] += (above - level) - (level - below)
        return total / 6

    def contains_points(self, queries: Floats) -> Bools:
        return self.compute_winding_numbers(queries) > 0.55

    def _transform_to_grid(self, points: Floats) -> Floats:
        return (points @ RAY_FRAME - self._origin) / self._pixel_size

    def _rasterize_axis(self, points: Floats, triangles: Ints) -> tuple[Floats, Floats]:
        """The fragments' sorted keys, by pixel and then depth, and their cumulative signs."""
        x, y = points[:, 0][triangles.T], points[:, 1][triangles.T]
        has_pixel = np.ceil(x.min(axis=0)) <= x.max(axis=0)
        has_pixel &= np.ceil(y.min(axis=0)) <= y.max(axis=0)
        corners = points[triangles[has_pixel]]
        flat = corners[..., :2]
        triangle, pixels = raster.rasterize_triangles(flat, self._size)
        functions = raster.compute_edge_functions(flat)[triangle]
        weights = raster.compute_barycentric(functions, pixels, self._size)
        keys = pixels * float(self._size) + linalg.dot(weights, corners[triangle, :, 2])
        order = np.argsort(keys)
        signs = np.sign(raster.compute_signed_areas(flat))[triangle[order]]
        return keys[order], np.r_[0, np.cumsum(signs)]
