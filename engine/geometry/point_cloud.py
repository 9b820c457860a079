"""Surface reconstruction from a point cloud, so that every later stage sees a mesh."""

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Floats, Ints
from . import linalg, mesh, topology

MAX_POINTS = 3400
MIN_POINTS = 20
NEIGHBOR_COUNT = 14


def subsample_points(points: Floats) -> Ints:
    """The rows to keep: no duplicates, no outliers, and at most about `MAX_POINTS`."""
    rows = np.random.default_rng(0).permutation(len(points))[: 40 * MAX_POINTS]
    rows = rows[np.unique(points[rows], axis=0, return_index=True)[1]]
    if len(rows) < MIN_POINTS:
        return rows
    spacing = cKDTree(points[rows]).query(points[rows], [7])[0][:, 0]
    near = spacing < 2.5 * np.quantile(spacing, 0.85)
    rows, voxel_size = rows[near], 0.3 * np.median(spacing)
    while True:
        labels = mesh.label_voxels(points[rows], voxel_size)
        count = labels.max() + 1
        if count <= MAX_POINTS:
            centers = linalg.segment_mean(labels, points[rows], np.ones(len(rows)), count)
            return rows[np.unique(cKDTree(points[rows]).query(centers)[1])]
        voxel_size *= max((count / MAX_POINTS) ** 0.5, 1.05)


def reconstruct_surface(points: Floats, normals: Floats | None = None) -> Ints:
    """(t, 3) outward triangles: from each point's Delaunay fan in its tangent plane."""
    distances, near = cKDTree(points).query(points, NEIGHBOR_COUNT + 1)
    if normals is None:
        normals = _estimate_normals(points, distances[:, 1:7].mean(axis=1), near)
    # Counting normals as coordinates keeps a fan from connecting to an adjacent limb.
    keys = np.c_[points, 0.8 * np.median(distances[:, 3]) * normals]
    near = cKDTree(keys).query(keys, NEIGHBOR_COUNT + 1)[1][:, 1:]
    offsets = points[near] - points[:, None]
    projected = np.einsum("ntc,nkc->nkt", linalg.compute_tangent_frames(normals), offsets)
    same_side = linalg.dot(normals[near], normals[:, None]) > -0.5

    # Inverted about the center, Delaunay neighbors are the corners of the convex hull.
    inverted = (same_side / (linalg.norm(offsets) + 1e-30))[..., None] * linalg.normalize(projected)
    x, y = inverted.astype(np.float32).transpose(2, 0, 1)
    cross = x[:, :, None] * y[:, None] - y[:, :, None] * x[:, None]
    on_hull = cross > 0.1 * linalg.norm(inverted)[:, :, None] * linalg.norm(inverted)[:, None]
    for other in range(NEIGHBOR_COUNT):
        on_hull &= cross + cross[:, None, :, other] - cross[:, :, None, other] >= -1e-4 * cross
    center, first, second = np.nonzero(on_hull)
    fans = np.c_[center, near[center, first], near[center, second]]
    keys = np.sort(fans, axis=1) @ len(points) ** np.arange(3, dtype=np.int64)
    _, rows, votes = np.unique(keys, return_index=True, return_counts=True)
    return _select_manifold_triangles(fans[rows], votes, points)


def _select_manifold_triangles(triangles: Ints, votes: Ints, points: Floats) -> Ints:
    """Greedily select triangles by `votes` so that no half-edge occurs twice."""
    edges = topology.get_half_edges(triangles)
    longest = mesh.compute_side_lengths(points, triangles).max(axis=1)
    order = np.lexsort((longest, -votes))
    directed = np.unique(edges @ [len(points), 1], return_inverse=True)[1].reshape(-1, 3)
    occupied, selected = np.zeros(directed.size, bool), [order[:0]]
    while len(order):
        first_user = np.empty(directed.size, np.int64)
        first_user[directed[order[::-1]].ravel()] = np.repeat(order[::-1], 3)
        selected.append(order[(first_user[directed[order]] == order[:, None]).all(axis=1)])
        occupied[directed[selected[-1]]] = True
        order = order[~occupied[directed[order]].any(axis=1)]
    return triangles[np.concatenate(selected)]


def _estimate_normals(points: Floats, spacing: Floats, near: Ints) -> Floats:
    """Normals that make the cloud's winding number a step from 0 outside to 1 inside.

    This follows Lin et al. 2024, "Fast and Globally Consistent Normal Orientation based on the
    Winding Number Normal Consistency". Unlike propagating signs between neighbors, it is
    correct where two limbs touch.
    """
    import torch  # lazily, since transfers between meshes do not need it

    x = torch.from_numpy((points - points.mean(axis=0)) / np.median(spacing)).float()
    x1 = torch.cat([x, torch.ones(len(x), 1)], dim=1)
    squared = torch.cdist(x, x).square_()

    def apply_winding(dipoles: torch.Tensor) -> torch.Tensor:
        sums = kernel @ torch.cat([dipoles, (x * dipoles).sum(dim=1, keepdim=True)], dim=1)
        return sums[:, 3] - (sums[:, :3] * x).sum(dim=1)

    def apply_adjoint(values: torch.Tensor) -> torch.Tensor:
        sums = kernel @ (x1 * values[:, None])
        return x * sums[:, 3:] - sums[:, :3]

    dipoles = torch.zeros_like(x)
    for width in (3.0, 1.5, 0.8, 0.5):
        derivative = (squared + width**2).rsqrt_()
        kernel = derivative**3
        kernel.fill_diagonal_(0)
        derivative.square_().mul_(kernel)
        for _ in range(4):
            step = apply_adjoint(0.5 - apply_winding(dipoles))
            dipoles += step * step.square().sum() / (apply_winding(step).square().sum() + 1e-30)
            # Align each dipole with the negative gradient of the winding number.
            terms = torch.cat([(x * dipoles).sum(dim=1, keepdim=True), -dipoles], dim=1)
            moments = (derivative @ (x1[:, :, None] * terms[:, None]).flatten(1)).view(-1, 4, 4)
            contracted = (moments * x1.roll(1, dims=1)[:, None]).sum(dim=2)
            direction = kernel @ dipoles - 3 * (contracted[:, :3] - x * contracted[:, 3:])
            dipoles = torch.nn.functional.normalize(direction) * dipoles.norm(dim=1, keepdim=True)
    normals = linalg.normalize(dipoles.nan_to_num().double().numpy())
    # A flat sheet encloses nothing, so its dipoles stay in its plane.
    variances, axes = np.linalg.eigh(np.cov(points.T))
    if variances[0] < 0.05 * variances[1] and np.abs(normals @ axes[:, 0]).mean() < 0.5:
        normals = np.tile(axes[:, 0], (len(points), 1))

    # The winding number gives the side; a plane through the neighbors on that side is sharper.
    weights = (linalg.dot(normals[near[:, :9]], normals[:, None]) + 0.3).clip(0.01)[..., None]
    offsets = points[near[:, :9]]
    offsets -= (weights * offsets).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    fitted = np.linalg.eigh((weights * offsets).transpose(0, 2, 1) @ offsets)[1][..., 0]
    return linalg.normalize(normals + 2 * fitted * linalg.dot(fitted, normals)[:, None])
