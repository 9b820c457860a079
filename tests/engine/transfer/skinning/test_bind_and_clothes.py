"""Binding to the source's skeleton, and fitting clothes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import InputError, Shape, examples, transfer
from engine.geometry import linalg, mesh, topology
from tests.engine.transfer.fixtures import ROTATION, match_closest_points
from tests.engine.transfer.skeleton.fox_rigs import create_skeleton
from tests.engine.transfer.skinning.outfits import (
    LEG_RADIUS,
    LEG_SPACING,
    create_ellipsoid,
    create_figure,
    create_skirt,
    create_tube,
    join_shapes,
)

FIGURE, _ = create_figure()
IDENTITY = match_closest_points(FIGURE, FIGURE.vertices)


def compute_volume(vertices, triangles):
    return linalg.dot(
        mesh.compute_area_vectors(vertices, triangles), vertices[triangles[:, 0]]
    ).sum()


def bind_fox(source, target, truth, vertices):
    shape, weights = Shape(vertices, target.triangles), examples.weights(source.rest)
    return transfer.bind_to_skeleton(source.shape, shape, truth, create_skeleton(), weights)


def fit_to_figure(vertices, clothes):
    match = replace(IDENTITY, reverse=IDENTITY)
    return transfer.fit_clothes(FIGURE, Shape(vertices, FIGURE.triangles), match, clothes).vertices


@pytest.mark.parametrize("scale", [1.15, 50])
def test_same_shape_is_bound_onto_the_source(source, target, truth, scale):
    binding = bind_fox(source, target, truth, ROTATION.apply(target.vertices) * scale + 9)
    assert linalg.norm(binding.vertices - target.rest).mean() < 0.01


@pytest.mark.parametrize("factors", [(1.5, 1, 1), (1.3, 0.85, 1.1)])
def test_bind_keeps_the_volume_of_another_build(source, target, truth, factors):
    vertices = target.vertices * factors + 5
    binding = bind_fox(source, target, truth, vertices)
    volumes = [compute_volume(v, target.triangles) for v in (binding.vertices, vertices)]
    assert volumes[0] == pytest.approx(volumes[1], rel=0.05)
    assert np.ptp(binding.vertices, axis=0) == pytest.approx(
        np.ptp(target.rest * factors, axis=0), rel=0.15
    )
    assert binding.weights.sum(axis=1) == pytest.approx(1)


@settings(max_examples=3)
@given(st.floats(0.7, 1.3), st.floats(0, 0.08), st.sampled_from([0.01, 30]))
def test_layers_keep_their_gaps_and_order(girth, spread, scale):
    x, _, z = FIGURE.vertices.T
    axes = np.c_[np.sign(x) * LEG_SPACING * (FIGURE.parts < 2), 0 * x, z]
    vertices = axes + (FIGURE.vertices - axes) * girth
    vertices[:, 0] += np.sign(x) * spread * (FIGURE.parts < 2)
    radii = LEG_RADIUS + np.array([0.004, 0.009])
    clothes = join_shapes(*(create_tube(LEG_SPACING, (0.1, 0.5), (r, r)) for r in radii))
    fitted = ROTATION.inv().apply(fit_to_figure(ROTATION.apply(vertices) * scale, clothes)) / scale
    gaps = linalg.norm(fitted[:, :2] - [LEG_SPACING + spread, 0]) - girth * LEG_RADIUS
    inner, outer = gaps.reshape(2, -1)
    assert inner == pytest.approx(0.004, abs=0.003) and outer == pytest.approx(0.009, abs=0.004)
    assert (outer > inner).all()


def test_skirt_spans_spread_legs_and_backpack_stays_rigid():
    x, _, z = FIGURE.vertices.T
    vertices = FIGURE.vertices + np.c_[np.sign(x) * 0.2 * (0.95 - z).clip(0), 0 * z, 0 * z]
    vertices[:, 1] *= 1 + 0.4 * np.clip((z - 1) / 0.4, 0, 1)
    clothes = join_shapes(create_skirt(48), create_ellipsoid((0, 0.23, 1.3), (0.14, 0.11, 0.2)))
    fitted = fit_to_figure(vertices, clothes)
    edges = topology.get_edges(clothes.triangles)
    ratios = np.divide(*(mesh.compute_edge_lengths(v, edges) for v in (fitted, clothes.vertices)))
    assert ratios.max() < 2.5 and np.ptp(ratios[clothes.parts[edges[:, 0]] == 1]) < 1e-6
    hem = fitted[:48]
    assert np.ptp(hem[:, 0]) > 2 * (LEG_SPACING + 0.11 + LEG_RADIUS)
    assert np.abs(hem[np.abs(hem[:, 0]) < LEG_SPACING, 1]).min() > LEG_RADIUS


def test_invalid_clothes_are_rejected():
    with pytest.raises(InputError, match="does not lie on the source"):
        fit_to_figure(FIGURE.vertices, create_ellipsoid((5, 0, 0), 0.1))
    with pytest.raises(InputError, match="has no faces"):
        fit_to_figure(FIGURE.vertices, Shape(FIGURE.vertices))
