"""Every transfer gives the same result on the mesh variants found in production assets."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Shape, examples, transfer
from engine.core.shape import Polygons
from engine.geometry import linalg, mesh
from engine.transfer.wrapping.wrap import build_vertex_match
from tests.engine.transfer.fixtures import (
    compute_aligned_error,
    create_grid,
    interpolate_at_uv,
    match_closest_points,
    sample_texels,
)

CUBE = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
CUBE_FACES = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
BUTTON = np.array([0, 0, 0.75])


def split_vertices(rest, faces):
    return rest[np.concatenate(faces)], list(np.arange(3 * len(faces)).reshape(-1, 3))


def add_degenerate_elements(rest, faces):
    extra_faces = [[1, 1, 2], [1, 2, len(rest) + 1], faces[0] + 1, faces[1][::-1] + 1]
    return np.r_[rest[:1] + 0.01, rest, rest[:1], rest[9:10]], [
        *(np.array(faces) + 1),
        *extra_faces,
    ]


def mix_winding(rest, faces):
    return rest, [face[:: 1 if index % 3 == 0 else -1] for index, face in enumerate(faces)]


def merge_into_quads(rest, faces):
    """Adjacent triangles merged in pairs, some of which are concave."""
    open_edges, joined = {}, dict(enumerate(faces))
    for index, (a, b, c) in enumerate(faces):
        if (b, a) in open_edges and len(joined.get(open_edges[b, a][0], ())) == 3:
            other, apex = open_edges[b, a]
            joined[other] = [a, apex, b, c]
            del joined[index]
        else:
            open_edges |= {(a, b): (index, c), (b, c): (index, a), (c, a): (index, b)}
    return rest, list(joined.values())


def split_components(rest, faces):
    """The head as a separate component, and a button on the back."""
    head = rest[np.array(faces), 1].mean(axis=1) < -0.45
    faces = [face + len(rest) * is_head for face, is_head in zip(faces, head, strict=True)]
    vertices = np.r_[rest, rest + 1e-4, CUBE * 0.02 + BUTTON]
    return vertices, [*faces, *(CUBE_FACES + 2 * len(rest))]


@dataclass
class MeshVariant:
    rest: np.ndarray
    faces: list

    def create_shape(self, pose):
        return Shape(examples.posed(self.rest, pose), self.faces)


def create_variant(example, modify_mesh):
    return MeshVariant(*modify_mesh(example.rest, list(example.triangles)))


@pytest.mark.parametrize(
    "modify_mesh",
    [split_vertices, add_degenerate_elements, mix_winding, merge_into_quads, split_components],
)
def test_all_transfers_on_mesh_variant(source, target, modify_mesh):
    source_variant, target_variant = (
        create_variant(source, modify_mesh),
        create_variant(target, modify_mesh),
    )
    standing, walking = source_variant.create_shape("stand"), target_variant.create_shape("walk")
    pair = (
        standing,
        walking,
        match_closest_points(
            standing,
            target_variant.rest,
            match_closest_points(target_variant.create_shape("stand"), source_variant.rest),
        ),
    )

    assert compute_aligned_error(transfer.transfer_pose(*pair), target_variant.rest) < 0.015
    weights = transfer.transfer_weights(*pair, examples.weights(source_variant.rest)).toarray()
    assert np.abs(weights - examples.weights(target_variant.rest)).sum(axis=1).mean() < 0.04
    offsets = transfer.transfer_shape_keys(
        *pair, np.tile([0, 0, 1.0], (1, len(source_variant.rest), 1))
    )[0]
    assert np.median(offsets[:, 2]) > 0.9 and linalg.norm(offsets).max() < 1.3
    assert (
        linalg.norm(transfer.wrap(*pair) - source_variant.create_shape("walk").vertices).mean()
        < 0.008
    )

    source_uv, target_uv = transfer.unwrap(standing, 256), transfer.unwrap(walking, 128)
    centroids = mesh.compute_centroids(target_variant.rest, walking.triangles)
    uv = transfer.transfer_uv(*pair, source_uv)[walking.triangle_corners].mean(axis=1)
    assert (
        np.quantile(
            linalg.norm(
                interpolate_at_uv(standing, source_uv, source_variant.rest, uv) - centroids
            ),
            0.99,
        )
        < 0.04
    )
    baked = transfer.bake_colours(*pair, source_variant.rest, target_uv, 128)
    sampled = sample_texels(baked, target_uv[walking.triangle_corners].mean(axis=1))
    assert linalg.norm(sampled - centroids).mean() < 0.015


def test_split_vertices_stay_coincident(source, target):
    target_variant = create_variant(target, split_vertices)
    match = match_closest_points(
        source.shape,
        target_variant.rest + np.random.default_rng(0).normal(0, 0.003, target_variant.rest.shape),
    )
    posed = transfer.transfer_pose(source.shape, target_variant.create_shape("walk"), match)
    assert len(np.unique(posed, axis=0)) == len(target.rest)


def test_wrap_preserves_small_component(source, target):
    source_variant = create_variant(source, split_components)
    match = match_closest_points(
        source_variant.create_shape("stand"),
        target.rest,
        match_closest_points(Shape(target.rest, target.triangles), source_variant.rest),
    )
    button = transfer.wrap(source_variant.create_shape("stand"), target.shape, match)[-8:]
    assert button - button.mean(axis=0) == pytest.approx(CUBE * 0.02, abs=0.002)
    assert button.mean(axis=0) == pytest.approx(BUTTON, abs=0.01)


def test_point_cloud_as_target_and_as_source(source, target, truth):
    cloud = Shape(target.vertices)
    assert (
        compute_aligned_error(transfer.transfer_pose(source.shape, cloud, truth), target.rest)
        < 0.025
    )
    nearest = truth.reverse.vertex
    reverse_match = build_vertex_match(nearest, np.ones(len(nearest)), len(target.rest))
    wrapped = transfer.wrap(
        source.shape, cloud, match_closest_points(source.shape, target.rest, reverse_match)
    )
    assert (
        linalg.norm(
            match_closest_points(target.shape, wrapped).matrix @ target.vertices - wrapped
        ).mean()
        < 0.008
    )
    colours = transfer.transfer_colours(cloud, source.shape, reverse_match, target.rest)
    assert colours == pytest.approx(target.rest[nearest])


def test_eight_vertex_cube():
    source, target = Shape(CUBE, CUBE_FACES), Shape(CUBE * 2 + 5, CUBE_FACES)
    pair = source, target, match_closest_points(source, CUBE, match_closest_points(source, CUBE))
    assert transfer.transfer_pose(*pair) == pytest.approx(target.vertices, abs=1e-4)
    assert transfer.wrap(*pair) == pytest.approx(target.vertices, abs=1e-4)
    uv = transfer.unwrap(source)
    assert transfer.transfer_uv(*pair, uv) == pytest.approx(uv)


def test_concave_polygon_is_baked_only_inside_its_outline():
    source, _ = create_grid(4)
    outline = np.array([[1, 0.3], [0.3, 0.3], [0.3, 1], [0, 1], [0, 0], [1, 0]])
    target = Shape(np.c_[outline, np.zeros(6)], [range(6)])
    match = match_closest_points(source, target.vertices)
    baked = transfer.bake_colours(source, target, match, source.vertices[:, :2], outline, 20)
    assert baked[3, 15] == pytest.approx([0.775, 0.175], abs=0.01)
    assert baked.min(axis=2).max() < 0.31


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_random_polygon_soups_give_finite_results(seed):
    rng = np.random.default_rng(seed)

    def create_soup():
        sizes = rng.integers(3, 6, rng.integers(4, 30))
        return Shape(rng.normal(size=(20, 3)), Polygons(rng.integers(0, 18, sizes.sum()), sizes))

    source, target = create_soup(), create_soup()
    pair = source, target, match_closest_points(source, target.vertices)
    uv = rng.random((len(source.corners), 2))
    cut = transfer.cut_along_seams(*pair, uv)
    for result in (
        transfer.transfer_pose(*pair),
        transfer.wrap(*pair),
        transfer.transfer_weights(*pair, rng.random((20, 3))).toarray(),
        transfer.transfer_shape_keys(*pair, rng.random((1, 20, 3))),
        transfer.transfer_uv(source, cut.shape, cut.match, uv),
        transfer.bake_texture(
            *pair, transfer.Texture(rng.random((4, 4, 3)), uv), transfer.unwrap(target), 8, 1
        ),
    ):
        assert np.isfinite(result).all()
