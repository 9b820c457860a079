"""Fitting a skeleton, and retargeting its animations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from engine import InputError, Shape, examples, transfer
from engine.transfer import Animation
from engine.transfer.skeleton import bones
from tests.engine.transfer.skeleton.fox_rigs import (
    PARENTS,
    change_build,
    create_animation,
    create_crouch,
    create_skeleton,
)

FEET = [examples.BONES.index(name + side) for name in ("paw", "foot") for side in (".L", ".R")]


def compute_distances(points, expected):
    return np.linalg.norm(points - expected, axis=-1)


def create_rig(source, target, vertices, skeleton=None, weights=None, **match_fields):
    match = replace(examples.true_match(source, target), **match_fields)
    weights = examples.weights(source.rest) if weights is None else weights
    shape = Shape(vertices, target.triangles)
    return transfer.transfer_rig(source.shape, shape, match, skeleton or create_skeleton(), weights)


@given(st.integers(0, 1000))
def test_animation_is_recovered_from_poses(seed):
    rng, skeleton = np.random.default_rng(seed), replace(create_skeleton(), hinges=(3, 9))
    animation = Animation.create_rest(len(PARENTS), 2)
    animation.translations[:] = rng.normal(size=animation.translations.shape)
    animation.scales[:] = rng.uniform(0.5, 2, animation.scales.shape)
    animation.rotations[:] = Rotation.random(len(PARENTS), rng).as_matrix()
    recovered = skeleton.compute_animation(skeleton.compute_poses(animation))
    assert recovered.to_matrices() == pytest.approx(animation.to_matrices(), abs=1e-4)


def test_joints_follow_the_pose_of_the_target(source, target):
    rig = create_rig(source, target, target.vertices)
    expected = create_skeleton().compute_poses(create_animation("walk"))[0]
    assert compute_distances(rig.skeleton.heads, expected[:, :3, 3]).max() < 0.02
    assert np.abs(rig.skeleton.matrices - expected).mean() < 0.02
    rest = rig.compute_vertices(Animation.create_rest(len(PARENTS)))
    assert rest[0] == pytest.approx(target.vertices)


@pytest.mark.parametrize(("seed", "is_mirrored"), [(0, False), (1, True), (2, False)])
def test_pose_is_independent_of_placement(source, target, seed, is_mirrored):
    rng = np.random.default_rng(seed)
    linear = Rotation.random(None, rng).as_matrix() * rng.uniform(0.01, 100)
    linear, offset = linear * [1 - 2 * is_mirrored, 1, 1], rng.normal(size=3)
    rig = create_rig(source, target, target.vertices @ linear.T + offset, mirrored=is_mirrored)
    assert (np.linalg.det(rig.skeleton.matrices) > 0).all()
    frames = rig.compute_vertices(rig.retarget(create_animation("stand", "look")))
    for frame, pose in zip(
        (frames - offset) @ np.linalg.inv(linear).T, ("stand", "look"), strict=True
    ):
        errors = frame - examples.posed(target.rest, pose)
        assert compute_distances(errors, errors.mean(axis=0)).mean() < 0.02


def test_symmetric_target_gets_symmetric_skeleton_and_keeps_its_build(source, target):
    vertices = change_build(target.rest)
    rig = create_rig(source, target, vertices)
    assert compute_distances(rig.skeleton.heads, change_build(examples.HEADS)).max() < 0.04
    swap = str.maketrans("LR", "RL")
    mirrors = [examples.BONES.index(name.translate(swap)) for name in examples.BONES]
    for points in (rig.skeleton.heads, rig.skeleton.tails):
        assert points[mirrors] * [-1, 1, 1] == pytest.approx(points, abs=1e-3)
    standing = rig.compute_vertices(rig.retarget(create_animation("stand")))[0]
    assert compute_distances(standing, vertices).mean() < 0.015


@pytest.mark.parametrize("are_feet_roots", [False, True])
def test_planted_feet_neither_slide_nor_sink(source, target, are_feet_roots):
    parents = PARENTS.copy()
    parents[FEET] = -1 if are_feet_roots else parents[FEET]
    skeleton, vertices = create_skeleton(parents), change_build(target.rest)
    rig = create_rig(source, target, vertices, skeleton)
    frames = rig.compute_vertices(rig.retarget(skeleton.compute_animation(create_crouch())))
    assert np.abs(frames[..., 2].min(axis=1) - vertices[:, 2].min()).max() < 0.005
    soles = frames[:, target.rest[:, 2] < 0.02]
    assert compute_distances(soles, soles[0]).mean(axis=1).max() < 0.01
    # Root motion scales with the legs, which are about 1.4 times as long.
    trunk = frames[:, np.abs(target.rest[:, 1]) < 0.1].mean(axis=1)
    assert trunk[4, 1] - trunk[0, 1] == pytest.approx(-0.14, abs=0.015)


def test_bones_without_weights_follow_their_neighbors(source, target):
    paw, arm = (examples.BONES.index(name) for name in ("paw.L", "arm.L"))
    pole = examples.TAILS[arm] + [0, 0.4, 0]
    heads = np.r_[examples.HEADS, [[0, 0, 0], examples.HEADS[paw], pole]]
    tails = np.r_[examples.TAILS, heads[-3:] + np.array([0, 0.1, 0])]
    root = len(PARENTS)
    parents = np.r_[np.where(PARENTS < 0, root, PARENTS), -1, root, root]
    skeleton = create_skeleton(parents, heads, tails, (*examples.BONES, "root", "ik", "pole"))
    skeleton = replace(skeleton, poles={root + 2: arm})
    weights = np.pad(examples.weights(source.rest), ((0, 0), (0, 3)))
    fitted = create_rig(
        source, target, target.vertices + np.array([3, 0, 0]), skeleton, weights
    ).skeleton
    assert fitted.heads[root] == pytest.approx([3, 0, 0], abs=0.04)
    assert fitted.matrices[root, :3, :3] == pytest.approx(np.eye(3), abs=1e-4)
    assert fitted.heads[root + 1] == pytest.approx(fitted.heads[paw])
    arm_motion = create_skeleton().compute_poses(create_animation("walk"))[0, arm]
    expected = bones.transform_points(arm_motion @ skeleton.inverse_matrices[arm], pole)
    assert fitted.heads[root + 2] == pytest.approx(expected + np.array([3, 0, 0]), abs=0.05)


def test_bones_of_a_missing_limb_are_inert(source, target):
    is_kept = target.rest[:, 1] < 0.5
    used, triangles = np.unique(
        target.triangles[is_kept[target.triangles].all(axis=1)], return_inverse=True
    )
    tailless = examples.Example(target.rest[used], triangles.reshape(-1, 3), target.rest[used])
    rig = create_rig(source, tailless, tailless.vertices)
    assert [n for n, m in zip(examples.BONES, rig.fit.is_missing, strict=True) if m] == ["brush"]
    frames = rig.compute_vertices(rig.retarget(create_animation("stand", {"brush": (60, 0, 0)})))
    assert compute_distances(*frames).max() < 0.002


def test_invalid_input_is_rejected(source, target, truth):
    pair, weights = (source.shape, target.shape, truth), examples.weights(source.rest)
    with pytest.raises(InputError, match="cycle"):
        create_skeleton(np.r_[1, PARENTS[1:]])
    with pytest.raises(InputError, match="one column for each bone"):
        transfer.fit_skeleton(*pair, create_skeleton(), weights[:, 1:])
    with pytest.raises(InputError, match="none for any bone"):
        transfer.fit_skeleton(*pair, create_skeleton(), 0 * weights)
    with pytest.raises(InputError, match="frames of 23 bones"):
        transfer.transfer_rig(*pair, create_skeleton(), weights).retarget(Animation.create_rest(2))
