"""The result of a registration, and its residuals."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..geometry.device_ops import NeighborIndex, gather_rows, transform_vectors
from .arap import ArapGraph, OrientedPoints

NORMAL_WEIGHT = 0.03


class Deformation(NamedTuple):
    """A batch of moving shapes, in the coordinates of the fixed shapes' proxies."""

    points: Tensor  # (b, n, 3)
    normals: Tensor  # (b, n, 3)
    transforms: Tensor  # (b, n, 3, 3), the local rotation times the local stretch and scale
    stretches: Tensor  # (b, n, 3, 3), the change of proportions, in the rest frame
    inlier_weights: Tensor  # (b, n, 1), near 1 where the fixed shape has a counterpart
    scale: Tensor  # (b, 1, 1)

    @staticmethod
    def from_rest(rest: OrientedPoints) -> "Deformation":
        identity = torch.eye(3, device=rest.points.device).expand(*rest.points.shape, 3)
        ones = torch.ones_like(rest.areas)
        return Deformation(rest.points, rest.normals, identity, identity, ones, ones[:, :1])

    def select(self, index: int) -> "Deformation":
        return Deformation(*(tensor[index : index + 1] for tensor in self))

    def upsample(self, fine: OrientedPoints, vertex_to_sample: Tensor) -> "Deformation":
        """Extend a deformation of the samples, which are the first points of `fine`, to all."""
        points, _, transforms, stretches, weights = (
            gather_rows(tensor, vertex_to_sample) for tensor in self[:-1]
        )
        offsets = fine.points - gather_rows(fine.points, vertex_to_sample)
        points = points + transform_vectors(transforms, offsets)
        normals = transform_normals(transforms, fine.normals)
        return Deformation(points, normals, transforms, stretches, weights, self.scale)

    def measure_coverage(self, fixed: OrientedPoints) -> tuple[Tensor, Tensor]:
        """(b, m, 1) each fixed point's distance to the nearest moving point, and that index."""
        return NeighborIndex(self._embed(self)).query(self._embed(fixed))

    def compute_residuals(self, moving: ArapGraph, fixed: OrientedPoints) -> "Residuals":
        moving_distances = NeighborIndex(self._embed(fixed)).query(self._embed(self))[0]
        fixed_distances, nearest = self.measure_coverage(fixed)
        # Against the smooth stretch, so that local scaling counts as strain.
        volumes = [_compute_volumes(matrices) for matrices in (self.transforms, self.stretches)]
        factors = self.scale * (volumes[1] / volumes[0]).abs() ** (1 / 3)
        strain = moving.compute_strain(self.points, factors[..., None] * self.transforms)
        return Residuals(strain, moving_distances, fixed_distances, nearest[..., 0])

    def _embed(self, surface: "Deformation | OrientedPoints") -> Tensor:
        return torch.cat([surface.points / self.scale, NORMAL_WEIGHT * surface.normals], dim=-1)


class Residuals(NamedTuple):
    """Distances to the other shape include the normals, and are in the moving shape's units."""

    strain: Tensor  # (b, n, 1), per moving vertex
    moving_distances: Tensor  # (b, n, 1)
    fixed_distances: Tensor  # (b, m, 1)
    fixed_to_moving: Tensor  # (b, m)


def compute_cofactors(matrices: Tensor) -> Tensor:
    return torch.linalg.cross(matrices.roll(-1, -2), matrices.roll(1, -2))


def invert_matrices(matrices: Tensor) -> Tensor:
    """Inverses of (..., 3, 3) matrices, without a solver call."""
    cofactors = compute_cofactors(matrices)
    return cofactors.mT / (cofactors * matrices)[..., :1, :].sum(dim=-1, keepdim=True)


def transform_normals(transforms: Tensor, normals: Tensor) -> Tensor:
    return normalize(transform_vectors(compute_cofactors(transforms), normals), dim=-1)


def _compute_volumes(matrices: Tensor) -> Tensor:
    first, second, third = matrices.unbind(dim=-2)
    return (first * torch.linalg.cross(second, third)).sum(dim=-1, keepdim=True)
