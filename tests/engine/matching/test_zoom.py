from dataclasses import replace

import numpy as np
import pytest

from engine import Matcher, Shape, examples
from engine.corpus.characters.shells import create_capsule
from engine.corpus.degradation import fuse_surface
from engine.geometry import linalg
from engine.matching.presets import PRESETS

MATCHER = Matcher(device="cpu")
UNZOOMED = replace(PRESETS["balanced"], zoom_depth=0)


def create_fox_with_toes(voxel_size):
    """A fox that has four long toes on one paw, and the mask of their vertices."""
    fox = examples.fox("stand", 4000)
    points, triangles = fox.vertices, fox.triangles
    for offset in np.linspace(-1, 1, 4):
        start = np.array([0.13 + 0.03 * offset, -0.38, 0.05])
        toe = create_capsule(start, start + np.array([0.04 * offset, -0.13, 0]), (0.011, 0.011), 1)
        points, triangles = np.r_[points, toe[0]], np.r_[triangles, toe[1] + len(points)]
    points, triangles = fuse_surface(points, triangles, voxel_size)
    return points, triangles, (points[:, 1] < -0.43) & (points[:, 2] < 0.1)


@pytest.fixture(scope="module")
def fox():
    return create_fox_with_toes(0.008)


def test_detail_that_differs_on_coincident_bodies_is_matched_again(fox):
    points, triangles, is_toe = fox
    bend = (-0.39 - points[:, 1]).clip(0) * (points[:, 2] < 0.1)
    shapes = Shape(points, triangles), Shape(points + np.outer(bend, [0.15, 0, 0.17]), triangles)
    zoomed, unzoomed = (MATCHER.match(*shapes, quality) for quality in ("balanced", UNZOOMED))
    assert "overlap as they stand" in zoomed.notes[0]
    errors = [linalg.norm(m.matrix @ points - points)[is_toe].mean() for m in (zoomed, unzoomed)]
    assert errors[0] < 0.5 * errors[1]


def test_a_remesh_in_place_keeps_the_closest_points(fox):
    shapes = Shape(*fox[:2]), Shape(*create_fox_with_toes(0.01)[:2])
    zoomed, unzoomed = (MATCHER.match(*shapes, quality) for quality in ("balanced", UNZOOMED))
    assert (zoomed.matrix != unzoomed.matrix).nnz == 0
