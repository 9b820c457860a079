"""Poses, weights, bind poses and shape keys."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from engine import Shape, examples, transfer
from engine.geometry import linalg, mesh, topology
from tests.engine.transfer.fixtures import (
    ROTATION,
    compute_aligned_error,
    compute_size,
    corrupt_match,
    create_grid,
    match_closest_points,
)


def test_pose_keeps_target_position(source, target, truth):
    posed = transfer.transfer_pose(source.shape, target.shape, truth)
    assert compute_aligned_error(posed, target.rest) < 0.007 * compute_size(source.shape)
    assert linalg.norm(posed - target.rest).mean() < 0.012 * compute_size(source.shape)


@settings(max_examples=4)
@given(st.integers(0, 1000), st.sampled_from([0.001, 40.0]))
def test_pose_is_invariant_to_scale_and_rotation(source, target, truth, seed, scale):
    moved = Rotation.random(random_state=seed).apply(target.vertices) * scale + 1000 * scale
    posed = transfer.transfer_pose(source.shape, Shape(moved, target.triangles), truth)
    assert compute_aligned_error(posed / scale, target.rest) < 0.008 * compute_size(source.shape)


def test_pose_preserves_proportions(source, target, truth):
    stretched = target.rest * [1.3, 1, 1]
    stretched[:, 2] += 0.4 * np.minimum(stretched[:, 2] - 0.45, 0)
    frames = np.array([source.rest, examples.posed(source.rest, "leap")])
    resting, leaping = transfer.transfer_animation(
        source.shape, Shape(stretched, target.triangles), truth, frames
    )
    assert compute_aligned_error(resting, stretched) < 0.25 * compute_aligned_error(
        target.rest, stretched
    )
    legs = topology.get_half_edges(
        target.triangles[target.rest[target.triangles, 2].max(axis=1) < 0.4]
    )
    lengths = [mesh.compute_edge_lengths(points, legs).sum() for points in (leaping, stretched)]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.05)


def test_animation_transfers_root_motion_and_detail(source, target, truth):
    def animate_points(rest):
        bump = 0.03 * np.exp(-((linalg.norm(rest - (0, 0, 0.745)) / 0.08) ** 2))
        return examples.posed(rest, "look") + np.c_[0 * bump, 0 * bump + 2, bump]

    standing = Shape(target.rest, target.triangles)
    posed = transfer.transfer_animation(
        source.shape, standing, truth, animate_points(source.rest)[None]
    )[0]
    assert linalg.norm(posed - animate_points(target.rest)).max() < 0.03


def test_dense_target_preserves_normals(source):
    dense = examples.fox("walk", 16_000, seed=2)
    posed = transfer.transfer_pose(
        source.shape, dense.shape, match_closest_points(source.shape, dense.rest)
    )
    assert compute_aligned_error(posed, dense.rest) < 0.008 * compute_size(source.shape)
    normals = [
        linalg.normalize(mesh.compute_area_vectors(points, dense.triangles))
        for points in (posed, dense.rest)
    ]
    assert np.quantile(linalg.dot(*normals), 0.05) > 0.97


def test_low_confidence_regions_are_inpainted(source, target, truth):
    match = corrupt_match(
        truth, (np.abs(target.rest[:, 1] - 0.05) < 0.06) | (target.rest[:, 1] < -0.68)
    )
    posed = transfer.transfer_pose(source.shape, target.shape, match)
    assert linalg.norm(posed - target.rest).max() < 0.06
    weights = transfer.transfer_weights(
        source.shape, target.shape, match, examples.weights(source.rest)
    )
    assert np.abs(weights.toarray() - examples.weights(target.rest)).sum(axis=1).mean() < 0.08


def test_mirrored_match_gives_mirrored_pose(source, target):
    mirrored = match_closest_points(source.shape, target.rest * [-1, 1, 1])
    looking = examples.posed(source.rest, "look")
    posed = transfer.transfer_animation(source.shape, target.shape, mirrored, looking[None])[0]
    expected = examples.posed(target.rest * [-1, 1, 1], "look") * [-1, 1, 1]
    assert compute_aligned_error(posed, expected) < 0.01 * compute_size(source.shape)


@pytest.mark.parametrize("curl", [0.3, -0.3])
def test_flat_sheet_follows_source_curvature(curl):
    flat, _ = create_grid(16)
    curled = flat.vertices + (flat.vertices[:, :1] - 0.6).clip(max=0) ** 2 * [0, 0, 2 * curl]
    source = Shape(curled, flat.corners.reshape(-1, 4))
    posed = transfer.transfer_pose(source, flat, match_closest_points(flat, flat.vertices))
    assert posed[0, 2] - posed[16, 2] == pytest.approx(curled[0, 2], abs=0.05)


def test_only_bone_groups_are_normalized(source, target, truth):
    skinning = examples.weights(source.rest) * 0.5
    skinning[skinning < 0.01] = 0
    skinning[source.rest[:, 1] > 0.9] = 0
    source_weights = np.c_[source.rest[:, 2] / 2, skinning]
    bones = np.arange(source_weights.shape[1]) > 0
    weights = transfer.transfer_weights(
        source.shape, target.shape, truth, source_weights, bones
    ).toarray()
    assert weights[:, 1:].sum(axis=1) == pytest.approx(1)
    assert weights[:, 0] == pytest.approx(target.rest[:, 2] / 2, abs=0.005)
    assert np.abs(weights[:, 1:] - examples.weights(target.rest)).sum(axis=1).mean() < 0.05


def test_bind_pose_aligns_target_with_source_rest_pose(source, target, truth):
    transformed = Shape(ROTATION.apply(target.vertices) * 7 + 30, target.triangles)
    bind_pose = transfer.fit_to_rig(source.shape, transformed, truth, examples.weights(target.rest))
    assert linalg.norm(bind_pose.vertices - target.rest).mean() < 0.005 * compute_size(source.shape)
    placed = np.c_[transformed.vertices, np.ones(len(transformed.vertices))] @ bind_pose.placement.T
    assert np.median(linalg.norm(placed[:, :3] - target.vertices)) < 0.02


def test_shape_keys_follow_rotation_and_scale(source, target, truth):
    def compute_inflation(example):
        normals = mesh.compute_normals_and_areas(example.vertices, example.triangles)[0]
        return 0.01 * normals * np.clip(4 - 10 * example.rest[:, 2:], 0, 1)

    scaled = Shape(ROTATION.apply(target.vertices) * 3, target.triangles)
    offsets = transfer.transfer_shape_keys(
        source.shape, scaled, truth, compute_inflation(source)[None]
    )[0]
    expected = ROTATION.apply(compute_inflation(target)) * 3
    assert linalg.norm(offsets - expected).sum() < 0.2 * linalg.norm(expected).sum()
    assert not offsets[target.rest[:, 2] > 0.5].any()
