"""Openings of the skin, such as between lids or lips, found by visibility.

A pocket is skin that is hidden behind an opening, such as a mouth bag; it is empty behind a hole.
The rim is the loop of visible points around it.
"""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, topology
from .diffusion import RegionDiffusion
from .exposure import compute_view_directions
from .skin import KeyOffsets, Skin, select_edges

MAX_OPENING_COUNT, MIN_RIM_POINTS = 12, 4
COARSE_EXPOSURE, FINE_EXPOSURE = 0.15, 0.3
MIN_FLATNESS = 0.35  # the norm of the mean normal around an opening; a neck has less
MIN_DEPTH = 0.3  # pocket area per squared width; a wrinkle has less
MIN_SURROUNDING_AREA = 0.4  # per squared width
SAMPLE_ANGLES = (np.arange(64) + 0.5) * np.pi / 32 - np.pi
# Lengths are relative to the opening's width.
MIN_RIM_MOTION = 0.04
CROP_RADIUS, SIDE_RADIUS = 1.2, 0.15
MAX_CENTER_ERROR, MAX_WIDTH_RATIO = 0.6, 2.0
MAX_CLOSED_GAP = 0.2


@dataclass(frozen=True, eq=False)
class Frame:
    center: Floats
    axes: Floats
    """(3, 3) rows: from corner to corner, across the gap, and outward."""
    width: float

    def to_local(self, points: Floats) -> Floats:
        return (points - self.center) @ self.axes.T / self.width


@dataclass(frozen=True, eq=False)
class Opening:
    frame: Frame
    rim: Ints
    pocket: Ints
    angles: Floats
    """Of each rim point: 0 and pi at the corners, and opposite on the two sides of the gap."""
    sampling: Floats
    """(samples, rim) interpolates at `SAMPLE_ANGLES`. Reversed samples face each other."""
    separation: Floats
    """(n,) a shift along `frame.axes[1]` that moves the two sides apart, for closest points."""
    is_cut: Bools
    """For each edge of the skin, whether it fuses the two sides."""
    is_pocket_visible: bool = False
    """Whether the pocket spans the gap, as an eyeball does that is fused to open lids."""

    def overlaps_with(self, other: "Opening") -> bool:
        return bool(np.isin(np.r_[self.rim, self.pocket], np.r_[other.rim, other.pocket]).any())

    def interpolate_samples(self, values: Floats) -> Floats:
        """From (samples, ...) to (rim, ...)."""
        return np.tensordot(_build_interpolation(self.angles, SAMPLE_ANGLES), values, 1)


def find_moving_openings(skin: Skin, offsets: KeyOffsets) -> list[Opening]:
    """The openings whose rim a key deforms."""
    surface, frames = skin.surface, []
    exposure = skin.compute_exposure(skin.mask, compute_view_directions(24))
    is_outer = find_largest_region(skin, exposure > COARSE_EXPOSURE)
    for rim, pocket in _find_pockets(skin, is_outer)[: 4 * MAX_OPENING_COUNT]:
        center, width = _measure_rim(surface.points[rim])
        motion = offsets.get_rows(rim)
        is_deep = surface.areas[pocket].sum() > MIN_DEPTH * width**2
        is_hole = np.isin(skin.cap_edges[:, 0], np.r_[rim, pocket]).any()
        if (is_deep or is_hole) and np.ptp(motion, axis=0).max() > MIN_RIM_MOTION * width:
            around = is_outer & skin.find_points(center, width)
            normal = np.average(surface.normals[around], axis=0, weights=surface.areas[around])
            around &= ~skin.find_points(
                center, 0.6 * width
            )  # the border of a mask has no skin there
            is_enclosed = surface.areas[around].sum() > MIN_SURROUNDING_AREA * width**2
            if is_enclosed and linalg.norm(normal) > MIN_FLATNESS:
                # The corners of a round opening are those of the axis along which it moves least.
                covariance = np.einsum("pki,pkj->ij", motion, motion)
                axes = _fit_axes(surface.points[rim], normal, -covariance / np.trace(covariance))
                frames.append(Frame(center, axes, width))
    openings: list[Opening] = []
    for frame in frames[:MAX_OPENING_COUNT]:
        opening = find_opening(skin, frame)
        if (
            opening
            and _is_facial(opening, offsets)
            and not any(map(opening.overlaps_with, openings))
        ):
            openings.append(opening)
    return openings


def measure_gaps(opening: Opening, offsets: KeyOffsets) -> tuple[Floats, Floats]:
    """Heights across the middle of the gap, in widths: (s,) at rest, and (s, k) each key's change.

    Reversed rows face each other.
    """
    sampling, frame = opening.sampling[np.abs(np.sin(SAMPLE_ANGLES)) > 0.8], opening.frame
    heights = frame.to_local(offsets.surface.points[opening.rim])[:, 1]
    return sampling @ heights, sampling @ (
        offsets.get_rows(opening.rim) @ frame.axes[1]
    ) / frame.width


def _is_facial(opening: Opening, offsets: KeyOffsets) -> bool:
    """Whether it is a slit before a pocket, or a key opens or closes it, unlike a collar."""
    gaps, changes = (
        np.abs(values - values[::-1]).mean(axis=0) for values in measure_gaps(opening, offsets)
    )
    is_deep = offsets.surface.areas[opening.pocket].sum() > opening.frame.width**2
    return bool((is_deep and gaps < MAX_CLOSED_GAP) or changes.max() > 0.1 + 0.4 * gaps)


def find_opening(skin: Skin, expected: Frame) -> Opening | None:
    """The opening that is most like `expected`."""
    region = skin.find_points(expected.center, CROP_RADIUS * expected.width)
    if region.sum() < MIN_RIM_POINTS:
        return None
    views = compute_view_directions(80)[::-1][:30] @ expected.axes
    is_outer = find_largest_region(skin, skin.compute_exposure(region, views) > FINE_EXPOSURE)
    best_cost, best = 1.0, None
    for rim, pocket in _find_pockets(skin, is_outer):
        center, width = _measure_rim(skin.surface.points[rim])
        shift = linalg.norm(expected.to_local(center) * [1, 1, 0.5]) / MAX_CENTER_ERROR
        cost = shift**2 + (np.log(width / expected.width) / np.log(MAX_WIDTH_RATIO)) ** 2
        is_hole = np.isin(skin.cap_edges[:, 0], np.r_[rim, pocket]).any()
        is_deep = skin.surface.areas[pocket].sum() > MIN_DEPTH * width**2 / 2
        if cost < best_cost and (is_hole or is_deep):
            best_cost, best = cost, (rim, pocket)
    return best and build_opening(skin, *best, expected, np.zeros(len(skin.edges), bool))


def find_largest_region(skin: Skin, mask: Bools) -> Bools:
    if mask[skin.mask].all():
        return mask
    labels = topology.label_components(select_edges(skin.edges, mask), len(mask))
    return mask & (labels == np.bincount(labels, skin.surface.areas * mask).argmax())


def _find_pockets(skin: Skin, is_outer: Bools) -> list[tuple[Ints, Ints]]:
    """The rim and pocket of each region of the skin that is not outer, by decreasing rim."""
    edges, count = np.r_[skin.edges, skin.cap_edges], len(is_outer)
    is_inner = np.r_[~is_outer, np.ones(len(skin.cap_edges), bool)]
    labels = topology.label_components(select_edges(edges, is_inner), len(is_inner))
    crossing = edges[is_inner[edges[:, 0]] != is_inner[edges[:, 1]]]
    outer, inner = np.where(is_inner[crossing[:, :1]], crossing[:, ::-1], crossing).T
    sizes = np.bincount(labels[inner])
    pockets = []
    for label in np.argsort(-sizes)[: min(np.count_nonzero(sizes), 8 * MAX_OPENING_COUNT)]:
        rim = np.unique(outer[labels[inner] == label])
        if len(rim) >= MIN_RIM_POINTS:
            pockets.append((rim, np.flatnonzero(labels[:count] == label)))
    return pockets


def _measure_rim(points: Floats) -> tuple[Floats, float]:
    """The center and the longest side of the principal bounding box."""
    axes = np.linalg.eigh(np.cov(points.T))[1]
    local = points @ axes
    return axes @ (local.min(axis=0) + local.max(axis=0)) / 2, float(np.ptp(local, axis=0).max())


def _fit_axes(points: Floats, normal: Floats, prior: Floats) -> Floats:
    """The first axis is the principal one of `points`; the covariance `prior` breaks a tie."""
    normal = linalg.normalize(normal)
    tangents = linalg.compute_tangent_frames(normal[None])[0]
    covariance = np.cov(points.T)
    covariance = tangents @ (covariance / np.trace(covariance) + 0.3 * prior) @ tangents.T
    along = np.linalg.eigh(covariance)[1][:, 1] @ tangents
    return np.array([along, np.cross(normal, along), normal])


def build_opening(skin: Skin, rim: Ints, pocket: Ints, expected: Frame, is_cut: Bools) -> Opening:
    surface, (along, _, normal) = skin.surface, expected.axes
    axes = _fit_axes(surface.points[rim], normal, np.outer(along, along))
    axes *= np.sign(linalg.dot(axes, expected.axes))[:, None]
    coordinates = surface.points[rim] @ axes.T
    center = (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2 @ axes
    frame = Frame(center, axes, float(np.ptp(coordinates[:, 0])))

    # Lips that touch are at one height, so the side is the height of the skin that each is part of.
    region = np.flatnonzero(skin.find_points(center, CROP_RADIUS * frame.width))
    x, y, z = frame.to_local(surface.points[region]).T
    rim_x, rim_y, _ = frame.to_local(surface.points[rim]).T
    y = y - np.polyval(_fit_midline(rim_x, rim_y), x.clip(-0.5, 0.5))
    radii = np.where(np.isin(region, pocket), np.inf, SIDE_RADIUS * frame.width)
    heights = RegionDiffusion(surface, region, skin.edges[~is_cut]).build_solver(radii)(y)
    sides, separation = np.zeros((2, len(surface.points)))
    sides[region] = heights
    falloff = np.clip(2 - 2 * np.sqrt(x**2 + y**2 + z**2) / CROP_RADIUS, 0, 1)
    separation[region] = np.tanh(heights / SIDE_RADIUS) * SIDE_RADIUS * falloff * frame.width
    angles = np.arccos(np.clip(2 * rim_x, -1, 1)) * np.where(sides[rim] > 0, 1, -1)
    distances = np.angle(np.exp(1j * (SAMPLE_ANGLES - SAMPLE_ANGLES[:, None])))
    kernel = np.exp(-0.5 * (distances / 0.08) ** 2)
    sampling = kernel / kernel.sum(axis=1) @ _build_interpolation(SAMPLE_ANGLES, angles)
    return Opening(frame, rim, pocket, angles, sampling, separation, is_cut)


def _fit_midline(x: Floats, y: Floats) -> Floats:
    return np.linalg.lstsq(np.vander(x, 3), y, rcond=None)[0]


def _build_interpolation(queries: Floats, angles: Floats) -> Floats:
    """(queries, angles) periodic linear interpolation."""
    order = np.argsort(angles)
    after = np.searchsorted(angles[order], queries)
    start, end = order[after - 1], order[after % len(angles)]
    spans = (angles[end] - angles[start]) % (2 * np.pi) + 1e-12
    fractions = np.clip((queries - angles[start]) % (2 * np.pi) / spans, 0, 1)
    weights, rows = np.zeros((len(queries), len(angles))), np.arange(len(queries))
    weights[rows, start] = 1 - fractions
    weights[rows, end] += fractions
    return weights
