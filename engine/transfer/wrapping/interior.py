"""Move the points that are not projected with the skin around them, and keep them beneath it."""

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh, raster, topology
from ...geometry.closest_point import SurfaceLocator
from ..context import TransferContext
from .smoothing import DisplacementSmoother

NEIGHBOR_COUNT, ANCHOR_COUNT = 8, 64
MIN_ANCHOR_DISTANCE = 0.004
CONTACT_CELL_SIZE, MAX_INSET_EXTENT, MAX_RIGID_EXTENT = 0.008, 0.25, 0.05
MIN_DEPTH_RATIO = 0.5  # of the depth beneath the skin to that at rest
MAX_CLEARANCE, MAX_PUSH = 0.002, 0.02
MIN_ALIGNMENT = 0.8  # cosine between the skin's normal and the direction to a point beneath it
PUSH_ITERATION_COUNT = 3
DEPTH_MAP_SIZE = 96


class Interior:
    """The points outside `is_skin`: cavities, enclosed and small components, and masked parts."""

    def __init__(
        self,
        context: TransferContext,
        is_skin: Bools,
        is_occluded: Bools,
        is_inset: Bools,
        smoother: DisplacementSmoother,
    ) -> None:
        self.context, self.is_skin, self.smoother = context, is_skin, smoother
        self.is_occluded, self.is_inset = is_occluded, is_inset
        self.welded = welded = context.target
        self.skin_triangles = welded.triangles[is_skin[welded.triangles].all(axis=1)]
        labels = welded.component_labels
        self.is_detached = (np.bincount(labels, is_skin) == 0)[labels]
        self.rigid_groups = self._find_rigid_groups()
        locator = SurfaceLocator(welded.points, self.skin_triangles)
        self.rest_depths = np.zeros(len(is_skin))
        self.rest_depths[~is_skin], normals = _measure_depths(locator, welded.points[~is_skin])
        is_over_skin = self.rest_depths < 0
        is_over_skin[~is_skin] &= linalg.dot(normals, welded.normals[~is_skin]) > 0.5
        # A component that is visible mostly above the skin, such as a brow, has to stay there.
        votes = np.bincount(labels, ~is_occluded * np.where(is_over_skin, 1, -1))
        self.is_above = (votes > 0)[labels] & self.is_detached

    def follow_skin(self, points: Floats, start: Floats) -> Floats:
        """Complete `points`, whose skin has moved from `start`."""
        rest, points = self.welded.points * self.context.reflection, points.copy()
        is_placed = self.is_skin.copy()
        skin = np.flatnonzero(self.is_skin)
        tree = cKDTree(rest[skin])
        for group in self.rigid_groups:
            samples = rest[group[:: len(group) // ANCHOR_COUNT + 1]]
            anchors, weights = _find_anchors(tree, samples, ANCHOR_COUNT)
            anchors = skin[anchors.ravel()]
            weights = weights.ravel() * self.welded.areas[anchors]
            points[group] = _apply_similarity(rest[group], rest[anchors], points[anchors], weights)
            is_placed[group] = True
            if self.is_inset[group].all() and not self.is_above[group].any():
                self._recess_group(points, group, anchors, weights)

        placed, rows = np.flatnonzero(is_placed), np.flatnonzero(~is_placed)
        anchors, weights = _find_anchors(cKDTree(rest[placed]), rest[rows], NEIGHBOR_COUNT)
        offsets, data_weights = points - start, np.zeros(len(points))
        sums = np.einsum("qk,qkc->qc", weights, offsets[placed[anchors]])
        offsets[rows] = sums / weights.sum(axis=1, keepdims=True)
        data_weights[rows] = self.welded.areas[rows] * weights[:, 0]
        return start + self.smoother.smooth_values(offsets, data_weights, offsets, ~is_placed)

    def resolve_crossings(self, points: Floats) -> Floats:
        """Move the points that have crossed the skin back to their side of it."""
        signs = np.where(self.is_above, -1, 1)
        rest_depths, is_free = signs * self.rest_depths, ~self.is_skin
        for group in self.rigid_groups:
            is_free[group] = self.is_above[group].any()  # `follow_skin` has recessed the others
        rows = np.flatnonzero(is_free & (rest_depths > 0) & (self.is_occluded != self.is_above))
        locator = SurfaceLocator(points, self.skin_triangles[:, :: self.context.orientation])
        for _ in range(PUSH_ITERATION_COUNT):
            depths, normals = _measure_depths(locator, points[rows])
            depths, normals = signs[rows] * depths, signs[rows, None] * normals
            clearances = (MIN_DEPTH_RATIO * rest_depths[rows]).clip(max=MAX_CLEARANCE)
            is_shallow = (depths < clearances) & (depths > -MAX_PUSH)
            pushes = np.zeros_like(points)
            pushes[rows[is_shallow]] = ((depths - clearances)[:, None] * normals)[is_shallow]
            weights = np.where(pushes.any(axis=1), 30, 0.05)
            steps = self.smoother.smooth_values(pushes, weights, pushes, is_free)
            for group in self.rigid_groups:
                direction = linalg.normalize(pushes[group].sum(axis=0))
                steps[group] = (pushes[group] @ direction).max() * direction
            points, rows = points + steps, rows[~(depths > MAX_PUSH)]
        return points

    def _recess_group(self, points: Floats, group: Ints, anchors: Ints, weights: Floats) -> None:
        """Translate `group` in place until it protrudes through the skin no more than at rest."""
        rest, orientation = self.welded.points, self.context.orientation
        radius = np.ptp(rest[group], axis=0).max()
        is_near = linalg.norm(rest - rest[group].mean(axis=0)) < radius
        triangles = self.skin_triangles[is_near[self.skin_triangles].any(axis=1)]
        if len(triangles) == 0:
            return
        protrusions = []
        for positions, faces in ((rest, triangles), (points, triangles[:, ::orientation])):
            normals = mesh.compute_normals_and_areas(positions, faces)[0]
            axis = linalg.normalize(weights @ normals[anchors])
            protrusions.append(_measure_protrusion(positions, faces, group, axis))
        points[group] -= np.clip(protrusions[1] - protrusions[0], 0, MAX_PUSH) * axis

    def _find_rigid_groups(self) -> list[Ints]:
        """Compact sets of touching components without skin: an eye, the teeth, a button."""
        points, labels = self.welded.points, self.welded.component_labels
        rows = np.flatnonzero(self.is_detached & (np.bincount(labels) > 2)[labels])
        if len(rows) == 0:
            return []
        voxels = mesh.label_voxels(points[rows], CONTACT_CELL_SIZE)
        contacts = np.c_[labels[rows], labels.max() + 1 + voxels]
        groups = topology.label_components(contacts, contacts.max() + 1)[labels[rows]]
        order = np.argsort(groups)
        members = np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1)
        limits = (MAX_INSET_EXTENT if self.is_inset[m].all() else MAX_RIGID_EXTENT for m in members)
        pairs = zip(members, limits, strict=True)
        return [group for group, limit in pairs if np.ptp(points[group], axis=0).max() < limit]


def _find_anchors(tree: cKDTree, queries: Floats, count: int) -> tuple[Ints, Floats]:
    """(q, count) the nearest points in `tree`, and their inverse square distance weights."""
    distances, nearest = tree.query(queries, range(1, min(count, tree.n) + 1), eps=0.5)
    return nearest, 1 / (distances + MIN_ANCHOR_DISTANCE) ** 2


def _measure_depths(locator: SurfaceLocator, queries: Floats) -> tuple[Floats, Floats]:
    """Signed depths and the normals above. Depth is NaN beside the surface, as in an opening."""
    closest, normals = locator.find_closest_points(queries)
    depths = linalg.dot(closest - queries, normals)
    is_aligned = np.abs(depths) >= MIN_ALIGNMENT * linalg.norm(closest - queries)
    return np.where(is_aligned, depths, np.nan), normals


def _measure_protrusion(points: Floats, triangles: Ints, group: Ints, axis: Floats) -> float:
    """How far the `group` points are in front of the `triangles` behind them, seen along `axis`."""
    frame = np.r_[linalg.compute_tangent_frames(axis[None])[0], [axis]]
    used, triangles = topology.remove_unreferenced(triangles, len(points))
    surface, queries = points[used] @ frame.T, points[group] @ frame.T
    origin = queries.min(axis=0)
    scale = (DEPTH_MAP_SIZE - 1) / (np.ptp(queries, axis=0).max() + 1e-12)
    surface, queries = (surface - origin) * scale, (queries - origin) * scale
    triangles = triangles[raster.compute_signed_areas(surface[triangles, :2]) > 0]
    depth_map = raster.render_mesh(surface, triangles, surface, DEPTH_MAP_SIZE)[1]
    column, row = np.rint(queries[:, :2]).astype(np.int64).T
    heights = (queries[:, 2] - depth_map[row, column]) / scale
    return float(heights[heights < MAX_PUSH].max(initial=0))


def _apply_similarity(points: Floats, rest: Floats, moved: Floats, weights: Floats) -> Floats:
    """Transform `points` by the least-squares similarity from `rest` to `moved`."""
    weights = weights / weights.sum()
    rest_center, center = weights @ rest, weights @ moved
    covariance = (weights * (moved - center).T) @ (rest - rest_center)
    rotation = linalg.project_to_rotations(covariance[None])[0]
    variance = weights @ linalg.norm(rest - rest_center) ** 2
    scale = np.vdot(rotation, covariance) / (variance + 1e-30)
    return center + scale * (points - rest_center) @ rotation.T
