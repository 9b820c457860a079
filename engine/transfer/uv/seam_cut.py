"""Insert edges into the target along the source's UV seams."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.match import Match
from ...core.shape import Polygons, Shape
from ...geometry import linalg, topology
from ..surface_map import SurfaceMap, get_next_corners, get_surface_map
from ..validation import require_faces
from .charts import ChartMesh
from .corner_uvs import POSITION_TOLERANCE, SEAM_RTOL

SNAP_FRACTION = 0.04  # a seam this close to an end of an edge passes through that vertex


@dataclass(frozen=True, eq=False)
class SeamCut:
    """The target with added vertices and faces. Its original vertices keep their indices."""

    shape: Shape
    match: Match
    edges: Ints
    """(k, 2) the edge of each new vertex."""
    fractions: Floats
    """(k,) its parameter on that edge."""
    chords: Ints
    """(j, 2) the new edges across faces."""

    def extend_vertex_values(self, values: Floats) -> Floats:
        """Append the interpolated rows of the new vertices to the target's `values` (n, c)."""
        return np.r_[values, _interpolate_edges(values, self.edges, self.fractions)]


def cut_along_seams(
    source: Shape, target: Shape, match: Match, uv: Floats, materials: Ints | None = None
) -> SeamCut:
    """A UV transfer to the result's `shape` and `match` reproduces the seams exactly."""
    require_faces(target, "a UV map")
    surface_map = get_surface_map(source, target, match)
    welded = surface_map.context.target
    half_edges = np.c_[target.corners, target.corners[get_next_corners(target.sizes)]]
    keys, edge_of_corner = np.unique(topology.encode_edges(half_edges), return_inverse=True)
    edges = topology.decode_edges(keys)
    endpoints, charts = welded.point_of_vertex[edges], ChartMesh(surface_map, uv, materials)
    crossed, fractions = _find_seam_crossings(surface_map, charts, endpoints)

    is_on_seam = np.zeros(len(welded.points), bool)
    is_snapped = np.c_[fractions < SNAP_FRACTION, fractions > 1 - SNAP_FRACTION]
    is_on_seam[endpoints[crossed][is_snapped]] = True
    is_split = ~is_on_seam[endpoints[crossed]].any(axis=1)
    crossed, fractions = crossed[is_split], fractions[is_split]
    new_vertex = np.full(len(edges), -1)
    new_vertex[crossed] = len(target.vertices) + np.arange(len(crossed))
    edges, endpoints = edges[crossed], endpoints[crossed]

    loops = np.c_[target.corners, new_vertex[edge_of_corner]]
    sizes = np.add.reduceat((loops >= 0).sum(axis=1), surface_map.face_starts)
    is_marked = np.r_[is_on_seam[welded.point_of_vertex], np.ones(len(edges), bool)]
    corners, sizes, chords = _split_faces(loops[loops >= 0], sizes, is_marked)
    vertices = np.r_[target.vertices, _interpolate_edges(target.vertices, edges, fractions)]
    shape = Shape(vertices, Polygons(corners, sizes), name=target.name)

    queries = _interpolate_edges(surface_map.positions, endpoints, fractions)
    starts = surface_map.locations.triangle[endpoints[:, 0]]
    triangle, barycentric = surface_map.walker.walk_toward(starts, queries)
    extended_match = Match(
        np.r_[match.face, surface_map.triangle_face[triangle]],
        np.r_[match.corners, source.corners[surface_map.triangle_corners[triangle]]],
        np.r_[match.barycentric, barycentric],
        np.r_[match.confidence, match.confidence[edges].min(axis=1)],
        match.source_count,
        mirrored=match.mirrored,
    )
    extended_match.cache["surfaces"] = match.cache.get("surfaces")
    return SeamCut(shape, extended_match, edges, fractions, chords)


def _interpolate_edges(values: Floats, edges: Ints, fractions: Floats) -> Floats:
    return values[edges[:, 0]] + fractions[:, None] * (values[edges[:, 1]] - values[edges[:, 0]])


def _find_seam_crossings(
    surface_map: SurfaceMap, charts: ChartMesh, edges: Ints
) -> tuple[Ints, Floats]:
    """The indices of the `edges` that cross a seam, and where, by walking from both ends."""
    locations, is_continuous = surface_map.locations, surface_map.find_continuous_edges(edges)
    candidates = np.flatnonzero(is_continuous & ~charts.is_linear(locations, edges, SEAM_RTOL))
    queries = surface_map.positions[edges[candidates].ravel()]
    ends = charts.walker.walk_toward(locations.triangle[edges[candidates, ::-1].ravel()], queries)
    gaps = linalg.norm(charts.walker.get_positions(ends) - queries).reshape(-1, 2)
    is_crossed = (charts.is_on_seam(ends).reshape(-1, 2) & (gaps > POSITION_TOLERANCE)).any(axis=1)
    return candidates[is_crossed], gaps[is_crossed, 0] / gaps[is_crossed].sum(axis=1)


def _split_faces(corners: Ints, sizes: Ints, is_marked: Bools) -> tuple[Ints, Ints, Ints]:
    """Connect the consecutive marked vertices of each face. Returns corners, sizes and chords."""
    face, rank = linalg.enumerate_segments(sizes)
    mark_counts = np.bincount(face, is_marked[corners]).astype(np.int64)
    starts = np.flatnonzero(is_marked[corners] & (mark_counts[face] > 1))
    ends = starts[get_next_corners(mark_counts[mark_counts > 1])]
    steps = (ends - starts) % sizes[face[starts]]
    # Adjacent marks cut off no polygon.
    starts, ends, steps = starts[steps > 1], ends[steps > 1], steps[steps > 1]
    polygon, offset = linalg.enumerate_segments(steps + 1)
    first = starts[polygon]
    outer = corners[first - rank[first] + (rank[first] + offset) % sizes[face[first]]]

    is_inner = (mark_counts[face] < 2) | (is_marked[corners] & (mark_counts[face] > 2))
    inner_sizes = np.bincount(face[is_inner])
    is_chord = steps < sizes[face[starts]] - 1
    chords = topology.deduplicate_edges(np.c_[corners[starts], corners[ends]][is_chord])
    return np.r_[corners[is_inner], outer], np.r_[inner_sizes[inner_sizes > 0], steps + 1], chords
