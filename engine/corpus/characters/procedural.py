"""Random creatures and props from capsules, so that the network cannot memorize its subjects."""

from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.arrays import Floats
from ...geometry import linalg, mesh
from ..degradation import fuse_surface
from ..rig import MIRROR, SKIN_VOXEL_SIZE, Rig, build_rig
from .shells import create_capsule

Bone = tuple[Floats, Floats, float, float]  # start, end, and the radius at each


def create_procedural_rig(rng: np.random.Generator) -> Rig:
    is_prop = rng.random() < 0.25
    bones = _sample_prop(rng) if is_prop else _sample_creature(rng)
    exponent = rng.uniform(0.25, 1) if is_prop else rng.uniform(0.8, 1)
    capsules = [create_capsule(start, end, (a, b), exponent) for start, end, a, b in bones]
    vertex_count = len(capsules[0][0])
    points = np.concatenate([capsule[0] for capsule in capsules]) * rng.lognormal(0, 0.15, 3)
    triangles = np.concatenate([c[1] + index * vertex_count for index, c in enumerate(capsules)])
    shells = points / np.sqrt(0.5 * mesh.compute_total_area(points, triangles)), triangles
    weights = np.repeat(np.eye(len(bones)), vertex_count, axis=0)
    skin = fuse_surface(*shells, SKIN_VOXEL_SIZE)
    return build_rig(skin, shells, weights, np.empty((0, len(bones), 3, 3)))


def _sample_chain(
    start: Floats,
    direction: Floats,
    length: float,
    radii: Floats,
    bend: float,
    rng: np.random.Generator,
) -> list[Bone]:
    """Connected bones that bend about the x axis."""
    bones = []
    fractions = rng.dirichlet(np.full(len(radii) - 1, 8))
    for fraction, (start_radius, end_radius) in zip(fractions, pairwise(radii), strict=True):
        end = start + length * fraction * linalg.normalize(direction)
        bones.append((start, end, start_radius, end_radius))
        start, direction = end, Rotation.from_rotvec([rng.normal(0, bend), 0, 0]).apply(direction)
    return bones


def _sample_creature(rng: np.random.Generator) -> list[Bone]:
    def sample_radii(first: float, last: float, bone_count: int) -> Floats:
        return np.geomspace(first, last, bone_count + 1) * rng.lognormal(0, 0.15, bone_count + 1)

    def sample_axial(
        start: Floats, pitch: float, length: float, radii: Floats, bend: float
    ) -> list[Bone]:
        direction = np.array([0, -np.cos(np.radians(pitch)), np.sin(np.radians(pitch))])
        return _sample_chain(start, direction, length, radii, bend, rng)

    girth, is_upright = rng.uniform(0.13, 0.32), rng.random() < 0.25
    pitch = rng.uniform(65, 90) if is_upright else rng.normal(0, 8)
    axial = sample_axial(
        np.zeros(3), pitch, rng.uniform(0.6, 1.1), sample_radii(girth, girth, 3), 0.1
    )
    hips, chest = axial[0][0], axial[-1][1]
    limb_roots = [(hips, False), (chest, is_upright)]
    if not is_upright and rng.random() < 0.2:  # a second, upright trunk
        radii = sample_radii(0.7 * girth, 0.75 * girth, 2)
        axial += sample_axial(chest, 80, rng.uniform(0.4, 0.8), radii, 0.1)
        chest, is_upright = axial[-1][1], True
        limb_roots.append((chest, True))
    elif rng.random() < 0.15:
        limb_roots.append((axial[1][1], is_upright))
    skull = girth * rng.uniform(0.35, 0.8)
    neck_pitch, radii = (
        85 if is_upright else rng.uniform(0, 70),
        sample_radii(0.6 * girth, 0.6 * skull, 2),
    )
    axial += sample_axial(chest, neck_pitch, girth + rng.uniform(0.08, 0.4), radii, 0.2)
    head, radii = axial[-1][1], sample_radii(skull, skull * rng.uniform(0.3, 0.7), 1)
    axial += sample_axial(head, rng.uniform(-50, 0), skull * rng.uniform(0.6, 2.5), radii, 0)
    if rng.random() < (0.3 if pitch > 45 else 0.9):  # tail
        radii = sample_radii(rng.uniform(0.035, 0.09), 0.025, 6)
        axial += sample_axial(
            hips, rng.uniform(140, 215), girth + rng.uniform(0.1, 1.1), radii, 0.2
        )

    left: list[Bone] = []
    limb_length, sprawl = rng.uniform(0.55, 1.2), rng.choice([0.08, 0.08, 0.6])
    for root, is_arm in limb_roots:
        direction = np.array([rng.uniform(0.8, 2) if is_arm else sprawl, rng.normal(0, 0.2), -1])
        ankle, start = rng.uniform(0.03, 0.065), root + np.array([0.65 * girth, 0, 0])
        radii = sample_radii(girth * rng.uniform(0.35, 0.65), ankle, 3)
        left += _sample_chain(
            start, direction, limb_length * rng.uniform(0.85, 1.15), radii, 0.4, rng
        )
        tip, toe_count = left[-1][1], rng.choice([1, 1, 3, 4] if is_arm else [1, 1, 1, 3])
        for splay in np.linspace(-0.7, 0.7, toe_count) * (toe_count > 1):
            direction = np.array([1, splay * 1.5, -0.6] if is_arm else [splay, -1, -0.2])
            radii = sample_radii(1.1 * ankle, ankle, 1) / toe_count**0.5
            left += _sample_chain(
                tip, direction, rng.uniform(0.05, 0.17) + 0.01 * toe_count, radii, 0, rng
            )
    for _ in range(rng.choice([0, 1, 1, 2])):  # ears and horns
        direction = np.array([rng.uniform(0.4, 1.2), rng.normal(0.2, 0.3), rng.uniform(0.2, 1)])
        radii = sample_radii(0.45 * skull, 0.02, 1)
        left += _sample_chain(head, direction, skull + rng.uniform(0.04, 0.18), radii, 0, rng)
    return axial + left + [(start * MIRROR, end * MIRROR, a, b) for start, end, a, b in left]


def _sample_prop(rng: np.random.Generator) -> list[Bone]:
    top = np.array([0, 0, rng.uniform(0.1, 1)])
    bones: list[Bone] = [(np.zeros(3), top, rng.uniform(0.15, 0.5), rng.uniform(0.15, 0.5))]
    for _ in range(rng.integers(3, 8)):
        start, end, radius, _ = bones[rng.integers(len(bones))]
        root = start + rng.random() * (end - start)
        radii = np.maximum(radius * rng.uniform(0.2, 0.7, 3), 0.03)
        bones += _sample_chain(
            root, rng.normal(size=3), radius + rng.uniform(0.2, 0.9), radii, 0.7, rng
        )
    return bones
