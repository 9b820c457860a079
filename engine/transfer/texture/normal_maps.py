"""Conversion of tangent-space normals from the source's tangent frames to the target's."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...geometry import linalg, mesh
from ...geometry.raster import compute_signed_areas
from ..context import TransferContext
from ..uv.charts import ChartMesh
from .subdivision import SubdividedTarget


def compute_source_tangents(charts: ChartMesh) -> Floats:
    """(3 t, 4) the tangent and the bitangent sign at each triangle corner."""
    uv = charts.uv[charts.triangles]
    tangents = _compute_tangents(charts.points[charts.triangles], uv, charts.triangles)
    signs = np.where(compute_signed_areas(uv) < 0, -1.0, 1.0)
    return np.c_[tangents.reshape(-1, 3), signs.repeat(3)]


def compute_target_frames(context: TransferContext, target: SubdividedTarget) -> Floats:
    """(texels, 7) the target's tangent, bitangent and bitangent sign, in the source's space."""
    points, triangles, uv = context.target.points, target.base_triangles, target.base_uv
    normals = context.target.normals[triangles]
    windings = linalg.dot(mesh.compute_area_vectors(points, triangles), normals.sum(axis=1))
    signs = np.sign(compute_signed_areas(uv) * windings)
    keys = np.c_[triangles.ravel(), uv.reshape(-1, 2), signs.repeat(3)]
    wedges = np.unique(keys.view("V32"), return_inverse=True)[1].reshape(-1, 3)
    tangents = _compute_tangents(points[triangles], uv, wedges)
    bitangents = linalg.normalize(np.cross(normals, tangents))
    axes = np.stack([np.cross(bitangents, normals), bitangents * signs[:, None, None]], axis=2)
    axes = (axes @ context.local_frames[0][triangles]).reshape(-1, 3, 6)
    frames = np.dstack([axes, (signs * context.orientation).repeat(3).reshape(-1, 3)])
    return target.grid.interpolate_values(target.subdivide_values(frames))


def rotate_normals(colors: Floats, tangents: Floats, frames: Floats, green: int) -> None:
    """Rotate the encoded normals in place about the surface normal, into the target's `frames`."""
    cos, sin = (linalg.dot(tangents[:, :3], axis) for axis in (frames[:, :3], frames[:, 3:6]))
    length = np.maximum(np.hypot(cos, sin), 1e-12)
    x, y = colors[:, 0] - 0.5, green * (colors[:, 1] - 0.5)
    y *= np.sign(tangents[:, 3] * frames[:, 6])
    colors[:, 0] = 0.5 + (cos * x - sin * y) / length
    colors[:, 1] = 0.5 + green * (sin * x + cos * y) / length


def _compute_tangents(points: Floats, uv: Floats, wedges: Ints) -> Floats:
    """(t, 3, 3) the direction of increasing u, averaged over the corners that share a wedge."""
    v_steps, edges = uv[:, 1:, 1] - uv[:, :1, 1], points[:, 1:] - points[:, :1]
    tangents = linalg.normalize(edges[:, 0] * v_steps[:, 1:] - edges[:, 1] * v_steps[:, :1])
    tangents = (tangents * np.sign(compute_signed_areas(uv))[:, None]).repeat(3, axis=0)
    return linalg.normalize(linalg.segment_sum(wedges.ravel(), tangents, wedges.max() + 1))[wedges]
