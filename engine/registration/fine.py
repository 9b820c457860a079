"""Non-rigid ICP of all proxy vertices, regularized toward the coarse registration."""

import numpy as np
import torch
from torch import Tensor

from ..geometry.device_ops import NeighborIndex, norm
from . import icp
from .arap import OrientedPoints
from .constraints import PinConstraints, apply_pins
from .deformable_shape import DeformableShape
from .deformation import Deformation
from .local_step import fit_deformation

WEIGHT_RANGE = (1.0, 0.1), (5.0, 0.02)  # (surface, coarse deformation): first, then last
POINT_TO_POINT_WEIGHT = 0.05  # relative to point-to-plane, so that the surfaces can slide
SEARCH_NORMAL_WEIGHT = 0.02
SCALE_FLEXIBILITY = 0.7


def register_fine(
    coarse: Deformation,
    shapes: tuple[DeformableShape, DeformableShape],
    is_partial: bool,
    pins: PinConstraints | None,
    iteration_count: int,
) -> Deformation:
    """`shapes` are the moving and the fixed one, and `coarse` is a batch of one."""
    moving, fixed = shapes
    model = _FineModel(
        coarse.upsample(moving.fine.rest, moving.vertex_to_sample), shapes, is_partial, pins
    )
    search = _build_symmetric_search(fixed.fine.rest, SEARCH_NORMAL_WEIGHT * coarse.scale)
    icp.run_icp(model, search, np.geomspace(*WEIGHT_RANGE, iteration_count).tolist())
    return model.current


def _build_symmetric_search(
    fixed: OrientedPoints, normal_weight: Tensor
) -> icp.CorrespondenceSearch:
    """A row per moving point, then one per fixed point."""
    fixed_keys = torch.cat([fixed.points, normal_weight * fixed.normals], dim=-1)
    fixed_index = NeighborIndex(fixed_keys)

    def search(points: Tensor, normals: Tensor) -> icp.Correspondences:
        keys = torch.cat([points, normal_weight[0] * normals], dim=-1)[None]
        own, fixed_own = (torch.arange(x.shape[1], device=keys.device) for x in (keys, fixed_keys))
        rows = torch.cat([own, NeighborIndex(keys).query(fixed_keys)[1].flatten()])
        columns = torch.cat([fixed_index.query(keys)[1].flatten(), fixed_own])
        offsets = fixed.points[0, columns] - points[rows]
        return icp.Correspondences(rows, columns, offsets, fixed.normals[0, columns])

    return search


class _FineModel:
    """ARAP for `run_icp`. A stage is the weight of the surface and that of the `prior`."""

    def __init__(
        self,
        prior: Deformation,
        shapes: tuple[DeformableShape, DeformableShape],
        is_partial: bool,
        pins: PinConstraints | None,
    ) -> None:
        self.prior, self.current, (self.moving, self.fixed) = prior, prior, shapes
        self.is_partial, self.pins = is_partial, pins

    def get_oriented_points(self, _: list[float]) -> tuple[Tensor, Tensor]:
        return self.current.points[0], self.current.normals[0]

    def get_kernel_radius(self, _: list[float]) -> Tensor:
        return 0.03 * self.current.scale[0, 0]

    def solve(self, found: icp.Correspondences, weights: Tensor, stage: list[float]) -> None:
        moving, fixed, prior, current = self.moving, self.fixed, self.prior, self.current
        inliers, count = prior.inlier_weights, prior.points.shape[1]
        # A point beyond a boundary has no counterpart, and must not be attracted to the boundary.
        forward = fixed.is_interior[0, found.fixed_indices[:count]] * (
            inliers[0] if self.is_partial else 1.0
        )
        backward_rows = found.moving_indices[count:]
        fixed_areas = fixed.fine.rest.areas / (prior.scale**2 if self.is_partial else 1)
        ratios = (fixed_areas[0] / moving.fine.rest.areas[0, backward_rows]).clip(0, 1.5)
        weights = (
            stage[0]
            * weights[:, None]
            * torch.cat([forward, moving.is_interior[0, backward_rows] * ratios])
        )
        steps = found.offsets - (1 - POINT_TO_POINT_WEIGHT) * found.tangential_offsets
        terms = torch.cat([weights * steps, weights], dim=-1)
        sums = terms[:count].scatter_add(0, backward_rows[:, None].expand(-1, 4), terms[count:])
        drift = prior.points - current.points
        prior_weights = (
            stage[1] * inliers * icp.compute_cauchy_weights(norm(drift) / (0.04 * current.scale))
        )
        totals = sums[:, 3:] + prior_weights
        targets = current.points + (sums[:, :3] + prior_weights * drift) / (totals + 1e-12)
        data_term = apply_pins(self.pins, current.transforms, targets, totals)
        points = moving.fine.solve(current.points, current.transforms, *data_term)
        self.current = fit_deformation(
            moving.fine, points, inliers, prior.stretches, 1, SCALE_FLEXIBILITY
        )
