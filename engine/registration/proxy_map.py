"""From a registration to a piecewise affine map between the two proxies."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.arrays import Floats
from ..geometry.device_ops import NeighborIndex, dot, gather_rows, norm, transform_vectors
from . import icp
from .arap import ArapGraph
from .deformation import Deformation, invert_matrices

CANDIDATE_COUNT = 6
DISCONTINUITY_DISTANCE = 0.05


class ProxyMap(NamedTuple):
    """Maps the neighborhood of each proxy vertex into the other proxy's coordinates."""

    images: Floats  # (n, 3)
    jacobians: Floats  # (n, 3, 3)
    confidence: Floats  # (n,)

    @staticmethod
    def from_rows(rows: Floats) -> "ProxyMap":
        """`rows` (n, 13) are the result of `compose_deformations`, and a confidence."""
        return ProxyMap(rows[:, :3], rows[:, 3:12].reshape(-1, 3, 3), rows[:, 12])


def compose_deformations(
    start: Deformation, end: Deformation, domain: ArapGraph, codomain: ArapGraph
) -> Tensor:
    """(b, n, 12) images and Jacobians of `start`, followed by the inverse of `end`.

    The two deform `domain` and `codomain` onto each other.
    """
    normal_weight = 0.015 * torch.maximum(start.scale, end.scale)
    # A part without a counterpart may drift across the other shape, and must not be matched to.
    penalties = 0.04 * end.scale * (1 - codomain.smooth(end.inlier_weights, 4)) ** 2
    index = NeighborIndex(torch.cat([end.points, normal_weight * end.normals, penalties], dim=-1))
    queries = [start.points, normal_weight * start.normals, torch.zeros_like(start.inlier_weights)]
    distances, neighbors = index.query(torch.cat(queries, dim=-1), CANDIDATE_COUNT)
    inverses, points, normals, rest = (
        gather_rows(values, neighbors)
        for values in (
            invert_matrices(end.transforms),
            end.points,
            end.normals,
            codomain.rest.points,
        )
    )
    offsets = start.points[:, :, None] - points
    offsets -= normals * dot(offsets, normals)
    offsets *= (2 * normal_weight[..., None] / (norm(offsets) + 1e-12)).clip(max=1)
    candidates = rest + transform_vectors(inverses, offsets)

    # Where two limbs touch, the nearest candidate may be on the wrong one: prefer a smooth map.
    images, weights = candidates[:, :, 0], (distances + 0.3 * normal_weight)[..., None] ** -3
    for _ in range(2):
        deviations = norm(candidates - domain.smooth(images, 2)[:, :, None])
        best = (weights / (deviations + 0.05) ** 2).argmax(dim=2, keepdim=True)
        images = candidates.take_along_dim(best, dim=2)[:, :, 0]
    weights = weights * compute_continuity_weights(norm(candidates - images[:, :, None]))
    weights = weights / weights.sum(dim=2, keepdim=True)
    jacobians = (weights[..., None] * inverses).sum(dim=2) @ start.transforms
    return torch.cat([(weights * candidates).sum(dim=2), jacobians.flatten(2)], dim=-1)


def compute_continuity_weights(distances: icp.Array) -> icp.Array:
    """Near 0 for images that are `distances` apart because the map is discontinuous there."""
    return 1 / (1 + (distances / DISCONTINUITY_DISTANCE) ** 6)
