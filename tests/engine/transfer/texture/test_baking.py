from dataclasses import replace

import numpy as np
import pytest

from engine import InputError, Shape, transfer
from engine.geometry import linalg, mesh
from engine.transfer import Texture
from engine.transfer.wrapping.wrap import build_vertex_match
from tests.engine.transfer.fixtures import (
    ROTATION,
    create_cylinder,
    create_grid,
    match_closest_points,
    sample_texels,
)

NOISE = np.random.default_rng(0).integers(0, 256, (16, 16, 4), np.uint8)


@pytest.fixture(scope="module")
def grids():
    (source, source_uv), (target, target_uv) = create_grid(3), create_grid(2)
    rotated = Shape(ROTATION.apply(target.vertices), target.corners.reshape(-1, 4))
    return (source, rotated, match_closest_points(source, target.vertices)), source_uv, target_uv


def test_bake_preserves_texels_and_alpha(grids):
    pair, source_uv, target_uv = grids
    baked = transfer.bake_texture(*pair, Texture(NOISE, source_uv), target_uv[:, ::-1], 16)
    assert baked.dtype == np.uint8 and (baked == NOISE.transpose(1, 0, 2)).all()


def test_bake_handles_tiling_floats_and_dilation(grids):
    pair, source_uv, target_uv = grids
    pixels = NOISE[:4, :4].astype(np.float32)
    tiled = Texture(pixels, source_uv, transform=np.eye(2, 3) * 2)
    baked = transfer.bake_texture(*pair, tiled, target_uv / 2 + 0.25, 16)
    expected = np.pad(np.tile(pixels, (2, 2, 1)), ((4, 4), (4, 4), (0, 0)), "edge")
    assert baked == pytest.approx(expected, abs=0.01)


def test_minification_is_prefiltered(grids):
    pair, source_uv, target_uv = grids
    noise = np.random.default_rng(0).random((256, 256, 1))
    assert transfer.bake_texture(*pair, Texture(noise, source_uv), target_uv, 16).std() < 0.03


def test_material_boundary_inside_a_face(grids):
    pair, source_uv, target_uv = grids
    materials = np.arange(9) % 3 // 2
    textures = [Texture(np.full((1, 1, 1), m + 1.0), source_uv, material=m) for m in (0, 1)]
    baked = transfer.Baker(*pair, target_uv, 24, materials).bake(textures)
    assert baked[..., 0] == pytest.approx(np.tile(np.repeat([1, 2], [16, 8]), (24, 1)))


@pytest.mark.parametrize(
    ("target_map", "green", "expected"),
    [
        (lambda u, v: (u, v), 1, (0.8, 0.6)),
        (lambda u, v: (1 - v, u), 1, (0.4, 0.8)),
        (lambda u, v: (1 - v, u), -1, (0.6, 0.2)),
        (lambda u, v: (1 - u, v), 1, (0.2, 0.6)),
    ],
)
def test_normal_map_rotates_with_uv_map(grids, target_map, green, expected):
    pair, source_uv, target_uv = grids
    tilted = Texture(np.full((2, 2, 3), [0.8, 0.6, 0.9]), source_uv)
    baked = transfer.bake_texture(*pair, tilted, np.c_[target_map(*target_uv.T)], 8, green)
    assert baked == pytest.approx(np.full((8, 8, 3), [*expected, 0.9]), abs=0.01)


def test_texels_next_to_a_seam_sample_their_own_chart():
    (source, source_uv), (target, target_uv) = (
        create_cylinder(48, 2),
        create_cylinder(48, 1, twist=np.pi + 0.06),
    )
    ramp = Texture((np.arange(512)[None, :, None] + 0.5) / 512, source_uv, extension="extend")
    baked = transfer.bake_texture(
        source, target, match_closest_points(source, target.vertices), ramp, target_uv, 128
    )
    expected = ((np.arange(128) + 0.5) / 128 + 0.5 + 0.06 / (2 * np.pi)) % 1
    assert np.abs(baked[..., 0] - expected).max() < 0.002


def test_bake_reproduces_source_positions(source, target, truth, source_uv):
    shape = source.shape
    identity = match_closest_points(shape, shape.vertices)
    positions = transfer.bake_colours(shape, shape, identity, source.rest, source_uv, 256)
    target_map = transfer.unwrap(target.shape, 256)
    baked = transfer.bake_texture(
        shape, target.shape, truth, Texture(positions, source_uv), target_map, 256
    )
    sampled = sample_texels(baked, target_map[target.shape.triangle_corners].mean(axis=1))
    errors = linalg.norm(sampled - mesh.compute_centroids(target.rest, target.triangles))
    assert errors.mean() < 0.006 and np.quantile(errors, 0.995) < 0.02


def test_point_cloud_bake_resolves_detail_finer_than_target():
    target, uv = create_grid(1)
    points = np.c_[np.random.default_rng(0).random((6000, 2)), np.zeros(6000)]
    points[:4] = target.vertices
    match = build_vertex_match(np.arange(4), np.ones(4), len(points))
    baked = transfer.bake_colours(Shape(points), target, match, np.sin(9 * points[:, :1]), uv, 32)
    assert np.abs(baked[..., 0] - np.sin(9 * (np.arange(32) + 0.5) / 32)).mean() < 0.03


def test_invalid_image_and_size_raise(grids):
    pair, source_uv, target_uv = grids
    texture = Texture(NOISE, source_uv)
    with pytest.raises(InputError, match="height, width, channels"):
        replace(texture, pixels=NOISE[0])
    with pytest.raises(InputError, match="up to 8192"):
        transfer.bake_texture(*pair, texture, target_uv, 100_000)


@pytest.mark.parametrize("size", [24, 256])
def test_background_between_islands_is_never_sampled(size):
    (grid, _), (target, target_uv) = create_grid(8), create_grid(5)
    source = Shape(grid.vertices, grid.triangles)
    cells = np.random.default_rng(0).permutation(256)[: len(source.triangles)]
    corners = 16 * np.c_[cells % 16, cells // 16][:, None] + [[2, 2], [14, 2], [2, 14]]
    row, column = np.indices((256, 256)) % 16
    is_white = (row + column < 18) & (np.minimum(row, column) > 0)
    texture = Texture(1.0 * is_white[..., None], corners.reshape(-1, 2) / 256)
    match = match_closest_points(source, target.vertices)
    assert transfer.bake_texture(source, target, match, texture, target_uv, size).min() > 0.999
