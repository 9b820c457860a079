"""Screened Poisson smoothing on a region of a surface."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix, diags

from ...core.arrays import Floats, Ints
from ...geometry import linalg, mesh, topology
from ...geometry.clustering import Patches, cluster_by_grid
from ...geometry.welded_mesh import WeldedMesh

MAX_NODE_COUNT = 12_000
PINNED_RADIUS = 1e-6


class RegionDiffusion:
    """Values spread along `edges` between the points `region`, so never across a gap."""

    def __init__(self, surface: WeldedMesh, region: Ints, edges: Ints) -> None:
        rows = np.full(len(surface.points), -1, np.int32)
        rows[region] = np.arange(len(region))
        edges = rows[edges[(rows[edges[:, 0]] >= 0) & (rows[edges[:, 1]] >= 0)]]
        self.areas, labels = surface.areas[region], np.arange(len(region))
        nodes = Patches(surface.points[region], surface.normals[region], self.areas, edges)
        self.smoothing = None
        if len(region) > 2 * MAX_NODE_COUNT:
            self.smoothing = topology.build_smoothing_matrix(edges, len(region))
            labels = cluster_by_grid(nodes, np.sqrt(self.areas.sum() / MAX_NODE_COUNT))
            nodes = nodes.merge(labels)
        self.labels = labels
        lengths = mesh.compute_edge_lengths(nodes.points, nodes.edges) + 1e-9
        weights = np.clip(0.5 * nodes.areas[nodes.edges].mean(axis=1) / lengths**2, 0.01, 50)
        self.laplacian = topology.build_laplacian(nodes.edges, len(nodes.points), weights)

    def build_solver(self, radii: Floats) -> Callable[[Floats], Floats]:
        """The result smooths values (r, ...) over `radii` (r,). An infinite radius ignores one."""
        weights = self.areas / np.clip(radii, PINNED_RADIUS, 1e3) ** 2
        restriction = csr_matrix((weights, (self.labels, np.arange(len(weights)))))
        factor = linalg.factorize(self.laplacian + diags(np.bincount(self.labels, weights)))
        is_pinned = radii <= PINNED_RADIUS

        def solve(values: Floats) -> Floats:
            columns = values.reshape(len(values), -1)
            result = factor.solve(restriction @ columns).astype(values.dtype)[self.labels]
            if self.smoothing is not None:
                for _ in range(4):
                    result[is_pinned] = columns[is_pinned]
                    result = self.smoothing @ result
            return result.reshape(values.shape)

        return solve
