"""The surface that a mesh is wrapped onto: a mesh or a point cloud."""

from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats
from ...core.shape import Shape
from ...geometry import linalg, mesh, topology
from ...geometry.closest_point import SurfaceLocator, interpolate_barycentric
from ...geometry.welded_mesh import WeldedMesh

SAMPLE_COUNT = 8000
NORMAL_WEIGHT = 0.012
PLANE_NEIGHBOR_COUNT = 8


class MeshSurface:
    def __init__(self, welded: WeldedMesh, shape: Shape, is_cavity: Bools) -> None:
        is_ignored = shape.ignored[welded.vertex_of_point][welded.triangles].any(axis=1)
        is_cavity = is_cavity[welded.triangles].all(axis=1)
        is_ignored |= is_cavity & (~is_cavity & ~is_ignored).any()
        self.points, self.triangles = welded.points, welded.triangles[~is_ignored]
        if len(self.triangles) == 0:
            raise shape.create_error("is masked completely. Leave some of its faces to wrap onto.")
        self.locator = SurfaceLocator(self.points, self.triangles, NORMAL_WEIGHT)
        self.boundary = topology.find_boundary_vertices(self.triangles, len(self.points))[:, None]

    def sample_points(self) -> tuple[Floats, Floats]:
        triangle, interpolation = mesh.sample_surface(self.points, self.triangles, SAMPLE_COUNT)
        return interpolation @ self.points, self.locator.normals[triangle]

    def project_points(self, points: Floats, normals: Floats) -> tuple[Floats, Floats, Bools]:
        """The closest points, their normals, and whether each query is inside the boundary."""
        triangle, barycentric = self.locator.locate(points, normals)
        corners = self.triangles[triangle]
        closest = interpolate_barycentric(self.points, corners, barycentric)
        is_boundary = interpolate_barycentric(self.boundary, corners, barycentric)[:, 0] > 1 - 1e-6
        is_outside = is_boundary & (linalg.norm(closest - points) > 0.005)
        return closest, self.locator.normals[triangle], ~is_outside

    def find_normals(self, points: Floats, normals: Floats) -> Floats:
        """The normals at the closest points, without a bias toward `normals`."""
        return self._unbiased_locator.find_closest_points(points, candidates=8)[1]

    @cached_property
    def _unbiased_locator(self) -> SurfaceLocator:
        return SurfaceLocator(self.points, self.triangles)


class CloudSurface:
    def __init__(self, welded: WeldedMesh, shape: Shape) -> None:
        self.points = welded.points[~shape.ignored[welded.vertex_of_point]]
        if len(self.points) < PLANE_NEIGHBOR_COUNT:
            raise shape.create_error("is masked completely. Leave some of its points to wrap onto.")
        self.tree = cKDTree(self.points)

    def sample_points(self) -> tuple[Floats, None]:
        return self.points[:: len(self.points) // SAMPLE_COUNT + 1], None

    def project_points(self, points: Floats, normals: Floats) -> tuple[Floats, Floats, Bools]:
        """Project onto least-squares planes through the nearest neighbors."""
        neighbors = self.points[self.tree.query(points, PLANE_NEIGHBOR_COUNT, workers=-1)[1]]
        centers = neighbors.mean(axis=1)
        offsets = neighbors - centers[:, None]
        variances, axes = np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets / PLANE_NEIGHBOR_COUNT)
        up = axes[:, :, 0] * np.where(linalg.dot(axes[:, :, 0], normals) < 0, -1, 1)[:, None]
        closest = points + linalg.dot(centers - points, up)[:, None] * up
        return closest, up, linalg.norm(closest - centers) < 2 * np.sqrt(variances[:, 2].clip(0))

    def find_normals(self, points: Floats, normals: Floats) -> Floats:
        """A cloud is unoriented, so only a face perpendicular to it counts as inverted."""
        return self.project_points(points, normals)[1]


TargetSurface = MeshSurface | CloudSurface
