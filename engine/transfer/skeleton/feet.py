"""Foot contacts, and the inverse kinematics that keeps them."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial.transform import Rotation

from ...core.arrays import Bools, Floats
from ...geometry import linalg
from .bones import Skeleton

DIRECTIONS = np.array(list(product((-2, -1, 0, 1, 2), repeat=3)), float)
FOOT_HEIGHT = 0.08  # of the character's height
SOLE_THICKNESS = 0.25  # of the foot's height
IK_STEP_COUNT = 6
IK_DAMPING, IK_TOLERANCE = 0.03, 0.001  # of the chain's length


@dataclass(frozen=True, eq=False)
class Foot:
    """Vertices on the convex hull of a foot."""

    apply_poses: Callable[[Floats], Floats]
    is_sole: Bools
    up: Floats

    def locate_sole(self, poses: Floats) -> tuple[Floats, Floats]:
        """(f, 3) the center of the sole, and (f,) the lowest coordinate along `up`."""
        points = self.apply_poses(poses)
        return points[:, self.is_sole].mean(axis=1), (points @ self.up).min(axis=1)


def find_foot(
    skeleton: Skeleton,
    vertices: Floats,
    weights: csr_matrix,
    bones: Bools,
    pose: Floats,
    up: Floats,
) -> Foot | None:
    """The lowest part, in `pose`, of what `bones` (b,) deform; None if they deform nothing."""
    indices = np.flatnonzero(weights @ bones.astype(float) > 0.5)
    if len(indices) == 0:
        return None
    points = skeleton.skin_vertices(vertices[indices], weights[indices], pose[None])[0]
    is_low = points @ up <= (points @ up).min() + FOOT_HEIGHT * np.ptp(vertices @ up)
    indices, points = indices[is_low], points[is_low]
    hull = np.unique((points @ np.r_[DIRECTIONS, [-up]].T).argmax(axis=0))
    heights = points[hull] @ up
    is_sole = heights <= heights.min() + SOLE_THICKNESS * np.ptp(heights)
    return Foot(
        skeleton.build_skinning(vertices[indices[hull]], weights[indices[hull]]), is_sole, up
    )


def find_ground(feet: list[Foot], pose: Floats, is_posed: bool = False) -> float:
    """The lowest coordinate of `feet`. If `is_posed`, the lower median: some may be tilted."""
    heights = [float(foot.locate_sole(pose[None])[1][0]) for foot in feet]
    return statistics.median_low(heights) if is_posed else min(heights)


def compute_contact_offsets(drifts: Floats, is_planted: Bools, is_cyclic: bool) -> Floats:
    """(f, 3) offsets that make `drifts` constant during each contact."""
    labels = np.cumsum(np.diff(is_planted.astype(int), prepend=0) > 0)
    if is_cyclic and is_planted[0] and is_planted[-1]:
        labels[labels == labels[-1]] = labels[0]
    means = linalg.segment_mean(labels, drifts, is_planted.astype(float), labels.max() + 1)
    return means[labels] - drifts


def interpolate_offsets(offsets: Floats, is_planted: Bools, is_cyclic: bool) -> Floats:
    """(f, 3) `offsets` in the planted frames, interpolated over the others."""
    frames, planted = np.arange(len(offsets)), np.flatnonzero(is_planted)
    if len(planted) == 0:
        return np.zeros_like(offsets)
    period = len(frames) - 1 if is_cyclic else None
    return np.stack([np.interp(frames, planted, x[planted], period=period) for x in offsets.T], 1)


def solve_chain(joints: Floats, goals: Floats, mobilities: Floats) -> tuple[Floats, Floats]:
    """Damped least squares IK of `joints` (f, k + 1, 3), whose last point is the end effector.

    Returns each segment's rotation (f, k, 3, 3), and the remaining offsets to `goals` (f, 3).
    """
    segments = np.diff(joints, axis=1)
    length = linalg.norm(segments).sum(axis=1)[:, None]
    rotations = np.zeros((*segments.shape, 3)) + np.eye(3)
    for step in range(IK_STEP_COUNT + 1):
        rotated = linalg.transform_vectors(rotations, segments)
        lever_arms = np.cumsum(rotated[:, ::-1], axis=1)[:, ::-1]
        errors = goals - joints[:, 0] - lever_arms[:, 0]
        if step == IK_STEP_COUNT or (linalg.norm(errors) < IK_TOLERANCE * length[:, 0]).all():
            break
        weighted = lever_arms * mobilities[:, None]
        gram = weighted.transpose(0, 2, 1) @ lever_arms
        # The damping grows with the error, so an unreachable goal does not cause oscillation.
        damping = (
            (IK_DAMPING * length[:, 0]) ** 2 + 0.5 * length[:, 0] * linalg.norm(errors) + 1e-30
        )
        diagonal = np.einsum("fii->f", gram) + damping * mobilities.mean()
        forces = np.linalg.solve(diagonal[:, None, None] * np.eye(3) - gram, errors[..., None])
        turns = np.cumsum(np.cross(weighted, forces.transpose(0, 2, 1)), axis=1)
        increments = Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix()
        rotations = increments.reshape(rotations.shape) @ rotations
    return rotations, errors
