"""Replace segments of the human body by primitives: shoes, mittens, toys and robots."""

from typing import Literal

import numpy as np

from ...geometry import linalg
from .shells import Assembly, create_capsule, create_hull, create_superellipsoid
from .skeleton import ARM, FINGERS, HAND, LEG, TRUNK, HumanSkeleton

Style = Literal["hull", "capsule", "ellipsoid"]

AXIS_BONES = {
    "upperarm": ("upperarm01.L", "lowerarm01.L"),
    "lowerarm": ("lowerarm01.L", "wrist.L"),
    "palm": ("wrist.L", "finger3-1.L"),
    "upperleg": ("upperleg01.L", "lowerleg01.L"),
    "lowerleg": ("lowerleg01.L", "foot.L"),
    "foot": ("foot.L", "toe3-1.L"),
    **{finger: (f"{finger}-2.L", f"{finger}-3.L") for finger in FINGERS},
}


def replace_segments(
    assembly: Assembly,
    skeleton: HumanSkeleton,
    segments: tuple[str, ...],
    style: Style,
    exponent: float,
    rng: np.random.Generator,
) -> None:
    """Cover `segments` by one shell on each side, and shrink their skin to a frame inside it."""
    body, mask = assembly.body, skeleton.select_vertices(*segments)
    is_paired = segments[0] in AXIS_BONES
    points = body.points[mask & (body.points[:, 0] > 0) if is_paired else mask]
    center, radii = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0) / 2
    axis = np.array([0.0, 0, 1])
    if is_paired:
        start, end = (body.joints[skeleton.index[name]] for name in AXIS_BONES[segments[0]])
        axis = linalg.normalize(end - start)
    heights = (points - center) @ axis
    radius = float(np.quantile(linalg.norm(points - center - np.outer(heights, axis)), 0.65))

    if style == "hull":
        shell = create_hull(points, rng.choice([20, 80]), rng.uniform(0.003, 0.014), rng)
    elif style == "capsule":
        first, last = radius * rng.lognormal(0, 0.12, 2)
        inset = min(0.6 * radius, 0.35 * np.ptp(heights))
        ends = center + (heights.min() + inset) * axis, center + (heights.max() - inset) * axis
        shell = create_capsule(*ends, (first, last), exponent)
    else:
        radii = radii if segments != HAND else np.full(3, 0.8 * radii.mean())
        center = center if segments != HAND else start + 0.6 * radii[0] * axis
        shell = create_superellipsoid(center, radii * rng.lognormal(0.03, 0.06, 3), exponent)
    (assembly.add_pair if is_paired else assembly.add)(shell, mask)

    signs = np.ones_like(body.points)
    signs[:, 0] = np.sign(body.points[:, 0]) if is_paired else 1
    offsets = signs * body.points - center
    # Extremities retract along the axis too. Other segments keep their length and connect shells.
    if segments[0] not in ("palm", "foot", "head", *FINGERS):
        offsets -= np.outer(offsets @ axis, axis)
    fraction = 0.75 if segments[0] == "palm" else 0.5
    assembly.displacements = assembly.displacements - fraction * mask[:, None] * signs * offsets


def replace_body(
    assembly: Assembly, skeleton: HumanSkeleton, is_robot: bool, rng: np.random.Generator
) -> None:
    """Build the whole figure from primitives: angular for a robot, or round for a toy."""
    exponent = rng.uniform(0.2, 0.7) if is_robot else rng.uniform(0.55, 1)
    is_faceted = is_robot and rng.random() < 0.5
    limb: Style = "hull" if is_faceted else "capsule"
    solid: Style = "hull" if is_faceted else "ellipsoid"
    groups: list[tuple[tuple[str, ...], Style]] = [(("head",), solid)]
    if rng.random() < (0.7 if is_robot else 0.15):
        groups += [(("chest",), solid), (("pelvis", "abdomen"), solid)]
    elif is_robot or rng.random() < 0.5:
        groups.append((TRUNK, solid))
    for chain in (ARM, LEG):
        is_jointed = is_robot or chain == ARM or rng.random() < 0.5
        groups += [((segment,), limb) for segment in chain] if is_jointed else [(chain, limb)]
    groups.append((("foot",), solid))
    if rng.random() < 0.75:
        groups.append((HAND, solid))
    for segments, style in groups:
        replace_segments(assembly, skeleton, segments, style, exponent, rng)
