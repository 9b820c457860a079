import numpy as np

from engine import Shape, transfer
from engine.geometry import linalg, mesh
from engine.geometry.raster import compute_signed_areas
from tests.engine.transfer.fixtures import create_grid


def test_unwrap_has_uniform_density_and_no_overlap(source, source_uv):
    assert transfer.layout_fault(source.shape, source_uv) == ""
    uv_areas = compute_signed_areas(source_uv[source.shape.triangle_corners])
    density = uv_areas / linalg.norm(mesh.compute_area_vectors(source.vertices, source.triangles))
    assert uv_areas.sum() > 0.35 and density.min() > 0.2 * density.max()


def test_unwrap_splits_a_self_overlapping_helix():
    flat, _ = create_grid(40)
    radius, angle = 1 + flat.vertices[:, 0], 14 * flat.vertices[:, 1]
    vertices = np.c_[radius * np.cos(angle), radius * np.sin(angle), angle / 20]
    helix = Shape(vertices, flat.corners.reshape(-1, 4))
    assert transfer.layout_fault(helix, transfer.unwrap(helix)) == ""


def test_layout_fault_names_each_defect():
    source, uv = create_grid(3)
    messages = [
        transfer.layout_fault(source, invalid) for invalid in (uv * 2, uv * 0, np.abs(uv - 0.4))
    ]
    assert messages == ["reaches outside the image", "has collapsed faces", "overlaps itself"]
