"""Labels across species: where each point of a quadruped lies on a reference quadruped.

They come from registering the rest poses, so they are coarser than a character's own labels.
"""

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from ...core.arrays import Floats
from ...core.device import CPU
from ...core.shape import Shape
from ...geometry import linalg, mesh, topology
from ...geometry.clustering import Patches
from ...geometry.device_ops import upload
from ...geometry.welded_mesh import clean_shape
from ...proxy.remesh import build_proxy
from ...registration.arap import ArapGraph
from ..rig import Rig

NORMAL_WEIGHT = 0.04
REFERENCE_SPECIES = "Wolf"
# These touch the ground in four regions, but do not have a quadruped's body plan.
EXCLUDED_SPECIES = ("shark", "dragon", "more-Frog")


def compute_cross_species_tables(rigs: dict[str, Rig]) -> dict[str, Floats]:
    """For each quadruped, (n, 12) positions and normals on itself, then on the reference."""
    bodies = {
        name: Quadruped(rig)
        for name, rig in rigs.items()
        if _is_quadruped(rig) and not name.startswith(EXCLUDED_SPECIES)
    }
    reference = bodies.get(REFERENCE_SPECIES) or next(iter(bodies.values()), None)
    return {name: _register_species(body, reference) for name, body in bodies.items() if reference}


def _find_feet(rig: Rig) -> Floats:
    """(f, 3) the centroid of each part that touches the ground."""
    heights = rig.points[:, 2]
    is_low = heights < heights.min() + 0.09 * np.ptp(heights)
    low_triangles = rig.triangles[is_low[rig.triangles].all(axis=1)]
    used, triangles = topology.remove_unreferenced(low_triangles, len(heights))
    foot = topology.label_components(topology.get_half_edges(triangles), len(used))
    centroids = linalg.segment_mean(foot, rig.points[used], np.ones(len(used)), foot.max() + 1)
    return centroids[np.bincount(foot) > 0.05 * len(used)]


def _is_quadruped(rig: Rig) -> bool:
    feet = _find_feet(rig)
    return len(feet) == 4 and np.ptp(feet[:, 1]) > 0.1


class Quadruped:
    """A rest pose, with `descriptors` that mean the same on every species."""

    def __init__(self, rig: Rig) -> None:
        surface = clean_shape(Shape(rig.points, rig.triangles))
        proxy = build_proxy(surface)
        self.normals, self.edges = proxy.normals, proxy.edges
        self.points = points = proxy.points / proxy.scale * surface.size + surface.center
        x, y, z = points.T
        feet = _find_feet(rig)
        feet = feet[np.lexsort((feet[:, 0], feet[:, 1] > feet[:, 1].mean()))]
        front, rear = feet[:2, 1].mean(), feet[2:, 1].mean()
        along = (y - front) / (rear - front)
        waist = np.abs(along - 0.5) < 0.12
        spine = waist & (np.abs(x) < 0.3 * np.abs(x[waist]).max())
        belly, back = z[spine].min(), np.quantile(z[spine], 0.9)
        height = np.interp(z, [z.min(), belly, back, back + 1], [0, 1, 2, 2 + 1 / (back - belly)])
        across = x / np.abs(x[waist]).max()

        graph = mesh.build_distance_graph(points, proxy.edges)
        to_waist = dijkstra(graph, indices=np.flatnonzero(waist & (height > 0.9)), min_only=True)
        nose = np.where((np.abs(x) < 0.015) & (along < 0), to_waist * 0.3 - y - 0.2 * z, -np.inf)
        tail = np.where((np.abs(x) < 0.025) & (along > 1) & (height > 0.3), to_waist, 0)
        tips = [nose.argmax(), tail.argmax(), *cKDTree(points).query(feet)[1]]
        # 1 at a tip and 0 at the waist, whatever the length of the neck, tail or leg.
        extremities = (to_waist / (to_waist + dijkstra(graph, indices=tips) + 1e-9)) ** 2
        self.descriptors = np.c_[
            0.3 * np.tanh(2 * across),
            0.5 * along.clip(-0.2, 1.2),
            0.2 * height.clip(0, 2),
            extremities.T * [1, 0.5, 0.7, 0.7, 0.7, 0.7],
            0.15 * proxy.normals,
        ]


def _register_species(body: Quadruped, reference: Quadruped) -> Floats:
    """Correspondences go from descriptor space to Euclidean space as the registration converges."""
    count = len(body.points)
    graph = ArapGraph([Patches(body.points, body.normals, np.ones(count), body.edges)], CPU)
    linear, deformed, normals = np.tile(np.eye(3), (count, 1, 1)), body.points, body.normals
    for data_weight, blend in zip(np.geomspace(0.05, 2, 16), np.linspace(0, 1, 16), strict=True):
        moving_keys, fixed_keys = (
            np.c_[
                (1 - 0.8 * blend) * descriptors, 10 * blend * np.c_[points, NORMAL_WEIGHT * vectors]
            ]
            for descriptors, points, vectors in (
                (body.descriptors, deformed, normals),
                (reference.descriptors, reference.points, reference.normals),
            )
        )
        forward = cKDTree(fixed_keys).query(moving_keys)[1]
        backward = cKDTree(moving_keys).query(fixed_keys)[1]
        counts = 1 + np.bincount(backward, minlength=count)
        targets = reference.points[forward] + linalg.segment_sum(backward, reference.points, count)
        state = deformed, linear, targets / counts[:, None], data_weight * counts[:, None] / 2
        solution = graph.solve(*(upload(array[None], CPU) for array in state))
        deformed, rotations, scales = (
            x[0].numpy() for x in (solution, *graph.fit_similarities(solution, 3))
        )
        linear = rotations * scales[..., None]
        normals = linalg.transform_vectors(rotations, body.normals)
    normals = reference.normals[forward]
    deformed = (
        deformed - normals * linalg.dot(deformed - reference.points[forward], normals)[:, None]
    )
    return np.c_[body.points, body.normals, deformed, normals]
