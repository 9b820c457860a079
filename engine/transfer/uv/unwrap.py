"""Validate a UV map for baking, and generate one by planar projection."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.shape import Shape
from ...geometry import linalg, mesh, topology
from ...geometry.raster import compute_signed_areas, rasterize_triangles
from ...geometry.welded_mesh import weld_shape
from ..surface_map import get_next_corners
from ..validation import require_faces, validate_corner_values
from .charts import find_twins
from .packing import pack_charts

AXES = np.r_[np.eye(3), -np.eye(3)]
MIN_PROJECTION_COSINE = 0.25
MAX_WASTED_AREA = 0.01  # relative to the surface area
PADDING_TEXELS = 4
OVERLAP_TEST_SIZE = 512


def layout_fault(shape: Shape, uv: Floats) -> str:
    """Why one image in the UV map cannot represent the whole surface; empty if it can."""
    triangles = validate_corner_values(shape, uv, "a UV map", 2)[shape.triangle_corners]
    if uv.min() < -0.01 or uv.max() > 1.01:
        return "reaches outside the image"
    uv_areas = np.abs(compute_signed_areas(triangles))
    areas = linalg.norm(mesh.compute_area_vectors(shape.vertices, shape.triangles))
    if uv_areas.sum() < 0.01 or areas[uv_areas < 1e-13].sum() > 0.02 * areas.sum():
        return "has collapsed faces"
    # The offset keeps texel centers off the edges of a regular grid.
    counts = np.bincount(_rasterize_uv(triangles + np.array([1.3e-5, 0.7e-5]))[1])
    return "overlaps itself" if (counts > 1).sum() > 0.03 * (counts > 0).sum() else ""


def unwrap(shape: Shape, size: int = 2048) -> Floats:
    """(corners, 2) planar projections of charts of similar normal, packed for `size` texels."""
    require_faces(shape, "a UV map")
    welded = weld_shape(shape)
    corners, face_count = welded.point_of_vertex[shape.corners], len(shape.sizes)
    face, points = np.arange(face_count).repeat(shape.sizes), welded.points[corners]

    def sum_corners(values: Floats) -> Floats:
        return linalg.segment_sum(face, values, face_count)

    area_vectors = mesh.compute_area_vectors(points, shape.triangle_corners)
    area_vectors = linalg.segment_sum(shape.triangle_face, area_vectors, face_count)
    smooth_normals = welded.normals
    for _ in range(min(len(smooth_normals) // 400, 30)):
        smooth_normals = welded.smoothing_matrix @ smooth_normals
    normals = linalg.normalize(area_vectors)
    normals[linalg.dot(normals, sum_corners(welded.normals[corners])) < 0] *= -1
    area_vectors = normals * linalg.norm(area_vectors)[:, None]
    axis = (sum_corners(smooth_normals[corners]) @ AXES.T).argmax(axis=1)
    is_steep = linalg.dot(normals, AXES[axis]) < MIN_PROJECTION_COSINE
    axis[is_steep] = (normals[is_steep] @ AXES.T).argmax(axis=1)
    neighbors = face[find_twins(np.c_[corners, corners[get_next_corners(shape.sizes)]])]

    def build_charts(groups: Ints) -> tuple[Ints, Floats, Floats]:
        """Each face's chart, and the chart coordinates of the corners and the face centroids."""
        joined = neighbors[np.diff(groups[neighbors])[:, 0] == 0]
        chart = topology.label_components(joined, face_count)
        directions = _choose_projections(area_vectors, AXES[axis], chart)
        projected = _project_charts(points, chart[face], directions)
        return chart, projected, sum_corners(projected) / shape.sizes[:, None]

    groups, areas = axis, linalg.norm(area_vectors)
    for _ in range(4):  # bisect the charts that fill little of their bounding box
        chart, _, centroids = build_charts(groups)
        variances = linalg.segment_mean(chart, centroids[:, :2] ** 2, areas, chart.max() + 1)
        wasted_areas = 12 * np.sqrt(variances.prod(axis=1)) - np.bincount(chart, areas)
        groups = 2 * chart + ((wasted_areas > MAX_WASTED_AREA)[chart] & (centroids[:, 0] > 0))
    for _ in range(6):  # bisect by depth the charts that overlap themselves, such as a helix
        chart, projected, centroids = build_charts(groups)
        padding, depth = PADDING_TEXELS / size, centroids[:, 2]
        uv = pack_charts(projected[:, :2], chart[face], shape.triangle_corners, padding)
        triangle, texel = _rasterize_uv(uv[shape.triangle_corners])
        faces, top_face = shape.triangle_face[triangle], np.empty(OVERLAP_TEST_SIZE**2, np.int64)
        top_face[texel] = faces
        overlapping = chart[faces[np.abs(depth[faces] - depth[top_face[texel]]) > 0.002]]
        if len(overlapping) == 0:
            break
        groups = 2 * chart + (np.isin(chart, overlapping) & (depth > 0))
    return uv


def _rasterize_uv(triangles: Floats) -> tuple[Ints, Ints]:
    return rasterize_triangles(triangles * OVERLAP_TEST_SIZE - 0.5, OVERLAP_TEST_SIZE)


def _choose_projections(area_vectors: Floats, axes: Floats, chart: Ints) -> Floats:
    """(charts, 3) each chart's mean normal, or its axis if the mean normal would flip a face."""
    chart_count = chart.max() + 1
    normals = linalg.normalize(linalg.segment_sum(chart, area_vectors, chart_count))
    min_areas = MIN_PROJECTION_COSINE * linalg.norm(area_vectors)
    is_steep = linalg.dot(area_vectors, normals[chart]) < min_areas
    use_axis = (np.bincount(chart, is_steep) > 0) | ~normals.any(axis=1)
    chart_axes = linalg.normalize(linalg.segment_sum(chart, axes, chart_count))
    return np.where(use_axis[:, None], chart_axes, normals)


def _project_charts(points: Floats, chart: Ints, directions: Floats) -> Floats:
    """(c, 3) coordinates along each chart's major axis, minor axis and projection direction."""
    frames = np.concatenate([linalg.compute_tangent_frames(directions), directions[:, None]], 1)
    points = points - linalg.segment_mean(chart, points, np.ones(len(points)), len(frames))[chart]
    x, y, depth = np.einsum("cij,cj->ic", frames[chart], points)
    planar = x + 1j * y
    moments = np.bincount(chart, (planar**2).real) + 1j * np.bincount(chart, (planar**2).imag)
    planar *= np.exp(-0.5j * np.angle(moments))[chart]
    return np.c_[planar.real, planar.imag, depth]
