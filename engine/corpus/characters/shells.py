"""Primitive shells, and their attachment to a rig. A shell inherits its labels from the body."""

from dataclasses import dataclass, field, replace

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, vstack
from scipy.spatial import ConvexHull, cKDTree
from scipy.spatial.transform import Rotation

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh, subdivision, topology
from ..rig import MIRROR, Rig

Shell = tuple[Floats, Ints]

SPHERE = trimesh.creation.icosphere(2)
MAX_EDGE_LENGTH = 0.04
# An accessory's label is this far above the skin at most, so that skin prefers to match skin.
MAX_LABEL_HEIGHT = 0.018


def create_superellipsoid(center: ArrayLike, radii: ArrayLike, exponent: float = 1.0) -> Shell:
    """`exponent` 1 is an ellipsoid, and 0 a box."""
    points = np.sign(SPHERE.vertices) * np.abs(SPHERE.vertices).round(9) ** exponent
    return points * radii + np.asarray(center), np.array(SPHERE.faces)


def create_capsule(
    start: Floats, end: Floats, radii: tuple[float, float], exponent: float = 1.0
) -> Shell:
    """A cone from `start` to `end` with rounded caps."""
    points, triangles = create_superellipsoid(0, 1, exponent)
    is_far = points[:, 2:] > 0
    points = _rotate_from_z(points, end - start)
    return np.where(is_far, end + radii[1] * points, start + radii[0] * points), triangles


def create_spike(
    base: Floats, direction: ArrayLike, length: float, radii: ArrayLike, rng: np.random.Generator
) -> Shell:
    """A curved, tapered or club-shaped ear, horn, tail or trunk, with two `radii`."""
    points, triangles = create_superellipsoid(0, np.r_[radii, length / 2], rng.uniform(0.55, 1))
    points[:, :2] *= 1 - rng.uniform(-1.1, 0.9) * points[:, 2:] / length
    points[:, 2] += 0.4 * length
    points[:, 1] += rng.normal(0, 0.25) * points[:, 2] ** 2 / length
    return _rotate_from_z(points, np.asarray(direction, float)) + base, triangles


def create_hull(
    points: Floats, vertex_count: int, margin: float, rng: np.random.Generator
) -> Shell:
    """A low-polygon convex shell around `points`."""
    directions = np.r_[np.eye(3), -np.eye(3), rng.normal(size=(vertex_count, 3))]
    corners = points[np.unique((points @ directions.T).argmax(axis=0))]
    corners += margin * linalg.normalize(corners - corners.mean(axis=0))
    hull = ConvexHull(corners, qhull_options="QJ")
    triangles = hull.simplices.astype(np.int64)
    is_inward = linalg.dot(mesh.compute_area_vectors(corners, triangles), hull.equations[:, :3]) < 0
    triangles[is_inward] = triangles[is_inward, ::-1]
    used, triangles = topology.remove_unreferenced(triangles, len(corners))
    return corners[used], triangles


def _rotate_from_z(points: Floats, direction: Floats) -> Floats:
    return Rotation.align_vectors(linalg.normalize(direction), [0, 0, 1])[0].apply(points)


@dataclass
class Assembly:
    """A body and the shells that are added to it."""

    body: Rig
    shells: list[tuple[Shell, Bools]] = field(default_factory=list)
    displacements: Floats | float = 0.0
    """Moves the body's vertices after labeling, to retract what a shell replaces."""

    def add(self, shell: Shell, carriers: Bools) -> None:
        """`carriers` marks the body vertices that may give the shell weights and labels."""
        self.shells.append((shell, carriers))

    def add_pair(self, shell: Shell, carriers: Bools) -> None:
        self.add(shell, carriers)
        self.add((shell[0] * MIRROR, shell[1][:, ::-1]), carriers)

    def merge(self, labels: Floats) -> tuple[Rig, Floats]:
        """One rig, and its labels from the body's (n, 12)."""
        body = self.body
        parts = [(body.points + self.displacements, body.triangles, body.weights, labels)]
        for shell, carriers in self.shells:
            points, triangles, _ = subdivision.split_long_edges(*shell, MAX_EDGE_LENGTH)
            candidates = np.flatnonzero(carriers)
            distances, nearest = cKDTree(body.points[candidates]).query(points)
            weights, inherited = body.weights[candidates[nearest]], labels[candidates[nearest]]
            heights = MAX_LABEL_HEIGHT * np.tanh(distances / 0.06)[:, None]
            inherited[:, [0, 1, 2, 6, 7, 8]] += heights * inherited[:, [3, 4, 5, 9, 10, 11]]
            smoothing = topology.build_smoothing_matrix(topology.get_edges(triangles), len(points))
            dense = weights.toarray()
            bones = np.unique(weights.indices)
            for _ in range(8):
                dense[:, bones] = smoothing @ dense[:, bones]
            offset = sum(len(part[0]) for part in parts)
            parts.append((points, triangles + offset, csr_matrix(dense), inherited))
        all_points, all_triangles, all_weights, all_labels = zip(*parts, strict=True)
        rig = replace(
            body,
            points=np.concatenate(all_points),
            triangles=np.concatenate(all_triangles),
            weights=vstack(all_weights).tocsr(),
        )
        return rig, np.concatenate(all_labels)
