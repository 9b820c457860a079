import os

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

import engine
from engine import Shape, examples
from engine.geometry import linalg, mesh
from tests.engine.mesh_variants import MESH_VARIANTS, make_point_cloud


def compute_error(mapped, truth, source):
    """The mean distance x100 over sqrt(area), as in the benchmarks."""
    area = linalg.norm(mesh.compute_area_vectors(source.vertices, source.triangles)).sum()
    return 100 * linalg.norm(mapped - truth).mean() / np.sqrt(area)


@pytest.fixture(scope="module")
def clean_errors(source, target):
    match = engine.match(source.shape, target.shape, "fast")
    return examples.error(match, source, target), examples.error(match.reverse, target, source)


def assert_valid(match, source, target):
    for direction, codomain, domain in ((match, source, target), (match.reverse, target, source)):
        assert direction.corners.shape == (len(domain.vertices), 3)
        assert 0 <= direction.corners.min() <= direction.corners.max() < len(codomain.vertices)
        assert direction.barycentric.min() >= 0
        assert direction.barycentric.sum(axis=1) == pytest.approx(1)
        assert 0 <= direction.confidence.min() <= direction.confidence.max() <= 1
        assert 0 <= direction.score <= 1


@pytest.mark.parametrize("variant", [*MESH_VARIANTS, make_point_cloud])
def test_variant_matches_as_well_as_clean_mesh(variant, source, target, clean_errors):
    rng = np.random.default_rng(0)
    v, f, origin = variant(target.vertices, target.triangles, np.arange(len(target.vertices)), rng)
    match = engine.match(source.shape, Shape(v, f), "fast")
    assert_valid(match, source.shape, Shape(v, f))
    known = origin >= 0
    mapped = (match.matrix @ source.rest)[known]
    assert compute_error(mapped, target.rest[origin[known]], source) < clean_errors[0] + 0.5
    assert not match.doubtful


def test_match_refers_to_input_quads(source):
    points = trimesh.creation.box([1, 2, 3]).vertices
    quads = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
    dense = trimesh.creation.box([1, 2, 3]).subdivide().subdivide()
    match = engine.match(Shape(points, quads), Shape(dense.vertices, dense.faces))
    assert match.matrix @ points == pytest.approx(dense.vertices, abs=1e-6)
    assert all(set(c) <= set(quads[f]) for c, f in zip(match.corners, match.face, strict=True))


def test_point_cloud_source(source, target):
    match = engine.match(Shape(source.vertices), target.shape, "fast")
    assert (match.face == -1).all()
    assert examples.error(match, source, target) < 2.5


def test_coarse_target_matches_dense_source(source):
    cage = examples.fox("walk", 300, seed=2)
    assert examples.error(engine.match(source.shape, cage.shape, "fast"), source, cage) < 3


@settings(max_examples=int(os.environ.get("NFM_DAMAGE_CASES", 10)))
@given(st.integers(0, 2**32 - 1))
def test_random_damage_gives_valid_match_or_input_error(seed):
    rng = np.random.default_rng(seed)
    original = examples.fox("stand", 300, seed=2)
    v, f, origin = original.vertices, original.triangles, np.arange(len(original.vertices))
    for index in rng.choice(len(MESH_VARIANTS), rng.integers(4), replace=False):
        v, f, origin = MESH_VARIANTS[index](v, f, origin, rng)
    damage_kind = rng.integers(10)
    if damage_kind == 0:
        f = f[rng.random(len(f)) < rng.random() ** 3]
    elif damage_kind == 1:
        v = v * (rng.random(3) < 0.6)
    elif damage_kind == 2:
        f = np.where(
            rng.random(f.shape) < 0.1 * rng.random(), rng.integers(len(v), size=f.shape), f
        )
    elif damage_kind == 3:
        v = v * 10.0 ** rng.uniform(-6, 6, 3)
    elif damage_kind == 4:
        v = v + (rng.random((len(v), 1)) < 0.005) * rng.normal(size=3) * 10.0 ** rng.uniform(0, 30)
    elif damage_kind == 5:
        v, f = v[rng.random(len(v)) < rng.random()], None
    elif damage_kind == 6:
        f = f[: rng.integers(1, 4)]
    try:
        pair = [original.shape, Shape(v, f, name="Damaged")][:: rng.choice([-1, 1])]
        match = engine.match(*pair, rng.choice(["fast", "balanced"], p=[0.85, 0.15]))
    except engine.InputError as error:
        assert str(error).startswith('"Damaged" ')
    else:
        assert_valid(match, *pair)
