"""Where the features cannot decide, the placement does, and the match stays in one piece."""

import numpy as np
import pytest
import trimesh

import engine
from engine import Shape
from engine.geometry import linalg, mesh, topology


def create_sheet(angles):
    """A 1.5 x 1 grid that bends isometrically by `angles` along its length."""
    steps = np.c_[np.cos(angles), np.sin(angles)].cumsum(axis=0) * 1.5 / len(angles)
    points = np.c_[
        steps[:, 0].repeat(30), np.tile(np.linspace(0, 1, 30), len(angles)), steps[:, 1].repeat(30)
    ]
    grid = np.arange(len(points)).reshape(-1, 30)
    quads = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], axis=-1)
    return Shape(points, quads.reshape(-1, 4))


@pytest.mark.parametrize(
    "angles", [np.linspace(0, 5, 45), np.sin(np.linspace(0, 25, 45))], ids=["rolled", "pleated"]
)
def test_sheet_matches_its_bent_copy_up_to_symmetry(angles):
    flat, bent = create_sheet(0 * angles), create_sheet(angles)
    centered = flat.vertices - flat.vertices.mean(axis=0)
    images = engine.match(flat, Shape(bent.vertices + 3, bent.triangles)).matrix @ centered
    errors = [linalg.norm(images - centered * [x, y, 1]).mean() for x in (1, -1) for y in (1, -1)]
    assert min(errors) < 0.06


def test_planar_point_cloud_is_matched():
    flat = create_sheet(np.zeros(45))
    cloud = np.random.default_rng(0).random((2000, 3)) * [1.45, 1, 0] + [0.04, 0, 0]
    assert (
        linalg.norm(engine.match(flat, Shape(cloud), "fast").matrix @ flat.vertices - cloud).max()
        < 0.03
    )


def test_boots_that_stand_in_place_match_their_own_legs(source):
    normals = mesh.compute_normals_and_areas(source.vertices, source.triangles)[0]
    is_low = source.vertices[:, 2] < source.vertices[:, 2].min() + 0.2 * np.ptp(
        source.vertices[:, 2]
    )
    used, faces = topology.remove_unreferenced(
        source.triangles[is_low[source.triangles].all(axis=1)], len(normals)
    )
    match = engine.match(
        source.shape, Shape((source.vertices + 0.025 * normals)[used], faces), "fast"
    )
    assert linalg.norm(match.matrix @ source.vertices - source.vertices[used]).max() < 0.06


@pytest.mark.parametrize(
    "prop",
    [trimesh.creation.torus(1, 0.3), trimesh.creation.box([1, 2, 3]).subdivide().subdivide()],
    ids=["torus", "box"],
)
def test_symmetric_prop_keeps_its_orientation(prop):
    points = np.array(prop.vertices)
    match = engine.match(
        Shape(points, prop.faces), Shape(points * [1, 1.05, 0.95] + 9, prop.faces), "fast"
    )
    assert linalg.norm(match.matrix @ points - points).mean() < 0.15


def test_repeated_bodies_match_the_one_at_their_position(source, target):
    def repeat(fox):
        faces = np.r_[fox.triangles, fox.triangles + len(fox.vertices)]
        return Shape(np.r_[fox.vertices, fox.vertices + np.array([2, 0, 0])], faces)

    is_second = engine.match(repeat(source), repeat(target), "fast").vertex >= len(source.vertices)
    assert np.array_equal(is_second, np.arange(len(is_second)) >= len(target.vertices))
