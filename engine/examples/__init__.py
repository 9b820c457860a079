"""A generated fox for demos, tests and benchmarks, in several poses and at any resolution.

It stands on z = 0 and looks along -y. Every vertex keeps its rest position, so the
ground-truth match between any two foxes is known.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.arrays import Floats, Ints
from ..core.match import Match
from ..core.shape import Shape
from ..geometry import linalg, mesh
from ..geometry.closest_point import SurfaceLocator, interpolate_barycentric
from .isosurface import tessellate_sdf

# Each bone's parent, and the x, y, z and radius of its two ends. Parents come first.
_CENTER_BONES = {
    "hips": ("", (0, 0.30, 0.62, 0.135), (0, 0.02, 0.62, 0.125)),
    "chest": ("hips", (0, 0.02, 0.62, 0.125), (0, -0.27, 0.61, 0.165)),
    "neck": ("chest", (0, -0.32, 0.67, 0.115), (0, -0.47, 0.88, 0.085)),
    "head": ("neck", (0, -0.50, 0.94, 0.125), (0, -0.56, 0.93, 0.110)),
    "snout": ("head", (0, -0.62, 0.90, 0.068), (0, -0.78, 0.87, 0.034)),
    "tail": ("hips", (0, 0.42, 0.67, 0.035), (0, 0.68, 0.68, 0.088)),
    "brush": ("tail", (0, 0.68, 0.68, 0.088), (0, 0.95, 0.79, 0.030)),
}
_LEFT_BONES = {
    "ear": ("head", (0.08, -0.49, 1.03, 0.062), (0.14, -0.48, 1.17, 0.026)),
    "arm": ("chest", (0.105, -0.29, 0.55, 0.072), (0.125, -0.25, 0.31, 0.042)),
    "forearm": ("arm", (0.125, -0.25, 0.31, 0.042), (0.13, -0.29, 0.07, 0.033)),
    "paw": ("forearm", (0.13, -0.29, 0.05, 0.033), (0.13, -0.36, 0.048, 0.046)),
    "thigh": ("hips", (0.095, 0.31, 0.57, 0.098), (0.13, 0.24, 0.36, 0.055)),
    "shin": ("thigh", (0.13, 0.24, 0.36, 0.052), (0.135, 0.39, 0.21, 0.033)),
    "ankle": ("shin", (0.135, 0.39, 0.21, 0.033), (0.135, 0.37, 0.07, 0.031)),
    "foot": ("ankle", (0.135, 0.37, 0.05, 0.031), (0.135, 0.29, 0.048, 0.046)),
}
_SKELETON: dict[str, tuple[Any, ...]] = _CENTER_BONES | {
    name + side: (
        parent + side * (parent in _LEFT_BONES),
        *((sign * x, *yzr) for x, *yzr in endpoints),
    )
    for side, sign in ((".L", 1), (".R", -1))
    for name, (parent, *endpoints) in _LEFT_BONES.items()
}
BONES = tuple(_SKELETON)
PARENTS = tuple(bone[0] for bone in _SKELETON.values())
_CAPSULES = np.array([bone[1:] for bone in _SKELETON.values()])
HEADS, TAILS = _CAPSULES[:, 0, :3], _CAPSULES[:, 1, :3]

# Degrees about x, y and z, at each bone's head.
POSES: dict[str, dict[str, tuple[float, float, float]]] = {
    "stand": {},
    "walk": {
        "neck": (12, 0, 0),
        "head": (-8, 0, -20),
        "tail": (-15, 0, 20),
        "brush": (10, 0, 20),
        "arm.L": (-42, 0, 0),
        "forearm.L": (55, 0, 0),
        "paw.L": (25, 0, 0),
        "arm.R": (14, 0, 0),
        "thigh.L": (26, 0, 0),
        "thigh.R": (-20, 0, 0),
    },
    "leap": {
        "hips": (-16, 0, 0),
        "neck": (25, 0, 0),
        "head": (-15, 0, 0),
        "tail": (30, 0, 0),
        "arm.L": (-55, 0, 0),
        "forearm.L": (25, 0, 0),
        "arm.R": (-35, 0, 0),
        "forearm.R": (55, 0, 0),
        "thigh.L": (55, 0, 0),
        "thigh.R": (42, 0, 0),
        "foot.L": (35, 0, 0),
        "foot.R": (35, 0, 0),
    },
    "look": {
        "chest": (0, 0, 22),
        "neck": (0, 0, 25),
        "head": (-10, 12, 30),
        "tail": (40, 0, -15),
        "brush": (30, 0, 0),
        "arm.R": (-35, 0, 0),
        "forearm.R": (70, 0, 0),
    },
}
_SURFACE_BLEND_RADIUS = 0.014
_WEIGHT_BLEND_RADIUS = 0.02
_CHUNK_SIZE = 4096


@dataclass(frozen=True, eq=False)
class Example:
    vertices: Floats
    triangles: Ints
    rest: Floats
    """(n, 3) vertex positions in the standing pose."""

    @property
    def shape(self) -> Shape:
        return Shape(self.vertices, self.triangles)


def fox(pose: str = "stand", vertices: int = 2000, seed: int = 0) -> Example:
    """A closed mesh with this many vertices, 300 or more. Each seed tessellates it differently."""
    rest, triangles = _build_rest_mesh(vertices, seed)
    return Example(posed(rest, pose), triangles.copy(), rest.copy())


def posed(rest: Floats, pose: str) -> Floats:
    """Deform (n, 3) rest positions into one of `POSES` by linear blend skinning."""
    transforms = {"": np.eye(4)}
    for name, parent, head in zip(BONES, PARENTS, HEADS, strict=True):
        rotation = Rotation.from_euler("xyz", POSES[pose].get(name, (0, 0, 0)), degrees=True)
        local = np.r_[np.c_[rotation.as_matrix(), head - rotation.apply(head)], [[0, 0, 0, 1]]]
        transforms[name] = transforms[parent] @ local
    blended = weights(rest) @ np.array([transforms[name][:3].ravel() for name in BONES])
    return np.einsum("nij,nj->ni", blended.reshape(-1, 3, 4), np.c_[rest, np.ones(len(rest))])


def weights(rest: Floats) -> Floats:
    """(n, len(BONES)) skin weights, summing to 1, of points on the standing fox."""
    influence = np.concatenate(
        [
            np.exp(-_compute_capsule_distances(chunk)[0] / _WEIGHT_BLEND_RADIUS)
            for chunk in _split_chunks(rest)
        ]
    )
    return influence / influence.sum(axis=1, keepdims=True)


def coat(rest: Floats) -> Floats:
    """(n, 3) the sRGB colour of the fur at points on the standing fox."""
    x, y, z = rest.T
    colors = np.tile([0.89, 0.42, 0.12], (len(rest), 1))
    white, dark = (0.97, 0.94, 0.88), (0.16, 0.11, 0.10)
    for signed_depth, color in (
        (np.minimum(0.895 - z, -0.39 - 0.33 * np.abs(z - 0.58) - y), white),
        (y - 0.80 - 0.015 * np.sin(90 * z), white),
        (0.22 - z, dark),
        (z - 1.12, dark),
        (0.04 - linalg.norm(rest - (0, -0.82, 0.885)), dark),
        (0.024 - linalg.norm(np.c_[np.abs(x), y, z] - (0.062, -0.65, 0.985)), dark),
    ):
        colors += np.clip(0.5 + signed_depth / 0.012, 0, 1)[:, None] * (color - colors)
    return colors


def true_match(source: Example, target: Example) -> Match:
    """The ground-truth match."""

    def locate_points(surface: Example, points: Floats, reverse: Match | None = None) -> Match:
        face, barycentric = SurfaceLocator(surface.rest, surface.triangles).locate(points)
        corners, confidence = surface.triangles[face], np.ones(len(points))
        return Match(face, corners, barycentric, confidence, len(surface.rest), reverse=reverse)

    return locate_points(source, target.rest, locate_points(target, source.rest))


def error(match: Match, source: Example, target: Example) -> float:
    """Mean Euclidean error in the rest pose, x100, divided by sqrt(area)."""
    return compute_position_error(
        interpolate_barycentric(source.rest, match.corners, match.barycentric), source, target
    )


def compute_position_error(positions: Floats, source: Example, target: Example) -> float:
    """`error`, given (n, 3) the matched rest position of each target vertex."""
    area = mesh.compute_total_area(source.rest, source.triangles)
    return float(100 * linalg.norm(positions - target.rest).mean() / np.sqrt(area))


@lru_cache(maxsize=8)
def _build_rest_mesh(vertices: int, seed: int) -> tuple[Floats, Ints]:
    if vertices < 300:
        raise ValueError("The fox needs 300 vertices or more.")
    endpoints = _CAPSULES[..., :3].reshape(-1, 3)
    return tessellate_sdf(
        _evaluate_sdf, endpoints, 0.2, 0.025, vertices, np.random.default_rng(seed)
    )


def _split_chunks(points: Floats) -> list[Floats]:
    return np.split(points, range(_CHUNK_SIZE, len(points), _CHUNK_SIZE))


def _compute_capsule_distances(points: Floats) -> tuple[Floats, Floats, Floats]:
    """(n, bones) each: distance to the capsule, to its axis, and the fraction along the axis."""
    axes = TAILS - HEADS
    squared_lengths = linalg.dot(axes, axes)
    projections = points @ axes.T - linalg.dot(HEADS, axes)
    axis_fractions = np.clip(projections / squared_lengths, 0, 1)
    squared_head_distances = (
        linalg.dot(points, points)[:, None] - 2 * points @ HEADS.T + linalg.dot(HEADS, HEADS)
    )
    axis_distances = np.sqrt(
        np.maximum(
            squared_head_distances
            + axis_fractions * (axis_fractions * squared_lengths - 2 * projections),
            1e-12,
        )
    )
    head_radii, tail_radii = _CAPSULES[..., 3].T
    return (
        axis_distances - head_radii - axis_fractions * (tail_radii - head_radii),
        axis_distances,
        axis_fractions,
    )


def _evaluate_sdf(points: Floats) -> tuple[Floats, Floats]:
    """The approximate signed distance to the surface, and its unit gradient."""
    distances, directions = [], []
    for chunk in _split_chunks(points):
        capsule_distances, axis_distances, axis_fractions = _compute_capsule_distances(chunk)
        influence = np.exp(-capsule_distances / _SURFACE_BLEND_RADIUS)
        distances.append(-_SURFACE_BLEND_RADIUS * np.log(influence.sum(axis=1)))
        influence /= axis_distances * influence.sum(axis=1, keepdims=True)
        axis_points = influence @ HEADS + (influence * axis_fractions) @ (TAILS - HEADS)
        directions.append(
            linalg.normalize(chunk * influence.sum(axis=1, keepdims=True) - axis_points)
        )
    return np.concatenate(distances), np.concatenate(directions)
