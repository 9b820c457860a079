"""The target, subdivided for baking and rasterized in its UV map."""

import numpy as np

from ...core.arrays import Floats
from ...core.errors import InputError
from ...geometry import linalg
from ...geometry.closest_point import project_to_triangles
from ...geometry.subdivision import split_long_edges
from ..context import TransferContext
from ..surface_map import SurfaceMap
from ..surface_walk import SurfacePoints
from ..validation import require_faces, validate_corner_values
from .texel_grid import TexelGrid

MAX_IMAGE_SIZE = 8192
MAX_EDGE_LENGTH = 0.009  # on a target of area 1


class SubdividedTarget:
    """Triangles small enough for the match to be nearly linear on each."""

    def __init__(self, context: TransferContext, uv: Floats, size: int) -> None:
        shape, source, target = context.target_shape, context.source, context.target
        require_faces(shape, "a baked image")
        if not 1 <= size <= MAX_IMAGE_SIZE:
            raise InputError(
                f"An image cannot be {size} texels wide. Choose up to {MAX_IMAGE_SIZE}."
            )
        uv = validate_corner_values(shape, uv, "a UV map", 2).astype(np.float64)
        self.base_triangles = target.point_of_vertex[shape.triangles]
        self.base_uv = uv[shape.triangle_corners]
        normals = context.matrix @ source.normals[source.point_of_vertex]
        attributes = np.c_[target.points, context.mapped_points, normals]
        attributes, self.triangles, self._parent = split_long_edges(
            attributes, self.base_triangles, max(MAX_EDGE_LENGTH, 6 / size)
        )
        points, self.mapped_points, self._mapped_normals = np.split(attributes, 3, axis=1)
        self._children = np.flatnonzero(np.bincount(self._parent)[self._parent] > 1)
        parents = target.points[self.base_triangles[self._parent[self._children]]][:, None]
        self._barycentric = project_to_triangles(points[self.triangles[self._children]], parents)[0]
        self.uv = self.subdivide_values(self.base_uv)
        self.grid = TexelGrid(self.uv, size)

    def subdivide_values(self, values: Floats) -> Floats:
        """(triangles, 3, c) from `values` (base triangles, 3, c) at the corners."""
        values = values[self._parent]
        values[self._children] = self._barycentric @ values[self._children]
        return values

    def locate_points(self, surface_map: SurfaceMap) -> SurfacePoints:
        """The location of every point on the source."""
        added = slice(len(surface_map.positions), None)
        points, normals = self.mapped_points[added], linalg.normalize(self._mapped_normals[added])
        if len(points) == 0:
            return surface_map.locations
        return surface_map.locations.concatenate_rows(surface_map.locator.locate(points, normals))
