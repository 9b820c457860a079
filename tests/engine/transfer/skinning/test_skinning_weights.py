"""Weights of skirts, props, small parts, hidden layers and garments that lie in place."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

from engine import InputError, Shape, examples, transfer
from engine.geometry import mesh, topology
from engine.geometry.winding import WindingGrid
from engine.transfer.skinning.attachments import _find_articulated
from tests.engine.transfer.fixtures import ROTATION, match_closest_points
from tests.engine.transfer.skinning.outfits import (
    LEG_RADIUS,
    LEG_SPACING,
    create_ellipsoid,
    create_figure,
    create_skirt,
    create_tube,
    join_shapes,
)

FIGURE, WEIGHTS = create_figure()


def transfer_to_dressed(*attachments, images=None):
    """The weights of each part of the dressed figure, which stands elsewhere.

    Each vertex is matched to the closest point, or to that of `images(dressed)`.
    """
    dressed = join_shapes(FIGURE, *attachments)
    match = match_closest_points(FIGURE, images(dressed) if images else dressed.vertices)
    moved = Shape(ROTATION.apply(dressed.vertices) * 3 + 9, dressed.triangles)
    weights = transfer.transfer_weights(FIGURE, moved, match, WEIGHTS).toarray()
    assert weights.sum(axis=1) == pytest.approx(1)
    return [weights[dressed.parts == part] for part in range(len(attachments) + 1)]


def shift_attachments(dressed):
    return dressed.vertices + (dressed.parts > 0)[:, None] * [0, 0, 0.2]


def compute_max_gradient_on_legs(shape, weights):
    edges = topology.get_edges(shape.triangles)
    edges = edges[shape.vertices[edges, 2].max(axis=1) < 0.8]
    jumps = np.abs(weights[edges[:, 0]] - weights[edges[:, 1]]).max(axis=1)
    return (jumps / mesh.compute_edge_lengths(shape.vertices, edges)).max()


@pytest.mark.parametrize("column_count", [48, 240])
@pytest.mark.parametrize("is_in_place", [False, True])
def test_skirt_blends_between_the_legs(column_count, is_in_place):
    skirt = create_skirt(column_count)
    if is_in_place:
        match = match_closest_points(FIGURE, skirt.vertices)
        weights = transfer.transfer_weights(FIGURE, skirt, match, WEIGHTS).toarray()
    else:
        legs, weights = transfer_to_dressed(skirt)
        assert legs[FIGURE.vertices[:, 2] < 0.35].max(axis=1) == pytest.approx(1, abs=0.01)
    assert compute_max_gradient_on_legs(skirt, weights) < 1 / 0.08
    assert weights[0, 1] > 0.9 and weights[column_count // 2, 0] > 0.9


def test_backpack_and_its_pocket_share_one_bone():
    backpack = create_ellipsoid((0, 0.22, 1.3), (0.14, 0.11, 0.2))
    pocket = create_ellipsoid((0, 0.32, 1.17), (0.08, 0.04, 0.06))
    buckle = create_ellipsoid((0, 0.36, 1.17), (0.015, 0.005, 0.004), 20)
    body, *props = transfer_to_dressed(backpack, pocket, buckle)
    assert np.concatenate(props)[:, 3] == pytest.approx(1)
    is_trunk = FIGURE.vertices[:, 2] > 1
    assert body[is_trunk] == pytest.approx(WEIGHTS[is_trunk], abs=0.01)


def test_hat_is_rigid_even_if_its_brim_is_mismatched():
    hat = create_tube(0, (1.55, 1.8), (0.3, 0.01))

    def lower_brim(dressed):
        is_brim = (dressed.parts == 1) & (dressed.vertices[:, 2] < 1.6)
        return dressed.vertices - is_brim[:, None] * [0, 0, 0.4]

    assert transfer_to_dressed(hat, images=lower_brim)[1][:, 3] == pytest.approx(1)


def test_small_parts_follow_the_surface_and_hard_ones_stay_rigid():
    button = create_ellipsoid((0, -0.135, 1.2), (0.02, 0.005, 0.02), 30)
    seam = create_ellipsoid((0.03, -0.132, 1.2), (0.004, 0.004, 0.07), 60)
    _, button_weights, seam_weights = transfer_to_dressed(button, seam, images=shift_attachments)
    assert np.ptp(button_weights, axis=0) == pytest.approx(0)
    assert button_weights[0] == pytest.approx([0, 0, 0.5, 0.5], abs=0.05)
    assert seam_weights[:, 3] == pytest.approx((seam.vertices[:, 2] - 1.05) / 0.3, abs=0.05)


def test_hidden_layer_follows_the_outer_one():
    coat = create_ellipsoid((0, 0, 1.2), (0.225, 0.145, 0.465), 800)
    body, outer = transfer_to_dressed(coat, images=shift_attachments)
    assert np.ptp(outer[:, 3]) > 0.9
    at_waist = [np.abs(shape.vertices[:, 2] - 1.1) < 0.02 for shape in (FIGURE, coat)]
    assert body[at_waist[0], 3].mean() == pytest.approx(outer[at_waist[1], 3].mean(), abs=0.05)


@settings(max_examples=6)
@given(st.floats(0.003, 0.025), st.sampled_from([0.01, 1, 100]), st.booleans())
def test_garment_in_place_ignores_the_match(gap, scale, has_lining):
    radii = [LEG_RADIUS + gap + 0.003, LEG_RADIUS + gap][: 1 + has_lining]
    tubes = [create_tube(x, (0, 0.3), (r, r)) for x in (-LEG_SPACING, LEG_SPACING) for r in radii]
    boots = join_shapes(*tubes)
    swapped = match_closest_points(FIGURE, boots.vertices * [-1, -1, 1])
    source, target = (Shape(s.vertices * scale, s.triangles) for s in (FIGURE, boots))
    weights = transfer.transfer_weights(source, target, swapped, WEIGHTS).toarray()
    assert weights[:, 1] == pytest.approx(1.0 * (boots.vertices[:, 0] > 0), abs=0.01)


def test_overlapping_character_in_another_pose_follows_the_match(source, target, truth):
    weights = transfer.transfer_weights(
        source.shape, target.shape, truth, examples.weights(source.rest)
    )
    assert np.abs(weights.toarray() - examples.weights(target.rest)).sum(axis=1).mean() < 0.03


def test_limbs_of_low_confidence_keep_their_bones(source, target, truth):
    match = replace(truth, confidence=np.where(np.abs(target.rest[:, 1]) < 0.15, 0.9, 0.05))
    weights = transfer.transfer_weights(
        source.shape, target.shape, match, examples.weights(source.rest)
    )
    assert np.abs(weights.toarray() - examples.weights(target.rest)).sum(axis=1).mean() < 0.05


def test_masks_that_cover_the_mesh_are_not_normalized(source, target, truth):
    masks = np.tile([0.25, 0.5, 0], (len(source.vertices), 1))
    weights = transfer.transfer_weights(source.shape, target.shape, truth, masks).toarray()
    assert weights == pytest.approx(np.tile([0.25, 0.5, 0], (len(target.vertices), 1)))
    with pytest.raises(InputError, match="`bones` one value for each"):
        transfer.transfer_weights(source.shape, target.shape, truth, masks, [True])


def test_winding_numbers_count_overlapping_shells():
    centers = np.array([[0, 0, 0], [0.8, 0, 0]])
    shells = join_shapes(*(create_ellipsoid(center, 1, 600) for center in centers))
    queries = np.random.default_rng(0).uniform(-3, 3, (2000, 3))
    distances = np.linalg.norm(queries[:, None] - centers, axis=2)
    is_clear = (np.abs(distances - 1) > 0.04).all(axis=1)
    numbers = WindingGrid(shells.vertices, shells.triangles, 0.02).compute_winding_numbers(queries)
    assert numbers[is_clear] == pytest.approx((distances < 1).sum(axis=1)[is_clear])


def test_a_detached_arm_is_articulated_and_a_helmet_is_not():
    # Rows: a body with a small head, an arm, and a helmet. Columns: trunk, head, three arm bones.
    masses = csr_matrix([[40.0, 5, 1, 0.5, 0], [1, 0, 4, 3, 3], [0, 12, 0, 0, 0]])
    assert _find_articulated(masses).tolist() == [False, True, False]
