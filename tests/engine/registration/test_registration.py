import subprocess
import sys

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import engine
from engine import Shape, examples
from engine.geometry import linalg, mesh
from engine.geometry.closest_point import SurfaceLocator
from engine.registration import icp


class TranslationModel:
    def __init__(self, points, normals):
        self.points, self.normals = points, normals

    def get_oriented_points(self, radius):
        return self.points, self.normals

    def get_kernel_radius(self, radius):
        return radius

    def solve(self, found, weights, radius):
        jacobian, residuals = weights[:, None] * found.normals, weights * found.plane_distances
        self.points = self.points + np.linalg.lstsq(jacobian, residuals, rcond=None)[0]


@pytest.mark.parametrize("search_kind", ["surface", "oriented", "unoriented"])
@given(seed=st.integers(0, 10**6))
def test_icp_recovers_translation_despite_outliers(search_kind, seed):
    rng, sphere = np.random.default_rng(seed), trimesh.creation.icosphere(2)
    points, normals = np.array(sphere.triangles_center), np.array(sphere.face_normals)
    if search_kind == "surface":
        search = icp.build_surface_search(SurfaceLocator(np.array(sphere.vertices), sphere.faces))
    else:
        fixed_normals = normals if search_kind == "oriented" else None
        search = icp.build_symmetric_search(points, fixed_normals, 0.02)
    outliers = points[:, 0] > 0.8
    moved = points * (1 + 0.6 * outliers[:, None]) + rng.uniform(-0.03, 0.03, 3)
    model = TranslationModel(moved, normals)
    icp.run_icp(model, search, np.geomspace(0.1, 0.01, 6))
    assert model.points[~outliers] == pytest.approx(points[~outliers], abs=1e-4)


def test_icp_does_not_import_torch():
    script = "import sys, engine.registration.icp; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_refinement_prevents_drift_on_twisted_shape(source):
    remeshed = examples.fox("stand", 4000, seed=2)
    points = remeshed.vertices - remeshed.vertices.mean(axis=0)
    coordinate = points[:, 1:2] / np.ptp(points[:, 1])
    twisted = Rotation.from_rotvec(coordinate * [0.2, 1.0, 0.4]).apply(points)
    match = engine.match(source.shape, Shape(twisted, remeshed.triangles))
    size = np.sqrt(mesh.compute_total_area(source.vertices, source.triangles))
    error = linalg.norm(match.matrix @ source.rest - remeshed.rest).mean() / size
    assert error < 0.004
