"""Resamples shape keys around openings, through a map that takes rim to rim and side to side."""

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg
from ...geometry.closest_point import SurfaceLocator, interpolate_barycentric
from .diffusion import RegionDiffusion
from .openings import Opening, measure_gaps
from .pairing import FacePair
from .skin import KeyOffsets, Skin

# Lengths are relative to the opening's width.
INNER_RADIUS, OUTER_RADIUS = 1.3, 2.0
IGNORED_RADIUS, TRUSTED_RADIUS = (
    0.2,
    0.8,
)  # the distances from a rim between which the match fades in
MATCH_RADIUS, PROJECTION_RADIUS = 0.1, 0.15
MAX_POCKET_ERROR = 0.08
ITERATION_COUNT = 3
MAX_SMOOTHING, SMOOTHING_FACTOR = 0.1, 4  # the factor is on the distance to the closest point


def find_outer_skin(skin: Skin, openings: list[Opening], radius: float) -> Bools:
    """The skin within `radius` widths of an opening, without the pockets."""
    mask = np.zeros_like(skin.mask)
    for opening in openings:
        mask |= skin.find_points(opening.frame.center, radius * opening.frame.width)
    for opening in openings:
        mask[opening.pocket] = False
    return mask


def get_uncut_edges(face: FacePair) -> Ints:
    return face.target.edges[~np.any([pair.target.is_cut for pair in face.openings], axis=0)]


def resample_outer_skin(face: FacePair, source: KeyOffsets, result: KeyOffsets) -> None:
    context, pairs = face.context, face.openings
    region = np.flatnonzero(find_outer_skin(face.target, [p.target for p in pairs], OUTER_RADIUS))
    points = context.target.points[region]
    widths = np.array([pair.target.frame.width for pair in pairs])
    trees = (cKDTree(context.target.points[pair.target.rim]) for pair in pairs)
    distances = np.stack([tree.query(points, eps=0.1)[0] for tree in trees], axis=1) / widths
    weights = (distances + 0.05) ** -3
    weights /= weights.sum(axis=1, keepdims=True)
    width = weights @ widths
    initial = np.einsum("po,opc->pc", weights, [p.similarity.to_source(points) for p in pairs])

    # The map is `initial` plus a smooth correction, which is pinned on the rims.
    is_outer = find_outer_skin(face.source, [pair.source for pair in pairs], 2 * OUTER_RADIUS)
    ramp = (distances.min(axis=1) - IGNORED_RADIUS) / (TRUSTED_RADIUS - IGNORED_RADIUS)
    match_weights = ramp.clip(0, 1) ** 2 * context.reliability[region] / MATCH_RADIUS**2
    match_weights *= is_outer[face.matched_points[region]]
    total_weights = match_weights + PROJECTION_RADIUS**-2
    matched = context.mapped_points[region] - initial
    rims, rim_corrections = _compute_rim_corrections(face, region, initial)
    diffusion = RegionDiffusion(context.target, region, get_uncut_edges(face))
    radii = width / np.sqrt([match_weights + 1e-4, total_weights])
    radii[:, rims], matched[rims] = 0, rim_corrections
    correction, solve = diffusion.build_solver(radii[0])(matched), diffusion.build_solver(radii[1])

    separated, shifts = context.source.points.copy(), np.zeros_like(points)
    for pair in pairs:
        frame = pair.source.frame
        separated += pair.source.separation[:, None] * frame.axes[1]
        ratio = frame.width / pair.target.frame.width
        shifts += pair.target.separation[region, None] * ratio * frame.axes[1]
    triangles = context.source.triangles[is_outer[context.source.triangles].all(axis=1)]
    locator = SurfaceLocator(separated, triangles)
    for iteration in range(ITERATION_COUNT):
        queries = initial + correction + shifts
        found, barycentric = locator.locate(queries, candidates=6)
        if iteration < ITERATION_COUNT - 1:
            projected = interpolate_barycentric(
                context.source.points, triangles[found], barycentric
            )
            goal = projected - initial
            goal += (matched - goal) * (match_weights / total_weights)[:, None]
            goal[rims] = rim_corrections
            correction = solve(goal)

    corners, rows = np.unique(triangles[found], return_inverse=True)
    motion = source.get_rows(corners).reshape(len(corners), -1)
    motion = interpolate_barycentric(motion, rows.reshape(-1, 3), barycentric.astype(np.float32))
    linear = np.einsum("po,oij->pji", weights, [pair.similarity.linear for pair in pairs])
    motion = motion.reshape(len(region), -1, 3) @ linear.astype(np.float32)
    # Closest points jump where the two surfaces differ, as at a fold that only one of them has.
    projected = interpolate_barycentric(separated, triangles[found], barycentric)
    radii = np.minimum(SMOOTHING_FACTOR * linalg.norm(projected - queries), MAX_SMOOTHING * width)
    radii = diffusion.build_solver(MAX_SMOOTHING * width)(radii)
    radii[rims] = 0
    motion = diffusion.build_solver(radii)(motion)
    radii = np.min([linalg.norm(pair.target.frame.to_local(points)) for pair in pairs], axis=0)
    blend = np.clip((OUTER_RADIUS - radii) / (OUTER_RADIUS - INNER_RADIUS), 0, 1)[:, None, None]
    result.set_rows(region, blend * motion + (1 - blend) * result.get_rows(region))


def move_pockets(face: FacePair, source: KeyOffsets, result: KeyOffsets) -> None:
    """A pocket follows the source's if it has that shape, and otherwise the skin outside it."""
    surface = face.context.target
    outer = np.flatnonzero(find_outer_skin(face.target, [p.target for p in face.openings], 3))
    for pair in (pair for pair in face.openings if len(pair.target.pocket)):
        opening, width = pair.target, pair.target.frame.width
        if opening.is_pocket_visible:
            _span_pocket(face.target, opening, result)
            continue
        region = np.r_[opening.rim, opening.pocket]
        queries = _append_side(surface.points, opening, region, width)
        tree = cKDTree(_append_side(surface.points, opening, outer, width))
        distances, nearest = tree.query(queries, eps=0.1)
        motion = result.get_rows(outer[nearest])
        counterpart = np.r_[pair.source.rim, pair.source.pocket]
        mapped = pair.similarity.to_target(source.surface.points)
        tree = cKDTree(_append_side(mapped, pair.source, counterpart, width))
        errors, nearest = tree.query(queries, eps=0.1)
        if np.average(errors, weights=surface.areas[region]) < MAX_POCKET_ERROR * width:
            is_nearer = errors < distances
            rows = source.get_rows(counterpart[nearest[is_nearer]])
            motion[is_nearer], distances[is_nearer] = (
                rows @ pair.similarity.linear.T,
                errors[is_nearer],
            )
        solve = RegionDiffusion(surface, region, face.target.edges).build_solver(distances)
        result.set_rows(region, solve(motion))


def _span_pocket(skin: Skin, opening: Opening, result: KeyOffsets) -> None:
    """Interpolate the rim's motion. The pocket flattens as the rim closes, or it would protrude."""
    region = np.r_[opening.rim, opening.pocket]
    radii = np.where(np.arange(len(region)) < len(opening.rim), 0, np.inf)
    solve = RegionDiffusion(skin.surface, region, skin.edges).build_solver(radii)
    gap, changes = (
        np.subtract(*np.split(heights, 2)).mean(axis=0) for heights in measure_gaps(opening, result)
    )
    closures, points = np.clip(-changes / gap, 0, 1), skin.surface.points[region]
    flattening = (solve(points) - points)[:, None] * closures[:, None]
    motion = solve(result.get_rows(region)) + flattening
    result.set_rows(opening.pocket, motion[len(opening.rim) :])


def _append_side(points: Floats, opening: Opening, indices: Ints, width: float) -> Floats:
    """(p, 4) coordinates in which the two sides of `opening` are most of `width` apart."""
    sides = np.tanh(30 * opening.separation[indices] / opening.frame.width)
    return np.c_[points[indices], 0.3 * width * sides]


def _compute_rim_corrections(face: FacePair, region: Ints, initial: Floats) -> tuple[Ints, Floats]:
    """The rims' rows in `region`, and the vectors from `initial` to the source's rims."""
    rows, corrections = [], []
    for pair in face.openings:
        rows.append(np.searchsorted(region, pair.target.rim).clip(max=len(region) - 1))
        samples = pair.source.sampling @ face.context.source.points[pair.source.rim]
        samples -= pair.target.sampling @ initial[rows[-1]]
        corrections.append(pair.target.interpolate_samples(samples))
    return np.concatenate(rows), np.concatenate(corrections)
