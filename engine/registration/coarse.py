"""ARAP registration of the samples of a batch of pairs, guided by the networks' affinity.

Correspondences that are snapped to vertices tear textures. A deformation is smooth, averages out
their noise, and exposes outliers by its strain.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..geometry.device_ops import (
    NeighborIndex,
    compute_quantile,
    dot,
    gather_rows,
    norm,
    transform_vectors,
)
from . import icp
from .arap import ArapGraph, OrientedPoints
from .constraints import PinConstraints, apply_pins
from .deformation import Deformation, compute_cofactors
from .local_step import fit_deformation

# A data weight of 1 equals the stiffness of one edge.
INITIAL_KERNEL_RADII, INITIAL_DATA_WEIGHT = (0.2, 0.13, 0.09, 0.06), 0.3
KERNEL_RANGE, DATA_WEIGHT = (0.12, 0.04), 1.5
AFFINITY_WEIGHT = 0.5
NORMAL_LOGIT_WEIGHT = 2.0
SINKHORN_ITERATIONS = 3
MAX_ROW_SCALING = 3.0  # for moving samples that nothing matches
LOCAL_SCALE_FLEXIBILITY = 0.5
# At full flexibility the features count for more, and the rest shape for less.
FLEXIBLE_DATA_GAIN, FLEXIBLE_AFFINITY_GAIN = 2.0, 0.7


@dataclass(frozen=True)
class CoarseRegistration:
    moving: ArapGraph
    fixed: OrientedPoints
    is_partial: bool
    """Whether the fixed shape is only a part of the moving one."""
    flexibility: Tensor
    """(b, 1, 1) from 0 for two poses of one shape to 1 for different proportions."""
    pins: PinConstraints | None = None

    def register(self, affinity: Tensor, iteration_count: int) -> Deformation:
        """`affinity` (b, moving, fixed) has the log-likelihoods of the samples' correspondence."""
        current, fixed = self._initialize(affinity), self.fixed
        values = torch.cat([fixed.points, torch.ones_like(fixed.areas)], dim=-1)
        index = NeighborIndex(fixed.points)
        weighted = (AFFINITY_WEIGHT + FLEXIBLE_AFFINITY_GAIN * self.flexibility) * affinity
        # Soft correspondences, annealed toward the deformed samples.
        for relative_radius in np.geomspace(*KERNEL_RANGE, iteration_count).tolist():
            radius = relative_radius * current.scale
            logits = add_proximity_logits(weighted, current, fixed, radius)
            supply = self._compute_supply(current)
            demand = fixed.areas / current.scale**2 if self.is_partial else fixed.areas
            kernel, rows, columns = self._balance_transport(logits, supply, demand)
            sums = rows * (kernel @ (columns * values))
            targets = _lift_to_surface(sums[..., :3] / (sums[..., 3:] + 1e-30), fixed, index)
            weights = (sums[..., 3:] / supply).clip(0, 1.5)
            weights *= icp.compute_cauchy_weights(norm(current.points - targets) / (1.5 * radius))
            points = self._solve(current, targets, DATA_WEIGHT * weights)
            current = fit_deformation(
                self.moving,
                points,
                weights.clip(0, 1),
                current.stretches,
                2,
                LOCAL_SCALE_FLEXIBILITY,
                self.flexibility,
            )
        return current

    def _initialize(self, affinity: Tensor) -> Deformation:
        """Iteratively reweighted least squares on each sample's best correspondence."""
        current = Deformation.from_rest(self.moving.rest)
        demand = self.fixed.areas * (0.6 if self.is_partial else 1)
        kernel, rows, columns = self._balance_transport(
            affinity.clone(), self.moving.rest.areas, demand
        )
        masses, best = kernel.mul_(columns.mT).max(dim=-1)
        masses, targets = rows * masses[..., None], gather_rows(self.fixed.points, best)
        priors = (masses / compute_quantile(masses, torch.ones_like(masses), 0.8)).clip(0, 1)
        priors = priors ** (1 - 0.6 * self.flexibility)
        current, data_weights = current._replace(transforms=0 * current.transforms), priors
        for index, radius in enumerate(INITIAL_KERNEL_RADII):
            points = self._solve(current, targets, data_weights)
            weights = priors * icp.compute_geman_mcclure_weights(norm(points - targets) / radius)
            flexibility = self.flexibility if index else None
            current = fit_deformation(
                self.moving, points, weights, current.stretches, 4, 0, flexibility
            )
            data_weights = INITIAL_DATA_WEIGHT * weights
        return current

    def _solve(self, current: Deformation, targets: Tensor, weights: Tensor) -> Tensor:
        weights = weights * (1 + FLEXIBLE_DATA_GAIN * self.flexibility)
        data_term = apply_pins(self.pins, current.transforms, targets, weights)
        return self.moving.solve(current.points, current.transforms, *data_term)

    def _compute_supply(self, current: Deformation) -> Tensor:
        """The moving areas after the change of proportions, with their original sum."""
        rest = self.moving.rest
        areas = rest.areas * norm(
            transform_vectors(compute_cofactors(current.stretches), rest.normals)
        )
        return areas / areas.sum(dim=1, keepdim=True)

    def _balance_transport(
        self, logits: Tensor, supply: Tensor, demand: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Unbalanced Sinkhorn, in place: the kernel, and the scalings of its rows and columns.

        Columns sum to `demand`, and rows tend to `supply`.
        """
        kernel = logits.sub_(logits.amax(dim=1, keepdim=True)).clamp_(min=-40).exp_()
        rows, limit = supply, 1 if self.is_partial else MAX_ROW_SCALING
        for _ in range(SINKHORN_ITERATIONS):
            sums = kernel @ (demand / (rows.mT @ kernel).mT)
            rows = supply * sums.reciprocal_().clamp_(max=limit)
        return kernel, rows, demand / (rows.mT @ kernel).mT


def add_proximity_logits(
    logits: Tensor,
    moving: Deformation | OrientedPoints,
    fixed: OrientedPoints,
    radius: Tensor | float,
) -> Tensor:
    """`logits` plus Gaussian log-likelihoods of the distances and normals."""
    x, y = moving.points / radius, fixed.points / radius
    row_biases = -dot(x, x) / 2 - NORMAL_LOGIT_WEIGHT
    rows = torch.cat(
        [x, NORMAL_LOGIT_WEIGHT * moving.normals, row_biases, torch.ones_like(row_biases)], dim=-1
    )
    columns = torch.cat([y, fixed.normals, torch.ones_like(fixed.areas), -dot(y, y) / 2], dim=-1)
    return torch.baddbmm(logits, rows, columns.mT)


def _lift_to_surface(points: Tensor, fixed: OrientedPoints, index: NeighborIndex) -> Tensor:
    """A weighted mean of surface points lies below a convex surface: project it to the nearest."""
    nearest = index.query(points)[1][..., 0]
    normals = gather_rows(fixed.normals, nearest)
    return points + normals * dot(gather_rows(fixed.points, nearest) - points, normals)
