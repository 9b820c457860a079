"""Moves the shells of a face: eyeballs, teeth and tongue inside, lashes and hair outside."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg
from ...geometry.closest_point import SurfaceLocator, interpolate_barycentric
from .correspondence import find_outer_skin
from .diffusion import RegionDiffusion
from .openings import Opening
from .pairing import FacePair, OpeningPair, fit_similarity
from .skin import Ball, KeyOffsets, Skin

MAX_BALL_COUNT, MAX_INTERIOR_COUNT = 16, 300
SAMPLE_COUNT, SEED_COUNT = 128, 8
MIN_INTERIOR_FRACTION = 0.7
# Lengths are relative to the opening's width.
MAX_SHELL_DISTANCE, MAX_SHELL_RADIUS, SKIN_RADIUS = 1.6, 1.5, 3.0
MAX_COUNTERPART_DISTANCE, JAW_SMOOTHING = 0.12, 0.25
RIGID_TOLERANCE, ROOT_DISTANCE, LIP_RADIUS, SHELL_SMOOTHING = 0.01, 0.02, 0.4, 0.1


@dataclass(frozen=True, eq=False)
class RigidMotion:
    """For each of k keys, a rotation (k, 3, 3) about `center`, then a translation (k, 3)."""

    center: Floats
    rotations: Floats
    translations: Floats

    def compute_offsets(self, points: Floats) -> Floats:
        """(p, k, 3)"""
        turns = np.tensordot(points - self.center, self.rotations - np.eye(3), (1, 2))
        return turns + self.translations


def fit_rigid_motion(points: Floats, offsets: Floats) -> RigidMotion:
    """Procrustes on `points` (p, 3) with `offsets` (p, k, 3). A key that moves none is exact."""
    center, translations = points.mean(axis=0), offsets.mean(axis=0)
    rest = points - center
    covariances = np.einsum("pki,pj->kij", rest[:, None] + offsets - translations, rest)
    covariances += (1e-6 * np.sum(rest**2) + 1e-14) * np.eye(3)
    left, _, right = np.linalg.svd(covariances)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    is_moving = offsets.any(axis=(0, 2))[:, None, None]
    return RigidMotion(center, np.where(is_moving, left @ right, np.eye(3)), translations)


def move_balls(face: FacePair, source: KeyOffsets, result: KeyOffsets) -> tuple[list[Ball], Bools]:
    """Turn each eyeball about its own center. Returns the eyeballs, and the points that moved."""
    surface, eyeballs = face.context.target, []
    is_moved = np.zeros(len(surface.points), bool)
    centers, spreads = _measure_components(face.target)
    for ball in face.target.balls[:MAX_BALL_COUNT]:
        around = face.target.find_points(ball.center, 5 * ball.radius)
        around &= face.source.mask[face.matched_points]
        similarity = fit_similarity(face.context, around * surface.areas * face.context.reliability)
        if is_moved[ball.indices[0]] or not similarity:
            continue
        # A cornea, an iris or a pupil is concentric with the ball, or small and on it.
        distances = linalg.norm(centers - ball.center) / ball.radius
        is_part = ((distances < 1.15) & (spreads < 0.45 * ball.radius)) | (distances < 0.3)
        is_part &= spreads < 1.3 * ball.radius
        is_part[surface.component_labels[ball.indices[0]]], is_part[face.target.label] = True, False
        indices = np.flatnonzero(is_part[surface.component_labels])
        center, radius = similarity.to_source(ball.center), ball.radius / similarity.scale
        nearby = [b for b in face.source.balls if linalg.norm(b.center - center) < 1.2 * radius]
        nearby = [other for other in nearby if 1 / 3 < other.radius / radius < 3]
        is_on_shell = face.is_consistent(indices, ~face.source.mask, similarity.scale)
        if nearby and not (is_on_shell and _is_deformed(source.select_all(), nearby[0])):
            radial_vectors = (
                (surface.points[indices] - ball.center) @ similarity.rotation / ball.radius
            )
            errors = [linalg.norm(b.center - center) + abs(b.radius - radius) for b in nearby]
            offsets, translations = _sample_ball(source, nearby[np.argmin(errors)], radial_vectors)
            offsets = offsets * ball.radius + translations * similarity.scale
            result.set_rows(indices, offsets @ similarity.rotation.T)
        elif not is_on_shell and _is_embedded(face.target, ball, np.flatnonzero(around)):
            offsets = _drop_local_motion(result.get_rows(np.flatnonzero(around)))
            result.set_rows(indices, np.median(offsets, axis=0)[None])
        else:
            continue
        is_moved[indices] = True
        eyeballs.append(ball)
    return eyeballs, is_moved


def move_interior_shells(
    face: FacePair, shells: list[list[Ints]], source: KeyOffsets, result: KeyOffsets
) -> None:
    """`shells` has those of each opening. They take the motion of what the source has there."""
    source_shells = classify_shells(face.source, [pair.source for pair in face.openings])[0]
    for pair, own, counterparts in zip(face.openings, shells, source_shells, strict=True):
        if not own:
            continue
        points, up = face.context.target.points, pair.target.frame.axes[1]
        candidates = np.concatenate(counterparts) if counterparts else _find_deep_skin(face, pair)
        tree = cKDTree(source.surface.points[candidates])
        total_height = np.ptp(points[np.concatenate(own)] @ up)
        for indices in own[:MAX_INTERIOR_COUNT]:
            nearest = face.matched_points[indices]
            is_exact = face.is_exact and not face.source.mask[nearest].any()
            if not is_exact:
                positions = pair.similarity.to_source(points[indices])
                if not counterparts:  # toward the skin of the shell's own jaw
                    frame = pair.source.frame
                    side = np.sign(frame.to_local(positions)[:, 1].mean())
                    positions += side * LIP_RADIUS * frame.width * frame.axes[1]
                nearest = candidates[tree.query(positions)[1]]
            is_tall = np.ptp(points[indices] @ up) > 0.8 * total_height
            offsets, is_rigid = _sample_interior_shell(
                face, pair, indices, nearest, is_tall, source
            )
            if is_rigid or not is_exact:
                result.set_rows(indices, offsets @ pair.similarity.linear.T)


def _sample_interior_shell(
    face: FacePair,
    pair: OpeningPair,
    indices: Ints,
    nearest: Ints,
    is_tall: bool,
    source: KeyOffsets,
) -> tuple[Floats, bool]:
    """The shell's offsets from the source's points `nearest`, and whether those are all rigid."""
    surface, all_keys = face.context.target, source.select_all()
    areas = np.cumsum(surface.areas[indices])
    samples = nearest[np.searchsorted(areas, np.linspace(0, areas[-1], SAMPLE_COUNT))]
    is_soft = bool(face.source.mask[samples].all())
    tolerance = RIGID_TOLERANCE * pair.source.frame.width
    motions, supports = _find_rigid_motions(all_keys, samples, tolerance, is_soft)
    positions = pair.similarity.to_source(surface.points[indices])
    distances = linalg.norm(positions - source.surface.points[nearest]) / pair.source.frame.width
    if not is_soft and supports[1] > 0.2 and np.median(distances) > MAX_COUNTERPART_DISTANCE:
        # What lies between the jaws without a counterpart is a tongue, on the jaw that moves.
        motions.sort(key=lambda motion: -np.abs(motion.translations).sum())
    offsets, other = (motion.compute_offsets(positions)[:, source.keys] for motion in motions)
    has_both_jaws, is_deforming = (
        is_tall and supports[1] > 0.2,
        1 - sum(supports) > 1.5 * supports[0],
    )
    if not is_soft and (has_both_jaws or is_deforming):
        diffusion, width = RegionDiffusion(surface, indices, surface.edges), pair.target.frame.width
        points, sampled = source.surface.points[nearest], all_keys.get_rows(nearest)
        residuals = [sampled - motion.compute_offsets(points) for motion in motions]
        first, second = (linalg.norm(residual).max(axis=1) for residual in residuals)
        is_second = (second < first)[:, None, None] & has_both_jaws
        # The jaw is certain only far from the bite, and spreads from there along the surface.
        heights = surface.points[indices] @ pair.target.frame.axes[1]
        certainty = np.abs(2 * (heights - heights.min()) / np.ptp(heights) - 1) + 1e-3
        blend = diffusion.build_solver(JAW_SMOOTHING * width / certainty**2)(1.0 * is_second)
        offsets += np.clip(3 * blend - 1, 0, 1) * (other - offsets)
        # What neither jaw explains, such as the motion of a tongue.
        solve = diffusion.build_solver(np.full(len(indices), SHELL_SMOOTHING * width))
        offsets += solve(np.where(is_second, residuals[1], residuals[0])[:, source.keys])
    return offsets, supports[0] == 1


def sample_skin_beneath(face: FacePair, indices: Ints, result: KeyOffsets) -> Floats:
    """(p, k, 3) for exterior shells: roots follow the skin, and the rest follows the roots."""
    surface, openings = face.context.target, [pair.target for pair in face.openings]
    is_outer = find_outer_skin(face.target, openings, SKIN_RADIUS)
    triangles = surface.triangles[is_outer[surface.triangles].all(axis=1)]
    found, barycentric = SurfaceLocator(surface.points, triangles).locate(surface.points[indices])
    anchors = interpolate_barycentric(surface.points, triangles[found], barycentric)
    distances = linalg.norm(surface.points[indices] - anchors)
    distances += ROOT_DISTANCE * min(opening.frame.width for opening in openings)
    labels, minima = surface.component_labels[indices], np.full(len(face.target.components), np.inf)
    np.minimum.at(minima, labels, distances)
    radii = 0.5 * distances * (distances / minima[labels]) ** 3
    corners = zip(triangles[found].T, barycentric.T, strict=True)
    motion = sum(result.get_rows(corner) * weights[:, None, None] for corner, weights in corners)
    return RegionDiffusion(surface, indices, surface.edges).build_solver(radii)(np.asarray(motion))


def classify_shells(
    skin: Skin, openings: list[Opening], is_excluded: Bools | None = None
) -> tuple[list[list[Ints]], Ints]:
    """The shells behind each opening, and the points of those outside the skin near any."""
    surface, labels = skin.surface, skin.surface.component_labels
    centers, spreads = _measure_components(skin)
    distances = np.array([linalg.norm(opening.frame.to_local(centers)) for opening in openings])
    max_width = max(opening.frame.width for opening in openings)
    is_near = (distances.min(axis=0) < MAX_SHELL_DISTANCE) & (
        spreads < MAX_SHELL_RADIUS * max_width
    )
    is_near[skin.label] = False
    if is_excluded is not None:
        is_near[labels[is_excluded]] = False
    indices = np.flatnonzero(is_near[labels])
    outer = np.flatnonzero(find_outer_skin(skin, openings, SKIN_RADIUS))
    nearest = outer[cKDTree(surface.points[outer]).query(surface.points[indices], 4, eps=0.1)[1]]
    vectors = surface.points[indices, None] - surface.points[nearest]
    depths = -linalg.dot(vectors, surface.normals[nearest]).mean(axis=1)
    is_inside = depths[:, None] > 0.002 * max_width
    fractions = linalg.segment_mean(
        labels[indices], is_inside, surface.areas[indices], len(centers)
    )
    is_interior = fractions[:, 0] > MIN_INTERIOR_FRACTION
    interior = [
        [
            skin.components[i]
            for i in np.flatnonzero(is_interior & (distances.argmin(axis=0) == index))
        ]
        for index in range(len(openings))
    ]
    return interior, indices[~is_interior[labels[indices]]]


def _measure_components(skin: Skin) -> tuple[Floats, Floats]:
    """The centroid of each component, and its points' mean distance from that."""
    surface, count = skin.surface, len(skin.components)
    labels = surface.component_labels
    centers = linalg.segment_mean(labels, surface.points, surface.areas, count)
    distances = linalg.norm(surface.points - centers[labels])[:, None]
    return centers, linalg.segment_mean(labels, distances, surface.areas, count)[:, 0]


def _sample_ball(source: KeyOffsets, ball: Ball, radial_vectors: Floats) -> tuple[Floats, Floats]:
    """The offsets (p, k, 3) at `radial_vectors`, in radii, and the offset of the center."""
    points, offsets = source.surface.points[ball.indices], source.get_rows(ball.indices)
    motion = fit_rigid_motion(points, offsets)
    translations = motion.compute_offsets(ball.center[None])
    turns = motion.compute_offsets(ball.center + radial_vectors * ball.radius) - translations
    nearest = cKDTree(linalg.normalize(points - ball.center)).query(
        linalg.normalize(radial_vectors)
    )[1]
    residuals = (offsets - motion.compute_offsets(points))[nearest]  # such as of a pupil
    return (turns + residuals) / ball.radius, translations


def _is_deformed(source: KeyOffsets, ball: Ball) -> bool:
    points, offsets = source.surface.points[ball.indices], source.get_rows(ball.indices)
    errors = _measure_errors(fit_rigid_motion(points, offsets), points, offsets)
    return bool(errors.mean() > RIGID_TOLERANCE * ball.radius)


def _is_embedded(skin: Skin, ball: Ball, around: Ints) -> bool:
    """Whether the center of `ball` is behind the skin `around` it, unlike that of a button."""
    surface = skin.surface
    depths = linalg.dot(surface.points[around] - ball.center, surface.normals[around])
    return linalg.compute_weighted_median(depths, surface.areas[around]) > 0.3 * ball.radius


def _drop_local_motion(offsets: Floats) -> Floats:
    """Zero the keys that leave some of the skin's `offsets` (p, k, 3) still: they move no bone."""
    low, high = np.quantile(linalg.norm(offsets), [0.1, 0.9], axis=0)
    return offsets * (low > 0.3 * high)[:, None]


def _find_deep_skin(face: FacePair, pair: OpeningPair) -> Ints:
    """The skin around an opening that is too far from the rim to move with the lips alone."""
    points, frame = face.context.source.points, pair.source.frame
    indices = np.flatnonzero(face.source.find_points(frame.center, SKIN_RADIUS * frame.width))
    distances = cKDTree(points[pair.source.rim]).query(points[indices])[0]
    return indices[distances >= min(LIP_RADIUS * frame.width, distances.max())]


def _measure_errors(motion: RigidMotion, points: Floats, offsets: Floats) -> Floats:
    return linalg.norm(motion.compute_offsets(points) - offsets).max(axis=1)


def _find_rigid_motions(
    source: KeyOffsets, samples: Ints, tolerance: float, is_soft: bool
) -> tuple[list[RigidMotion], list[float]]:
    """The two rigid motions that explain most of `samples`, by consensus, and their shares."""
    points, offsets = source.surface.points[samples], source.get_rows(samples)
    if is_soft:
        offsets = _drop_local_motion(offsets)
    is_free, motions, supports = np.ones(len(samples), bool), [], []
    candidates = []
    for seed in offsets[:: len(samples) // SEED_COUNT]:
        group = np.argsort(linalg.norm(offsets - seed).max(axis=1))[: len(samples) // 4]
        candidates.append(fit_rigid_motion(points[group], offsets[group]))
    errors = np.array([_measure_errors(motion, points, offsets) for motion in candidates])
    for _ in range(2):
        best = (is_free / (1 + (errors / tolerance) ** 2)).sum(axis=1).argmax()
        is_inlier = is_free & (errors[best] < tolerance)
        is_usable = is_inlier.sum() >= len(samples) // 4
        motions.append(
            fit_rigid_motion(points[is_inlier], offsets[is_inlier])
            if is_usable
            else candidates[best]
        )
        supports.append(float(is_inlier.mean()))
        is_free &= ~is_inlier
    return motions, supports
