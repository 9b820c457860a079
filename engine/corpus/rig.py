"""A skinned mesh with its skeleton."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from ..core.arrays import Floats, Ints
from ..geometry import linalg, mesh, topology
from ..geometry.closest_point import SurfaceLocator, interpolate_barycentric

MIRROR = np.array([-1, 1, 1])
SKIN_VOXEL_SIZE = 0.007


@dataclass(frozen=True, eq=False)
class Rig:
    """In rest pose: z is up, the front is -y and the left is +x. Parents precede their children."""

    points: Floats
    triangles: Ints
    weights: csr_matrix
    """(n, b) skinning weights. Rows sum to 1."""
    joints: Floats
    """(b, 3) the pivot of each bone."""
    parents: Ints
    clips: Floats
    """(frames, b, 3, 3) global bone rotations from the character's own animations."""

    @cached_property
    def smoothing(self) -> csr_matrix:
        return topology.build_smoothing_matrix(topology.get_edges(self.triangles), len(self.points))

    @cached_property
    def bone_centers(self) -> Floats:
        """(b, 3) the weighted centroid of each bone's vertices."""
        return (self.weights.T @ self.points) / np.maximum(self.weights.sum(axis=0).A.T, 1e-9)

    @cached_property
    def normals(self) -> Floats:
        return mesh.compute_normals_and_areas(self.points, self.triangles)[0]

    def with_points(self, points: Floats) -> "Rig":
        """A copy that shares the smoothing matrix, which depends on the topology alone."""
        moved = replace(self, points=points)
        vars(moved)["smoothing"] = self.smoothing
        return moved

    def smooth_values(self, values: Floats, iteration_count: int) -> Floats:
        for _ in range(iteration_count):
            values = self.smoothing @ values
        return values

    def to_global(self, local: Floats) -> Floats:
        """Forward kinematics of (b, 3, 3) rotations that are relative to the parent."""
        total = local.copy()
        for bone in range(1, len(total)):
            total[bone] = total[self.parents[bone]] @ local[bone]
        return total

    def transform_joints(self, linear: Floats) -> Floats:
        """(b, 3) the joints under a global (b, 3, 3) matrix per bone, with the bones connected."""
        offsets = linalg.transform_vectors(
            linear[self.parents], self.joints - self.joints[self.parents]
        )
        joints = self.joints.copy()
        for bone in range(1, len(joints)):
            joints[bone] = joints[self.parents[bone]] + offsets[bone]
        return joints

    def deform(self, linear: Floats) -> "Rig":
        """Linear blend skinning with a global (b, 3, 3) matrix per bone."""
        joints = self.transform_joints(linear)
        translations = joints - linalg.transform_vectors(linear, self.joints)
        blended = (self.weights @ linear.reshape(-1, 9)).reshape(-1, 3, 3)
        points = linalg.transform_vectors(blended, self.points) + self.weights @ translations
        return replace(self, points=points, joints=joints)


def build_rig(
    skin: tuple[Floats, Ints], shells: tuple[Floats, Ints], weights: Floats, clips: Floats
) -> Rig:
    """Rig the closed `skin` with the (n, b) `weights` of the `shells` that it encloses.

    The hierarchy comes from where weights overlap. A file's own is unusable, since feet that follow
    IK targets are not children of their legs.
    """
    points, triangles = skin
    triangle, barycentric = SurfaceLocator(*shells).locate(points)
    weights = interpolate_barycentric(weights, shells[1][triangle], barycentric)
    points = points / np.sqrt(mesh.compute_total_area(points, triangles))
    used = np.bincount(weights.argmax(axis=1), minlength=weights.shape[1]) > 0.002 * len(points)
    weights, clips = weights[:, used] + 1e-12, clips[:, used]
    smoothing = topology.build_smoothing_matrix(topology.get_edges(triangles), len(points))
    for _ in range(20):
        weights = smoothing @ weights
    weights /= weights.sum(axis=1, keepdims=True)
    tree = minimum_spanning_tree(1 - np.log((weights.T @ weights) / len(points) + 1e-30))
    centers = (weights.T @ points) / weights.sum(axis=0)[:, None]
    root = linalg.norm(centers - points.mean(axis=0)).argmin()
    order, parent = breadth_first_order(tree, root, directed=False)
    parent[root] = root
    overlap = (weights * weights[:, parent])[:, order]
    joints = (overlap.T @ points) / overlap.sum(axis=0)[:, None]
    weights = np.where(weights > 0.005, weights, 0)[:, order]
    weights /= weights.sum(axis=1, keepdims=True)
    parents = np.argsort(order)[parent[order]]
    return Rig(points, triangles, csr_matrix(weights), joints, parents, clips[:, order])
