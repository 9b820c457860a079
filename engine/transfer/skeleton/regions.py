"""Local transforms between the aligned source and the target, from matched surface samples."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from ...core.arrays import Floats, Ints
from ...geometry import linalg
from .bones import orthonormalize_frames

MATCH_NOISE = 0.002  # the least error of a match, as a fraction of sqrt(area)
RING_WIDTH = 0.7  # of the distance from a joint to the surface
AFFINE_DAMPING = 0.15


class RegionFit(NamedTuple):
    """The similarity transform of one bone's region."""

    rotation: Floats
    scale: float
    radius: float
    """The region's half width on the source."""
    uncertainty: float
    """Of the rotation, in radians."""


class MatchedSamples:
    """k points of the target, with their matched `source_points` and the (k, b) weights there."""

    def __init__(
        self, source_points: Floats, points: Floats, areas: Floats, weights: csr_matrix, size: float
    ) -> None:
        self.source_points, self.points, self.size = source_points, points, size
        self.areas, self.weights = areas, weights.tocsc()

    def get_region(self, bone: int) -> tuple[Ints, Floats]:
        """The samples that `bone` has weight on, and those weights."""
        entries = slice(*self.weights.indptr[bone : bone + 2])
        return self.weights.indices[entries], self.weights.data[entries]

    def fit_region(self, bone: int, prior: RegionFit) -> RegionFit:
        """A small or badly matched region stays near `prior`."""
        indices, shares = self.get_region(bone)
        points, goals = self.source_points[indices], self.points[indices]
        weights = areas = self.areas[indices] * shares**2
        for _ in range(3):
            weights = weights / weights.sum()
            offsets, goal_offsets = points - weights @ points, goals - weights @ goals
            gram = offsets.T @ (weights[:, None] * offsets)
            covariance = goal_offsets.T @ (weights[:, None] * offsets)
            floor = (MATCH_NOISE * self.size) ** 2
            goal_variance = weights @ linalg.dot(goal_offsets, goal_offsets)
            scale = np.sqrt((goal_variance + floor * prior.scale**2) / (gram.trace() + floor))
            affine = covariance @ np.linalg.inv(gram + floor * np.eye(3))
            errors = linalg.norm(offsets @ affine.T - goal_offsets) ** 2
            variance = weights @ errors + floor
            weights = areas / (1 + errors / variance)
        rotation = orthonormalize_frames(covariance + 0.2 * variance * prior.rotation)
        radius = np.sqrt(2 * max(np.linalg.eigvalsh(gram)[1], floor))
        uncertainty = np.sqrt(variance / (goal_variance + floor))
        return RegionFit(rotation, float(np.clip(scale, 0.2, 5)), radius, uncertainty)

    def fit_joint(self, joint: Floats, bones: list[int], linear: Floats) -> Floats:
        """The image of `joint` under the affine map of the ring of surface around it.

        The ring is in the regions of `bones`, and the map is damped toward `linear`.
        """
        indices, shares = map(np.concatenate, zip(*map(self.get_region, bones), strict=True))
        points, goals = self.source_points[indices], self.points[indices]
        areas, distances = self.areas[indices] * shares, linalg.norm(points - joint)
        radius = np.sqrt(areas.sum()) * 0.25 * self.size
        for _ in range(3):
            kernel = areas * np.exp(-0.5 * (distances**2 - distances.min() ** 2) / radius**2)
            radius = RING_WIDTH * (kernel @ distances) / kernel.sum() + 1e-6 * self.size
        weights = kernel
        for _ in range(3):
            weights = weights / weights.sum()
            center, goal_center = weights @ points, weights @ goals
            offsets, goal_offsets = points - center, goals - goal_center
            gram = offsets.T @ (weights[:, None] * offsets)
            damping = AFFINE_DAMPING * gram.trace() + (MATCH_NOISE * self.size) ** 2
            covariance = goal_offsets.T @ (weights[:, None] * offsets) + damping * linear
            affine = covariance @ np.linalg.inv(gram + damping * np.eye(3))
            errors = linalg.norm(offsets @ affine.T - goal_offsets) ** 2
            weights = kernel / (1 + errors / (2 * weights @ errors + damping))
        return goal_center + affine @ (joint - center)
