"""Uniform clustering of a surface along its edges, so that no cluster spans a gap."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints, map_chunks
from . import linalg, mesh, topology


@dataclass(frozen=True, eq=False)
class Patches:
    """A graph of surface patches, with centers (n, 3), mean normals (n, 3) and areas (n,)."""

    points: Floats
    normals: Floats
    areas: Floats
    edges: Ints

    def merge(self, labels: Ints) -> "Patches":
        count = labels.max() + 1
        points, normals = (
            linalg.segment_mean(labels, values, self.areas, count)
            for values in (self.points, self.normals)
        )
        edges = topology.deduplicate_edges(labels.astype(np.int32)[self.edges])
        return Patches(points, normals, np.bincount(labels, self.areas, count), edges)

    def find_medoids(self, labels: Ints) -> Ints:
        """For each label, the member nearest to the cluster's centroid."""
        centers = linalg.segment_mean(labels, self.points, self.areas, labels.max() + 1)
        order = np.argsort(-linalg.norm(self.points - centers[labels]))
        medoids = np.empty(len(centers), np.int64)
        medoids[labels[order]] = order
        return medoids


def cluster_by_grid(patches: Patches, voxel_size: float) -> Ints:
    """Label the connected components within each voxel: one fast pass for dense input."""
    keys = mesh.compute_voxel_keys(patches.points, voxel_size)
    is_inner = map_chunks(lambda edges: np.equal(*keys[edges].T), patches.edges)
    return topology.label_components(patches.edges.compress(is_inner, axis=0), len(keys))


def cluster_by_ward(patches: Patches, count: int) -> Ints:
    """Merge adjacent patches by Ward's criterion until `count` patches are left.

    Normals count as further coordinates, which keeps patches small on fingers and ears.
    """
    labels = np.arange(len(patches.points))
    normal_weight = 0.6 * np.sqrt(patches.areas.sum() / count)
    rng = np.random.default_rng(0)
    while (excess := len(patches.points) - count) > 0 and len(patches.edges):
        edges, (a, b) = patches.edges, patches.areas[patches.edges].T
        keys = np.c_[patches.points, normal_weight * patches.normals]
        cost = a * b / (a + b) * mesh.compute_edge_lengths(keys, edges) ** 2
        cost *= rng.uniform(1, 1.3, len(cost))  # ties on a regular grid would merge one at a time
        candidates = edges[np.argsort(cost)[: min(len(cost) // 2 + 1, 4 * excess)]]
        best_edge = np.empty(len(keys), np.int64)
        rank = np.arange(len(candidates))
        best_edge[candidates[::-1].ravel()] = np.repeat(rank[::-1], 2)
        pairs = candidates[(best_edge[candidates] == rank[:, None]).all(axis=1)][:excess]
        kept = np.ones(len(keys), bool)
        kept[pairs[:, 1]] = False
        mapping = np.cumsum(kept) - 1
        mapping[pairs[:, 1]] = mapping[pairs[:, 0]]
        patches, labels = patches.merge(mapping), mapping[labels]
    return labels
