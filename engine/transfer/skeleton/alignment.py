"""The similarity transform that places the source where the target stands."""

import numpy as np

from ...core.arrays import Floats
from ...geometry import linalg
from .bones import compose_matrices, compute_swings, orthonormalize_frames
from .symmetry import Plane, SymmetryDetector

MAX_TILT, MAX_YAW = np.radians(30), np.radians(8)


def fit_similarity(
    points: Floats, goals: Floats, areas: Floats, reflection: Floats
) -> tuple[Floats, float, float]:
    """Robust Procrustes analysis: the orthogonal matrix, the scale and the relative residual."""
    weights = areas / areas.sum()
    for _ in range(6):
        offsets, goal_offsets = points - weights @ points, goals - weights @ goals
        covariance = goal_offsets.T @ (weights[:, None] * offsets * reflection)
        linear = orthonormalize_frames(covariance) * reflection
        spread = weights @ linalg.norm(goal_offsets)
        scale = spread / (weights @ linalg.norm(offsets))
        residuals = linalg.norm(scale * offsets @ linear.T - goal_offsets) / spread
        weights = areas / (1 + (residuals / 0.15) ** 2)
        weights /= weights.sum()
    return linear, float(scale), float(areas @ residuals / areas.sum())


def level_alignment(
    linear: Floats, residual: float, up: Floats, plane: Plane | None, detector: SymmetryDetector
) -> tuple[Floats, Plane | None]:
    """Correct `linear` by the target's symmetry plane, which is also returned, and the axes.

    Different builds and poses align best at a tilt, although both characters are upright.
    """
    target_plane = detector.find_plane((linear @ plane.normal)[None]) if plane else None
    if plane and target_plane:
        linear = compute_swings(linear @ plane.normal, target_plane.normal) @ linear
    # Without a symmetry plane, an axis may be near by coincidence.
    tolerance = (3 if target_plane else 1) * residual + 1e-3
    axis = _find_nearest_axis(linear @ up, min(MAX_TILT, tolerance))
    if axis is not None and not (target_plane and abs(axis @ target_plane.normal) > 0.02):
        linear = compute_swings(linear @ up, axis) @ linear
        side = linear @ linalg.compute_tangent_frames(up[None])[0, 0]
        axis = _find_nearest_axis(side, min(MAX_YAW, tolerance))
        if axis is not None and not target_plane:
            linear = compute_swings(side, axis) @ linear
    return linear, target_plane


def create_alignment(linear: Floats, point: Floats, goal: Floats) -> Floats:
    """(4, 4) the affine map with the `linear` part that takes `point` to `goal`."""
    return compose_matrices(linear, goal - linear @ point)


def _find_nearest_axis(direction: Floats, max_angle: float) -> Floats | None:
    index = np.abs(direction).argmax()
    is_near = abs(direction[index]) > np.cos(max_angle)
    return np.eye(3)[index] * np.sign(direction[index]) if is_near else None
