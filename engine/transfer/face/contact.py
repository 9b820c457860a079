"""Preserves contact: rims close as far as the source's do, and lids stay outside the eyeballs."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import cKDTree

from ...core.arrays import Floats, Ints
from ...geometry import linalg
from .correspondence import find_outer_skin, get_uncut_edges
from .diffusion import RegionDiffusion
from .openings import MAX_CLOSED_GAP
from .pairing import FacePair, OpeningPair
from .skin import Ball, KeyOffsets

FULL_CLOSURE = 0.7, 0.85  # the fractions of a gap between which a key comes to close all of it
# Lengths are relative to the opening's width.
MIN_GAP = 0.06  # the closure of a narrower gap is noise
CORRECTION_RADIUS, BORDER_RADIUS, REGION_RADIUS = 0.5, 0.9, 1.3
LID_RADIUS, LID_CLEARANCE = 1.6, 0.04  # relative to the ball's radius


def restore_closure(
    face: FacePair, pair: OpeningPair, source: KeyOffsets, result: KeyOffsets
) -> None:
    """A key that closes a fraction of the source's gap closes that fraction of the target's."""
    surface, opening, linear = face.context.target, pair.target, pair.similarity.linear
    is_outer = find_outer_skin(face.target, [other.target for other in face.openings], np.inf)
    is_near = face.target.find_points(opening.frame.center, REGION_RADIUS * opening.frame.width)
    region = np.r_[opening.rim, np.setdiff1d(np.flatnonzero(is_outer & is_near), opening.rim)]
    motion, rim = result.get_rows(region), slice(len(opening.rim))
    local_points = opening.frame.to_local(surface.points[region])

    sampling, source_points = pair.source.sampling, pair.source.rim
    if face.is_exact:
        sampling, source_points = opening.sampling, face.matched_points[opening.rim]
    source_rim = sampling @ source.surface.points[source_points] @ linear.T
    source_motion = np.tensordot(sampling, source.get_rows(source_points), 1) @ linear.T
    target_rim = opening.sampling @ surface.points[opening.rim]
    source_gap, source_change, target_gap = (
        values - values[::-1] for values in (source_rim, source_motion, target_rim)
    )
    target_gap *= not opening.is_cut.any()  # the row of faces along a cut is not a gap
    up = np.repeat([-1, 1], len(source_rim) // 2)[:, None] * opening.frame.axes[1]
    heights = gaussian_filter1d(linalg.dot(source_gap, up), 3, mode="wrap")
    closing = gaussian_filter1d(-linalg.dot(source_change, up[:, None]), 3, axis=0, mode="wrap")
    closure = np.clip(closing / np.maximum(heights, MIN_GAP * opening.frame.width)[:, None], 0, 1)
    mean_closure = np.average(closure, axis=0, weights=np.abs(heights) + 1e-12)
    residual = source_change + closure[..., None] * source_gap[:, None]  # such as an overlap
    if not face.is_exact and heights.max() > MAX_CLOSED_GAP * opening.frame.width:
        # Over a narrower gap the whole lid moves less. Stopping only its rim would wrinkle it.
        reduction = np.clip(1 - linalg.dot(target_gap, up).sum() / heights.sum(), 0, 1)
        motion = _reduce_local_motion(local_points, motion, reduction * mean_closure)
        residual *= 1 - reduction * mean_closure[:, None]
    target_motion = np.tensordot(opening.sampling, motion[rim], 1)
    target_change = target_motion - target_motion[::-1]
    error = residual - closure[..., None] * target_gap[:, None] - target_change
    if not face.is_exact:  # a sliver that the source leaves open would grow with the error of a rim
        is_closed = np.interp(mean_closure, FULL_CLOSURE, (0, 1))
        remaining = linalg.dot(target_gap[:, None] + target_change + error, up[:, None])
        error -= (is_closed * np.maximum(remaining, 0))[..., None] * up[:, None]
    magnitudes = linalg.norm(source_motion) + 1e-9
    corrections = opening.interpolate_samples(
        error * (magnitudes / (magnitudes + magnitudes[::-1]))[..., None]
    )

    values = np.zeros((*motion.shape[:2], 4), np.float32)
    values[rim, :, :3], values[rim, :, 3] = corrections, linalg.norm(motion[rim])
    radii = np.full(len(region), CORRECTION_RADIUS * opening.frame.width)
    radii[rim] = 0
    values = RegionDiffusion(surface, region, get_uncut_edges(face)).build_solver(radii)(values)
    # The correction fades with the key's own motion, so skin that the key leaves alone stays still.
    factors = np.minimum(linalg.norm(motion) / (values[..., 3] + 1e-12), 1)
    factors *= np.clip(3 * (REGION_RADIUS - linalg.norm(local_points)), 0, 1)[:, None]
    result.set_rows(region, motion + factors[..., None] * values[..., :3])


def _reduce_local_motion(local_points: Floats, motion: Floats, fractions: Floats) -> Floats:
    """Remove `fractions` (k,) of `motion` (p, k, 3), relative to the affine motion around it."""
    distances = linalg.norm(local_points)
    design, is_border = np.c_[local_points[:, :2], np.ones(len(motion))], distances > BORDER_RADIUS
    affine = np.tensordot(np.linalg.pinv(design[is_border]), motion[is_border], 1)
    relative = motion - np.tensordot(design, affine, 1)
    factors = np.outer(np.interp(distances, (BORDER_RADIUS, REGION_RADIUS), (1, 0)), fractions)
    factors *= np.minimum(linalg.norm(motion) / (linalg.norm(relative) + 1e-12), 1)
    return motion - factors[..., None] * relative


def keep_lids_outside(face: FacePair, ball: Ball, source: KeyOffsets, result: KeyOffsets) -> None:
    """Outer skin near `ball` keeps its clearance from it, up to `LID_CLEARANCE`."""
    openings = [pair.target for pair in face.openings]
    is_near = face.target.find_points(ball.center, LID_RADIUS * ball.radius)
    region = np.flatnonzero(is_near & find_outer_skin(face.target, openings, REGION_RADIUS))
    depths, directions = _measure_penetration(ball, region, result)
    for other in face.source.balls if face.is_exact else ():
        if face.matched_points[ball.indices[0]] in other.indices:  # its own penetration is intended
            depths -= _measure_penetration(other, face.matched_points[region], source)[0]
    pushes = ball.radius * np.maximum(depths, 0)[..., None] * directions
    result.set_rows(region, result.get_rows(region) + pushes)


def _measure_penetration(ball: Ball, indices: Ints, offsets: KeyOffsets) -> tuple[Floats, Floats]:
    """(p, k) the clearance that each key takes from `indices`, in radii, and its direction."""
    points = offsets.surface.points
    radial_vectors = points[ball.indices] - ball.center
    tree, lengths = cKDTree(linalg.normalize(radial_vectors)), linalg.norm(radial_vectors)

    def compute_clearance(vectors: Floats) -> Floats:
        distances, nearest = tree.query(linalg.normalize(vectors), 3)
        weights = (distances + 1e-6) ** -2
        return linalg.norm(vectors) - linalg.dot(lengths[nearest], weights) / weights.sum(axis=-1)

    rest = points[indices] - ball.center
    motion = offsets.get_rows(indices) - offsets.get_rows(ball.indices).mean(axis=0)
    required = np.minimum(compute_clearance(rest), LID_CLEARANCE * ball.radius)
    moved, magnitudes = (
        rest[:, None] + motion,
        linalg.norm(motion) * offsets.get_rows(indices).any(axis=2),
    )
    point, key = np.nonzero(magnitudes > 0.01 * ball.radius)
    depths = np.zeros(magnitudes.shape)
    depths[point, key] = required[point] - compute_clearance(moved[point, key])
    return depths.clip(0, magnitudes) / ball.radius, linalg.normalize(moved)
