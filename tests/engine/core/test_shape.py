import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import engine
from engine import InputError, Shape
from engine.geometry import mesh

TRIANGLE = np.eye(3)


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        (np.empty((0, 3)), None, "has no vertices"),
        ([[0, 0, np.nan], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], "NaN or infinite"),
        (np.zeros((3, 2)), None, "Give x, y and z"),
        ("cat.obj", None, "not numbers"),
        (TRIANGLE, [[1, 2, 3]], "Number them from 0 to 2"),
        (TRIANGLE, [[0, 1, -1]], "Number them from 0 to 2"),
        (TRIANGLE, [[0, 1]], "three or more"),
        (TRIANGLE, [[0, 1, 1.5]], "three or more"),
        (TRIANGLE, [0, 1, 2], "unreadable faces"),
        (np.zeros((3, 3)), [[0, 1, 2]], "no surface"),
        (np.linspace(0, 1, 300).reshape(-1, 3), None, "do not outline a surface"),
        (np.broadcast_to(0.0, (10_000_001, 3)), None, "the limit is 10,000,000"),
    ],
)
def test_invalid_shape_error_has_name_and_remedy(vertices, faces, message, source):
    with pytest.raises(InputError, match=f'^"Thing" .*{message}'):
        engine.match(source.shape, Shape(vertices, faces, name="Thing"))


@given(st.integers(0, 10**6), st.integers(4, 14))
def test_concave_polygon_is_covered_exactly_once(seed, size):
    rng = np.random.default_rng(seed)
    angles = (np.arange(size) + rng.uniform(0, 0.8, size)) * 2 * np.pi / size
    outline = rng.uniform(0.2, 1, (size, 1)) * np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    areas = mesh.compute_area_vectors(outline, Shape(outline, [list(range(size))]).triangles)[:, 2]
    assert areas.min() >= 0
    assert areas.sum() == pytest.approx(np.cross(outline, np.roll(outline, -1, 0))[:, 2].sum() / 2)
