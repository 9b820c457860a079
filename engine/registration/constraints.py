"""Pins as position constraints on an ARAP graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..geometry.device_ops import transform_vectors, upload
from ..geometry.linalg import REFLECT_X
from .arap import ArapGraph
from .deformable_shape import DeformableShape, Landmarks
from .deformation import Deformation

PIN_WEIGHT = 30.0
RESTORE_DAMPING = 0.15


class PinConstraints(NamedTuple):
    """Dense over the (b, n) vertices, with weight 0 at those without a pin."""

    weights: Tensor  # (b, n, 1)
    offsets: Tensor  # (b, n, 3), from the pin to its vertex, at rest
    positions: Tensor  # (b, n, 3), on the fixed shape

    @staticmethod
    def create(
        moving: DeformableShape,
        pins: tuple[Landmarks, Landmarks],
        is_fine: bool,
        reflected: Sequence[bool],
    ) -> "PinConstraints | None":
        """For the fine or the coarse graph, with a batch item for each flag in `reflected`."""
        (positions, vertices, samples), targets = pins[0], pins[1].positions
        if len(positions) == 0:
            return None
        rest, indices = (
            (moving.fine_patches, vertices) if is_fine else (moving.coarse_patches, samples)
        )
        values = np.zeros((len(reflected), len(rest.points), 7))
        values[:, indices, :4] = np.c_[
            np.full(len(indices), PIN_WEIGHT), rest.points[indices] - positions
        ]
        values[:, indices, 4:] = [targets * REFLECT_X if flag else targets for flag in reflected]
        return PinConstraints(*upload(values, moving.device).split([1, 3, 3], dim=-1))

    def compute_targets(self, transforms: Tensor) -> Tensor:
        return self.positions + transform_vectors(transforms, self.offsets)


def apply_pins(
    pins: PinConstraints | None, transforms: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The data term's `targets` and `weights`, overridden at the pinned vertices."""
    if pins is None:
        return targets, weights
    targets = torch.where(pins.weights > 0, pins.compute_targets(transforms), targets)
    return targets, torch.maximum(weights, pins.weights)


def restore_pins(deformation: Deformation, graph: ArapGraph, pins: PinConstraints) -> Deformation:
    """Move the pinned vertices back to their pins, and their neighborhoods with them."""
    offsets = pins.compute_targets(deformation.transforms) - deformation.points
    solve = graph.factorize(graph.edge_weights, (pins.weights + RESTORE_DAMPING)[..., None])
    return deformation._replace(points=deformation.points + solve(pins.weights * offsets))
