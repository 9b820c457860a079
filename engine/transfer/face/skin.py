"""The skin of a face, its eyeballs, and the shape keys that move them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, topology
from ...geometry.welded_mesh import WeldedMesh
from .exposure import compute_exposure

MAX_BALL_CANDIDATES, MIN_BALL_POINTS = 200, 12
MAX_BALL_RADIUS = 0.15  # relative to sqrt(skin area)
MAX_BALL_DEVIATION = 0.1  # relative to the radius
MIN_BALL_COVERAGE = 0.18  # the least second moment of its directions: a third for a hemisphere


@dataclass(frozen=True, eq=False)
class KeyOffsets:
    """Accesses `values` (keys, vertices, 3) by point, in the units of the welded mesh."""

    surface: WeldedMesh
    values: Floats
    keys: Ints

    def select_all(self) -> "KeyOffsets":
        return KeyOffsets(self.surface, self.values, np.arange(len(self.values)))

    def get_rows(self, points: Ints) -> Floats:
        """(p, k, 3)"""
        vertices = self.surface.vertex_of_point[points]
        rows = self.values[self.keys, vertices[:, None]]
        return (rows / self.surface.size).astype(np.float32)

    def set_rows(self, points: Ints, rows: Floats) -> None:
        """Writes one vertex of each point."""
        vertices = self.surface.vertex_of_point[points]
        self.values[:, vertices] = rows.transpose(1, 0, 2) * self.surface.size


@dataclass(frozen=True, eq=False)
class Ball:
    """A spherical component, such as an eyeball."""

    indices: Ints
    center: Floats
    radius: float


@dataclass(frozen=True, eq=False)
class Skin:
    """The component `label` of `surface`. The other components are called shells."""

    surface: WeldedMesh
    label: int

    @cached_property
    def mask(self) -> Bools:
        return self.surface.component_labels == self.label

    @cached_property
    def edges(self) -> Ints:
        return self.surface.edges[self.mask[self.surface.edges[:, 0]]]

    @cached_property
    def components(self) -> list[Ints]:
        labels = self.surface.component_labels
        return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])

    @cached_property
    def balls(self) -> list[Ball]:
        """By decreasing radius."""
        areas = np.bincount(self.surface.component_labels, self.surface.areas)
        labels = np.argsort(-areas)[:MAX_BALL_CANDIDATES]
        fits = (_fit_ball(self.surface, self.components[i]) for i in labels if i != self.label)
        max_radius = MAX_BALL_RADIUS * np.sqrt(areas[self.label])
        balls = [ball for ball in fits if ball and ball.radius < max_radius]
        return sorted(balls, key=lambda ball: -ball.radius)

    @cached_property
    def cap_edges(self) -> Ints:
        """From each boundary point to an extra point, numbered from n, that closes its hole."""
        count = len(self.mask)
        is_boundary = topology.find_boundary_vertices(self.surface.triangles, count) & self.mask
        loops = topology.label_components(select_edges(self.edges, is_boundary), count)
        loops = np.unique(loops[is_boundary], return_inverse=True)[1]
        return np.c_[np.flatnonzero(is_boundary), count + loops]

    def find_points(self, center: Floats, radius: float) -> Bools:
        return self.mask & (linalg.norm(self.surface.points - center) < radius)

    def compute_exposure(self, region: Bools, views: Floats) -> Floats:
        """(n,) 0 outside `region`. Only it and the balls in it occlude, not hair or lashes."""
        surface, queries = self.surface, np.flatnonzero(region)
        is_occluder, exposure = region.copy(), np.zeros(len(region))
        for ball in self.balls:
            distances = linalg.norm(surface.points[queries] - ball.center)
            is_occluder[ball.indices] = distances.min() < 1.5 * ball.radius
        triangles = surface.triangles[is_occluder[surface.triangles].any(axis=1)]
        geometry = surface.points, surface.normals, queries, triangles
        exposure[queries] = compute_exposure(*geometry, ~self.mask[triangles[:, 0]], views)
        return exposure


def find_moving_skin(offsets: KeyOffsets) -> Skin:
    """The component that the keys stretch most. Each key has one vote, shared by area."""
    surface = offsets.surface
    labels = surface.component_labels
    votes = 1e-3 * np.bincount(labels, surface.areas)
    if len(votes) > 1:
        start, end = surface.edges[:: 1 + len(surface.edges) // 10_000].T
        edges = (surface.points[end] - surface.points[start])[:, None]
        lengths = linalg.norm(edges) + 1e-9
        deformed = linalg.norm(edges + offsets.get_rows(end) - offsets.get_rows(start))
        strains = np.clip(np.abs(deformed / lengths - 1) - 0.003, 0, 0.1)
        weights = strains * surface.areas[start, None]
        shares = weights / (weights.sum(axis=0) + 1e-30)
        votes += np.bincount(labels[start], shares.sum(axis=1), len(votes))
    return Skin(surface, int(votes.argmax()))


def select_edges(edges: Ints, mask: Bools) -> Ints:
    return edges[mask[edges[:, 0]] & mask[edges[:, 1]]]


def _fit_ball(surface: WeldedMesh, indices: Ints) -> Ball | None:
    if len(indices) < MIN_BALL_POINTS:
        return None
    points, weights = surface.points[indices], surface.areas[indices] / surface.areas[indices].sum()
    origin = weights @ points
    design = np.c_[2 * (points - origin), np.ones(len(points))] * np.sqrt(weights)[:, None]
    squares = linalg.norm(points - origin) ** 2 * np.sqrt(weights)
    center = origin + np.linalg.lstsq(design, squares, rcond=None)[0][:3]
    radii, directions = linalg.norm(points - center), linalg.normalize(points - center)
    radius = float(weights @ radii)
    coverage = np.linalg.eigvalsh(directions.T * weights @ directions)[0]
    is_spherical = weights @ np.abs(radii - radius) < MAX_BALL_DEVIATION * radius
    return Ball(indices, center, radius) if is_spherical and coverage > MIN_BALL_COVERAGE else None
