"""Shape keys between faces whose lids and lips differ, through a match that is off by a lip."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from engine import InputError, Match, Shape, transfer
from engine.geometry.linalg import norm
from engine.transfer.face import diffusion
from tests.engine.transfer.face import masks
from tests.engine.transfer.face.masks import BLINK, JAW, LOOK, SMILE, TONGUE, create_mask

SOURCE = create_mask()


def transfer_keys(target, source=SOURCE, shift=(0.01, 0.03, 0), linear=None):
    """`linear` transforms the target, and is undone in the result."""
    linear = np.eye(3) if linear is None else linear
    shape = Shape(target.vertices @ linear.T + 5, target.triangles)
    match = masks.match_closest(source, target, shift)
    return (
        transfer.transfer_shape_keys(source.shape, shape, match, source.offsets)
        @ np.linalg.inv(linear).T
    )


def assert_moves_as_built(mask, offsets, key, names, tolerance=0.025):
    for name in names:
        indices = mask.parts[name]
        assert norm(offsets[key, indices] - mask.offsets[key, indices]).max() < tolerance, name


def assert_lips_part(mask, offsets):
    expected = mask.get_gaps("mouth", mask.offsets[JAW])[5:-5]
    assert mask.get_gaps("mouth", offsets[JAW])[5:-5] == pytest.approx(expected, abs=0.025)
    assert np.abs(mask.get_gaps("mouth", offsets[SMILE]) - mask.get_gaps("mouth")).max() < 0.005


def assert_rigid(mask, offsets, name):
    points = mask.vertices[mask.parts[name]]
    for key in offsets[:, mask.parts[name]]:
        assert pdist(points + key) == pytest.approx(pdist(points), abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_lids_close_lips_part_and_shells_stay_rigid(seed):
    rng = np.random.default_rng(seed)
    target = create_mask(
        count=rng.integers(30, 60),
        eye_height=rng.uniform(0.03, 0.09),
        eye_y=rng.uniform(0.32, 0.38),
        lip_gap=rng.uniform(0.001, 0.01),
        mouth_y=rng.uniform(-0.43, -0.37),
        interior=["pocket", "hole"][seed % 2],
    )
    linear = Rotation.random(random_state=seed).as_matrix() * rng.uniform(0.01, 100)
    offsets = transfer_keys(target, shift=rng.uniform(-0.03, 0.03, 3), linear=linear)
    gaps = target.get_gaps("eye", offsets[BLINK])[:, 1]
    assert np.abs(gaps).sum() < 0.1 * target.get_gaps("eye")[:, 1].sum()
    assert_lips_part(target, offsets)
    for name in ("eyeball", "upper teeth", "lower teeth"):
        assert_rigid(target, offsets, name)
    for key in (BLINK, JAW, SMILE, LOOK):
        assert_moves_as_built(target, offsets, key, ["eyeball", "upper teeth", "lower teeth"])
    assert norm(offsets[LOOK, target.parts["eyeball"]].mean(axis=0)) < 1e-3
    assert offsets[TONGUE, target.parts["tongue"], 2].max() > 0.2


def test_lids_stay_outside_the_eyeball():
    target = create_mask(eye_height=0.09)
    ball = target.vertices[target.parts["eyeball"]]
    closed = (target.vertices + transfer_keys(target)[BLINK])[target.parts["eye outer"]]
    assert norm(closed - ball.mean(axis=0)).min() > 0.17


def test_closed_lids_do_not_cross():
    target = create_mask(eye_height=0.002, shells=False)
    gaps = target.get_gaps("eye", transfer_keys(target)[BLINK])[:, 1]
    assert np.abs(gaps).sum() < 0.1 * SOURCE.get_gaps("eye")[:, 1].sum()


@pytest.mark.parametrize("shift", [-0.04, 0.04])
def test_fused_lips_part_at_their_crease(shift):
    target = create_mask(lip_gap=0.01, interior="fused", shells=False)
    offsets = transfer_keys(target, shift=(0, shift, 0))
    expected = target.get_gaps("mouth outer", target.offsets[JAW])[5:-5]
    assert target.get_gaps("mouth outer", offsets[JAW])[5:-5] == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("seed", range(4))
def test_blink_leaves_fused_closed_lids_still(seed):
    rng = np.random.default_rng(seed)
    mask = create_mask(eye_height=rng.uniform(0.05, 0.07), eye_y=rng.uniform(0.33, 0.37))
    target = masks.scan_mask(mask, blink=1, smoothing=0.5 * seed)
    linear = Rotation.random(random_state=seed).as_matrix() * rng.uniform(0.01, 100)
    blink = transfer_keys(target, shift=rng.uniform(-0.015, 0.015, 3), linear=linear)[BLINK]
    assert norm(blink).max() < 0.2 * norm(SOURCE.offsets[BLINK]).max()


@pytest.mark.parametrize("seed", range(4))
def test_open_lids_that_are_fused_to_the_eyeball_close(seed):
    rng = np.random.default_rng(seed)
    height, center = rng.uniform(0.05, 0.07), np.array([0.35, rng.uniform(0.33, 0.37)])
    target = masks.scan_mask(create_mask(eye_height=height, eye_y=center[1]), 0, 0.5 * seed)
    blink = transfer_keys(target, shift=rng.uniform(-0.015, 0.015, 3))[BLINK]
    x, y = (target.vertices[:, :2] - center).T
    is_eyeball = (np.abs(x) < 0.03) & (np.abs(y) < height)
    assert np.ptp((y + blink[:, 1])[is_eyeball]) < 0.25 * np.ptp(y[is_eyeball])
    assert norm(blink[y < -height - 0.03]).max() < 0.1 * height


def test_closed_lids_follow_a_blink_that_also_moves_the_head():
    source, target = create_mask(), create_mask(eye_height=0.002, shells=False)
    source.offsets[BLINK] += [0.1, 0, 0.05]
    assert norm(transfer_keys(target, source)[BLINK] - [0.1, 0, 0.05]).max() < 0.025


def test_coincident_lips_part():
    target = create_mask(lip_gap=0)
    assert transfer_keys(target)[JAW, target.parts["mouth"][[8, 24]], 1] == pytest.approx(
        [0, -0.19], abs=0.03
    )


def test_pocket_stays_behind_the_skin():
    target = create_mask(count=35, mouth_y=-0.43)
    posed = (target.vertices + transfer_keys(target)[SMILE])[target.parts["mouth pocket"]]
    assert (posed[:, 2] < masks.create_dome_points(posed[:, :2])[:, 2]).all()


def test_lashes_follow_their_lid():
    target = masks.add_lashes(create_mask(count=35))
    blink = transfer_keys(target)[BLINK]
    lashes = blink[target.parts["lashes"]].reshape(3, -1, 3)
    lid = blink[target.parts["eye"][3:14]]
    assert norm(lashes[0] - lid).max() < 0.015
    assert (lashes[2, :, 1] < 0.7 * lid[:, 1]).all()


def test_shells_move_rigidly_although_the_source_has_none():
    target = create_mask(count=35)
    offsets = transfer_keys(target, create_mask(shells=False))
    for key in (BLINK, JAW, SMILE):
        assert_moves_as_built(target, offsets, key, ["eyeball", "upper teeth", "lower teeth"], 0.04)
    assert_rigid(target, offsets, "lower teeth")


def test_dense_regions_are_solved_on_clusters(monkeypatch):
    monkeypatch.setattr(diffusion, "MAX_NODE_COUNT", 1500)
    target = create_mask(count=120)
    assert_lips_part(target, transfer_keys(target))


def test_keys_of_an_identical_face_are_unchanged():
    count = len(SOURCE.vertices)
    corners = np.arange(count).repeat(3).reshape(-1, 3)
    match = Match(np.zeros(count, int), corners, np.full((count, 3), 1 / 3), np.ones(count), count)
    offsets = transfer.transfer_shape_keys(SOURCE.shape, SOURCE.shape, match, SOURCE.offsets)
    assert np.abs(offsets - SOURCE.offsets).max() < 0.002


def test_smooth_key_is_not_torn_at_openings():
    def compute_bulge(mask):
        return 0.1 * np.sin(mask.vertices[None, :, ::-1])

    target = create_mask(count=35)
    match = masks.match_closest(SOURCE, target, (0, 0.005, 0))
    offsets = transfer.transfer_shape_keys(SOURCE.shape, target.shape, match, compute_bulge(SOURCE))
    errors = norm(offsets - compute_bulge(target))
    assert errors.mean() < 0.003 and errors.max() < 0.02


def test_second_region_that_is_matched_to_the_face_stays_still():
    target = create_mask(count=35)
    count, sheet = len(target.vertices), create_mask(count=20, interior="fused", shells=False)
    x, y, _ = sheet.vertices.T
    belly = np.c_[2 * x, 0.7 * y + x**2 - 6, 0 * x]
    bridge = [[target.vertices[:, 1].argmin(), count, count + 1]]
    faces = np.r_[target.triangles, sheet.triangles + count, bridge]
    shape = Shape(np.r_[target.vertices, belly], faces)
    match = masks.match_closest(SOURCE, Shape(np.r_[target.vertices, sheet.vertices], faces), 0.02)
    offsets = transfer.transfer_shape_keys(SOURCE.shape, shape, match, SOURCE.offsets)
    assert_lips_part(target, offsets[:, :count])
    assert np.abs(offsets[[BLINK, SMILE], count:]).max() < 0.005


def test_selected_keys_equal_those_of_a_whole_transfer():
    target = create_mask(count=35)
    pair = SOURCE.shape, target.shape, masks.match_closest(SOURCE, target)
    expected = transfer.transfer_shape_keys(*pair, SOURCE.offsets)[[SMILE, BLINK]]
    selected = transfer.transfer_shape_keys(*pair, SOURCE.offsets, keys=[SMILE, BLINK])
    assert selected == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match="has 5 shape keys"):
        transfer.transfer_shape_keys(*pair, SOURCE.offsets, keys=[5])
