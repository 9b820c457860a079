"""A figure of two legs, and things to put on it or on the fox."""

import numpy as np
from scipy.spatial import ConvexHull

from engine import Shape
from engine.geometry import linalg, mesh

LEG_RADIUS, LEG_SPACING = 0.08, 0.11


def create_ellipsoid(center, radii, count=150):
    z = np.linspace(-1, 1, 2 * count + 1)[1::2]
    azimuth = np.arange(count) * np.pi * (3 - 5**0.5)
    points = np.c_[np.sqrt(1 - z**2)[:, None] * np.c_[np.cos(azimuth), np.sin(azimuth)], z]
    triangles = ConvexHull(points).simplices
    is_inward = (
        linalg.dot(mesh.compute_area_vectors(points, triangles), points[triangles[:, 0]]) < 0
    )
    triangles[is_inward] = triangles[is_inward, ::-1]
    return Shape(points * radii + center, triangles)


def create_tube(x, heights, radii, column_count=24, row_count=20, aspect=1.0):
    """An open vertical tube. `radii` are those along x at the two `heights`."""
    column, row = np.meshgrid(np.arange(column_count), np.arange(row_count + 1))
    angle, fraction = 2 * np.pi * column.ravel() / column_count, row.ravel() / row_count
    radius, z = (np.interp(fraction, [0, 1], values) for values in (radii, heights))
    vertices = np.c_[x + radius * np.cos(angle), aspect * radius * np.sin(angle), z]
    columns = column[:-1].reshape(-1, 1) + np.array([0, 1, 1, 0])
    rows = row[:-1].reshape(-1, 1) + np.array([0, 0, 1, 1])
    return Shape(vertices, rows * column_count + columns % column_count)


def join_shapes(*shapes):
    """Returns the shape, whose `parts` are the indices in `shapes`."""
    counts = [len(shape.vertices) for shape in shapes]
    starts = np.cumsum(counts) - counts
    triangles = np.concatenate([s.triangles + i for s, i in zip(shapes, starts, strict=True)])
    parts = np.arange(len(shapes)).repeat(counts)
    return Shape(np.concatenate([shape.vertices for shape in shapes]), triangles, parts=parts)


def create_figure():
    """A trunk on two legs, and weights for the bones left, right, hips and chest."""
    legs = (create_tube(x, (0, 0.95), (LEG_RADIUS,) * 2) for x in (-LEG_SPACING, LEG_SPACING))
    figure = join_shapes(*legs, create_ellipsoid((0, 0, 1.2), (0.21, 0.13, 0.45), 600))
    x, _, z = figure.vertices.T
    leg, chest = np.clip((0.95 - z) / 0.15, 0, 1), np.clip((z - 1.05) / 0.3, 0, 1)
    leg *= figure.parts < 2
    return figure, np.c_[leg * (x < 0), leg * (x > 0), 1 - leg - chest, chest]


def create_skirt(column_count=96, hem_radius=0.23):
    return create_tube(0, (0.4, 1.0), (hem_radius, 0.2), column_count, 30, aspect=0.62)
