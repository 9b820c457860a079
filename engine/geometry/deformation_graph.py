"""An embedded deformation graph, which bounds the size of linear systems on a dense mesh."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, diags, identity, vstack
from scipy.spatial import cKDTree

from ..core.arrays import Bools, Floats, Ints
from . import components, linalg, mesh, topology
from .clustering import Patches, cluster_by_grid, cluster_by_ward
from .welded_mesh import WeldedMesh

MAX_NODE_COUNT = 2500
GRID_CELL_SIZE = 0.011
CANDIDATE_COUNT, INFLUENCE_COUNT = 14, 5  # nodes per point
MAX_ATTACHMENT_DISTANCE = 0.02
MIN_LIMB_AREA, MAX_LIMB_COUNT = 1e-4, 200
CHUNK_SIZE = 50_000


class DeformationGraph:
    """A connected graph of k nodes on n points. Clusters grow only along the `is_intact` edges."""

    is_attached: Bools
    """(n,) points of small components and loose vertices, which follow the nearest surface."""
    restriction: csr_matrix
    """(k, n) area-weighted means, from points to nodes."""
    prolongation: csr_matrix
    """(n, k) smooth interpolation, from nodes to points."""

    def __init__(self, surface: WeldedMesh, is_intact: Bools) -> None:
        patches, self.is_attached = _attach_small_components(surface, surface.edges[is_intact])
        point_count = len(surface.points)
        labels = cluster_by_grid(patches, GRID_CELL_SIZE)
        patches = patches.merge(labels)
        coarse_labels = cluster_by_ward(patches, MAX_NODE_COUNT)
        patches, labels = patches.merge(coarse_labels), coarse_labels[labels]
        self.nodes, self.areas = patches.points, patches.areas
        self.edges = np.r_[patches.edges, components.find_bridge_edges(patches)]
        self.edge_vectors = self.compute_differences(self.nodes)
        self.edge_lengths = np.maximum(linalg.norm(self.edge_vectors), 1e-5)
        edge_areas = self.areas[self.edges].mean(axis=1)
        self.edge_weights = np.clip(edge_areas / self.edge_lengths**2, 0.05, 4) * 0.7
        area_fractions = surface.areas / self.areas[labels]
        self.restriction = csr_matrix((area_fractions, (labels, np.arange(point_count))))
        if len(self.nodes) == point_count:
            self.prolongation = self.restriction.T.tocsr()
        else:
            self.prolongation = _build_prolongation(surface.points, labels, patches)
        incidence = topology.build_incidence_matrix(self.edges, len(self.nodes))
        self._incidence = csr_matrix(-incidence.T)

    def compute_differences(self, values: Floats) -> Floats:
        """(e, ...) the difference of node `values` along each edge."""
        return values[self.edges[:, 1]] - values[self.edges[:, 0]]

    def compute_covariances(self, deformed: Floats, rest: Floats, weights: Floats) -> Floats:
        """(k, 3, 3) weighted sums of the outer products of each node's (e, 3) edge vectors."""
        products = weights[:, None, None] * deformed[:, :, None] * rest[:, None]
        return (abs(self._incidence) @ products.reshape(-1, 9)).reshape(-1, 3, 3)

    def build_solver(self, edge_weights: Floats, data_weights: Floats) -> Callable[..., Floats]:
        """Factorize a screened Poisson equation; the result is `solve(values, differences)`.

        `data_weights` (k,) weigh the node `values`, and `edge_weights` (e,) the edge `differences`.
        """
        data_weights = data_weights + 1e-9 * self.areas
        divergence = self._incidence @ diags(edge_weights)
        factor = linalg.factorize(divergence @ self._incidence.T + diags(data_weights))

        def solve(values: Floats, differences: Floats | None = None) -> Floats:
            rhs = data_weights[:, None] * values.reshape(len(data_weights), -1)
            rhs = rhs if differences is None else rhs + divergence @ differences
            return factor.solve(rhs).reshape(values.shape)

        return solve

    def restrict_values(self, values: Floats | csr_matrix, weights: Floats) -> tuple[Any, Floats]:
        """Each node's weighted mean of the points' `values` (n, c), and its mean weight."""
        node_weights = self.restriction @ weights
        sums = self.restriction @ diags(weights) @ values
        return diags(1 / np.maximum(node_weights, 1e-12)) @ sums, node_weights

    def deform_points(self, points: Floats, rest: Floats, nodes: Floats, linear: Floats) -> Floats:
        """Move `points` as the nodes go from `rest` to `nodes`, with (k, 3, 3) `linear` maps."""
        translations = self.prolongation @ (nodes - linalg.transform_vectors(linear, rest))
        return linalg.transform_vectors(self.interpolate_matrices(linear), points) + translations

    def interpolate_matrices(self, matrices: Floats) -> Floats:
        return (self.prolongation @ matrices.reshape(-1, 9)).reshape(-1, 3, 3)


def _attach_small_components(surface: WeldedMesh, edges: Ints) -> tuple[Patches, Bools]:
    """Connect each small component (an eye, a loose vertex) to the nearest large one by an edge."""
    geometry = surface.points, surface.normals, surface.areas
    labels = topology.label_components(edges, len(surface.points))
    is_large = components.filter_components(labels, surface.areas)
    if is_large.all():
        return Patches(*geometry, edges), ~is_large
    large, small = np.flatnonzero(is_large), np.flatnonzero(~is_large)
    distances, nearest = cKDTree(surface.points[large]).query(surface.points[small], eps=0.5)
    # A small component that extends away from the surface is a limb, such as a puppet's finger.
    areas, extents = np.bincount(labels, surface.areas), np.zeros(labels.max() + 1)
    np.maximum.at(extents, labels[small], distances)
    limbs = np.flatnonzero((extents > MAX_ATTACHMENT_DISTANCE) & (areas > MIN_LIMB_AREA))
    is_large |= np.isin(labels, limbs[np.argsort(-areas[limbs])[:MAX_LIMB_COUNT]])
    order = np.argsort(distances)
    closest = order[np.unique(labels[small][order], return_index=True)[1]]
    attachments = np.c_[small[closest], large[nearest[closest]]][~is_large[small[closest]]]
    return Patches(*geometry, np.r_[edges, attachments]), ~is_large


def _build_prolongation(points: Floats, labels: Ints, nodes: Patches) -> csr_matrix:
    """Shepard weights over the 2-ring. They vanish at the first unused node, so are continuous."""
    node_count = len(nodes.points)
    one_ring = topology.build_adjacency(nodes.edges, node_count) + identity(node_count)
    node, neighbor = (one_ring @ one_ring).nonzero()
    order = np.lexsort((mesh.compute_edge_lengths(nodes.points, np.c_[node, neighbor]), node))
    node, neighbor = node[order], neighbor[order]
    rank = np.arange(len(node)) - np.searchsorted(node, node)
    candidates, kept = np.full((node_count, CANDIDATE_COUNT), node_count), rank < CANDIDATE_COUNT
    candidates[node[kept], rank[kept]] = neighbor[kept]
    positions = np.r_[nodes.points, [[1e6] * 3]].astype(np.float32)[candidates]

    def compute_rows(chunk: slice) -> csr_matrix:
        distances = linalg.norm(positions[labels[chunk]] - points[chunk, None].astype(np.float32))
        radii = np.partition(distances, INFLUENCE_COUNT, axis=1)[:, INFLUENCE_COUNT, None]
        relative = np.minimum(distances / np.clip(radii, 1e-9, 1e3), 1).astype(np.float64)
        weights = ((1 - relative) / (relative + 0.25 * (radii < 1e3) + 1e-9)) ** 2
        weights[:, 0] += 1e-9
        weights /= weights.sum(axis=1, keepdims=True)
        row, column = np.nonzero(weights)
        entries = weights[row, column], (row, candidates[labels[chunk][row], column])
        return csr_matrix(entries, (len(weights), node_count))

    starts = range(0, len(points), CHUNK_SIZE)
    return csr_matrix(vstack([compute_rows(slice(i, i + CHUNK_SIZE)) for i in starts]))
