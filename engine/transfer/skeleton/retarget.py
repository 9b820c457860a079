"""Play the source's animations on the fitted skeleton."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from ...core.arrays import Floats
from ...core.errors import InputError
from ...geometry import linalg
from . import bones, feet
from .bones import Animation
from .fit import SkeletonFit
from .reference_pose import compute_reference_pose

# Fractions of the source's sqrt(area).
CONTACT_HEIGHT = 0.025
MAX_SLIDE_CORRECTION = 0.1
MAX_CROUCH = 0.05
FOOT_TOLERANCE = 0.001

MAX_PASS_COUNT = 3


class _Leg(NamedTuple):
    bones: list[int]
    source_foot: feet.Foot
    foot: feet.Foot


class Retargeter:
    """`source` and `target` are each the rest vertices and their normalized weights."""

    scale: float
    """The factor of root motion: the ratio of hip heights, or of sizes if there are no legs."""

    def __init__(
        self, fit: SkeletonFit, source: tuple[Floats, csr_matrix], target: tuple[Floats, csr_matrix]
    ) -> None:
        self.fit, self.anatomy, self.skeleton = fit, fit.anatomy, fit.skeleton
        self.up = fit.orientation @ self.anatomy.up
        self.scale = float(linalg.norm(fit.alignment[:3, 0]))
        self.descendants = bones.find_descendants(self.skeleton.parents)
        reference = compute_reference_pose(fit)
        self.legs = self._find_legs(source, target, reference)
        if self.legs:
            source_feet = [leg.source_foot for leg in self.legs]
            target_feet = [leg.foot for leg in self.legs]
            self.source_ground = feet.find_ground(source_feet, self.anatomy.skeleton.matrices)
            is_posed = not fit.is_symmetric[[leg.bones[0] for leg in self.legs]].all()
            self.ground = feet.find_ground(target_feet, self.skeleton.matrices, is_posed)
            lowest = feet.find_ground(target_feet, reference)
            reference[fit.hosts >= 0, :3, 3] += (self.ground - lowest) * self.up
            hips = [leg.bones[0] for leg in self.legs]
            height = (reference[hips, :3, 3] @ self.up).mean() - self.ground
            source_height = (self.anatomy.skeleton.heads[hips] @ self.anatomy.up).mean()
            ratio = height / max(source_height - self.source_ground, 1e-3 * self.anatomy.size)
            self.scale = float(np.clip(ratio, self.scale / 5, self.scale * 5))
        self._set_reference(reference)

    def retarget_animation(self, animation: Animation, is_additive: bool = False) -> Animation:
        """The target's equivalent of the source's `animation`.

        One that `is_additive` is layered on another, which has the difference of the rest poses.
        """
        self._validate_animation(animation)
        left = self.right.transpose(0, 2, 1) if is_additive else self.left
        translations = linalg.transform_vectors(left, animation.translations) * self.unit_ratios
        result = Animation(
            translations + self.reference.translations * (not is_additive),
            left @ animation.rotations @ self.right,
            animation.scales.copy(),
        )
        if not is_additive:
            source_poses = self.anatomy.skeleton.compute_poses(animation)
            poses = self._join_detached_bones(result, source_poses)
            self._plant_feet(result, poses, animation, source_poses)
        return result

    def _validate_animation(self, animation: Animation) -> None:
        arrays = animation.translations, animation.rotations, animation.scales
        shape = (max(len(animation.scales), 1), len(self.skeleton.names), 3)
        if [array.shape for array in arrays] != [shape, (*shape, 3), shape]:
            raise InputError(
                f"The animation has arrays of shapes {[array.shape for array in arrays]}. Give "
                f"one or more frames of {shape[1]} bones."
            )
        if not all(np.isfinite(array).all() for array in arrays):
            raise InputError("The animation has NaN or infinite numbers. Repair or remove them.")

    def _find_legs(
        self, source: tuple[Floats, csr_matrix], target: tuple[Floats, csr_matrix], pose: Floats
    ) -> list[_Leg]:
        anatomy, legs = self.anatomy, []
        for leg in anatomy.legs:
            members, rest = anatomy.subtrees[leg[-2]], anatomy.skeleton.matrices
            source_foot = feet.find_foot(anatomy.skeleton, *source, members, rest, anatomy.up)
            foot = feet.find_foot(self.skeleton, *target, members, pose, self.up)
            if source_foot and foot and not self.fit.is_missing[leg[-2]]:
                legs.append(_Leg(leg, source_foot, foot))
        return legs

    def _set_reference(self, poses: Floats) -> None:
        """A target rotation is `left` @ the source's @ `right`, for the same motion in space."""
        source = self.anatomy.skeleton
        self.reference = self.skeleton.compute_animation(poses[None])
        source_frames, source_scales = bones.decompose_linear(source.matrices[:, :3, :3])
        source_frames = self.fit.orientation @ source_frames * np.sign(source_scales)[:, None]
        frames, scales = bones.decompose_linear(poses[:, :3, :3])
        self.right = source_frames.transpose(0, 2, 1) @ frames
        self.left = self.reference.rotations[0] @ self.right.transpose(0, 2, 1)
        self.unit_ratios = (
            self.scale * np.cbrt(np.abs(source_scales / scales).prod(axis=1))[:, None]
        )
        anchors, is_constrained = self.anatomy.anchors, self.anatomy.is_constrained
        self.detached = [
            bone
            for bone in self.anatomy.order
            if anchors[bone] != self.anatomy.weighted_parents[bone]
            and not (is_constrained[bone] or is_constrained[anchors[bone]])
        ]

    def _join_detached_bones(self, animation: Animation, source_poses: Floats) -> Floats:
        """Keep a bone that is not a child of its anchor joined to it. Returns the poses."""
        source, skeleton = self.anatomy.skeleton, self.skeleton
        poses = skeleton.compute_poses(animation)
        for bone in self.detached:
            anchor = self.anatomy.anchors[bone]
            source_head, head = (
                bones.transform_points(p[:, anchor] @ s.inverse_matrices[anchor], s.heads[bone])
                for s, p in ((source, source_poses), (skeleton, poses))
            )
            gaps = (source_poses[:, bone, :3, 3] - source_head) @ self.fit.orientation.T
            self._move_bone(
                animation, poses, bone, head + self.scale * gaps - poses[:, bone, :3, 3]
            )
        return poses

    def _move_bone(self, animation: Animation, poses: Floats, bone: int, offsets: Floats) -> None:
        """Translate `bone` in the target's space, in both `animation` and `poses`."""
        inverse = bones.invert_affine(self.skeleton.compute_base_frames(poses, bone))
        animation.translations[:, bone] += linalg.transform_vectors(inverse[:, :3, :3], offsets)
        for child in np.flatnonzero(self.descendants[bone]):
            poses[:, child, :3, 3] += offsets

    def _plant_feet(
        self, animation: Animation, poses: Floats, source: Animation, source_poses: Floats
    ) -> None:
        legs = [leg for leg in self.legs if not self.anatomy.is_constrained[leg.bones].any()]
        if not legs:
            return
        is_cyclic = len(poses) > 2 and np.allclose(*source.rotations[[0, -1]], atol=0.02)
        goals, contacts = zip(
            *(self._compute_foot_goals(leg, poses, source_poses, is_cyclic) for leg in legs),
            strict=True,
        )
        size, height_deficits = self.scale * self.anatomy.size, np.zeros(len(poses))
        for leg, goal, contact in zip(legs, goals, contacts, strict=True):
            errors = self._solve_leg(animation, poses, leg, goal, source)
            height_deficits = np.maximum(height_deficits, -(errors @ self.up) * contact)
        # The body descends where a straight leg is too short.
        offsets = -np.minimum(height_deficits, MAX_CROUCH * size)[:, None] * self.up
        self._move_bone(animation, poses, self.anatomy.order[0], offsets)
        for index in range(MAX_PASS_COUNT):
            poses, is_solved = self._join_detached_bones(animation, source_poses), True
            for leg, goal in zip(legs, goals, strict=True):
                positions = self._locate_foot(leg, poses)
                errors = goal - positions
                if index:  # a goal that is out of reach is met in height only
                    errors = (errors @ self.up)[:, None] * self.up
                if linalg.norm(errors).max() > FOOT_TOLERANCE * size:
                    self._solve_leg(animation, poses, leg, positions + errors, source)
                    is_solved = False
            if is_solved:
                return
        self._join_detached_bones(animation, source_poses)

    def _locate_foot(self, leg: _Leg, poses: Floats) -> Floats:
        """(f, 3) the center of the sole, at the height of the lowest point."""
        centers, lowest = leg.foot.locate_sole(poses)
        return centers + (lowest - centers @ self.up)[:, None] * self.up

    def _compute_foot_goals(
        self, leg: _Leg, poses: Floats, source_poses: Floats, is_cyclic: bool
    ) -> tuple[Floats, Floats]:
        """(f, 3) goals for `_locate_foot`, and (f,) the degree of contact, from 0 to 1."""
        source_centers, source_lowest = leg.source_foot.locate_sole(source_poses)
        source_heights, size = source_lowest - self.source_ground, self.anatomy.size
        is_planted = source_heights < CONTACT_HEIGHT * size
        positions = self._locate_foot(leg, poses)
        drifts = positions - self.scale * source_centers @ self.fit.orientation.T
        offsets = feet.compute_contact_offsets(drifts, is_planted, is_cyclic)
        offsets -= (offsets @ self.up)[:, None] * self.up
        limit = MAX_SLIDE_CORRECTION * self.scale * size
        offsets *= (limit / np.maximum(linalg.norm(offsets), limit))[:, None]
        heights = positions @ self.up - self.ground
        offsets += (self.scale * source_heights - heights)[:, None] * self.up
        offsets = feet.interpolate_offsets(offsets, is_planted, is_cyclic)
        min_heights = self.scale * np.minimum(source_heights, CONTACT_HEIGHT * size)
        offsets += np.maximum(min_heights - heights - offsets @ self.up, 0)[:, None] * self.up
        return positions + offsets, np.clip(2 - source_heights / (CONTACT_HEIGHT * size), 0, 1)

    def _solve_leg(
        self, animation: Animation, poses: Floats, leg: _Leg, goals: Floats, source: Animation
    ) -> Floats:
        """Turn the bones of `leg` in `animation`. Returns the (f, 3) remaining offsets."""
        positions, joints = self._locate_foot(leg, poses), poses[..., :3, 3][:, leg.bones]
        chain = leg.bones[:-1]
        if len(chain) < 2:  # there is no foot bone
            chain, joints = leg.bones, np.concatenate([joints, positions[:, None]], axis=1)
        # A joint that the source does not bend, such as that of a twist bone, stays stiff.
        bends = np.sqrt(np.maximum(1 - source.rotations[:, chain, 1, 1].mean(axis=0), 0)) + 1e-3
        mobilities = bends / bends.max() + 0.05
        turns, errors = feet.solve_chain(joints, joints[:, -1] + goals - positions, mobilities)
        turn_of_bone = {leg.bones[-1]: np.eye(3)[None]}
        turn_of_bone |= dict(zip(chain, turns.transpose(1, 0, 2, 3), strict=True))
        for bone, turn in turn_of_bone.items():
            parent = self.skeleton.rotation_parents[bone]
            while parent >= 0 and parent not in turn_of_bone:
                parent = self.skeleton.rotation_parents[parent]
            change = turn if parent < 0 else turn_of_bone[parent].transpose(0, 2, 1) @ turn
            frames = self.skeleton.compute_base_frames(poses, bone)[:, :3, :3]
            frames = linalg.normalize(frames.transpose(0, 2, 1)).transpose(0, 2, 1)
            if (np.abs(linalg.dot(frames, np.roll(frames, 1, axis=1))) > 1e-4).any():
                frames = bones.orthonormalize_frames(frames)  # a parent's scale has sheared it
            change = frames.transpose(0, 2, 1) @ change @ frames
            animation.rotations[:, bone] = change @ animation.rotations[:, bone]
        return errors
