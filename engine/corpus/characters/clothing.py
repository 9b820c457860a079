"""Garments, headgear and carried items for the human body."""

import numpy as np

from ...core.arrays import Floats
from ...geometry import linalg
from ..rig import Rig
from .shells import Assembly, create_capsule, create_spike, create_superellipsoid
from .skeleton import ARM, LEG, TRUNK, HumanSkeleton
from .variation import sample_log_uniform, sample_symmetric_noise


def add_tight_garments(body: Rig, skeleton: HumanSkeleton, rng: np.random.Generator) -> Rig:
    """Shirts, trousers, boots, gloves and belts, as offsets of the smoothed skin."""
    trunk, arm, leg = (skeleton.select_vertices(*segments) for segments in (TRUNK, ARM, LEG))
    shoulder, wrist, hip, ankle = (
        body.joints[skeleton.index[f"{name}.L"]]
        for name in ("upperarm01", "wrist", "upperleg01", "foot")
    )
    smoothed = body.smooth_values(body.points, rng.choice([0, 3, 12]))
    body = body.with_points(np.where((trunk | arm | leg)[:, None], smoothed, body.points))
    on_arm = (np.abs(body.points[:, 0]) - shoulder[0]) / (wrist[0] - shoulder[0])
    on_leg = (hip[2] - body.points[:, 2]) / (hip[2] - ankle[2])
    core, foot = trunk | leg, skeleton.select_vertices("foot")
    shirt = core & (on_leg < rng.uniform(-0.15, 0.25)) | arm & (on_arm < rng.uniform(0, 1.3))
    # The probability, the vertices, and where the garment flares.
    garments = [
        (0.7, shirt, np.where(arm, on_arm, 1 + on_leg)),
        (0.7, core & (on_leg > -0.15) & (on_leg < rng.uniform(0.2, 1.3)), on_leg),
        (0.4, (leg | foot) & (on_leg > rng.uniform(0.5, 0.95)), 1.5 - on_leg),
        (0.25, arm & (on_arm > rng.uniform(0.55, 0.85)), 1.5 - on_arm),
        (0.25, trunk & (np.abs(on_leg + 0.13) < 0.04), 0 * on_leg),
        (
            0.15,
            leg & (np.abs(on_leg - 0.5) < 0.08) | arm & (np.abs(on_arm - 0.5) < 0.1),
            0 * on_leg,
        ),
        (0.12, skeleton.select_vertices("neck"), 1 + 0 * on_leg),
    ]
    heights = rng.choice([0, 0.002, 0.004]) * sample_symmetric_noise(body.points, 0.1, rng)
    heights = heights.clip(0) * (core | arm)
    for probability, mask, flare in garments:
        if rng.random() < probability:
            thickness = sample_log_uniform(rng, 0.002, 0.014)
            heights += mask * (thickness + rng.choice([0, 0.02]) * rng.random() * flare.clip(0, 1))
    return body.with_points(body.points + heights[:, None] * body.smooth_values(body.normals, 2))


def add_body_accessories(
    assembly: Assembly, skeleton: HumanSkeleton, tail_probability: float, rng: np.random.Generator
) -> None:
    """Skirts, backpacks, capes, armor, pouches, tails, wings and hand-held props."""
    points = assembly.body.points
    trunk, core = skeleton.select_vertices(*TRUNK), skeleton.select_vertices(*TRUNK, *LEG)
    hip, ankle, neck, shoulder, knuckle = (
        assembly.body.joints[skeleton.index[name]]
        for name in ("upperleg01.L", "foot.L", "neck01", "upperarm01.L", "finger3-1.L")
    )
    chest, pelvis = (points[skeleton.select_vertices(name)] for name in ("chest", "pelvis"))
    back, front, width = chest[:, 1].max(), chest[:, 1].min(), shoulder[0]
    trunk_height, leg_length = neck[2] - hip[2], hip[2] - ankle[2]

    if rng.random() < 0.2:  # skirt or robe
        length = leg_length * rng.uniform(0.25, 1.0) + 0.2 * trunk_height
        cone, triangles = create_superellipsoid(0, 1)
        cone[:, :2] /= np.maximum(linalg.norm(cone[:, :2]), 0.6)[:, None]
        cone[:, 2] = (cone[:, 2] / 0.8).clip(-1, 1)
        cone[:, :2] *= 0.9 + rng.uniform(0.3, 1.1) * (1 - cone[:, 2:]) / 2
        center = [0, (pelvis[:, 1].min() + pelvis[:, 1].max()) / 2, hip[2] + 0.2 * trunk_height]
        radii = np.r_[max(np.ptp(pelvis[:, 0]), 2.6 * hip[0]), np.ptp(pelvis[:, 1]), length] / 2
        assembly.add(((cone - [0, 0, 1]) * radii + center, triangles), core)
    if rng.random() < 0.33:  # backpack, with pockets and a bedroll
        radii = np.array([width, 0.1, trunk_height]) * rng.uniform(
            [0.5, 0.2, 0.25], [1.2, 1.1, 0.6]
        )
        center = np.array(
            [0, back + 0.55 * radii[1], neck[2] - trunk_height * rng.uniform(0.2, 0.55)]
        )
        assembly.add(create_superellipsoid(center, radii, rng.uniform(0.25, 0.9)), trunk)
        for _ in range(rng.choice([0, 1, 3])):
            side = center + radii * rng.choice(
                [[0, 1, -0.3], [1, 0.2, -0.3], [0, 0.2, 1], [0, 0.2, -1]]
            )
            size = radii * rng.uniform([0.25, 0.4, 0.2], [1.3 - side[0] / radii[0], 0.8, 0.45])
            add = assembly.add_pair if side[0] else assembly.add
            add(create_superellipsoid(side, size, rng.uniform(0.3, 0.7)), trunk)
    if rng.random() < 0.15:  # cape
        length = rng.uniform(0.7 * trunk_height, trunk_height + 0.9 * leg_length)
        cape, triangles = create_superellipsoid(
            0, [width * rng.uniform(1, 1.8), 0.005, length / 2], 0.35
        )
        cape[:, 0] *= 0.78 - 0.45 * cape[:, 2] / length
        cape[:, 1] += rng.uniform(0.08, 0.4) * (length / 2 - cape[:, 2])
        cape[:, 1] -= rng.uniform(0, 0.3) * cape[:, 0] ** 2 / width
        assembly.add((cape + np.array([0, back - 0.02, neck[2] - length / 2]), triangles), trunk)
    if rng.random() < 0.12:  # breastplate
        center = np.array([0, front + 0.01, neck[2] - trunk_height * rng.uniform(0.3, 0.6)])
        radii = np.array([0.8 * width, rng.uniform(0.02, 0.05), 0.25 * trunk_height])
        assembly.add(create_superellipsoid(center, radii, 0.5), trunk)
    if rng.random() < 0.2:  # shoulder pads
        pad = create_superellipsoid(shoulder, rng.uniform(0.04, 0.08, 3), rng.uniform(0.5, 1))
        assembly.add_pair(pad, skeleton.select_vertices("chest", "upperarm"))
    near_hips = core & (np.abs(points[:, 2] - hip[2]) < 0.4 * leg_length)
    for anchor in rng.choice(points[near_hips], rng.choice([0, 0, 0, 1, 3])):  # pouches
        assembly.add(create_superellipsoid(anchor, rng.uniform(0.015, 0.05, 3), 0.4), core)
    if rng.random() < tail_probability:
        base, radius = (
            np.array([0, pelvis[:, 1].max() - 0.02, hip[2] + 0.02]),
            rng.uniform(0.015, 0.06),
        )
        direction = [0, 1, rng.uniform(-0.8, 0.8)]
        assembly.add(
            create_spike(base, direction, rng.uniform(0.08, 0.5), [radius] * 2, rng), trunk
        )
    if rng.random() < 0.04:  # wings
        base = np.array([0.3 * width, back - 0.02, shoulder[2] - 0.03])
        direction, radii = (
            rng.uniform([0.7, 0.3, 0], [1.3, 0.8, 0.8]),
            rng.uniform([0.05, 0.008], [0.13, 0.015]),
        )
        assembly.add_pair(create_spike(base, direction, rng.uniform(0.2, 0.5), radii, rng), trunk)
    if rng.random() < 0.06:  # sword or staff
        direction = linalg.normalize(rng.normal([0, -1, 0.3], 0.25))
        ends = (
            knuckle - rng.uniform(0.05, 0.3) * direction,
            knuckle + rng.uniform(0.2, 0.5) * direction,
        )
        radius = rng.uniform(0.01, 0.025)
        assembly.add(create_capsule(*ends, (radius, radius)), skeleton.select_vertices("palm"))


def add_head_accessories(
    assembly: Assembly, skeleton: HumanSkeleton, animal_probability: float, rng: np.random.Generator
) -> None:
    """Hair, helmets and hats, and with `animal_probability` ears, a snout or bulging eyes."""
    head = skeleton.select_vertices("head")
    points = assembly.body.points[head]
    center, radii = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0) / 2

    def add_spike(
        anchor: Floats, direction: Floats, length: float, size: Floats, paired: bool
    ) -> None:
        spike = create_spike(
            center + radii * anchor, direction, length * radii[2], size * radii[0], rng
        )
        (assembly.add_pair if paired else assembly.add)(spike, head)

    if rng.random() < 0.5:  # hair or helmet
        size = radii * [1.05, 1, 0.8] * rng.uniform(0.95, 1.35) * rng.lognormal(0, 0.08, 3)
        offset = radii * rng.uniform(0, [0, 0.35, 0.4])
        assembly.add(create_superellipsoid(center + offset, size, rng.uniform(0.6, 1)), head)
    for _ in range(rng.choice([0, 0, 0, 0, 3, 7])):  # tufts, crest or crown
        direction = linalg.normalize(rng.normal([0, 0, 1], [0.4, 0.6, 0.1]))
        add_spike(
            0.8 * direction, direction, rng.uniform(0.4, 0.9), rng.uniform(0.1, 0.3, 2), False
        )
    if rng.random() < 0.2:  # long hair or ponytail
        direction, size = (
            np.array([0, rng.uniform(0.1, 0.7), -1]),
            rng.choice([0.3, 1]) * np.array([1, 0.6]),
        )
        add_spike(np.array([0, 0.8, 0.4]), direction, rng.uniform(1, 3), size, False)
    if rng.random() < 0.25:  # hat
        if rng.random() < 0.7:
            brim = np.r_[[radii[1] * rng.uniform(1.1, 2.6)] * 2, 0.008]
            assembly.add(create_superellipsoid(center + radii * [0, 0, 0.55], brim), head)
        direction = rng.normal([0, 0, 1], [0, 0.15, 0])
        add_spike(
            np.array([0, 0, 0.5]), direction, rng.uniform(0.7, 2.6), radii[:2] / radii[0], False
        )
    if rng.random() < animal_probability:  # ears or horns
        direction = linalg.normalize(
            np.array([sample_log_uniform(rng, 0.25, 1.6), rng.normal(0.1, 0.2), 1])
        )
        bearing = direction if rng.random() < 0.8 else np.array([1, 0, rng.uniform(-1.5, 0)])
        size = rng.uniform(0.12, [0.45, 0.36])
        add_spike(0.85 * direction, bearing, rng.uniform(0.5, 2.6), size, True)
    if rng.random() < 0.5 * animal_probability:  # snout, beak or beard
        direction = np.array([0, -1, rng.uniform(-1, 0.1)])
        size = rng.uniform(0.2, 0.65, 2)
        add_spike(np.array([0, -0.7, -0.35]), direction, rng.uniform(0.4, 1.3), size, False)
    if rng.random() < 0.4 * animal_probability:  # bulging eyes
        direction = linalg.normalize(rng.normal([0.5, -0.8, 0.5], 0.2))
        eye = create_superellipsoid(
            center + 0.9 * radii * direction, radii[0] * rng.uniform(0.15, 0.35)
        )
        assembly.add_pair(eye, head)
