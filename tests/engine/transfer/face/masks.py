"""A parametric face mask, facing +z, with lids, lips, pockets, shells and keys."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from engine import Match, Shape
from engine.geometry.closest_point import SurfaceLocator
from engine.geometry.raster import render_mesh

KEYS = BLINK, JAW, SMILE, LOOK, TONGUE = range(5)
JAW_ROTATION, EYE_ROTATION = Rotation.from_rotvec([0.2, 0, 0]), Rotation.from_rotvec([0, 0.4, 0])
RIM_COUNT = 32


@dataclass
class Mask:
    vertices: np.ndarray
    triangles: np.ndarray
    parts: dict
    offsets: np.ndarray

    @property
    def shape(self):
        return Shape(self.vertices, self.triangles)

    def get_gaps(self, name, offsets=0):
        """From each point of the lower rim to the one above it."""
        rim = (self.vertices + offsets)[self.parts[name]]
        return rim[1 : RIM_COUNT // 2] - rim[: RIM_COUNT // 2 : -1]


def create_dome_points(xy):
    return np.c_[xy, np.sqrt(1.8**2 - (xy**2).sum(axis=1)) - 1.8]


def connect_rings(rings):
    a, b = rings[:-1], rings[1:]
    c, d = np.roll(b, -1, axis=1), np.roll(a, -1, axis=1)
    return np.r_[np.stack([a, d, c], -1), np.stack([a, c, b], -1)].reshape(-1, 3)


def create_mask(
    count=45,
    eye_height=0.06,
    eye_y=0.35,
    lip_gap=0.004,
    mouth_y=-0.4,
    interior="pocket",
    shells=True,
):
    """`interior` is "pocket", "hole" or "fused"."""
    angles = np.linspace(0, 2 * np.pi, RIM_COUNT, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    openings = {"eye": ([0.35, eye_y], [0.15, eye_height]), "mouth": ([0, mouth_y], [0.3, lip_gap])}
    xy = np.indices((count, count)).reshape(2, -1).T * 2 / (count - 1) - 1
    xy = xy[np.linalg.norm(xy, axis=1) < 1.01]
    for center, radii in openings.values():
        xy = xy[np.linalg.norm((xy - center) / np.add(radii, 0.085), axis=1) > 1]
    parts, points, triangles = {}, [create_dome_points(xy)], []

    def add_part(name, values):
        parts[name] = np.arange(len(values)) + sum(map(len, points))
        points.append(values)
        return parts[name]

    for name, (center, radii) in openings.items():
        add_part(f"{name} border", create_dome_points(center + circle * np.add(radii, 0.06)))
    flat = np.concatenate(points)[:, :2]
    grid = Delaunay(flat).simplices
    for name in openings:
        grid = grid[~np.isin(grid, parts[f"{name} border"]).all(axis=1)]
    triangles.append(grid)
    for name, (center, radii) in openings.items():
        outer = add_part(
            f"{name} outer", create_dome_points(center + circle * np.add(radii, 0.025))
        )
        rim_points = create_dome_points(center + circle * radii) - [0, 0, 0.025]
        rings = [parts[f"{name} border"], outer, add_part(name, rim_points)]
        if interior == "pocket":
            profile = (0.0, 0.02), (0.04, 0.05), (0.08, 0.15), (0.05, 0.35)
            inner = [
                create_dome_points(center + circle * np.add(radii, r)) - [0, 0, 0.025 + z]
                for r, z in profile
            ]
            rings += list(add_part(f"{name} pocket", np.concatenate(inner)).reshape(-1, RIM_COUNT))
        triangles.append(connect_rings(np.array(rings)))
        if interior != "hole":
            upper, lower = rings[-1][: RIM_COUNT // 2 + 1], np.roll(rings[-1][::-1], 1)
            lower = lower[: len(upper)]
            triangles.append(np.c_[upper[:-1], upper[1:], lower[1:]][:-1])
            triangles.append(np.c_[upper[:-1], lower[1:], lower[:-1]][1:])

    def add_shell(name, center, radii, rows=9):
        polar = np.linspace(0.05, np.pi - 0.05, rows)[::-1, None, None]
        unit = np.concatenate([np.sin(polar) * circle[::2], np.cos(polar).repeat(16, 1)], axis=2)
        indices = add_part(name, (center + unit * radii).reshape(-1, 3))
        triangles.append(connect_rings(indices.reshape(rows, -1)))

    eye, mouth = (create_dome_points(np.array([center]))[0] for center, _ in openings.values())
    if shells:
        add_shell("eyeball", (np.add(eye, [0, 0, 1.8])) * (1 - 0.2 / 1.8) - [0, 0, 1.8], 0.17)
        add_shell("upper teeth", np.add(mouth, [0, 0.045, -0.12]), [0.2, 0.035, 0.02])
        add_shell("lower teeth", np.add(mouth, [0, -0.045, -0.12]), [0.2, 0.035, 0.02])
        add_shell("tongue", np.add(mouth, [0, -0.03, -0.28]), [0.1, 0.02, 0.08])
    vertices = np.concatenate(points)
    x, y, _ = vertices.T
    is_skin = np.arange(len(x)) < (parts["eyeball"][0] if shells else len(x))
    offsets = np.zeros((len(KEYS), *vertices.shape))
    height = eye_height * np.sqrt(np.clip(1 - ((x - 0.35) / 0.15) ** 2, 0, 1))
    lid = np.clip(1 - (y - eye_y - height) / 0.2, 0, 1) * (y > eye_y) * is_skin
    offsets[BLINK, :, 1] = -2 * height * lid
    sharpness = 0.0005 + np.clip(np.abs(x) - 0.15, 0, 1) ** 2 * (np.abs(x) > 0.2)
    jaw = np.clip(0.5 - (y - mouth_y) / (2 * sharpness + 1e-9), 0, 1) * is_skin
    corner = np.exp(-(((np.abs(x) - 0.3) / 0.2) ** 2) - ((y - mouth_y) / 0.2) ** 2) * is_skin
    offsets[SMILE] = np.c_[0.15 * x, 0.06 + 0 * x, 0 * x] * (corner * (corner > 0.01))[:, None]
    if shells:
        jaw[parts["lower teeth"]] = jaw[parts["tongue"]] = 1
        radial_vectors = vertices[parts["eyeball"]] - vertices[parts["eyeball"]].mean(axis=0)
        offsets[LOOK, parts["eyeball"]] = EYE_ROTATION.apply(radial_vectors) - radial_vectors
        offsets[TONGUE, parts["tongue"], 2] = 2 * (vertices[parts["tongue"], 2] - mouth[2] + 0.36)
    lever_arms = vertices - [0, 0, -1]
    offsets[JAW] = jaw[:, None] * (JAW_ROTATION.apply(lever_arms) - lever_arms)
    return Mask(vertices, np.concatenate(triangles), parts, offsets)


def add_lashes(mask):
    """A strip that stands on the upper lid."""
    roots = mask.vertices[mask.parts["eye"][3:14]] + [0, 0.002, 0.004]
    points = (roots + np.linspace(0, 1, 3)[:, None, None] * [0, -0.05, 0.1]).reshape(-1, 3)
    mask.parts["lashes"] = indices = np.arange(len(points)) + len(mask.vertices)
    strip = connect_rings(indices.reshape(3, -1))
    mask.triangles = np.r_[mask.triangles, strip[np.ptp((strip - indices[0]) % 11, axis=1) == 1]]
    mask.vertices = np.r_[mask.vertices, points]
    return mask


def scan_mask(mask, blink, smoothing):
    """A height field of `mask` at a value of its blink, in which lids and eyeball are fused."""
    size = 111
    points = (mask.vertices + blink * mask.offsets[BLINK] + [1.1, 1.1, 0]) * (size - 1) / 2.2
    depths = render_mesh(points, mask.triangles, points, size)[1].T * 2.2 / (size - 1)
    xy = np.indices((size, size)).reshape(2, -1).T * 2.2 / (size - 1) - 1.1
    dome = create_dome_points(xy)[:, 2]
    relief = np.maximum(depths - dome.reshape(size, size), -0.04)
    vertices = np.c_[xy, dome + gaussian_filter(relief, smoothing).ravel()]
    vertices = vertices[np.linalg.norm(xy, axis=1) < 0.9]
    return Mask(vertices, Delaunay(vertices[:, :2]).simplices, {}, None)


def match_closest(source, target, shift=(0, 0, 0)):
    """The closest points after `shift`: wrong about lids, lips and whatever is hidden."""
    locator = SurfaceLocator(source.vertices, source.triangles)
    face, barycentric = locator.locate(target.vertices + shift)
    return Match(
        face, source.triangles[face], barycentric, np.ones(len(face)), len(source.vertices)
    )
