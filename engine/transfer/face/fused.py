"""Openings without a hole or a hidden pocket, as scans and remeshed sculpts have them.

Closed lids or lips are a curve, along which edges count as cut. Between open lids that are fused to
the eyeball, the visible part of the eyeball is the pocket.
"""

from dataclasses import replace

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval
from scipy.spatial import cKDTree

from ...core.arrays import Floats, Ints
from ...geometry import linalg
from .diffusion import RegionDiffusion
from .openings import (
    MAX_CLOSED_GAP,
    MIN_RIM_POINTS,
    SAMPLE_ANGLES,
    Frame,
    Opening,
    build_opening,
    find_largest_region,
    measure_gaps,
)
from .skin import KeyOffsets, Skin
from .template import locate_rim

CLOSURES = (0.0, 0.25, 0.5, 1.0)
# Lengths are relative to the opening's width.
MIN_GAP_CHANGE = 0.2  # keys that change the source's gap less need no fused opening
MIN_OPEN_GAP = 0.12
REGION_RADIUS, SMOOTHING_RADIUS = 0.8, 0.04
MIN_CREASE_DEPTH = 0.004
MAX_CREASE_SHIFT, MAX_SNAP_SHIFT = 0.25, 0.06  # from the match's curve, and from a template's


def find_fused_opening(
    source: Skin, opening: Opening, offsets: KeyOffsets, target: Skin, expected: Frame
) -> Opening | None:
    """The counterpart near `expected` of the source's `opening`."""
    heights, changes = measure_gaps(opening, offsets)
    if np.abs(changes - changes[::-1]).max() < MIN_GAP_CHANGE:
        return None
    is_closed = np.abs(heights - heights[::-1]).mean() < MAX_CLOSED_GAP
    if is_closed and (curve := _find_crease(target, expected, [0], MAX_CREASE_SHIFT)) is not None:
        return _cut_along_curve(target, expected, curve)
    rim = locate_rim(source, opening, offsets, [0] if is_closed else CLOSURES, target, expected)
    if rim is None:
        return None
    left, right = rim[:, 0].min(), rim[:, 0].max()
    center = np.array([(left + right) / 2, 0])
    origin = expected.center + expected.width * center @ expected.axes[:2]
    frame = Frame(origin, expected.axes, expected.width * float(right - left))
    rim = (rim - center) / (right - left)
    if (rim - rim[::-1])[len(rim) // 2 :, 1].max() > MIN_OPEN_GAP and (
        found := _enclose_pocket(target, frame, rim)
    ):
        return found
    midline = polyfit(*rim[np.abs(rim[:, 0]) < 0.45].T, 2)
    curve = _find_crease(target, frame, midline, MAX_SNAP_SHIFT)
    return _cut_along_curve(target, frame, midline if curve is None else curve)


def _find_region(skin: Skin, frame: Frame) -> Ints:
    region = np.flatnonzero(skin.find_points(frame.center, REGION_RADIUS * frame.width))
    return region[skin.surface.normals[region] @ frame.axes[2] > -0.5]


def _find_crease(skin: Skin, frame: Frame, initial: Floats, max_shift: float) -> Floats | None:
    """The coefficients of the parabola near `initial` along which the skin is most concave."""
    surface, region = skin.surface, _find_region(skin, frame)
    if len(region) < len(SAMPLE_ANGLES):
        return None
    local = frame.to_local(surface.points[region])
    radii = np.full(len(region), SMOOTHING_RADIUS * frame.width)
    smoothed = RegionDiffusion(surface, region, skin.edges).build_solver(radii)(local)
    depths = linalg.dot(smoothed - local, surface.normals[region] @ frame.axes.T)
    x = np.linspace(-0.4, 0.4, 25)
    ranges = np.linspace(-1, 1, 51), np.linspace(-0.8, 0.8, 9), np.linspace(-3.2, 3.2, 9)
    changes = max_shift * np.stack(np.meshgrid(*ranges), axis=-1).reshape(-1, 3)
    shifts = polyval(x, changes.T)
    queries = np.stack(np.broadcast_arrays(x, polyval(x, initial) + shifts), axis=-1)
    scores = depths[cKDTree(local[:, :2]).query(queries)[1]].mean(axis=1)
    scores *= 1 - 0.5 * ((shifts / max_shift) ** 2).mean(axis=1).clip(max=2)
    return initial + changes[scores.argmax()] if scores.max() > MIN_CREASE_DEPTH else None


def _cut_along_curve(skin: Skin, frame: Frame, curve: Floats) -> Opening | None:
    x, y, _ = frame.to_local(skin.surface.points).T
    is_above = y > polyval(x, curve)
    is_near = np.isin(np.arange(len(x)), _find_region(skin, frame)) & (np.abs(x) < 0.5)
    is_cut = is_near[skin.edges].all(axis=1) & (np.diff(is_above[skin.edges])[:, 0])
    if len(rim := np.unique(skin.edges[is_cut])) < MIN_RIM_POINTS:
        return None
    return build_opening(skin, rim, rim[:0], frame, is_cut)


def _enclose_pocket(skin: Skin, frame: Frame, outline: Floats) -> Opening | None:
    """The opening whose pocket is the skin inside `outline` (samples, 2)."""
    region = _find_region(skin, frame)
    x, y, _ = frame.to_local(skin.surface.points[region]).T
    lower, upper = (np.interp(x, *side[side[:, 0].argsort()].T) for side in np.split(outline, 2))
    is_inside = np.zeros_like(skin.mask)
    is_inside[region] = (np.abs(x) < 0.5) & (lower < y) & (y < upper)
    is_inside = find_largest_region(skin, is_inside)
    crossing = skin.edges[np.diff(is_inside[skin.edges])[:, 0]]
    if len(rim := np.unique(crossing[~is_inside[crossing]])) < MIN_RIM_POINTS:
        return None
    is_cut = np.zeros(len(skin.edges), bool)
    opening = build_opening(skin, rim, np.flatnonzero(is_inside), frame, is_cut)
    return replace(opening, is_pocket_visible=True)
