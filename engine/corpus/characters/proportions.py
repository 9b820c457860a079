"""Stylized proportions for the human body."""

from dataclasses import replace

import numpy as np

from ...geometry import linalg
from ..rig import Rig
from .skeleton import ARM, FINGERS, HAND, LEG, TRUNK, HumanSkeleton
from .variation import build_stretch, sample_log_uniform, sample_symmetric_noise


def stylize_body(
    body: Rig,
    skeleton: HumanSkeleton,
    strength: float,
    rng: np.random.Generator,
    has_head: bool = True,
) -> Rig:
    """`strength` 0 keeps the body, and 1 allows a head larger than all the rest."""

    def sample_scale(low: float, high: float) -> float:
        return sample_log_uniform(rng, low, high) ** strength

    linear = np.tile(np.eye(3), (len(body.joints), 1, 1))
    axes = linalg.normalize(body.bone_centers - body.joints)
    head = sample_scale(1.0, 4.8) * np.exp(strength * rng.normal([0.25, 0, 0], 0.13))
    girth, limb_girth = sample_scale(0.8, 1.9), sample_scale(0.7, 1.7)
    diagonals = {
        ("head",): head if has_head else [0.7, 0.5, 0.1],
        ("neck",): [*[sample_scale(0.7, 2.3)] * 2, sample_scale(0.25, 1.3) if has_head else 0.1],
        TRUNK: [girth, girth * sample_scale(0.85, 1.35), sample_scale(0.6, 1.2)],
        HAND: [limb_girth * sample_scale(0.7, 2.0)] * 3,
        LEG: [
            *[min(limb_girth, 1.2 * girth) * sample_scale(0.7, 1.15)] * 2,
            sample_scale(0.25, 1.25),
        ],
        ("foot",): [sample_scale(0.9, 2.1), sample_scale(0.5, 1.6), sample_scale(0.8, 2)],
    }
    for segments, diagonal in diagonals.items():
        linear[skeleton.select_bones(*segments)] = np.diag(diagonal)
    linear[skeleton.select_bones("chest"), :2] *= sample_scale(0.8, 1.3)
    arm_length, arm_girth = sample_scale(0.6, 1.4), limb_girth * sample_scale(0.85, 1.5)
    for segment in ARM:
        bones = skeleton.select_bones(segment)
        linear[bones] = build_stretch(axes[bones], arm_length, arm_girth * sample_scale(0.8, 1.3))
    return body.deform(linear)


def fatten_body(body: Rig, skeleton: HumanSkeleton, rng: np.random.Generator) -> Rig:
    """A heavy build, whose arms and thighs touch over a large area."""
    linear = np.tile(np.eye(3), (len(body.joints), 1, 1))
    axes, girth = linalg.normalize(body.bone_centers - body.joints), rng.uniform(0.08, 0.48)
    for segment, depth in (("neck", 1.0), ("chest", 1.1), ("abdomen", 1.6), ("pelvis", 1.2)):
        exponents = girth * rng.normal([0.8, depth, 0], [0.15, 0.2, 0])
        linear[skeleton.select_bones(segment)] = np.diag(np.exp(exponents))
    for segment in (*ARM, *LEG):
        bones = skeleton.select_bones(segment)
        linear[bones] = build_stretch(axes[bones], 1.0, np.exp(girth * rng.normal(0.85, 0.2)))
    linear[skeleton.select_bones("head", "foot", *HAND)] *= np.exp(girth * rng.uniform(0, 0.7))
    return body.deform(linear)


def stylize_hands(body: Rig, skeleton: HumanSkeleton, rng: np.random.Generator) -> Rig:
    """Short, long, thin or thick fingers, on a thin or thick wrist."""
    linear = np.tile(np.eye(3), (len(body.joints), 1, 1))
    axes = linalg.normalize(body.bone_centers - body.joints)
    length, girth = sample_log_uniform(rng, 0.65, 1.4), sample_log_uniform(rng, 0.75, 1.35)
    for finger in FINGERS:
        bones = skeleton.select_bones(finger)
        linear[bones] = build_stretch(axes[bones], length * rng.lognormal(0, 0.08), girth)
    bones = skeleton.select_bones("lowerarm")
    linear[bones] = build_stretch(axes[bones], 1.0, sample_log_uniform(rng, 0.7, 1.5))
    return body.deform(linear)


def stylize_face(body: Rig, rng: np.random.Generator) -> Rig:
    """A smooth, symmetric warp that moves and resizes the facial features."""
    points = np.r_[body.points, body.joints]
    warped = points.copy()
    for wavelength in (0.18, 0.07):
        warp = np.stack([sample_symmetric_noise(points, wavelength, rng) for _ in range(3)], axis=1)
        warp[:, 0] *= np.tanh(points[:, 0] / 0.025)
        warped += rng.uniform(0, 0.028) * wavelength * warp
    return replace(body, points=warped[: len(body.points)], joints=warped[len(body.points) :])


def round_head(body: Rig, skeleton: HumanSkeleton, rng: np.random.Generator) -> Rig:
    """Blend the head toward a superellipsoid, which removes facial detail."""
    head = body.points[skeleton.select_vertices("head")]
    center, radii = (head.min(axis=0) + head.max(axis=0)) / 2, np.ptp(head, axis=0) / 2
    offsets = (body.points - center) / radii
    projected = center + radii * offsets / np.linalg.norm(offsets, rng.uniform(2, 5), 1, True)
    blend = (body.weights @ skeleton.select_bones("head").astype(float)) ** 2 * rng.uniform(
        0.3, 0.95
    )
    return body.with_points(body.points + blend[:, None] * (projected - body.points))


def stylize_plush(body: Rig, skeleton: HumanSkeleton, rng: np.random.Generator) -> Rig:
    """A head larger than the body, on short and thick limbs with hardly any feet."""
    linear = np.tile(np.eye(3), (len(body.joints), 1, 1))
    girth, leg_girth = rng.uniform(0.85, 1.5), rng.uniform(0.9, 1.4)
    diagonals = {
        ("head",): rng.uniform(2.2, 4.2) * rng.lognormal([0.3, 0, -0.05], 0.1),
        ("neck",): [*[rng.uniform(1, 2.2)] * 2, 0.3],
        TRUNK: [girth, girth * rng.uniform(0.85, 1.3), rng.uniform(0.55, 1)],
        HAND: [rng.uniform(1, 2)] * 3,
        LEG: [girth * leg_girth] * 2 + [rng.uniform(0.17, 0.5)],
        ("foot",): [1.6 * girth, rng.choice([0.4, 0.4, 0.9]), 1],
    }
    for segments, diagonal in diagonals.items():
        linear[skeleton.select_bones(*segments)] = np.diag(diagonal)
    bones = skeleton.select_bones(*ARM)
    axes = linalg.normalize(body.bone_centers - body.joints)[bones]
    linear[bones] = build_stretch(axes, rng.uniform(0.5, 1.1), rng.uniform(1.2, 2.4))
    return body.deform(linear)
