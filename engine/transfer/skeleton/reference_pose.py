"""The pose of the target that corresponds to the source's rest pose.

A difference between the two rest poses is either pose, which is undone, or build, which stays: a
T pose becomes the source's A pose, but a horse keeps its upright neck under a wolf's skeleton.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.arrays import Bools, Floats
from ...geometry import linalg
from . import bones
from .fit import SkeletonFit

MAX_STANDING_ANGLE = np.radians(35)  # the mean rotation of the legs
MIN_TAIL_ANGLE, MIN_TAIL_AREA, MAX_TAIL_AREA = np.radians(50), 0.02, 0.15
MIN_STANDING_SYMMETRY = 0.6  # of the area of the trunk, and of the legs


def compute_reference_pose(fit: SkeletonFit) -> Floats:
    """(b, 4, 4) the poses of the fitted bones."""
    anatomy, skeleton = fit.anatomy, fit.skeleton
    corrections, heads = _compute_corrections(fit), skeleton.heads.copy()
    motions = np.tile(np.eye(4), (len(heads) + 1, 1, 1))
    for bone in anatomy.order:
        head = bones.transform_points(motions[anatomy.anchors[bone]], heads[bone])
        motions[bone] = bones.compose_matrices(
            corrections[bone], head - corrections[bone] @ heads[bone]
        )
    followers = np.flatnonzero(~anatomy.is_weighted)
    motions[followers] = motions[fit.hosts[followers]]
    return motions[:-1] @ skeleton.matrices


def _compute_corrections(fit: SkeletonFit) -> Floats:
    """(b + 1, 3, 3) the rotation that undoes the pose of each weighted bone's part."""
    anatomy, count = fit.anatomy, len(fit.hosts)
    is_leg, is_foot = np.zeros(count, bool), np.zeros(count, bool)
    for leg in anatomy.legs:
        is_leg |= anatomy.subtrees[leg[0]]
        is_foot |= anatomy.subtrees[leg[-1]]
    is_standing, is_tail = _is_standing(fit, is_leg), _find_turned_tails(fit) & ~is_foot
    # The neutral rotation of each part: the target's own build.
    builds = np.tile(np.eye(3), (count + 1, 1, 1))
    corrections = builds.copy()
    for bone in anatomy.order:
        anchor, rotation = anatomy.anchors[bone], fit.rotations[bone]
        if is_standing and (anatomy.is_central[bone] or is_foot[bone]):
            builds[bone] = rotation if fit.is_symmetric[bone] else builds[anchor]
            if is_tail[bone] and fit.is_symmetric[bone]:
                # Undo half, or an action that lowers a level tail puts a hanging one in the body.
                half = Rotation.from_rotvec(Rotation.from_matrix(rotation).as_rotvec() / 2)
                builds[bone], corrections[bone] = half.as_matrix(), half.as_matrix().T
            elif is_tail[bone]:
                corrections[bone] = corrections[anchor]
            continue
        corrections[bone], builds[bone] = corrections[anchor], builds[anchor]
        if fit.hosts[bone] != bone or not anatomy.is_enclosed[bone]:
            continue  # a patch of surface, such as a lip or a shoulder blade, has no pose
        if is_standing and is_leg[bone] and anatomy.plane:
            builds[bone] = _extract_twist(rotation, fit.orientation @ anatomy.plane.normal)
        elif is_standing and anatomy.subtrees[bone] @ anatomy.areas < 0.03:
            builds[bone] = builds[anchor]  # ears turn with the head
        else:
            builds[bone] = np.eye(3)
        change = Rotation.from_matrix(builds[bone] @ rotation.T @ corrections[anchor].T).as_rotvec()
        # Shrink the changes that the error of the match can explain.
        significance = (linalg.norm(change) / (0.5 * fit.uncertainties[bone])) ** 4
        change *= significance / (1 + significance)
        corrections[bone] = Rotation.from_rotvec(change).as_matrix() @ corrections[anchor]
    return corrections


def _is_standing(fit: SkeletonFit, is_leg: Bools) -> bool:
    """Whether the target's trunk and legs are in a neutral, symmetric pose."""
    areas = fit.anatomy.areas * (fit.hosts == np.arange(len(is_leg)))
    trunk_areas, leg_areas = areas * fit.anatomy.is_central, areas * is_leg
    angles = Rotation.from_matrix(fit.rotations).magnitude()
    return bool(
        trunk_areas @ fit.is_symmetric > MIN_STANDING_SYMMETRY * trunk_areas.sum()
        and leg_areas @ fit.is_symmetric >= MIN_STANDING_SYMMETRY * leg_areas.sum()
        and leg_areas @ angles <= MAX_STANDING_ANGLE * leg_areas.sum()
    )


def _find_turned_tails(fit: SkeletonFit) -> Bools:
    """(b,) the small, central appendages that point in another direction than the source's."""
    anatomy, angles = fit.anatomy, Rotation.from_matrix(fit.rotations).magnitude()
    areas = anatomy.subtrees @ anatomy.areas
    is_turned = anatomy.subtrees @ (anatomy.areas * angles) > MIN_TAIL_ANGLE * areas
    is_base = is_turned & (areas < MAX_TAIL_AREA) & anatomy.is_central & anatomy.is_enclosed
    return anatomy.subtrees[is_base & (areas > MIN_TAIL_AREA)].any(axis=0)


def _extract_twist(rotation: Floats, axis: Floats) -> Floats:
    """The rotation about `axis` that is nearest to `rotation`."""
    return bones.compute_swings(rotation @ axis, axis) @ rotation
