"""The texels that a UV map covers. Row 0 of an image is at v = 0."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from ...core.arrays import Bools, Floats, Ints
from ...geometry import raster

CHUNK_SIZE = 200_000


class TexelGrid:
    """A triangle for each covered texel. A triangle smaller than a texel gets an unused one."""

    def __init__(self, uv: Floats, size: int) -> None:
        self.size = size
        corners, owner = uv * size - 0.5, np.full(size * size, -1, np.int32)
        column, row = (uv.mean(axis=1) * size).astype(np.int64).clip(0, size - 1).T
        owner[row * size + column] = np.arange(len(uv))
        triangle, texel = raster.rasterize_triangles(corners, size)
        owner[texel] = triangle
        self.texel = np.flatnonzero(owner >= 0).astype(np.int32)
        self.triangle = owner[self.texel]
        self.chunks = [slice(i, i + CHUNK_SIZE) for i in range(0, len(self.texel), CHUNK_SIZE)]
        edge_functions = raster.compute_edge_functions(corners)
        self.barycentric = np.empty((len(self.texel), 3), np.float32)
        for chunk in self.chunks:
            functions = edge_functions.take(self.triangle[chunk], axis=0)
            self.barycentric[chunk] = raster.compute_barycentric(functions, self.texel[chunk], size)
        self._dilation: tuple[Bools, Ints] | None = None

    def interpolate_values(self, values: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """(texels, c) from (t, 3, c) `values` at the triangle corners."""
        values = values.astype(np.float32)
        triangle, weights = self.triangle[rows], self.barycentric[rows]
        result = np.empty((len(triangle), values.shape[2]), np.float32)
        for chunk in self.chunks:
            result[chunk] = np.einsum("qk,qkc->qc", weights[chunk], values.take(triangle[chunk], 0))
        return result

    def build_image(self, values: Floats, is_valid: Bools) -> Floats:
        """(size, size, c), with the valid texels dilated over all others."""
        if not is_valid.any():
            return np.zeros((self.size, self.size, values.shape[1]), values.dtype)
        if self._dilation is None or not np.array_equal(self._dilation[0], is_valid):
            rows = np.full((self.size, self.size), -1, np.int32)
            rows.ravel()[self.texel[is_valid]] = np.flatnonzero(is_valid)
            nearest = distance_transform_edt(rows < 0, return_distances=False, return_indices=True)
            self._dilation = is_valid, rows.ravel().take(nearest[0] * self.size + nearest[1])
        return values.take(self._dilation[1], axis=0)
