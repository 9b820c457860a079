import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.geometry.raster import compute_signed_areas, rasterize_triangles, render_mesh


@given(st.integers(0, 10_000))
def test_rasterizer_matches_brute_force(seed):
    corners = np.random.default_rng(seed).uniform(-0.2, 1.2, (1, 3, 2))
    centers = (np.indices((12, 12))[::-1].reshape(2, -1).T + 0.5) / 12
    inside = np.ones(len(centers), bool)
    for corner in range(3):
        moved = corners.repeat(len(centers), axis=0)
        moved[:, corner] = centers
        inside &= compute_signed_areas(moved) * compute_signed_areas(corners) > 0
    assert sorted(rasterize_triangles(corners * 12 - 0.5, 12)[1]) == np.flatnonzero(inside).tolist()


@pytest.mark.parametrize("order", [1, -1])
def test_render_mesh_keeps_the_nearest_fragment(order):
    corners = np.array([[-1.0, -1], [30, -1], [-1, 30]])
    points = np.r_[np.c_[corners, corners[:, 0]], np.c_[corners, np.full(3, 3.5)]]
    colors = np.repeat(np.eye(3)[:2], 3, axis=0)
    image, depth = render_mesh(points, np.array([[0, 1, 2], [5, 4, 3]])[::order], colors, 8)
    assert depth == pytest.approx(np.tile(np.maximum(np.arange(8), 3.5), (8, 1)))
    assert image == pytest.approx(np.tile(np.repeat(np.eye(3)[[1, 0]], 4, axis=0), (8, 1, 1)))
