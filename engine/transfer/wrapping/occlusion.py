"""Find the outer surface of a mesh, as opposed to its cavities and enclosed components."""

import numpy as np
from scipy.spatial.distance import cdist

from ...core.arrays import Bools, Floats
from ...geometry import linalg, topology
from ...geometry.deformation_graph import DeformationGraph
from ...geometry.welded_mesh import WeldedMesh
from ..face import exposure

VIEW_COUNT = 28
CORE_EXPOSURE, RIM_EXPOSURE = 0.02, 0.25
MAX_ACCESSORY_AREA = 0.03
MAX_INSET_VISIBILITY, MAX_ACCESSORY_VISIBILITY = 0.35, 0.7


def compute_exposure(welded: WeldedMesh) -> Floats:
    """(n,) ambient visibility: near 1 on a convex surface, and 0 inside a closed cavity."""
    queries, is_solid = np.arange(len(welded.points)), np.zeros(len(welded.triangles), bool)
    geometry = welded.points, welded.normals, queries, welded.triangles, is_solid
    return exposure.compute_exposure(*geometry, exposure.compute_view_directions(VIEW_COUNT))


def find_cavities(welded: WeldedMesh) -> Bools:
    """(n,) occluded regions up to their rims: mouth bags, eye sockets, a body under clothes."""
    smoothed = welded.smoothing_matrix @ compute_exposure(welded)
    is_dim = smoothed < RIM_EXPOSURE
    labels = topology.label_components(welded.edges[is_dim[welded.edges].all(axis=1)], len(is_dim))
    return is_dim & (np.bincount(labels, smoothed < CORE_EXPOSURE) > 0)[labels]


def find_accessories(welded: WeldedMesh, is_occluded: Bools) -> tuple[Bools, Bools]:
    """(n,) the small, partly occluded components, such as straps, and the inset ones among them.

    Those are mostly occluded, as eyeballs and teeth are.
    """
    labels = welded.component_labels
    areas = np.bincount(labels, welded.areas)
    visibility = np.bincount(labels, welded.areas * ~is_occluded) / areas
    visibility = np.where(areas < MAX_ACCESSORY_AREA, visibility, 1)[labels]
    return visibility < MAX_ACCESSORY_VISIBILITY, visibility < MAX_INSET_VISIBILITY


def find_enclosed_points(welded: WeldedMesh, graph: DeformationGraph) -> Bools:
    """(n,) points inside another component, even one too close above them for a depth map."""
    if welded.component_labels.max() == 0:
        return np.zeros(len(welded.points), bool)
    labels = welded.component_labels[np.asarray(graph.restriction.argmax(axis=1))[:, 0]]
    # The generalized winding number of the other components is 1 inside them and 0 outside.
    dipoles = (graph.restriction @ welded.normals) * graph.areas[:, None] / (4 * np.pi)
    flux = linalg.dot(graph.nodes, dipoles) - graph.nodes @ dipoles.T
    squared_distances = cdist(graph.nodes, graph.nodes, "sqeuclidean") + graph.areas / 4
    flux *= (labels[:, None] != labels) / (squared_distances * np.sqrt(squared_distances))
    is_outside = flux.sum(axis=1) < 0.55
    is_outside |= graph.areas[is_outside].sum() < 0.25  # coincident copies enclose each other
    return graph.prolongation @ is_outside <= 0.5
