"""The operands of a registration. Coordinates are the proxy's unless stated otherwise."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from ..core.arrays import Floats, Ints
from ..geometry import linalg, mesh
from ..geometry.closest_point import LOCATOR_NORMAL_WEIGHT, SurfaceLocator
from ..geometry.clustering import Patches
from ..geometry.device_ops import NeighborIndex, upload
from ..geometry.subdivision import split_long_edges
from ..geometry.welded_mesh import WeldedMesh
from ..proxy.remesh import Proxy
from .arap import ArapGraph

PLANE_NORMAL_WEIGHT = 0.002
MAX_PLANE_COUNT, MAX_PLANE_SIZE = 50_000, 0.028


class Landmarks(NamedTuple):
    """One end of each pin: its position (p, 3), and its proxy vertex and sample (p,)."""

    positions: Floats
    vertices: Ints
    samples: Ints


class TangentPlanes(NamedTuple):
    """A dense sample of the full-resolution surface, as a batch of one."""

    points: Tensor
    normals: Tensor
    neighbors: NeighborIndex


@dataclass(frozen=True, eq=False)
class HostSurface:
    """The full-resolution side of a shape. Its `points` are the surface's, then the loose ones."""

    surface: WeldedMesh
    proxy: Proxy
    loose_vertices: Floats
    """(l, 3) in input coordinates: the vertices that the surface left out."""

    @property
    def unit_length(self) -> float:
        """The length in input coordinates that is 1 in the proxy's."""
        return self.surface.size / self.proxy.scale

    def to_proxy(self, input_points: Floats) -> Floats:
        return ((input_points - self.surface.center) / self.unit_length).clip(-1e3, 1e3)

    def to_input(self, proxy_points: Floats) -> Floats:
        return proxy_points * self.unit_length + self.surface.center

    @cached_property
    def points(self) -> Floats:
        return np.r_[self.surface.points * self.proxy.scale, self.to_proxy(self.loose_vertices)]

    @cached_property
    def vertex_to_point(self) -> Ints:
        indices = self.surface.point_of_vertex.copy()
        indices[indices < 0] = np.arange(len(self.surface.points), len(self.points))
        return indices

    @cached_property
    def point_to_proxy(self) -> Ints:
        """The proxy vertex that represents each point."""
        loose = self.points[len(self.surface.points) :]
        nearest = cKDTree(self.proxy.points).query(loose)[1] if len(loose) else []
        return np.r_[self.proxy.surface_to_vertex, nearest].astype(np.int64)

    @cached_property
    def locator(self) -> SurfaceLocator:
        return SurfaceLocator(self.points, self.surface.triangles, LOCATOR_NORMAL_WEIGHT)

    @cached_property
    def proxy_locator(self) -> SurfaceLocator:
        """A cheaper approximation, where the surface is much larger than its proxy."""
        if len(self.surface.triangles) < MAX_PLANE_COUNT or len(self.proxy.triangles) == 0:
            return self.locator
        return SurfaceLocator(self.proxy.points, self.proxy.triangles, LOCATOR_NORMAL_WEIGHT)

    def locate_landmarks(self, input_indices: Ints) -> Landmarks:
        points = self.vertex_to_point[input_indices]
        vertices = self.point_to_proxy[points]
        return Landmarks(self.points[points], vertices, self.proxy.vertex_to_sample[vertices])


@dataclass(frozen=True, eq=False)
class DeformableShape:
    """A shape on a device, at two resolutions: `coarse` samples and `fine` proxy vertices."""

    host: HostSurface
    basis: Tensor  # (n, k), the Laplacian eigenvectors at all proxy vertices

    @property
    def proxy(self) -> Proxy:
        return self.host.proxy

    @property
    def device(self) -> torch.device:
        return self.basis.device

    @cached_property
    def fine_patches(self) -> Patches:
        return Patches(self.proxy.points, self.proxy.normals, self.proxy.areas, self.proxy.edges)

    @cached_property
    def coarse_patches(self) -> Patches:
        merged = self.fine_patches.merge(self.proxy.vertex_to_sample)
        return Patches(*self.proxy.oriented_samples, merged.areas, merged.edges)

    @cached_property
    def fine(self) -> ArapGraph:
        return ArapGraph([self.fine_patches], self.device)

    @cached_property
    def coarse(self) -> ArapGraph:
        return ArapGraph([self.coarse_patches], self.device)

    @cached_property
    def vertex_to_sample(self) -> Tensor:
        return upload(self.proxy.vertex_to_sample[None], self.device)

    @cached_property
    def is_interior(self) -> Tensor:
        """(1, n, 1) per proxy vertex."""
        return upload(~self.proxy.boundary[None, :, None], self.device)

    @cached_property
    def planes(self) -> TangentPlanes:
        vertices, triangles = self.host.points, self.host.surface.triangles
        if len(triangles) > MAX_PLANE_COUNT:
            triangles = triangles[mesh.sample_surface(vertices, triangles, MAX_PLANE_COUNT)[0]]
        else:
            vertices, triangles, _ = split_long_edges(vertices, triangles, MAX_PLANE_SIZE)
        points = upload(mesh.compute_centroids(vertices, triangles)[None], self.device)
        vectors = mesh.compute_area_vectors(vertices, triangles)
        normals = upload(linalg.normalize(vectors)[None], self.device)
        index = NeighborIndex(torch.cat([points, PLANE_NORMAL_WEIGHT * normals], dim=-1))
        return TangentPlanes(points, normals, index)
