"""How the bones of the source relate to its surface, whatever their names and hierarchy."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh
from ...geometry.welded_mesh import WeldedMesh
from .bones import Skeleton, find_descendants, sort_hierarchy
from .symmetry import SymmetryDetector, find_mirror_indices

SAMPLE_COUNT = 6000
# Lengths are fractions of sqrt(area).
MIRROR_TOLERANCE = 0.04
MAX_PARENT_DISTANCE = 0.15
CONTACT_HEIGHT = 0.02
MAX_LEG_AREA = 0.3
MIN_FOOT_SHARE = 0.15  # of the leg's contact area


def sample_points(surface: WeldedMesh) -> tuple[csr_matrix, Floats]:
    """An interpolation matrix and the areas: uniform samples, and vertices for the small parts."""
    count = len(surface.points)
    chosen = np.random.default_rng(0).permutation(count)[:SAMPLE_COUNT]
    areas = surface.areas[chosen] * count / len(chosen)
    rows, columns, values = np.arange(len(chosen)), chosen, np.ones(len(chosen))
    if len(surface.triangles):
        uniform = mesh.sample_surface(surface.points, surface.triangles, SAMPLE_COUNT)[1].tocoo()
        rows, columns = np.r_[rows, uniform.row + len(chosen)], np.r_[columns, uniform.col]
        values = np.r_[values, uniform.data]
        areas = np.r_[np.minimum(areas, 1 / SAMPLE_COUNT), np.full(SAMPLE_COUNT, 1 / SAMPLE_COUNT)]
    return csr_matrix((values, (rows, columns)), (len(areas), count)), areas / areas.sum()


class Anatomy:
    """A bone's region is the surface that it has weight on. `up` is a unit vector."""

    def __init__(
        self, surface: WeldedMesh, skeleton: Skeleton, weights: csr_matrix, up: Floats
    ) -> None:
        self.surface, self.skeleton, self.size, self.up = surface, skeleton, surface.size, up
        matrix, self.sample_areas = sample_points(surface)
        self.points = surface.denormalize_positions(matrix @ surface.points)
        self.weights = csr_matrix(matrix @ weights[surface.vertex_of_point])
        self.regions = csr_matrix(self.weights.T.multiply(self.sample_areas))
        self.areas = self.regions @ np.ones(len(self.points))
        self.is_weighted: Bools = self.weights.max(axis=0).toarray()[0] > 0.05
        divisors = np.maximum(self.areas, 1e-30)[:, None]
        self.centroids = self.regions @ self.points / divisors
        mean_normals = self.regions @ (matrix @ surface.normals) / divisors
        self.is_enclosed: Bools = linalg.norm(mean_normals) < 0.55
        self.ground = float((self.points @ up).min())
        self.plane = SymmetryDetector(surface).find_plane()

    @cached_property
    def mirrors(self) -> Ints:
        """(b,) the counterpart of each weighted bone across `plane`, or -1."""
        mirrors, weighted = np.full(len(self.areas), -1), np.flatnonzero(self.is_weighted)
        if self.plane:
            heads = self.skeleton.heads
            keys = np.stack([heads, heads + 0.3 * (self.centroids - heads)], axis=1)[weighted]
            found = find_mirror_indices(self.plane, keys, MIRROR_TOLERANCE * self.size)
            mirrors[weighted] = np.where(found < 0, -1, weighted[found])
        return mirrors

    @cached_property
    def is_central(self) -> Bools:
        return self.mirrors == np.arange(len(self.areas))

    @cached_property
    def weighted_parents(self) -> Ints:
        """(b,) the nearest weighted ancestor, or -1."""
        result = self.skeleton.parents.copy()
        for bone in self.skeleton.order:
            if result[bone] >= 0 and not self.is_weighted[result[bone]]:
                result[bone] = result[result[bone]]
        return result

    @cached_property
    def is_constrained(self) -> Bools:
        """(b,) whether constraints pose the bone, or the mechanism that it is a child of."""
        result = np.isin(np.arange(len(self.areas)), self.skeleton.constrained)
        for bone in self.skeleton.order:
            if (parent := self.skeleton.parents[bone]) >= 0 and not self.is_weighted[parent]:
                result[bone] |= result[parent]
        return result

    @cached_property
    def anchors(self) -> Ints:
        """(b,) the weighted bone that each weighted bone is joined to, or -1.

        It differs from the parent in a rig made for IK, where a foot is a child of the root.
        """
        anchors, weighted = self._find_hierarchy_anchors(), np.flatnonzero(self.is_weighted)
        heads = self.skeleton.heads[weighted]
        distances = np.full((len(anchors), len(anchors)), np.inf)
        for bone in weighted:
            region = self.regions[bone]
            shares = region.data / self.sample_areas[region.indices]
            points = self.points[region.indices[shares > 0.5 * shares.max()]]
            distances[weighted, bone] = cdist(heads, points[:: len(points) // 200 + 1]).min(axis=1)
        parent_distances = distances[np.arange(len(anchors)), anchors]
        is_remote = parent_distances > np.maximum(
            MAX_PARENT_DISTANCE * self.size, 2 * distances.diagonal()
        )
        anchors[is_remote & ~self.is_central] = -1
        subtrees = find_descendants(anchors)
        roots = sorted(weighted[anchors[weighted] < 0], key=lambda r: subtrees[r] @ self.areas)
        is_joined = subtrees[roots.pop()].copy()
        while roots:  # Prim's algorithm
            costs = np.where(is_joined, distances[roots], np.inf)
            row, anchor = np.unravel_index(costs.argmin(), costs.shape)
            anchors[roots[row]] = anchor
            is_joined |= subtrees[roots.pop(row)]
        return anchors

    @cached_property
    def order(self) -> list[int]:
        """The weighted bones, each after its anchor."""
        return [bone for bone in sort_hierarchy(self.anchors) if self.is_weighted[bone]]

    @cached_property
    def subtrees(self) -> Bools:
        return find_descendants(self.anchors)

    @cached_property
    def legs(self) -> list[list[int]]:
        """The bones from the hip to the foot of each limb that touches the ground."""
        is_low = self.points @ self.up < self.ground + CONTACT_HEIGHT * self.size
        contacts = self.regions @ is_low
        is_limb = (self.subtrees @ self.areas < MAX_LEG_AREA) & ~self.is_central
        legs = []
        for hip in self.order:
            total = self.subtrees[hip] @ contacts
            if self.anchors[hip] < 0 or not is_limb[hip] or is_limb[self.anchors[hip]] or not total:
                continue
            leg = [hip]
            while contacts[leg[-1]] < MIN_FOOT_SHARE * total or len(leg) < 3:
                shares = (self.subtrees @ contacts) * (self.anchors == leg[-1])
                if shares.max() < 0.5 * total:
                    break
                leg.append(int(shares.argmax()))
            if len(leg) > 1:
                legs.append(leg)
        return legs

    def _find_hierarchy_anchors(self) -> Ints:
        """An ancestor without weights stands for a coincident weighted bone, as in Rigify."""
        skeleton, weighted = self.skeleton, np.flatnonzero(self.is_weighted)
        directions = linalg.normalize(skeleton.tails - skeleton.heads)
        keys = np.c_[skeleton.heads / self.size, 0.01 * directions]
        distances, nearest = cKDTree(keys[weighted]).query(keys)
        twins = np.where(distances < 1e-4, weighted[nearest], -1)
        twins[weighted] = weighted
        anchors = np.full(len(twins), -1)
        for bone in weighted:
            ancestor = skeleton.parents[bone]
            while ancestor >= 0 and twins[ancestor] in (-1, bone):
                ancestor = skeleton.parents[ancestor]
            anchor = root = twins[ancestor] if ancestor >= 0 else -1
            while root not in (-1, bone):
                root = anchors[root]
            anchors[bone] = anchor if root < 0 else -1  # twins must not close a cycle
        return anchors
