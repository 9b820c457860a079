"""Non-rigid ICP: search for correspondences, weight them robustly, solve, and repeat."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Floats
from ..geometry.closest_point import SurfaceLocator, interpolate_barycentric

Array: TypeAlias = Any
"""A numpy array in the transfers, which run without torch, or a tensor in matching."""
Stage = TypeVar("Stage", contravariant=True)


class Correspondences(NamedTuple):
    """One row per pair of a moving point and a location on the fixed surface."""

    moving_indices: Array
    fixed_indices: Array  # of a point or a triangle, depending on the search
    offsets: Array  # (c, 3), from the moving point to the fixed location
    normals: Array  # (c, 3), at the fixed location

    @property
    def plane_distances(self) -> Array:
        """(c,) signed point-to-plane distances."""
        return (self.offsets * self.normals).sum(-1)

    @property
    def tangential_offsets(self) -> Array:
        return self.offsets - self.plane_distances[:, None] * self.normals


CorrespondenceSearch: TypeAlias = Callable[[Array, Array], Correspondences]
"""Takes the moving points (n, 3) and their normals (n, 3)."""


class DeformationModel(Protocol[Stage]):
    """The unknowns of a registration. `stage` holds one iteration's parameters, of any type."""

    def get_oriented_points(self, stage: Stage, /) -> tuple[Array, Array]:
        """The moving points (n, 3) and their normals (n, 3) under the current deformation."""

    def get_kernel_radius(self, stage: Stage, /) -> Array:
        """The distance beyond which a correspondence counts as an outlier."""

    def solve(self, correspondences: Correspondences, weights: Array, stage: Stage, /) -> None:
        """Update the deformation. `weights` (c,) run from 0 to 1 and may be overwritten."""


def compute_quartic_weights(residuals: Array) -> Array:
    """Robust weights for residuals in units of the kernel radius: flat inside it, then steep."""
    return 1 / (1 + residuals**4)


def compute_cauchy_weights(residuals: Array) -> Array:
    return 1 / (1 + residuals**2)


def compute_geman_mcclure_weights(residuals: Array) -> Array:
    return 1 / (1 + residuals**2) ** 2


def run_icp(
    model: DeformationModel[Stage],
    search: CorrespondenceSearch,
    schedule: Iterable[Stage],
    kernel: Callable[[Floats], Floats] = compute_quartic_weights,
) -> None:
    """Deform `model` in place, with one iteration per stage of `schedule`."""
    for stage in schedule:
        points, normals = model.get_oriented_points(stage)
        found = search(points, normals)
        weights = (normals[found.moving_indices] * found.normals).sum(-1).clip(0)
        weights *= kernel((found.offsets**2).sum(-1) ** 0.5 / model.get_kernel_radius(stage))
        model.solve(found, weights, stage)


def build_symmetric_search(
    fixed_points: Floats, fixed_normals: Floats | None, normal_weight: float, eps: float = 0.0
) -> CorrespondenceSearch:
    """Nearest neighbors in both directions: a row per moving point, then one per fixed point.

    Normals times `normal_weight` count as coordinates. Without `fixed_normals`, as for an
    unoriented point cloud, the moving normals define the planes. `eps` is that of `cKDTree.query`.
    """

    def embed(points: Floats, normals: Floats | None) -> Floats:
        if normals is None or fixed_normals is None:
            return points
        return np.c_[points, normal_weight * normals]

    fixed_tree = cKDTree(fixed_keys := embed(fixed_points, fixed_normals))

    def search(points: Floats, normals: Floats) -> Correspondences:
        keys = embed(points, normals)
        moving = np.r_[np.arange(len(keys)), cKDTree(keys).query(fixed_keys, eps=eps)[1]]
        fixed = np.r_[fixed_tree.query(keys, eps=eps)[1], np.arange(len(fixed_keys))]
        plane_normals = normals[moving] if fixed_normals is None else fixed_normals[fixed]
        return Correspondences(moving, fixed, fixed_points[fixed] - points[moving], plane_normals)

    return search


def build_surface_search(locator: SurfaceLocator) -> CorrespondenceSearch:
    """The closest point on a triangle mesh: a row per moving point."""

    def search(points: Floats, normals: Floats) -> Correspondences:
        triangles, barycentric = locator.locate(points, normals)
        closest = interpolate_barycentric(locator.points, locator.triangles[triangles], barycentric)
        indices = np.arange(len(points))
        return Correspondences(indices, triangles, closest - points, locator.normals[triangles])

    return search
