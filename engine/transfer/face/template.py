"""Locates a fused opening by template matching of normal maps.

The templates show the source's own opening at several values of the key that closes it. So the best
one also tells whether the target's lids are closed, or open and fused to the eyeball.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from ...core.arrays import Floats, Ints
from ...geometry import linalg, topology
from ...geometry.raster import render_mesh
from .openings import Frame, Opening, measure_gaps
from .skin import KeyOffsets, Skin

SCALES, ANGLES = (0.85, 1.0, 1.18), (-0.1, 0.0, 0.1)
SHIFT_PENALTY, SCALE_PENALTY, ANGLE_PENALTY = 8.0, 2.0, 3.0  # on the squares
MIN_SCORE = 0.25
MIN_VARIANCE = 1e-3  # of the normals; it lowers the score of a featureless surface
# Lengths are relative to the opening's width.
PIXEL_SIZE, IMAGE_RADIUS, MAX_SHIFT = 0.025, 1.1, 0.3
BAND_PASS_RADII = 0.0375, 0.25
WINDOW_RADII = 0.7, 0.45
CENTER_PIXEL = round(IMAGE_RADIUS / PIXEL_SIZE)


def locate_rim(
    source: Skin,
    opening: Opening,
    offsets: KeyOffsets,
    closures: Sequence[float],
    target: Skin,
    expected: Frame,
) -> Floats | None:
    """(samples, 2) the target's rim in the plane of `expected`, or None if no template fits.

    `closures` are the values to try of the key that closes the source's `opening` most.
    """
    indices, triangles = _crop_surface(target, expected)
    if len(triangles) == 0:
        return None
    image = _render_normals(expected.to_local(target.surface.points[indices]), triangles)
    heights, changes = measure_gaps(opening, offsets)
    key = np.ptp(heights[:, None] + changes, axis=0).argmin()
    indices, triangles = _crop_surface(source, opening.frame)

    def pose_points(rows: Ints, closure: float) -> Floats:
        points = source.surface.points[rows] + closure * offsets.get_rows(rows)[:, key]
        return opening.frame.to_local(points)

    best_score, best = MIN_SCORE, None
    for closure in closures:
        template = _render_normals(pose_points(indices, closure), triangles)
        rim = opening.sampling @ pose_points(opening.rim, closure)[:, :2]
        for scale, angle in product(SCALES, ANGLES):
            cosine, sine = np.cos(angle), np.sin(angle)
            linear = scale * np.array([[cosine, -sine], [sine, cosine]])
            score, shift = _find_shift(template, linear, image)
            score -= SCALE_PENALTY * np.log(scale) ** 2 + ANGLE_PENALTY * angle**2
            if score > best_score:
                best_score, best = score, rim @ linear.T + shift
    return best


def _crop_surface(skin: Skin, frame: Frame) -> tuple[Ints, Ints]:
    """The points and the reindexed triangles of the skin and the eyeballs around `frame`."""
    surface, mask = skin.surface, skin.mask.copy()
    for ball in skin.balls:
        mask[ball.indices] = True
    mask &= linalg.norm(frame.to_local(surface.points)) < 1.5 * IMAGE_RADIUS
    triangles = surface.triangles[mask[surface.triangles].any(axis=1)]
    return topology.remove_unreferenced(triangles, len(mask))


def _render_normals(points: Floats, triangles: Ints) -> Floats:
    """(2, y, x) the band-passed tangential components of the normals, seen from +z."""
    pixels = points / PIXEL_SIZE + CENTER_PIXEL
    depths = render_mesh(pixels, triangles, points[:, :1], 2 * CENTER_PIXEL + 1)[1].clip(0)
    slopes = np.array(np.gradient(gaussian_filter(depths, 1)))
    normals = slopes / np.sqrt(1 + (slopes**2).sum(axis=0))
    fine, coarse = (gaussian_filter(normals, r / PIXEL_SIZE, axes=(1, 2)) for r in BAND_PASS_RADII)
    return fine - coarse


def _find_shift(template: Floats, linear: Floats, image: Floats) -> tuple[float, Floats]:
    """The best normalized cross-correlation of `template` under `linear` (2, 2), and its shift."""
    margin = round(MAX_SHIFT / PIXEL_SIZE)
    positions = _create_grid(CENTER_PIXEL - margin) @ np.linalg.inv(linear).T
    from scipy.signal import fftconvolve  # it would double the start-up of a transfer command

    window = np.clip(3 - 3 * linalg.norm(positions / WINDOW_RADII), 0, 1)[None]
    window /= window.sum()
    pixels = np.moveaxis(positions, 2, 0)[::-1] / PIXEL_SIZE + CENTER_PIXEL
    values = np.array([map_coordinates(channel, pixels, order=1) for channel in template])
    values -= (window * values).sum(axis=(1, 2), keepdims=True)
    products, means, squares = (
        fftconvolve(signal, kernel[:, ::-1, ::-1], "valid", axes=(1, 2))
        for signal, kernel in ((image, window * values), (image, window), (image**2, window))
    )
    variances = (squares - means**2).sum(axis=0) + MIN_VARIANCE
    scores = products.sum(axis=0) / np.sqrt(variances * ((window * values**2).sum() + MIN_VARIANCE))
    shifts = _create_grid(margin)
    scores -= SHIFT_PENALTY * linalg.dot(shifts, shifts)
    return float(scores.max()), shifts.reshape(-1, 2)[scores.argmax()]


def _create_grid(pixel_radius: int) -> Floats:
    """(y, x, 2) the coordinates of the pixels around the origin."""
    coordinates = np.arange(-pixel_radius, pixel_radius + 1) * PIXEL_SIZE
    return np.stack(np.meshgrid(coordinates, coordinates), axis=-1)
