"""Filter and connect the components of a mesh, such as separate limbs, eyes and hair."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from ..core.arrays import Bools, Floats, Ints
from . import mesh, topology
from .clustering import Patches

CONTACT_DISTANCE = 0.025
MIN_AREA_FRACTION = 0.004
MAX_COMPONENTS = 400


def filter_components(labels: Ints, areas: Floats) -> Bools:
    """Mask out the small components, unless they make up most of the area."""
    areas = np.bincount(labels, areas)
    order = np.argsort(-areas)
    fractions = areas[order] / areas.sum()
    kept = (fractions >= MIN_AREA_FRACTION) | (np.cumsum(fractions) - fractions < 0.7)
    return np.isin(labels, order[kept][:MAX_COMPONENTS])


def find_bridge_edges(patches: Patches) -> Ints:
    """Edges that join components at their contacts, and then by a minimum spanning tree."""
    points = patches.points
    labels = topology.label_components(patches.edges, len(points))
    if labels.max() == 0:
        return np.empty((0, 2), np.int64)
    contacts = cKDTree(points).query_pairs(CONTACT_DISTANCE, output_type="ndarray")
    contacts = contacts[labels[contacts[:, 0]] != labels[contacts[:, 1]]]
    contacts = contacts[np.argsort(mesh.compute_edge_lengths(points, contacts))]
    contacts = contacts[np.unique(np.unique(contacts.ravel(), return_index=True)[1] // 2)]

    labels = topology.label_components(np.r_[patches.edges, contacts], len(points))
    if labels.max() == 0:
        return contacts
    order = np.argsort(labels)
    starts = np.searchsorted(labels[order], np.arange(labels.max() + 2))
    distances = cdist(points[order], points[order])
    gaps = np.minimum.reduceat(np.minimum.reduceat(distances, starts[:-1]), starts[:-1], axis=1)
    bridges = []
    for a, b in zip(*minimum_spanning_tree(gaps + 1e-6).nonzero(), strict=True):
        block = distances[starts[a] : starts[a + 1], starts[b] : starts[b + 1]]
        row, column = np.unravel_index(block.argmin(), block.shape)
        bridges.append((order[starts[a] + row], order[starts[b] + column]))
    return np.r_[contacts, bridges]
