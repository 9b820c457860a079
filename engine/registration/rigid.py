"""Registration by a similarity transform, as between a mesh and its remesh.

For such a pair the closest point is the exact match, and any deformation would only add error.
"""

from typing import TypeAlias

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from ..core.arrays import Floats
from ..geometry import linalg
from . import icp
from .deformable_shape import HostSurface
from .deformation import NORMAL_WEIGHT
from .proxy_map import ProxyMap

REMESH_DISTANCE = 0.008  # of sqrt(area): how far a coarse remesh deviates
MOVED_PART_DISTANCE = 0.02  # a single sample this far off is a hand or a jaw in another pose
GARMENT_DISTANCE = 0.04
MAX_GARMENT_AREA_RATIO = 0.85
MAX_ALIGNMENT_DISTANCE = 0.04
OCTAHEDRAL_ROTATIONS = Rotation.create_group("O").as_matrix()

Similarity: TypeAlias = tuple[Floats, Floats]
"""A linear map (3, 3) and a translation (3,), from the moving proxy to the fixed one."""


def get_identity_transform(moving: HostSurface, fixed: HostSurface) -> Similarity:
    """The transform that is the identity in input coordinates."""
    return np.eye(3) * moving.unit_length / fixed.unit_length, fixed.to_proxy(moving.surface.center)


def are_near(moving: HostSurface, fixed: HostSurface) -> bool:
    """Whether the shapes are of comparable size, and their bounding boxes intersect."""
    a, b = (host.to_input(host.proxy.points) for host in (moving, fixed))
    margin = GARMENT_DISTANCE * max(moving.unit_length, fixed.unit_length)
    gaps = np.maximum(a.min(axis=0) - b.max(axis=0), b.min(axis=0) - a.max(axis=0))
    return bool(0.01 < moving.unit_length / fixed.unit_length < 100 and gaps.max() < margin)


def overlap_as_placed(first: HostSurface, second: HostSurface) -> bool:
    """Whether one shape lies exactly on the other in input coordinates."""
    # A very coarse remesh cuts corners.
    counts = {len(host.surface.points) for host in (first, second)}
    tolerance = 1.0 if len(counts) == 1 else float(np.clip(85 / np.sqrt(min(counts)), 1, 2.2))
    return are_near(first, second) and any(
        _are_coincident(moving, fixed, get_identity_transform(moving, fixed), tolerance)
        for moving, fixed in ((first, second), (second, first))
    )


def contradicts_placement(
    source: HostSurface, target: HostSurface, maps: tuple[ProxyMap, ProxyMap]
) -> bool:
    """Whether one shape lies on the other like a garment, but `maps` sends it elsewhere."""
    body, part, part_map = source, target, maps[1]
    if source.unit_length < target.unit_length:
        body, part, part_map = target, source, maps[0]
    if (part.unit_length / body.unit_length) ** 2 > MAX_GARMENT_AREA_RATIO or not are_near(
        body, part
    ):
        return False
    points, found = _project_samples(body, part, get_identity_transform(body, part), False)
    errors = linalg.norm(part_map.images[: len(points)] - points - found.offsets)
    # The lining of a garment faces the body.
    is_parallel = np.abs(linalg.dot(found.normals, part.proxy.oriented_samples[1])).mean() > 0.7
    is_close = np.quantile(linalg.norm(found.offsets), 0.95) < GARMENT_DISTANCE
    if not (is_close and is_parallel and np.quantile(errors, 0.95) > GARMENT_DISTANCE):
        return False
    # A shape that also has the head and all limbs is a slimmer body.
    gaps = _compute_distances(part, body, get_identity_transform(part, body))
    return bool(np.quantile(gaps, 0.95) > GARMENT_DISTANCE)


def align_as_placed(moving: HostSurface, fixed: HostSurface) -> list[Similarity]:
    """The identity or else a pure translation and scale, if the shapes nearly overlap under it."""
    if are_near(moving, fixed):
        pose = get_identity_transform(moving, fixed)
        if (_compute_distances(moving, fixed, pose) < 0.03).mean() > 0.7:
            return [pose]
    return _select_rotations(moving, fixed, np.eye(3)[None])


def align_principal_axes(moving: HostSurface, fixed: HostSurface) -> list[Similarity]:
    """Up to two rotations between the principal axes under which the shapes roughly overlap."""
    moving_axes, fixed_axes = (
        np.linalg.eigh((host.proxy.points.T * host.proxy.areas) @ host.proxy.points)[1]
        for host in (moving, fixed)
    )
    handedness = np.linalg.det(fixed_axes @ moving_axes.T)
    return _select_rotations(
        moving, fixed, handedness * fixed_axes @ OCTAHEDRAL_ROTATIONS @ moving_axes.T
    )


def fit_similarity(
    moving: HostSurface, fixed: HostSurface, proxy_map: ProxyMap
) -> Similarity | None:
    """Procrustes fit to `proxy_map`, refined by point-to-plane ICP. None if it is non-rigid."""
    rest, deformed = moving.proxy.points, proxy_map.images
    weights = moving.proxy.areas * proxy_map.confidence**4 + 1e-12
    rest_mean, deformed_mean = (np.average(x, axis=0, weights=weights) for x in (rest, deformed))
    covariance = (weights[:, None] * (deformed - deformed_mean)).T @ (rest - rest_mean)
    sign = -1 if weights @ np.sign(np.linalg.det(proxy_map.jacobians)) < 0 else 1
    linear = sign * linalg.project_to_rotations(sign * covariance[None])[0]
    linear *= max(
        (linear * covariance).sum() / (weights @ linalg.norm(rest - rest_mean) ** 2), 1e-3
    )
    translation = deformed_mean - linear @ rest_mean
    if np.average(linalg.norm(rest @ linear.T + translation - deformed), weights=weights) > 0.025:
        return None
    for _ in range(6):
        points, found = _project_samples(moving, fixed, (linear, translation), True)
        weights = icp.compute_cauchy_weights(linalg.norm(found.offsets) / REMESH_DISTANCE)
        normals = weights[:, None] * found.normals
        jacobian = np.c_[np.cross(points, normals), normals, linalg.dot(points, normals)]
        # Damping keeps a surface of revolution from rotating about its axis.
        system = jacobian.T @ jacobian + 1e-2 * np.eye(7)
        step = np.linalg.solve(system, jacobian.T @ (weights * found.plane_distances))
        rotation = linalg.project_to_rotations((np.eye(3) + np.cross(np.eye(3), step[:3]))[None])[0]
        linear = linear @ rotation.T / np.exp(step[6])
        translation = translation - linear @ step[3:6]
    return (linear, translation) if _are_coincident(moving, fixed, (linear, translation)) else None


def compute_proxy_maps(
    moving: HostSurface, fixed: HostSurface, pose: Similarity
) -> tuple[ProxyMap, ProxyMap]:
    """`pose` and its inverse, with no confidence where the other surface is far away."""

    def convert(
        domain: HostSurface, codomain: HostSurface, linear: Floats, translation: Floats
    ) -> ProxyMap:
        images = domain.proxy.points @ linear.T + translation
        distances = cKDTree(codomain.proxy.points).query(images)[0] / max(linalg.norm(linear[0]), 1)
        confidence = np.exp(-((distances / (1.5 * GARMENT_DISTANCE)).clip(max=2) ** 6))
        return ProxyMap(images, np.tile(linear, (len(images), 1, 1)), confidence)

    inverse = np.linalg.inv(pose[0])
    return convert(moving, fixed, *pose), convert(fixed, moving, inverse, -inverse @ pose[1])


def _select_rotations(
    moving: HostSurface, fixed: HostSurface, rotations: Floats
) -> list[Similarity]:
    points, normals = fixed.proxy.oriented_samples
    tree = cKDTree(np.c_[points, NORMAL_WEIGHT * normals])
    points, normals = (x[: moving.proxy.sizes.anchor_count] for x in moving.proxy.oriented_samples)
    keys = [np.c_[points @ r.T, NORMAL_WEIGHT * normals @ r.T] for r in rotations]
    distances = tree.query(keys, eps=0.3)[0].mean(axis=1)
    return [
        (rotations[i], np.zeros(3))
        for i in np.argsort(distances)[:2]
        if distances[i] < MAX_ALIGNMENT_DISTANCE
    ]


def _compute_distances(
    moving: HostSurface, fixed: HostSurface, pose: Similarity, is_exact: bool = False
) -> Floats:
    """(s,) from each fixed sample to the transformed surface, in the smaller shape's units."""
    offsets = _project_samples(moving, fixed, pose, is_exact)[1].offsets
    return linalg.norm(offsets) * max(linalg.norm(pose[0][0]), 1)


def _are_coincident(
    moving: HostSurface, fixed: HostSurface, pose: Similarity, tolerance: float = 1.0
) -> bool:
    # The proxy rules out most pairs, without the index of a full-resolution surface.
    estimates = linalg.norm(_project_samples(moving, fixed, pose, False)[1].offsets)
    if np.quantile(estimates, 0.9) > 2 * tolerance * REMESH_DISTANCE:
        return False
    distances = _compute_distances(moving, fixed, pose, True).clip(max=1) / tolerance
    return bool(
        np.quantile(distances, 0.97) < REMESH_DISTANCE and distances.max() < MOVED_PART_DISTANCE
    )


def _project_samples(
    moving: HostSurface, fixed: HostSurface, pose: Similarity, is_exact: bool
) -> tuple[Floats, icp.Correspondences]:
    """The fixed samples in the moving proxy's coordinates, and their closest points there."""
    (points, normals), inverse = fixed.proxy.oriented_samples, np.linalg.inv(pose[0]).T
    points, normals = (points - pose[1]) @ inverse, linalg.normalize(normals @ inverse)
    locator = moving.locator if is_exact else moving.proxy_locator
    return points, icp.build_surface_search(locator)(points, normals)
