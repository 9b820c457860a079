"""Bake the source's images or vertex colors into the target's UV map."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Floats, Ints
from ...core.match import Match
from ...core.shape import Shape
from ...geometry import topology
from ...geometry.raster import compute_signed_areas
from ..context import get_context
from ..surface_map import get_surface_map
from ..uv.charts import ChartMesh
from ..validation import validate_vertex_values
from . import normal_maps
from .sampling import Texture
from .subdivision import SubdividedTarget

LINEARITY_TOLERANCE = 2.0  # texels, extrapolated between corners; interpolation errs by a quarter


def bake_texture(
    source: Shape,
    target: Shape,
    match: Match,
    texture: Texture,
    uv: Floats,
    size: int = 2048,
    green: int = 0,
) -> Floats:
    """(size, size, channels) `texture` in the target's UV map `uv` (corners, 2).

    `green` marks a tangent-space normal map: 1 if green points up, as in Blender, and -1 if down.
    """
    return Baker(source, target, match, uv, size).bake([texture], green)


def bake_colours(
    source: Shape, target: Shape, match: Match, colours: Floats, uv: Floats, size: int = 2048
) -> Floats:
    """(size, size, c) an image of the (m, c) vertex colors of a mesh or a point cloud."""
    colors = validate_vertex_values(source, colours, "colours").astype(np.float32)
    context = get_context(source, target, match)
    subdivided = SubdividedTarget(context, uv, size)
    grid, triangles = subdivided.grid, subdivided.triangles
    if source.is_cloud or len(context.source.points) > len(subdivided.mapped_points):
        tree = cKDTree(context.source.points, balanced_tree=False)
        colors = colors[context.source.vertex_of_point]
        positions = grid.interpolate_values(subdivided.mapped_points[triangles])
        values = np.empty((len(positions), colors.shape[1]), np.float32)
        for chunk in grid.chunks:
            distances, neighbors = tree.query(positions[chunk], 4, eps=0.3, workers=-1)
            weights = (1 / (distances[:, :3] + 1e-9) - 1 / (distances[:, 3:] + 2e-9)) ** 2 + 1e-12
            weights /= weights.sum(axis=1, keepdims=True)
            values[chunk] = np.einsum("qk,qkc->qc", weights, colors[neighbors[:, :3]])
    else:
        surface_map = get_surface_map(source, target, match)
        source_triangles = source.corners[surface_map.triangle_corners]
        colors = subdivided.locate_points(surface_map).interpolate_values(colors, source_triangles)
        values = grid.interpolate_values(colors[triangles])
    return grid.build_image(values, np.ones(len(values), bool))


def choose_image_size(source: Shape, textures: Sequence[Texture]) -> int:
    """A power of two that resolves the largest of `textures`, or else the source's vertices."""
    sizes = [max(texture.pixels.shape) for texture in textures]
    required_size = max(sizes, default=2 * np.sqrt(len(source.vertices)))
    return int(np.clip(2 ** np.ceil(np.log2(required_size)), 1024, 4096))


class Baker:
    """Locates every texel on the source once, for any number of images."""

    def __init__(
        self,
        source: Shape,
        target: Shape,
        match: Match,
        uv: Floats,
        size: int,
        materials: Ints | None = None,
    ) -> None:
        """`materials` (f,) has the index of each source face's material, for `Texture.material`."""
        self.surface_map = get_surface_map(source, target, match)
        self.materials = np.zeros(len(source.sizes), np.int64) if materials is None else materials
        self.target = SubdividedTarget(self.surface_map.context, uv, size)
        self.locations = self.target.locate_points(self.surface_map)
        self._texel_maps: dict[int, _TexelMap] = {}

    def bake(self, textures: Sequence[Texture], green: int = 0) -> Floats:
        """One image from `textures` that feed the same input of different materials."""
        grid = self.target.grid
        dtype = np.result_type(*(texture.pixels.dtype for texture in textures))
        values = np.zeros((len(grid.texel), textures[0].pixels.shape[2]), dtype)
        is_valid = np.zeros(len(values), bool)
        for texture in textures:
            if id(texture.uv) not in self._texel_maps:
                self._texel_maps[id(texture.uv)] = _TexelMap(self, texture)
            texel_map = self._texel_maps[id(texture.uv)]
            is_covered = texture.material is None or texel_map.materials == texture.material
            is_covered = np.broadcast_to(is_covered, is_valid.shape)
            is_valid |= is_covered
            sample_colors = texture.build_sampler(
                texel_map.compute_footprint(texture.material), texel_map.get_seams(texture.material)
            )
            for chunk in grid.chunks:
                rows = chunk.start + np.flatnonzero(is_covered[chunk])
                colors = sample_colors(texel_map.uv[rows])
                if green:
                    tangents, frames = texel_map.tangents[rows], self._tangent_frames[rows]
                    normal_maps.rotate_normals(colors, tangents, frames, green)
                values[rows] = np.rint(colors.clip(0, 1) * 255) if dtype == np.uint8 else colors
        return grid.build_image(values, is_valid)

    @cached_property
    def _tangent_frames(self) -> Floats:
        return normal_maps.compute_target_frames(self.surface_map.context, self.target)


class _TexelMap:
    """The coordinates of each texel in one of the source's UV maps.

    They are interpolated on triangles where that map is linear. Elsewhere, such as along seams,
    each texel is located separately.
    """

    def __init__(self, baker: Baker, texture: Texture) -> None:
        self.source_uv = texture.uv  # the reference prevents reuse of its id
        self.target, self.locations = target, locations = baker.target, baker.locations
        grid, walker = target.grid, baker.surface_map.walker
        self.charts = charts = ChartMesh(baker.surface_map, texture.uv, baker.materials)
        corner_uv = charts.interpolate_uv(locations)[target.triangles]
        # From the Jacobians, because `corner_uv` spans the image on a triangle across a seam.
        mapped_corners = walker.get_positions(locations)[target.triangles]
        jacobians = charts.jacobians[locations.triangle[target.triangles[:, 0]]]
        source_areas, target_areas = (
            np.abs(compute_signed_areas(uv))
            for uv in (mapped_corners @ jacobians.swapaxes(1, 2), target.uv)
        )
        self.footprints = source_areas / (target_areas + 1e-30) / grid.size**2
        texel_size = max(np.sqrt(np.median(self.footprints)), 1 / max(texture.pixels.shape))
        edges = topology.get_half_edges(target.triangles)
        is_linear = charts.is_linear(locations, edges, 0, LINEARITY_TOLERANCE * texel_size)

        self.exact_rows = rows = np.flatnonzero(~is_linear.reshape(-1, 3).all(1)[grid.triangle])
        nearest = target.triangles[grid.triangle[rows], grid.barycentric[rows].argmax(axis=1)]
        queries = grid.interpolate_values(mapped_corners, rows)
        self.exact_locations = walker.walk_toward(locations.triangle[nearest], queries.astype("f8"))

        self.uv = grid.interpolate_values(corner_uv)
        self.uv[rows] = charts.interpolate_uv(self.exact_locations)
        materials = baker.materials[baker.surface_map.triangle_face].astype(np.int32)
        self.source_materials = materials
        self.triangle_materials = materials[locations.triangle[target.triangles[:, 0]]]
        self.materials = self.triangle_materials[grid.triangle]
        self.materials[rows] = materials[self.exact_locations.triangle]

    def compute_footprint(self, material: int | None) -> float:
        """The median area of a target texel in the source's UV map."""
        areas = self.footprints
        areas = areas if material is None else areas[self.triangle_materials == material]
        return float(np.median(areas)) if len(areas) else 0.0

    def get_seams(self, material: int | None) -> Floats:
        """(s, 2, 2) the UV edges around the islands of `material`."""
        rows = self.charts.seam_half_edges
        rows = rows if material is None else rows[self.source_materials[rows // 3] == material]
        corners = np.c_[rows, rows - rows % 3 + (rows + 1) % 3]
        return self.charts.uv[self.charts.triangles.ravel()[corners]]

    @cached_property
    def tangents(self) -> Floats:
        """(texels, 4) the source's tangent and bitangent sign."""
        values = normal_maps.compute_source_tangents(self.charts)
        corners = np.arange(len(values)).reshape(-1, 3)
        point_values = self.locations.interpolate_values(values, corners)
        tangents = self.target.grid.interpolate_values(point_values[self.target.triangles])
        tangents[self.exact_rows] = self.exact_locations.interpolate_values(values, corners)
        return tangents
