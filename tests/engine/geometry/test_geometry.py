from collections import Counter
from functools import partial

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import diags
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from engine import Shape
from engine.core.arrays import CHUNK_SIZE, map_chunks
from engine.core.device import CPU
from engine.geometry import linalg, mesh, subdivision, topology, welded_mesh
from engine.geometry.closest_point import SurfaceLocator, interpolate_barycentric
from engine.geometry.linalg import project_to_rotations
from engine.geometry.welded_mesh import clean_shape
from engine.proxy.remesh import DEFAULT_SIZES, ProxySizes, build_proxy
from engine.proxy.spectra import build_stiffness_matrix, compute_spectra, invert_dense

seeds = st.integers(0, 10**6)


def compute_volume(points, triangles):
    return (
        linalg.dot(mesh.compute_area_vectors(points, triangles), points[triangles[:, 0]]).sum() / 3
    )


@given(seeds)
def test_subdivision_preserves_area_and_watertightness(seed):
    box = trimesh.creation.box(np.random.default_rng(seed).uniform(0.02, 2, 3))
    points, triangles, parent = subdivision.split_long_edges(np.array(box.vertices), box.faces, 0.2)
    assert mesh.compute_edge_lengths(points, topology.get_half_edges(triangles)).max() <= 0.2
    assert trimesh.Trimesh(points, triangles, process=False).is_watertight
    areas = linalg.norm(mesh.compute_area_vectors(points, triangles))
    assert np.bincount(parent, areas) == pytest.approx(box.area_faces)


@given(seeds, st.floats(0, 1))
def test_cleaning_welds_and_orients_triangle_soup(seed, flipped_fraction):
    torus = trimesh.creation.torus(1, 0.4, 12, 8)
    faces = np.arange(torus.faces.size).reshape(-1, 3)
    flip = np.random.default_rng(seed).random(len(faces)) < flipped_fraction
    surface = clean_shape(
        Shape(torus.triangles.reshape(-1, 3), np.where(flip[:, None], faces[:, ::-1], faces))
    )
    assert len(surface.points) == len(torus.vertices)
    assert compute_volume(surface.points, surface.triangles) * surface.size**3 == pytest.approx(
        torus.volume
    )


@given(seeds)
def test_closest_points_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    sphere = trimesh.creation.icosphere(1).apply_scale([1, 0.5, 2])
    queries = sphere.triangles_center[:20] + rng.normal(0, 0.03, (20, 3))
    triangle, barycentric = SurfaceLocator(np.array(sphere.vertices), sphere.faces).locate(queries)
    distances = linalg.norm(
        interpolate_barycentric(np.array(sphere.vertices), sphere.faces[triangle], barycentric)
        - queries
    )
    assert distances == pytest.approx(
        trimesh.proximity.closest_point_naive(sphere, queries)[1], abs=2e-3
    )


@given(seeds, st.sampled_from([1, 0.01, 0]))
def test_rotation_projection_agrees_with_svd(seed, flatness):
    matrices = np.random.default_rng(seed).normal(size=(20, 3, 3)) * [1, 1, flatness]
    left, _, right = np.linalg.svd(matrices)
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    assert project_to_rotations(matrices) == pytest.approx(left @ right, abs=1e-3)


@given(seeds)
def test_rank_deficient_matrix_projects_to_rotation(seed):
    left, right = np.random.default_rng(seed).integers(-1, 2, (2, 50, 3)).astype(float)
    rotations = project_to_rotations(left[:, :, None] * right[:, None])
    assert np.linalg.det(rotations) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("use_dense_solver", [False, True])
def test_eigenpairs_agree_with_arpack(use_dense_solver, source, monkeypatch):
    if use_dense_solver:
        dense = partial(invert_dense, device=CPU)
        monkeypatch.setattr("engine.proxy.spectra.invert_sparse", dense)
    proxy = build_proxy(clean_shape(source.shape))
    spectra = compute_spectra(proxy)
    expected = np.sort(eigsh(build_stiffness_matrix(proxy), 128, diags(proxy.areas), sigma=-1)[0])
    assert spectra.values.numpy() == pytest.approx(expected, rel=0.01, abs=0.01)
    assert (spectra.vectors.numpy().T * proxy.areas) @ spectra.vectors.numpy() == pytest.approx(
        np.eye(128), abs=1e-3
    )


@pytest.mark.parametrize("is_cloud", [False, True])
def test_sphere_has_analytic_spectrum(is_cloud):
    sphere = trimesh.creation.icosphere(4)
    values = compute_spectra(
        build_proxy(clean_shape(Shape(sphere.vertices, None if is_cloud else sphere.faces)))
    ).values
    degrees = np.floor(np.sqrt(np.arange(49)))
    assert values[:49] == pytest.approx(4 * np.pi * degrees * (degrees + 1), rel=0.04, abs=0.01)


@pytest.mark.parametrize(
    "solid",
    [trimesh.creation.box(), trimesh.creation.cylinder(0.1, 3), trimesh.creation.icosphere(6)],
)
@pytest.mark.parametrize("sizes", [DEFAULT_SIZES, ProxySizes(900, 300), ProxySizes(6000, 2048)])
def test_proxy_is_uniform_and_connected(solid, sizes):
    proxy = build_proxy(clean_shape(Shape(solid.vertices, solid.faces)), sizes)
    assert 1.5 * sizes.sample_count <= len(proxy.points) <= sizes.vertex_count
    assert np.array_equal(np.unique(proxy.vertex_to_sample), np.arange(sizes.sample_count))
    assert proxy.areas.sum() == pytest.approx(1)
    assert proxy.areas.max() < 4 * proxy.areas.mean()
    assert topology.label_components(proxy.edges, len(proxy.points)).max() == 0


@given(seeds, st.integers(0, 120))
def test_component_labels_agree_with_scipy(seed, edge_count):
    edges = np.random.default_rng(seed).integers(0, 60, (edge_count, 2))
    expected = connected_components(topology.build_adjacency(edges, 60), directed=False)[1]
    assert np.array_equal(topology.label_components(edges, 60), expected)


@given(seeds, st.integers(0, 40))
def test_edges_and_boundary_agree_with_counting(seed, triangle_count):
    triangles = np.random.default_rng(seed).random((triangle_count, 9)).argsort(axis=1)[:, :3]
    counts = Counter(map(tuple, np.sort(topology.get_half_edges(triangles)).tolist()))
    edges, boundary = topology.get_edges_and_boundary(triangles)
    assert list(map(tuple, edges)) == sorted(counts)
    assert list(map(tuple, boundary)) == sorted(edge for edge in counts if counts[edge] == 1)


@pytest.mark.parametrize("row_count", [0, 1, CHUNK_SIZE, CHUNK_SIZE + 1, 3 * CHUNK_SIZE])
def test_chunked_evaluation_equals_one_call(row_count):
    a, b = np.random.default_rng(0).random((2, row_count, 3))
    assert np.array_equal(map_chunks(np.cross, a, b), np.cross(a, b))


def test_decimated_surface_is_closed_and_close_to_the_dense_one(monkeypatch):
    sphere = trimesh.creation.icosphere(5)
    monkeypatch.setattr(welded_mesh, "DENSE_TRIANGLE_COUNT", 1000)
    monkeypatch.setattr(welded_mesh, "DECIMATION_CELL_SIZE", 0.03)
    surface = clean_shape(Shape(sphere.vertices, sphere.faces))
    points, triangles = surface.decimated
    assert len(triangles) < len(surface.triangles) / 4
    assert not topology.find_boundary_vertices(triangles, len(points)).any()
    closest = SurfaceLocator(points, triangles).find_closest_points(surface.points)[0]
    assert linalg.norm(closest - surface.points).max() < 0.1 * 0.03
