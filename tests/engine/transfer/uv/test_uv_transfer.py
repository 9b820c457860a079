import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import InputError, Shape, transfer
from engine.geometry import linalg, mesh, topology
from tests.engine.transfer.fixtures import (
    compute_size,
    corrupt_match,
    create_cylinder,
    create_grid,
    interpolate_at_uv,
    match_closest_points,
)


@given(st.integers(12, 40), st.integers(12, 40), st.floats(0, 6.3))
def test_no_face_spans_a_seam_within_one_chart(source_sides, target_sides, twist):
    (source, uv), (target, _) = (
        create_cylinder(source_sides, 3),
        create_cylinder(target_sides, 5, twist),
    )
    result = transfer.transfer_uv(source, target, match_closest_points(source, target.vertices), uv)
    widths = result[:, 0].reshape(-1, 4) @ [-0.5, 0.5, 0.5, -0.5] * target_sides
    assert widths.min() > 0.15 and widths.max() < 2
    assert widths.reshape(5, -1).sum(axis=1) == pytest.approx(target_sides, abs=0.03), "a gap"
    assert result[:, 1] == pytest.approx(target.vertices[target.corners, 2] / 4, abs=1e-3)


def test_identity_match_preserves_uvs(source, source_uv):
    shape = source.shape
    result = transfer.transfer_uv(
        shape, shape, match_closest_points(shape, shape.vertices), source_uv
    )
    assert result == pytest.approx(source_uv, abs=1e-6)


def compute_centroid_errors(source, source_uv, shape, rest, uv):
    """The relative distance between each triangle's centroid and the point that its UV shows."""
    sampled = interpolate_at_uv(
        source.shape, source_uv, source.rest, uv[shape.triangle_corners].mean(axis=1)
    )
    return linalg.norm(sampled - rest[shape.triangles].mean(axis=1)) / compute_size(source.shape)


def test_face_centroids_sample_the_matched_texture(source, target, truth, source_uv):
    uv = transfer.transfer_uv(source.shape, target.shape, truth, source_uv)
    errors = compute_centroid_errors(source, source_uv, target.shape, target.rest, uv)
    assert errors.mean() < 0.004 and errors.max() < 0.04


def test_seam_cut_preserves_surface_and_reduces_error(source, target, truth, source_uv):
    cut = transfer.cut_along_seams(source.shape, target.shape, truth, source_uv)
    assert compute_size(cut.shape) == pytest.approx(compute_size(target.shape))
    assert not topology.find_boundary_vertices(cut.shape.triangles, len(cut.shape.vertices)).any()

    def compute_corner_error(shape, match, rest):
        uv = transfer.transfer_uv(source.shape, shape, match, source_uv)
        sampled = interpolate_at_uv(source.shape, source_uv, source.rest, uv)
        return linalg.norm(sampled - (match.matrix @ source.rest)[shape.corners]).mean()

    uncut = compute_corner_error(target.shape, truth, target.rest)
    assert (
        compute_corner_error(cut.shape, cut.match, cut.extend_vertex_values(target.rest))
        < uncut / 2.5
    )


def test_cut_cylinder_has_exact_uvs():
    (source, uv), (target, _) = create_cylinder(64, 2), create_cylinder(20, 3, twist=0.1)
    cut = transfer.cut_along_seams(
        source, target, match_closest_points(source, target.vertices), uv
    )
    assert len(cut.edges) == 4 and (cut.shape.sizes == 4).all()
    u = transfer.transfer_uv(source, cut.shape, cut.match, uv)[:, 0]
    x, y, _ = cut.shape.vertices[cut.shape.corners].T
    assert np.abs(np.angle((x + 1j * y) * np.exp(-2j * np.pi * u))).max() < 0.005


def test_mirrored_uv_halves_do_not_collapse_faces():
    (source, uv), (target, _) = create_grid(4), create_grid(5)
    uv[:, 0] = np.abs(uv[:, 0] - 0.5)
    result = transfer.transfer_uv(source, target, match_closest_points(source, target.vertices), uv)
    assert np.ptp(result[:, 0].reshape(-1, 4), axis=1).min() > 0.09


def test_materials_follow_face_centroids():
    (source, uv), (target, _) = create_grid(4), create_grid(7)
    materials = (source.vertices[source.corners[::4], 0] >= 0.25).astype(int)
    match = match_closest_points(source, target.vertices)
    layouts = transfer.transfer_layouts(source, target, match, [uv], materials)
    centroids = target.vertices[target.corners, 0].reshape(-1, 4).mean(axis=1)
    assert (layouts.materials == (centroids > 0.25)).all()


def test_corrupt_match_stretches_no_face(source, target, truth, source_uv):
    uv = transfer.transfer_uv(
        source.shape, target.shape, corrupt_match(truth, target.rest[:, 2] < 0.2), source_uv
    )
    reference = transfer.transfer_uv(source.shape, target.shape, truth, source_uv)
    sides = topology.get_half_edges(target.shape.triangle_corners)
    assert (
        mesh.compute_edge_lengths(uv, sides).max()
        < 3.5 * mesh.compute_edge_lengths(reference, sides).max()
    )


def test_stretch_is_clamped_at_a_dense_uv_strip():
    (source, uv), (target, _) = create_grid(40), create_grid(9)
    uv[:, 0] += np.where(uv[:, 0] > 0.49, 0.5, 0)
    result = transfer.transfer_uv(source, target, match_closest_points(source, target.vertices), uv)
    assert np.ptp(result[:, 0].reshape(-1, 4), axis=1).max() < 2 / 9 * 2**0.5


def test_invalid_input_error_names_the_shape(source, target, truth, source_uv):
    named = Shape(source.vertices, source.triangles, name="Old")
    for uv in (source_uv[1:], np.full_like(source_uv, np.nan)):
        with pytest.raises(InputError, match=r'"Old" has .*UV map'):
            transfer.transfer_uv(named, target.shape, truth, uv)
    with pytest.raises(InputError, match="no faces"):
        transfer.transfer_uv(named, Shape(target.vertices), truth, source_uv)
    with pytest.raises(InputError, match="Match the shapes again"):
        transfer.transfer_uv(named, source.shape, truth, source_uv)


def test_no_face_spans_a_slit_between_large_triangles():
    """A pyramid whose four sides are laid out flat leaves a wedge open along one edge."""
    base = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    faces = [[0, 1 + side, 1 + (side + 1) % 4] for side in range(4)]
    source = Shape(np.r_[[[0, 0, 1]], np.c_[base, np.zeros(4)]], faces)
    angles = np.radians(60) * (np.arange(4)[:, None] + [0, 0, 1])
    uv = (np.stack([np.cos(angles), np.sin(angles)], axis=2) * [[0], [1], [1]]).reshape(-1, 2)
    flat, _ = create_grid(21, 0.9)
    x, y, _ = flat.vertices.T - 0.45
    target = Shape(np.c_[x, y, 1 - np.abs(x) - np.abs(y)], flat.corners.reshape(-1, 4))
    result = transfer.transfer_uv(source, target, match_closest_points(source, target.vertices), uv)
    assert (
        mesh.compute_edge_lengths(result, topology.get_half_edges(target.triangle_corners)).max()
        < 0.13
    )
