"""Variants of four-legged animals: long necks, trunks, horns, humps and human upper bodies."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import cKDTree

from ...core.arrays import Floats
from ...geometry import linalg, mesh
from ..degradation import fuse_surface
from ..rig import SKIN_VOXEL_SIZE, Rig, build_rig
from .shells import Assembly, create_spike, create_superellipsoid
from .skeleton import LEG, HumanSkeleton
from .variation import build_stretch


def find_nose(rig: Rig) -> int:
    """The foremost vertex on the plane of symmetry, above the legs."""
    x, y, z = rig.points.T
    return int(np.where((np.abs(x) < 0.02) & (z > np.quantile(z, 0.3)), y, np.inf).argmin())


def vary_tail(rig: Rig, rng: np.random.Generator) -> Rig:
    """Change the length and girth of whatever lies behind the hind feet and above them."""
    x, y, z = rig.bone_centers.T
    feet = rig.points[rig.points[:, 2] < rig.points[:, 2].min() + 0.05]
    is_tail = (np.abs(x) < 0.015) & (y > np.quantile(feet[:, 1], 0.85)) & (z > feet[:, 2].max())
    axes = linalg.normalize(rig.bone_centers - rig.joints)[is_tail]
    linear = np.tile(np.eye(3), (len(x), 1, 1))
    linear[is_tail] = build_stretch(axes, rng.uniform(0.7, 1.9), rng.uniform(0.45, 1.1))
    return rig.deform(linear)


def decorate_quadruped(rig: Rig, rng: np.random.Generator) -> Assembly:
    tip = find_nose(rig)
    if rng.random() < 0.25:  # long neck
        nose = rig.points[tip]
        blend = ((0.36 - linalg.norm(rig.points - nose)) / 0.18).clip(0, 1)
        blend = rig.smooth_values(blend * (rig.points[:, 2] > nose[2] - 0.2), 10)
        shift = rng.uniform([0, -0.15, 0.05], [0, 0, 0.45])
        joints = rig.joints + np.outer(blend[cKDTree(rig.points).query(rig.joints)[1]], shift)
        rig = replace(rig, points=rig.points + np.outer(blend, shift), joints=joints)
    assembly, points, nose = Assembly(rig), rig.points, rig.points[tip]
    head = linalg.norm(points - nose) < 0.2
    if rng.random() < 0.15:  # trunk
        direction, radius = [0, -rng.uniform(0.2, 1.5), -1], rng.uniform(0.02, 0.04)
        assembly.add(create_spike(nose, direction, rng.uniform(0.1, 0.4), [radius] * 2, rng), head)
    for _ in range(rng.choice([0, 0, 1, 2])):  # horns or ears
        base = points[head & (points[:, 0] > 0)].mean(axis=0) + rng.normal([0, 0.03, 0.02], 0.01)
        direction = [rng.uniform(0.3, 1.5), rng.normal(0.1, 0.6), rng.uniform(-0.5, 1.2)]
        radii = [0.013, rng.choice([0.013, 0.03, 0.08])]
        assembly.add_pair(create_spike(base, direction, rng.uniform(0.08, 0.25), radii, rng), head)
    for _ in range(rng.choice([0, 0, 0, 1, 2])):  # humps or a saddle
        distances = np.abs(points[:, 1] - np.median(points[:, 1]) - rng.normal(0.03, 0.06))
        top = points[(points[:, 2] - 10 * distances - head).argmax()] * [0, 1, 1] - [0, 0, 0.02]
        assembly.add(create_superellipsoid(top, rng.uniform(0.04, 0.1, 3)), ~head)
    return assembly


def create_hybrid(
    animal: Rig, human: Rig, skeleton: HumanSkeleton, rng: np.random.Generator
) -> Rig:
    """A human upper body in place of the animal's neck and head."""
    points = animal.points.copy()
    feet = points[points[:, 2] < points[:, 2].min() + 0.05]
    front, rear = np.quantile(feet[:, 1], [0.2, 0.8])
    barrel = points[np.abs(points[:, 1] - (front + rear) / 2) < 0.03]
    belly, back = np.quantile(barrel[:, 2], [0.05, 0.95])
    withers = np.array([0, front - 0.01, back - 0.25 * (back - belly)])
    # The head and the human legs retract into the shoulders, which keeps both surfaces closed.
    excess = np.maximum(front - 0.06 - points[:, 1], points[:, 2] - back - 0.02)
    blend = (
        (excess / 0.04).clip(0, 1) * (points[:, 1] < (front + rear) / 2) * (points[:, 2] > belly)
    )
    points += blend[:, None] * 0.93 * (withers - points)
    torso = (human.points - human.joints[skeleton.index["spine05"]]) * rng.uniform(0.6, 1.15)
    torso *= 1 - 0.93 * (human.weights @ skeleton.select_bones(*LEG, "foot").astype(float))[:, None]

    shells = np.r_[points, torso + withers], np.r_[animal.triangles, human.triangles + len(points)]
    weights: Floats = block_diag(animal.weights.toarray(), human.weights.toarray())
    size = np.sqrt(mesh.compute_total_area(*shells))
    skin = fuse_surface(*shells, 0.8 * SKIN_VOXEL_SIZE * size)
    return build_rig(skin, shells, weights, np.empty((0, weights.shape[1], 3, 3)))
