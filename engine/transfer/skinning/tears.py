"""Where a continuous surface spans two limbs of the source, as a skirt spans the legs."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from ...core.arrays import Floats, Ints
from ...geometry import linalg, mesh, topology
from ..context import TransferContext

MIN_WEIGHT_JUMP = 0.5
MIN_SMOOTHNESS = 0.7  # the cosine across an edge; fused limbs meet in a sharper crease
MAX_BLEND_RADIUS, MAX_BLEND_ANGLE = 0.14, 1.4
MAX_TORN_FRACTION = 0.7  # of a point's edges
FADE_WIDTH = 0.3  # relative to the blend radius
MIN_RETAINED_FRACTION = 0.15  # of a bone's weight, outside all bands
TEAR_GAP = 0.04  # torn edges that are closer belong to one tear


def compute_tear_clearance(
    context: TransferContext, weights: csr_matrix | None, max_radius: float = MAX_BLEND_RADIUS
) -> Floats:
    """(n,) 0 in the band around each tear, which is to be blended, and 1 elsewhere.

    An edge is torn if the match jumps along it, and so do the target's `weights`, if given. The
    band grows with the tear's length and ends where the surface turns, so it stays narrow on
    fingers, on lips and in creases.
    """
    target, scale = context.target, context.extrinsic_scale
    torn = _find_torn_edges(context)
    if weights is not None:
        jumps = np.asarray(abs(weights[torn[:, 0]] - weights[torn[:, 1]]).sum(axis=1))[:, 0] / 2
        torn = torn[jumps > MIN_WEIGHT_JUMP]
    if len(torn) == 0:
        return np.ones(len(target.points))
    seeds, count = np.unique(torn), len(target.points)
    radii = np.minimum(_measure_tears(target.points[seeds] * scale) / max_radius, 1)
    lengths = mesh.compute_edge_lengths(target.points, target.edges) * scale / max_radius
    angles = mesh.compute_edge_lengths(target.normals, target.edges) / MAX_BLEND_ANGLE
    # One more vertex leads to the seeds, at a higher cost for a shorter tear.
    edges = np.r_[target.edges, np.c_[np.full(len(seeds), count), seeds]]
    costs = np.r_[np.hypot(lengths, angles), 1 - radii] + 1e-9
    graph = csr_matrix((costs, edges.T), (count + 1, count + 1))
    distances = dijkstra(graph, directed=False, indices=count, limit=1 + FADE_WIDTH)[:count]
    clearance = np.clip((distances - 1) / FADE_WIDTH, 0, 1)
    if weights is None:
        return clearance
    # A stubby limb stretches like a tear all around. No bone may vanish in a band.
    retained = (target.areas * clearance) @ weights / (target.areas @ weights + 1e-30)
    return np.maximum(clearance, weights @ (retained < MIN_RETAINED_FRACTION).astype(float))


def _find_torn_edges(context: TransferContext) -> Ints:
    """The smooth edges whose ends are far apart on the source, or face each other there."""
    source, target, edges = context.source, context.target, context.target.edges
    limits = context.compute_length_limits(mesh.compute_edge_lengths(target.points, edges))
    is_torn = mesh.compute_edge_lengths(context.mapped_points, edges) > limits
    source_normals = context.matrix @ source.normals[source.point_of_vertex]
    is_torn |= mesh.compute_edge_lengths(source_normals, edges) > 2**0.5
    # A tear is a line. Where nearly all edges jump, the match is noise.
    fractions = np.bincount(edges.ravel(), is_torn.repeat(2)) / np.bincount(edges.ravel()).clip(1)
    edges = edges[is_torn]
    edges = edges[fractions[edges].max(axis=1) < MAX_TORN_FRACTION]
    return edges[linalg.dot(*target.normals[edges.T]) > MIN_SMOOTHNESS]


def _measure_tears(seeds: Floats) -> Floats:
    """(s,) the RMS radius of the cluster that each of the (s, 3) `seeds` belongs to, doubled."""
    voxel = mesh.label_voxels(seeds, TEAR_GAP / 3)
    centers = linalg.segment_mean(voxel, seeds, np.ones(len(seeds)), voxel.max() + 1)
    pairs = cKDTree(centers).query_pairs(TEAR_GAP, output_type="ndarray")
    labels, ones = topology.label_components(pairs, len(centers)), np.ones(len(centers))
    offsets = centers - linalg.segment_mean(labels, centers, ones, labels.max() + 1)[labels]
    variances = np.bincount(labels, linalg.dot(offsets, offsets)) / np.bincount(labels)
    return 2 * np.sqrt(variances)[labels][voxel]
