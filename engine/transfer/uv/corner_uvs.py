"""UV transfer per face corner, so that no face spans a seam."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.match import Match
from ...core.shape import Shape
from ...geometry import linalg, mesh
from ..surface_map import SurfaceMap, find_central_corners, get_next_corners, get_surface_map
from ..surface_walk import SurfacePoints
from ..validation import require_faces
from .charts import UV_TOLERANCE, ChartMesh

SEAM_RTOL = 0.3  # a less linear edge is searched for a seam
POSITION_TOLERANCE = 1e-7
MAX_UV_STRETCH = 1.8


@dataclass(frozen=True, eq=False)
class UVMaps:
    uv: list[Floats]
    """(corners, 2) for each of the source's maps."""
    materials: Ints
    """(faces,) material indices."""


def transfer_uv(source: Shape, target: Shape, match: Match, uv: Floats) -> Floats:
    """(target corners, 2) from (source corners, 2), in the order of `Shape.corners`."""
    return transfer_layouts(source, target, match, [uv]).uv[0]


def transfer_layouts(
    source: Shape, target: Shape, match: Match, uvs: Sequence[Floats], materials: Ints | None = None
) -> UVMaps:
    """Transfer several UV maps, and the material index of each face."""
    require_faces(target, "a UV map")
    surface_map = get_surface_map(source, target, match)
    materials = np.zeros(len(source.sizes), np.int64) if materials is None else materials
    maps = [_compute_corner_uvs(surface_map, ChartMesh(surface_map, uv, materials)) for uv in uvs]
    return UVMaps(maps, surface_map.transfer_face_labels(materials))


def _compute_corner_uvs(surface_map: SurfaceMap, charts: ChartMesh) -> Floats:
    """A face on a seam takes the chart of its centroid, and its corners are clamped to the seam."""
    context, locations, starts = surface_map.context, surface_map.locations, surface_map.face_starts
    points, sizes = surface_map.corner_points, surface_map.face_sizes
    edges = np.c_[points, points[get_next_corners(sizes)]]
    is_regular = charts.is_linear(locations, edges, SEAM_RTOL)
    is_regular &= surface_map.find_continuous_edges(edges)
    is_regular &= ~charts.is_on_seam(locations)[points]  # such a point could be on either side
    spans_seam = ~np.logical_and.reduceat(is_regular, starts)

    # Only those faces and their neighbors deviate from the locations of their vertices.
    is_affected = np.bincount(points[spans_seam.repeat(sizes)], minlength=len(locations[0])) > 0
    faces = np.flatnonzero(np.logical_or.reduceat(is_affected[points], starts))
    corners, owner = surface_map.get_face_corners(faces)
    corner_locations = locations.take_rows(points[corners])
    seam_rows = np.flatnonzero(spans_seam[faces][owner])
    triangles, queries = surface_map.locate_faces(np.flatnonzero(spans_seam))
    ends = charts.walker.walk_toward(triangles.repeat(sizes[spans_seam]), queries)
    is_clamped = ~_is_local_minimum(charts, ends, corner_locations.take_rows(seam_rows), queries)
    corner_locations.put_rows(seam_rows[is_clamped], ends.take_rows(is_clamped))
    lengths = mesh.compute_edge_lengths(context.target.points, edges[corners])
    radii = context.extrinsic_scale * lengths
    _snap_to_seams(surface_map, charts, corners, corner_locations, radii)

    uv = charts.interpolate_uv(locations).take(points, axis=0)
    corner_uv = charts.interpolate_uv(corner_locations)
    uv[corners] = _clamp_uv_stretch(surface_map, charts, points[corners], sizes[faces], corner_uv)
    return uv


def _clamp_uv_stretch(
    surface_map: SurfaceMap, charts: ChartMesh, points: Ints, sizes: Ints, uv: Floats
) -> Floats:
    """Shrink faces whose corners walked around the end of a cut, or into a much denser region."""
    context, starts = surface_map.context, linalg.get_segment_starts(sizes)
    following = get_next_corners(sizes)

    def compute_diameters(values: Floats) -> Floats:
        """The longest of each face's edges and of a quad's diagonals."""
        lengths = (linalg.norm(values[end] - values) for end in (following, following[following]))
        return np.maximum.reduceat(np.maximum(*lengths), starts)

    expected = context.extrinsic_scale * compute_diameters(context.target.points[points])
    diameters = compute_diameters(surface_map.positions[points]).clip(expected, 2 * expected)
    jacobians = charts.jacobians[surface_map.locations.triangle[points]]
    density = np.maximum.reduceat(np.linalg.norm(jacobians, 2, axis=(1, 2)), starts)
    limits = MAX_UV_STRETCH * density * diameters + UV_TOLERANCE
    factors = (limits / np.maximum(compute_diameters(uv), limits)).repeat(sizes)[:, None]
    return uv + (1 - factors) * (uv[find_central_corners(uv, sizes).repeat(sizes)] - uv)


def _is_local_minimum(
    charts: ChartMesh, ends: SurfacePoints, matched: SurfacePoints, queries: Floats
) -> Bools:
    """Whether curvature, not a seam, stopped each walk before its `matched` location."""
    pairs = np.arange(2 * len(queries)).reshape(2, -1).T
    is_near = charts.is_linear(ends.concatenate_rows(matched), pairs, rtol=2.0)
    is_exact = linalg.norm(charts.walker.get_positions(matched) - queries) < POSITION_TOLERANCE
    return is_near & is_exact & ~charts.is_on_seam(ends)


def _snap_to_seams(
    surface_map: SurfaceMap,
    charts: ChartMesh,
    corners: Ints,
    locations: SurfacePoints,
    radii: Floats,
) -> None:
    """Where a vertex is clamped to a seam from one side, move its other corners there too.

    Otherwise the strip of texture between the vertex and the seam is lost. `locations`, which is
    updated in place, and `radii` have a row for each of `corners`, which form whole faces.
    """
    points, positions = surface_map.corner_points[corners], charts.walker.get_positions(locations)
    distances = linalg.norm(positions - surface_map.positions[points])
    clamped = np.flatnonzero((distances > POSITION_TOLERANCE) & (distances < radii))
    clamped = clamped[charts.is_on_seam(locations.take_rows(clamped))]
    clamped = clamped[np.argsort(-distances[clamped])]
    queries, is_snapped = surface_map.positions.copy(), np.zeros(len(surface_map.positions), bool)
    queries[points[clamped]], is_snapped[points[clamped]] = positions[clamped], True

    rows = np.flatnonzero(is_snapped[points] & (distances < radii))  # not at a discontinuity
    ends = charts.walker.walk_toward(locations.triangle[rows], queries[points[rows]])
    end_positions = charts.walker.get_positions(ends)
    triangles = surface_map.context.target_shape.triangle_corners
    triangles = triangles[is_snapped[surface_map.corner_points][triangles].any(axis=1)]
    triangles = np.searchsorted(corners, triangles)
    before = mesh.compute_area_vectors(positions, triangles)
    while True:
        accepted, snapped = is_snapped[points[rows]], positions.copy()
        snapped[rows[accepted]] = end_positions[accepted]
        after = mesh.compute_area_vectors(snapped, triangles)
        collapsed = points[triangles[linalg.dot(after, before) < 0.2 * linalg.dot(before, before)]]
        if not is_snapped[collapsed].any():
            locations.put_rows(rows[accepted], ends.take_rows(accepted))
            return
        is_snapped[collapsed] = False
