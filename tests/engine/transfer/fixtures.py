"""Shapes, matches and metrics that the transfer tests share."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from engine import Match, Shape
from engine.geometry import linalg, mesh
from engine.geometry.closest_point import SurfaceLocator, interpolate_barycentric

ROTATION = Rotation.from_rotvec([0.9, -1.1, 0.4])


def create_cylinder(column_count, row_count, twist=0.0):
    """Open quads of radius 1 and height 4, and UVs with one seam down the side."""
    column, row = np.meshgrid(np.arange(column_count), np.arange(row_count + 1))
    angle = 2 * np.pi * column.ravel() / column_count + twist
    vertices = np.c_[np.cos(angle), np.sin(angle), 4 * row.ravel() / row_count]
    columns = column[:-1].reshape(-1, 1) + np.array([0, 1, 1, 0])
    rows = row[:-1].reshape(-1, 1) + np.array([0, 0, 1, 1])
    uv = np.c_[columns.ravel() / column_count, rows.ravel() / row_count]
    return Shape(vertices, rows * column_count + columns % column_count), uv


def create_grid(cell_count, size=1.0):
    """A square of quads in the plane z = 0, and UVs that equal x and y over `size`."""
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0, 1, cell_count + 1)] * 2))
    first = np.flatnonzero((x < 1) & (y < 1))[:, None]
    quads = first + np.array([0, 1, cell_count + 2, cell_count + 1])
    return Shape(np.c_[x, y, 0 * x] * size, quads), np.c_[x, y][quads.ravel()]


def match_closest_points(source, points, reverse=None):
    """The match of points that lie on the source."""
    triangle, barycentric = SurfaceLocator(source.vertices, source.triangles).locate(points)
    face, corners = source.triangle_face[triangle], source.triangles[triangle]
    confidence = np.ones(len(points))
    return Match(face, corners, barycentric, confidence, len(source.vertices), reverse=reverse)


def corrupt_match(match, is_corrupt):
    """The match with some vertices mapped to random points, at low confidence."""
    rows = np.where(
        is_corrupt,
        np.random.default_rng(0).permutation(len(is_corrupt)),
        np.arange(len(is_corrupt)),
    )
    shuffled = {name: getattr(match, name)[rows] for name in ("face", "corners", "barycentric")}
    return replace(match, **shuffled, confidence=np.where(is_corrupt, 0.05, 0.9))


def compute_size(shape):
    return np.sqrt(linalg.norm(mesh.compute_area_vectors(shape.vertices, shape.triangles)).sum())


def compute_aligned_error(points, goals):
    """The mean distance after the best rigid alignment."""
    points, goals = points - points.mean(axis=0), goals - goals.mean(axis=0)
    return linalg.norm(Rotation.align_vectors(goals, points)[0].apply(points) - goals).mean()


def interpolate_at_uv(source, source_uv, values, uv):
    """The source's values per vertex, interpolated at `uv` (q, 2) in its UV map."""
    uv_points = np.c_[source_uv, np.zeros(len(source_uv))]
    locator = SurfaceLocator(uv_points, source.triangle_corners)
    triangle, barycentric = locator.locate(np.c_[uv, np.zeros(len(uv))], candidates=8)
    return interpolate_barycentric(values, source.triangles[triangle], barycentric)


def sample_texels(image, uv):
    column, row = (uv * len(image)).astype(int).clip(0, len(image) - 1).T
    return image[row, column]
