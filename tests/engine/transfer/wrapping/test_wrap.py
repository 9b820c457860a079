from dataclasses import replace

import numpy as np
import pytest
import trimesh

from engine import Shape, examples, transfer
from engine.geometry import linalg, mesh, topology
from engine.transfer.uv.charts import find_twins
from tests.engine.transfer.fixtures import compute_size, corrupt_match, match_closest_points

SPHERE = trimesh.creation.icosphere(4)
UP = np.array([0, 0, 1])


def create_overhangs(seed):
    """The sphere with six overhanging flaps."""
    points = np.array(SPHERE.vertices)
    for axis in trimesh.transformations.random_rotation_matrix(
        np.random.default_rng(seed).random(3)
    )[:3, :3]:
        falloff = np.exp(-(((1 - np.abs(SPHERE.vertices @ axis)) / 0.012) ** 2))[:, None]
        points += falloff * (
            0.08 * SPHERE.vertices + 0.22 * linalg.normalize(np.cross(axis, [1, 2, 3]))
        )
    return points


def wrap_onto_sphere(source):
    target = Shape(SPHERE.vertices, SPHERE.faces)
    confidence = 1.0 * (np.abs(linalg.norm(source.vertices) - 1) < 0.005)
    reverse = replace(match_closest_points(target, source.vertices), confidence=confidence)
    return transfer.wrap(source, target, match_closest_points(source, target.vertices, reverse))


def find_inverted_faces(points, triangles):
    return (
        linalg.dot(
            mesh.compute_area_vectors(points, triangles), mesh.compute_centroids(points, triangles)
        )
        <= 0
    )


@pytest.mark.parametrize("seed", range(3))
def test_overhangs_missing_from_target_are_flattened(seed):
    points = create_overhangs(seed)
    assert find_inverted_faces(points, SPHERE.faces).mean() > 0.005
    result = wrap_onto_sphere(Shape(points, SPHERE.faces))
    assert find_inverted_faces(result, SPHERE.faces).mean() <= 0.001
    assert np.abs(linalg.norm(result) - 1).mean() < 0.002
    assert count_folds(Shape(points, SPHERE.faces), result) == 0


def test_masked_overhangs_keep_their_height():
    points = create_overhangs(0)
    result = wrap_onto_sphere(
        Shape(points, SPHERE.faces, ignored=linalg.norm(points - SPHERE.vertices) > 0.01)
    )
    assert linalg.norm(result).max() == pytest.approx(linalg.norm(points).max(), abs=0.02)


def create_socket():
    """The sphere with a spherical cavity behind a small opening, and an eyeball that fills it."""
    x, y, z = SPHERE.vertices.T
    angles, center = np.arccos(z), np.array([0, 0, 0.8])
    directions = linalg.normalize(np.c_[x, y, 0 * z])
    opening = np.arcsin(0.1 / 0.22)
    inner = angles / 0.5 * (np.pi - opening)
    cavity = center + 0.22 * (np.sin(inner)[:, None] * directions - np.cos(inner)[:, None] * UP)
    outer = 0.1 + (angles - 0.5) * (np.pi - 0.1) / (np.pi - 0.5)
    skin = np.sin(outer)[:, None] * directions + np.cos(outer)[:, None] * UP
    eye = trimesh.creation.icosphere(2, radius=0.16).apply_translation(center)
    points = np.r_[np.where(angles[:, None] < 0.5, cavity, skin), eye.vertices]
    return Shape(points, np.r_[SPHERE.faces, eye.faces + len(x)]), angles < 0.4


def count_folds(shape, points):
    pairs = find_twins(topology.get_half_edges(shape.triangles)) // 3
    is_folded = []
    for positions in (shape.vertices, points):
        normals = linalg.normalize(mesh.compute_area_vectors(positions, shape.triangles))
        is_folded.append(linalg.dot(*normals[pairs.T]) < -0.5)
    return np.sum(is_folded[1] & ~is_folded[0])


@pytest.mark.parametrize("dent", [0, 0.06])
def test_cavity_and_eyeball_stay_beneath_a_target_that_lacks_them(dent):
    source, is_cavity = create_socket()

    def compute_radii(points):
        return 1 - dent * np.exp((linalg.normalize(points)[:, 2] - 1) / 0.01)

    target = Shape(SPHERE.vertices * compute_radii(SPHERE.vertices)[:, None], SPHERE.faces)
    reverse = match_closest_points(target, source.vertices)
    result = transfer.wrap(source, target, match_closest_points(source, target.vertices, reverse))
    heights, count = linalg.norm(result) - compute_radii(result), len(is_cavity)
    assert count_folds(source, result) == 0
    assert np.quantile(np.abs(heights[:count][~is_cavity]), 0.9) < 0.005
    assert heights[:count][is_cavity].max() < 0.005 and heights[:count].min() < -0.3
    eye = result[count:]
    assert heights[count:].max() < 0.02
    assert linalg.norm(eye - eye.mean(axis=0)) == pytest.approx(0.16, rel=0.1)


def test_thin_shell_keeps_its_thickness_above_the_skin():
    shell = trimesh.creation.icosphere(3).vertices * [0.2, 0.2, 0.02]
    shell[:, 2] += np.sqrt(1.03**2 - linalg.norm(shell[:, :2]) ** 2)
    faces = np.r_[SPHERE.faces, trimesh.creation.icosphere(3).faces + len(SPHERE.vertices)]
    source = Shape(np.r_[SPHERE.vertices, shell], faces)
    result = wrap_onto_sphere(source)
    radii = linalg.norm(result[len(SPHERE.vertices) :])
    assert count_folds(source, result) == 0
    assert radii.min() > 0.99 and np.ptp(radii) == pytest.approx(0.04, abs=0.015)


def compute_wrap_errors(source, target, wrapped):
    """Mean distance to the target, and the fraction of inverted faces."""
    distances = linalg.norm(
        match_closest_points(target.shape, wrapped).matrix @ target.vertices - wrapped
    )
    expected_points = examples.posed(source.rest, "walk")
    cosines = linalg.dot(
        *(
            mesh.compute_area_vectors(points, source.triangles)
            for points in (wrapped, expected_points)
        )
    )
    return distances.mean() / compute_size(target.shape), np.mean(cosines < 0)


@pytest.mark.parametrize("kind", ["true", "real", "one way", "corrupt"])
def test_wrap_lies_on_target_without_inverted_faces(source, target, truth, matched, kind):
    match = {
        "true": truth,
        "real": matched,
        "one way": replace(truth, reverse=None),
        "corrupt": replace(
            truth, reverse=corrupt_match(truth.reverse, np.abs(source.rest[:, 1]) < 0.1)
        ),
    }[kind]
    distance, inverted_fraction = compute_wrap_errors(
        source, target, transfer.wrap(source.shape, target.shape, match)
    )
    assert distance < 0.0005 and inverted_fraction < 0.003


def test_wrap_preserves_regions_missing_from_partial_target(source, target):
    kept = target.rest[target.triangles, 1].max(axis=1) < 0.6
    partial, expected_points = (
        Shape(target.vertices, target.triangles[kept]),
        examples.posed(source.rest, "walk"),
    )
    reverse = replace(
        match_closest_points(partial, expected_points), confidence=1.0 * (source.rest[:, 1] < 0.57)
    )
    wrapped = transfer.wrap(
        source.shape, partial, match_closest_points(source.shape, target.rest, reverse)
    )
    tail = topology.get_half_edges(
        source.triangles[source.rest[source.triangles, 1].min(axis=1) > 0.62]
    )
    assert mesh.compute_edge_lengths(wrapped, tail) == pytest.approx(
        mesh.compute_edge_lengths(expected_points, tail), rel=0.3
    )
