"""Rigid placements of a small part on a whole shape, found without features.

A part that lacks every extremity can have the features of another region. Its largest patch is
nearly rigid, though, and fits the whole in few positions.
"""

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from ...core.arrays import Floats, Ints
from ...geometry import linalg
from ...geometry.device_ops import upload
from ...proxy.remesh import Proxy
from ...registration.arap import OrientedPoints
from ...registration.deformable_shape import DeformableShape
from .priors import compute_alignment_prior

# Lengths are in the whole's proxy coordinates.
VOXEL_SIZE, PATCH_RADIUS, DISTINCT_DISTANCE = 0.012, 0.25, 0.08
SEED_COUNT, ANGLE_COUNT, PROBE_COUNT = 2, 16, 32
SEARCH_TOLERANCE, FIT_TOLERANCE = 0.025, 0.008
FIT_LOG_WEIGHT = 15.0
CANDIDATE_COUNT, ICP_ITERATIONS, PLACEMENT_COUNT = 200, 6, 3


class _NearestVertexGrid:
    """Approximate nearest neighbors in constant time, for millions of queries."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy, self.origin = proxy, proxy.points.min(axis=0) - 2 * VOXEL_SIZE
        self.voxel_size = max(VOXEL_SIZE, np.ptp(proxy.points, axis=0).max() / 128)
        voxels = ((proxy.points - self.origin) / self.voxel_size).astype(int)
        vertices = np.full(voxels.max(axis=0) + 3, -1)
        vertices[tuple(voxels.T)] = np.arange(len(voxels))
        nearest = distance_transform_edt(vertices < 0, return_distances=False, return_indices=True)
        self.vertices = vertices[tuple(nearest)]

    def find_nearest(self, points: Floats) -> Ints:
        voxels = np.moveaxis((points - self.origin) / self.voxel_size, -1, 0).astype(int)
        return self.vertices.take(np.ravel_multi_index(voxels, self.vertices.shape, "clip"))

    def measure_fit(
        self, points: Floats, normals: Floats, tolerance: float
    ) -> tuple[Floats, Floats, Floats]:
        """For (..., 3) oriented points: weights up to 1, and the surface's offsets and normals."""
        nearest = self.find_nearest(points)
        offsets, own = self.proxy.points[nearest] - points, self.proxy.normals[nearest]
        errors = (linalg.dot(offsets, own) / tolerance) ** 2 + linalg.dot(offsets, offsets) / 0.002
        return linalg.dot(normals, own).clip(0) ** 4 / (1 + errors), offsets, own


def compute_placement_priors(
    whole: DeformableShape, part: DeformableShape, area_ratio: float
) -> list[tuple[Tensor, float]]:
    """For each placement, (whole, part) logits that are flat where it misfits, and a log prior."""
    grid, scale = _NearestVertexGrid(whole.proxy), area_ratio**0.5
    points, normals = part.proxy.oriented_samples
    points, anchor_count = scale * points, part.proxy.sizes.anchor_count
    rotations, translations = _search_poses(grid, points, normals, anchor_count)
    anchors = points[:anchor_count], normals[:anchor_count]
    rotations, translations, scores = _refine_poses(grid, *anchors, rotations, translations)
    fractions = []
    placed, priors = anchors[0] @ rotations.swapaxes(-1, -2) + translations, []
    for _ in range(PLACEMENT_COUNT):
        best = scores.argmax()
        fractions.append(scores[best] / anchor_count)
        scores[linalg.norm(placed - placed[best]).mean(axis=1) < DISTINCT_DISTANCE] = -1
        moved = points @ rotations[best].T + translations[best], normals @ rotations[best].T
        fits = grid.measure_fit(*moved, SEARCH_TOLERANCE)[0]
        tensors = upload(moved[0][None], part.device), upload(moved[1][None], part.device)
        surface = OrientedPoints(*tensors, part.coarse.rest.areas)
        logits = compute_alignment_prior(whole.coarse.rest, surface)
        priors.append(logits * upload(fits**2, part.device))
    # A placement is probable as far as it fits better than the others.
    log_priors = FIT_LOG_WEIGHT * (np.array(fractions) - np.median(fractions))
    return list(zip(priors, log_priors.tolist(), strict=True))


def _search_poses(
    grid: _NearestVertexGrid, points: Floats, normals: Floats, anchor_count: int
) -> tuple[Floats, Floats]:
    """The best of all poses that put a seed of the part on a sample of the whole."""
    whole_points, whole_normals = grid.proxy.oriented_samples
    angles = np.linspace(0, 2 * np.pi, ANGLE_COUNT, endpoint=False)[:, None, None]
    u, v = linalg.compute_tangent_frames(whole_normals).transpose(1, 0, 2)
    tangents = np.cos(angles) * u + np.sin(angles) * v
    frames = _complete_frames(tangents, np.broadcast_to(whole_normals, tangents.shape))
    centers = np.tile(whole_points, (ANGLE_COUNT, 1))[:, None]
    # Seeds lie where the part has the most area, and so far from its boundary.
    tree = cKDTree(points)
    density = tree.query_ball_point(points, 0.3 * PATCH_RADIUS, return_length=True)
    poses = []
    for _ in range(SEED_COUNT):
        seed = density.argmax()
        distances = linalg.norm(points - points[seed])
        density[distances < 0.6 * PATCH_RADIUS] = 0
        near = np.argsort(distances[:anchor_count])
        near = near[: max(PROBE_COUNT, (distances[:anchor_count] < PATCH_RADIUS).sum())]
        probes = near[np.linspace(0, len(near) - 1, PROBE_COUNT).astype(int)]
        tangent = linalg.compute_tangent_frames(normals[[seed]])[0, 0]
        rotations = frames.swapaxes(-1, -2) @ _complete_frames(tangent, normals[seed])
        translations = centers - points[[seed]] @ rotations.swapaxes(-1, -2)
        moved = (
            points[probes] @ rotations.swapaxes(-1, -2) + translations,
            normals[probes] @ rotations.swapaxes(-1, -2),
        )
        scores = grid.measure_fit(*moved, SEARCH_TOLERANCE)[0].sum(axis=1)
        best = np.argsort(-scores)[: CANDIDATE_COUNT // SEED_COUNT]
        poses.append((rotations[best], translations[best]))
    rotations, translations = map(np.concatenate, zip(*poses, strict=True))
    return rotations, translations


def _complete_frames(tangents: Floats, normals: Floats) -> Floats:
    """(n, 3, 3) right-handed frames, as rows."""
    return np.stack([tangents, np.cross(normals, tangents), normals], axis=-2).reshape(-1, 3, 3)


def _refine_poses(
    grid: _NearestVertexGrid,
    points: Floats,
    normals: Floats,
    rotations: Floats,
    translations: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Point-to-plane ICP of all poses at once, and how much of the part then fits."""
    for tolerance in np.geomspace(SEARCH_TOLERANCE, FIT_TOLERANCE, ICP_ITERATIONS):
        moved = points @ rotations.swapaxes(-1, -2) + translations
        weights, offsets, planes = grid.measure_fit(
            moved, normals @ rotations.swapaxes(-1, -2), tolerance
        )
        centers = moved.mean(axis=1, keepdims=True)
        jacobians = np.concatenate([np.cross(moved - centers, planes), planes], axis=-1)
        weighted = (weights[..., None] * jacobians).swapaxes(-1, -2)
        rhs = weighted @ linalg.dot(offsets, planes)[..., None]
        steps = np.linalg.solve(weighted @ jacobians + 0.02 * np.eye(6), rhs)[..., 0]
        turns = Rotation.from_rotvec(steps[:, :3]).as_matrix()
        rotations = turns @ rotations
        translations = (
            (translations - centers) @ turns.swapaxes(-1, -2) + centers + steps[:, None, 3:]
        )
    return rotations, translations, weights.sum(axis=1)
