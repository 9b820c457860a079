"""Poses within human joint limits. Positive x bends the back forward and a leg backward."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from ...core.arrays import Floats
from ...geometry import linalg
from ..rig import Rig
from .skeleton import HumanSkeleton

SIDES = {"L": 1, "R": -1}
CONTACT_CANDIDATE_COUNT = 5
REACH_CANDIDATE_COUNT = 24
REACH_TARGETS = ("head", "head", "spine01", "spine04", "upperleg01.{}", "lowerleg01.{}")


class HumanPoser:
    """Each `sample_` method returns (b, 3, 3) global rotations."""

    def __init__(self, body: Rig, skeleton: HumanSkeleton, rng: np.random.Generator) -> None:
        self.body, self.index, self.rng = body, skeleton.index, rng
        self.rotation_vectors = np.zeros((len(self.index), 3))

    def sample_action_pose(self, seated_probability: float = 0.15) -> Floats:
        rng = self.rng
        self.rotation_vectors[:] = 0
        amplitude = rng.choice([0.35, 0.7, 1.0], p=[0.2, 0.35, 0.45])
        chains = {
            tuple(f"spine0{number}" for number in range(1, 6)): ((-30, 75), (-30, 30), (-45, 45)),
            ("neck01", "neck02", "head"): ((-40, 45), (-25, 25), (-65, 65)),
        }
        for names, limits in chains.items():
            degrees = [rng.choice(limit) * rng.random() ** 1.3 for limit in limits]
            for name in names:
                self._rotate(name, amplitude * np.radians(degrees) / len(names))
        is_seated = rng.random() < seated_probability
        for side in SIDES:
            self._pose_arm(side)
            self._pose_fingers(side, rng.choice([-0.2, 0.0, 0.3, 1.2]))
            if is_seated:
                self._fold_leg(side)
            else:
                self._pose_leg(side, amplitude)
        mirror_arms, mirror_legs = rng.random(2) < (0.25, 0.6 if is_seated else 0.25)
        for name, bone in self.index.items():
            is_leg = bone < self.index["spine05"]
            if name.endswith(".R") and (mirror_legs if is_leg else mirror_arms):
                self._rotate(name, self.rotation_vectors[self.index[name[:-1] + "L"]] * [1, -1, -1])
        return self._to_global()

    def sample_contact_pose(self) -> Floats:
        """The most compact of several poses, so that limbs touch the body or each other."""
        limbs = [
            self.index[f"{name}.{side}"] for name in ("finger3-1", "lowerarm02") for side in SIDES
        ]
        obstacles = ["head", "spine01", "spine03", "spine05"]
        obstacles += [f"{name}.{side}" for name in ("upperleg02", "lowerleg01") for side in SIDES]

        def compute_clearance(pose: Floats) -> float:
            joints = self.body.transform_joints(pose)
            distances = cdist(joints[limbs], joints[[self.index[name] for name in obstacles]])
            return float(np.abs(distances.min(axis=1) - 0.09).mean())

        if self.rng.random() < 0.15:
            return self.sample_bind_pose(droop=self.rng.uniform(1.2, 1.45))
        if self.rng.random() < 0.55:
            return self._sample_reaching_pose()
        poses = [self.sample_action_pose() for _ in range(CONTACT_CANDIDATE_COUNT)]
        return min(poses, key=compute_clearance)

    def sample_bind_pose(self, droop: float | None = None) -> Floats:
        """As characters are modeled, with the arms `droop` radians below the horizontal."""
        rng = self.rng
        self.rotation_vectors[:] = rng.normal(0, 0.015, self.rotation_vectors.shape)
        droop = rng.choice([0, 0, 0.3, 0.7, 1.1]) if droop is None else droop
        stance = rng.uniform(-0.05, 0.14)
        for side, sign in SIDES.items():
            upper, lower = self._get_arm_directions(side)
            angle = droop + rng.normal(0, 0.15)
            direction = [sign * np.cos(angle), rng.normal(0, 0.2), -np.sin(angle)]
            self._rotate(f"upperarm01.{side}", _align_vector(upper, np.array(direction)))
            self._rotate(f"lowerarm01.{side}", rng.uniform(0.2, 1) * _align_vector(lower, upper))
            self._rotate(f"lowerarm02.{side}", rng.normal(0, 0.3) * lower)
            self._rotate(f"upperleg01.{side}", np.array([0, sign * stance, 0]))
            self._pose_fingers(side, rng.choice([-0.2, 0.0, 0.3]))
        return self._to_global()

    def sample_hand_pose(self) -> Floats:
        self._rotate("wrist.L", self.rng.normal(0, 0.2, 3))
        self._pose_fingers("L", self.rng.choice([-0.25, -0.1, 0.1, 0.5, 1.0]))
        return self._to_global()

    def sample_neck_pose(self) -> Floats:
        self._rotate("neck02", self.rng.normal(0, 0.08, 3))
        return self._to_global()

    def _sample_reaching_pose(self) -> Floats:
        """Each hand rests on the head, the trunk, a hip or a knee."""
        rng = self.rng
        self.sample_action_pose(0.45)
        targets = (
            rng.choice(REACH_TARGETS, 2) if rng.random() < 0.5 else [rng.choice(REACH_TARGETS)] * 2
        )
        for side, target in zip(SIDES, targets, strict=True):
            pair = [self.index[f"finger3-1.{side}"], self.index[target.format(side)]]
            candidates = []
            for _ in range(REACH_CANDIDATE_COUNT):
                self._pose_arm(side)
                hand, joint = self.body.transform_joints(self._to_global())[pair]
                gap = abs(linalg.norm(hand - joint) - 0.07)
                candidates.append((gap, self.rotation_vectors.copy()))
            self.rotation_vectors = min(candidates, key=lambda candidate: candidate[0])[1]
        return self._to_global()

    def _rotate(self, name: str, rotation_vector: Floats) -> None:
        self.rotation_vectors[self.index[name]] = rotation_vector

    def _to_global(self) -> Floats:
        return self.body.to_global(Rotation.from_rotvec(self.rotation_vectors).as_matrix())

    def _get_direction(self, start: str, end: str, side: str) -> Floats:
        first, second = (self.body.joints[self.index[f"{name}.{side}"]] for name in (start, end))
        return linalg.normalize(second - first)

    def _get_arm_directions(self, side: str) -> tuple[Floats, Floats]:
        upper = self._get_direction("upperarm01", "lowerarm01", side)
        return upper, self._get_direction("lowerarm01", "wrist", side)

    def _pose_leg(self, side: str, amplitude: float) -> None:
        rng = self.rng
        flexion = amplitude * (
            rng.uniform(-115, 0) if rng.random() < 0.45 else rng.uniform(-25, 35)
        )
        adduction = 5 - amplitude * rng.uniform(-0.35, 1) ** 3 * 55 + rng.normal(0, 4)
        hip = Rotation.from_euler(
            "zyx", [rng.normal(0, 15), SIDES[side] * adduction, flexion], True
        )
        knee = amplitude * 130 * rng.random() ** 2.5 - flexion * rng.uniform(0, 0.9)
        self._rotate(f"upperleg01.{side}", hip.as_rotvec())
        self._rotate(f"lowerleg01.{side}", np.radians([np.clip(knee, 0, 140), 0, 0]))
        self._rotate(f"foot.{side}", amplitude * rng.normal([0.1, 0, 0], [0.35, 0.1, 0.15]))

    def _fold_leg(self, side: str) -> None:
        """Squatting, kneeling or sitting on the floor, also with the knee turned outward."""
        rng, sign = self.rng, SIDES[side]
        outward = rng.choice([0.15, 1.0]) * rng.random()
        angles = [sign * 80 * outward, sign * (8 - 40 * outward), -rng.uniform(40, 135)]
        hip = Rotation.from_euler("zyx", np.add(angles, rng.normal(0, 6, 3)), True)
        knee = rng.uniform(105, 155) if rng.random() < 0.75 else rng.uniform(0, 105)
        self._rotate(f"upperleg01.{side}", hip.as_rotvec())
        self._rotate(f"lowerleg01.{side}", np.radians([knee, 0, 0]))
        self._rotate(f"foot.{side}", rng.normal([0.3, 0, 0], [0.45, 0.1, 0.15]))

    def _pose_arm(self, side: str) -> None:
        rng, sign = self.rng, SIDES[side]
        upper, lower = self._get_arm_directions(side)
        elevation = np.radians(rng.uniform(8, 40) if rng.random() < 0.4 else rng.uniform(30, 165))
        azimuth = np.radians(rng.uniform(-70 if elevation < 1 else -25, 115))
        # The lower bound on x keeps the arm beside the trunk.
        x = sign * max(np.sin(elevation) * np.cos(azimuth), 0.16 * np.cos(elevation))
        direction = np.array([x, -np.sin(elevation) * np.sin(azimuth), -np.cos(elevation)])
        swing = _align_vector(upper, direction)
        shrug = swing * rng.uniform(0.05, 0.3)
        twist = sign * rng.normal(0.2 - 0.3 * elevation, 0.55) * upper
        shoulder = Rotation.from_rotvec(swing - shrug) * Rotation.from_rotvec(twist / 2)
        bend = np.radians(140 * rng.random() ** 1.7) - np.arccos(upper @ lower)
        roll = rng.normal(0, 0.35) * lower
        self._rotate(f"clavicle.{side}", shrug / 2)
        self._rotate(f"shoulder01.{side}", shrug / 2)
        self._rotate(f"upperarm01.{side}", shoulder.as_rotvec())
        self._rotate(f"upperarm02.{side}", twist / 2)
        self._rotate(f"lowerarm01.{side}", bend * linalg.normalize(np.cross(upper, lower)))
        self._rotate(f"lowerarm02.{side}", roll)
        self._rotate(f"wrist.{side}", roll + rng.normal(0, 0.22, 3))

    def _pose_fingers(self, side: str, mean_curl: float) -> None:
        rng = self.rng
        across = self._get_direction("finger2-1", "finger5-1", side)
        normal = linalg.normalize(np.cross(self._get_direction("wrist", "finger3-1", side), across))
        splay = rng.uniform(-0.1, 0.1)
        for finger in range(2, 6):
            curl = SIDES[side] * (mean_curl + rng.normal(0, 0.06 + 0.2 * abs(mean_curl))) * across
            spread = (splay * (finger - 3.3) + rng.normal(0, 0.03)) * normal
            for joint in range(1, 4):
                self._rotate(f"finger{finger}-{joint}.{side}", curl + spread * (joint == 1))
        for joint in range(1, 4):
            self._rotate(f"finger1-{joint}.{side}", rng.normal(0, 0.2, 3))


def _align_vector(start: Floats, end: Floats) -> Floats:
    """The rotation vector of the shortest rotation from direction `start` to `end`."""
    return Rotation.align_vectors(end, start)[0].as_rotvec()
