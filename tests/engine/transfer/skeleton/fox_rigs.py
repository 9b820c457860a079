"""The example fox's skeleton and animations, for the tests of rigs."""

import numpy as np
from scipy.spatial.transform import Rotation

from engine import examples
from engine.transfer import Animation, Skeleton
from engine.transfer.skeleton import bones, feet

PARENTS = np.array([examples.BONES.index(name) if name else -1 for name in examples.PARENTS])


def create_skeleton(parents=PARENTS, heads=examples.HEADS, tails=examples.TAILS, names=None):
    frames = bones.compute_swings(np.array([0.0, 1, 0]), tails - heads)
    matrices, lengths = bones.compose_matrices(frames, heads), np.linalg.norm(tails - heads, axis=1)
    return Skeleton(names or examples.BONES, parents, matrices, lengths)


def create_animation(*poses):
    """One frame for each name in `examples.POSES`, or dictionary like its values."""
    poses = [examples.POSES[pose] if isinstance(pose, str) else pose for pose in poses]
    angles = [pose.get(name, (0, 0, 0)) for pose in poses for name in examples.BONES]
    rotations = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    frames = create_skeleton().matrices[:, :3, :3]
    animation = Animation.create_rest(len(frames), len(poses))
    animation.rotations[:] = (
        frames.transpose(0, 2, 1) @ rotations.reshape(len(poses), -1, 3, 3) @ frames
    )
    return animation


def create_crouch(frame_count=9):
    """The body moves forward and down, while the paws stay at their rest positions."""
    skeleton, phases = create_skeleton(), np.sin(np.linspace(0, np.pi, frame_count))
    poses = np.repeat(skeleton.matrices[None], frame_count, axis=0)
    poses[..., :3, 3] += phases[:, None, None] * [0, -0.1, -0.06]
    for side in (".L", ".R"):
        for names in (("arm", "forearm", "paw"), ("thigh", "shin", "ankle", "foot")):
            leg = [examples.BONES.index(name + side) for name in names]
            for _ in range(8):
                joints = poses[..., :3, 3][:, leg]
                turns, _ = feet.solve_chain(joints, skeleton.heads[leg[-1]], np.ones(len(leg) - 1))
                segments = np.einsum("fkij,fkj->fki", turns, np.diff(joints, axis=1))
                poses[..., :3, 3][:, leg[1:]] = joints[:, :1] + np.cumsum(segments, axis=1)
                poses[:, leg[:-1], :3, :3] = turns @ poses[:, leg[:-1], :3, :3]
    return poses


def change_build(points):
    """A wider fox with longer legs and a shorter trunk."""
    x, y, z = points.T
    return np.c_[1.4 * x, 0.85 * y, z + 0.5 * np.minimum(z, 0.5)]
