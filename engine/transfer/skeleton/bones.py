"""Skeletons, their animations, forward kinematics and skinning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from ...core.arrays import Bools, Floats, Ints
from ...core.errors import InputError
from ...geometry import linalg

MIN_ITERATIVE_COUNT = 64  # for fewer matrices, the SVD is faster


@dataclass(frozen=True, eq=False)
class Animation:
    """The transforms of b bones in f frames, each relative to the bone's own rest frame."""

    translations: Floats
    """(f, b, 3)"""
    rotations: Floats
    """(f, b, 3, 3)"""
    scales: Floats
    """(f, b, 3)"""

    @classmethod
    def create_rest(cls, bone_count: int, frame_count: int = 1) -> "Animation":
        zeros = np.zeros((frame_count, bone_count, 3))
        return cls(zeros, zeros[..., None] + np.eye(3), zeros + 1)

    @classmethod
    def from_matrices(cls, matrices: Floats) -> "Animation":
        """Decompose (f, b, 4, 4) matrices. Shear is discarded."""
        return cls(matrices[..., :3, 3].copy(), *decompose_linear(matrices[..., :3, :3]))

    def to_matrices(self) -> Floats:
        return compose_matrices(self.rotations * self.scales[..., None, :], self.translations)


@dataclass(frozen=True, eq=False)
class Skeleton:
    """b bones in the rest pose, in the space of their shape. A bone points along its y axis."""

    names: tuple[str, ...]
    parents: Ints
    """(b,) -1 for a root."""
    matrices: Floats
    """(b, 4, 4) from each bone's space to the shape's. They may include a scale or a reflection."""
    lengths: Floats
    """(b,) in each bone's space."""
    hinges: tuple[int, ...] = ()
    """The bones that inherit only the position of their parent."""
    constrained: tuple[int, ...] = ()
    """The bones that constraints pose at playback. Retargeting does not solve their legs."""
    poles: dict[int, int] = field(default_factory=dict)
    """The first bone of the IK chain of each pole target."""
    ik_chains: tuple[Sequence[int], ...] = ()
    """The bones of each IK chain, parents first. The fit keeps the direction of their bend."""

    def __post_init__(self) -> None:
        for name, dtype in (("parents", np.int64), ("matrices", float), ("lengths", float)):
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype))
        count = len(self.names)
        shapes = self.parents.shape, self.matrices.shape, self.lengths.shape
        if count == 0 or shapes != ((count,), (count, 4, 4), (count,)):
            raise InputError(
                f"The skeleton has {count} names, and parents, matrices and lengths of shapes "
                f"{shapes}. Give each bone a parent index, a (4, 4) matrix and a length."
            )
        if len(self.order) != count:
            raise InputError(
                "The skeleton's parents have a cycle or an invalid index. Give a root -1."
            )
        is_finite = np.isfinite(self.matrices).all() and np.isfinite(self.lengths).all()
        if not (is_finite and np.linalg.det(self.matrices).all() and self.lengths.min() > 0):
            raise InputError(
                "The skeleton has a bone whose scale or length is zero or not finite. Repair it."
            )

    @property
    def heads(self) -> Floats:
        return self.matrices[:, :3, 3]

    @property
    def tails(self) -> Floats:
        return self.heads + self.matrices[:, :3, 1] * self.lengths[:, None]

    @cached_property
    def order(self) -> list[int]:
        return sort_hierarchy(self.parents)

    @cached_property
    def inverse_matrices(self) -> Floats:
        return np.linalg.inv(self.matrices)

    @cached_property
    def rotation_parents(self) -> Ints:
        """(b,) `parents`, with -1 for the hinges."""
        return np.where(np.isin(np.arange(len(self.names)), self.hinges), -1, self.parents)

    def compute_poses(self, animation: Animation) -> Floats:
        """(f, b, 4, 4) the posed equivalents of `matrices`, by forward kinematics."""
        frame_count = len(animation.scales)
        poses = np.empty((len(self.names), frame_count, 4, 4)).swapaxes(0, 1)  # contiguous by bone
        for bone in self.order:
            linear = animation.rotations[:, bone] * animation.scales[:, bone, None]
            local = compose_matrices(linear, animation.translations[:, bone])
            np.matmul(self.compute_base_frames(poses, bone), local, out=poses[:, bone])
        return poses

    def compute_animation(self, poses: Floats) -> Animation:
        """The inverse of `compute_poses`."""
        frames = [self.compute_base_frames(poses, bone) for bone in range(len(self.names))]
        return Animation.from_matrices(invert_affine(np.stack(frames, axis=1)) @ poses)

    def compute_base_frames(self, poses: Floats, bone: int) -> Floats:
        """(f, 4, 4) the rest frame of `bone`, after the motion of its parent in `poses`."""
        parent, rest = self.parents[bone], self.matrices[bone]
        if parent < 0:
            return np.broadcast_to(rest, (len(poses), 4, 4))
        relative = self.inverse_matrices[parent] @ rest
        frames = (poses[:, parent].reshape(-1, 4) @ relative).reshape(-1, 4, 4)
        if self.rotation_parents[bone] < 0:
            frames[:, :3, :3] = rest[:3, :3]
        return frames

    def skin_vertices(self, vertices: Floats, weights: csr_matrix, poses: Floats) -> Floats:
        """(f, n, 3) by linear blend skinning. Weight that a vertex lacks keeps it at rest."""
        return self.build_skinning(vertices, weights)(poses)

    def build_skinning(self, vertices: Floats, weights: csr_matrix) -> Callable[[Floats], Floats]:
        """`skin_vertices` as a function of the poses alone, for repeated calls."""
        used = np.unique(weights.indices)
        entries = weights[:, used].tocoo()
        values = entries.data[:, None] * np.c_[vertices, np.ones(len(vertices))][entries.row]
        indices = entries.row.repeat(4), (4 * entries.col[:, None] + np.arange(4)).ravel()
        matrix = csr_matrix((values.ravel(), indices), (len(vertices), 4 * len(used)))

        def apply_poses(poses: Floats) -> Floats:
            motions = (poses[:, used] @ self.inverse_matrices[used] - np.eye(4))[..., :3, :]
            offsets = matrix @ motions.transpose(1, 3, 0, 2).reshape(4 * len(used), 3 * len(poses))
            return vertices + offsets.reshape(len(vertices), -1, 3).transpose(1, 0, 2)

        return apply_poses


def sort_hierarchy(parents: Ints) -> list[int]:
    """The indices that descend from a root, with parents before their children."""
    children: dict[int, list[int]] = {}
    for child, parent in enumerate(parents.tolist()):
        children.setdefault(parent, []).append(child)
    order = list(children.get(-1, []))
    for index in order:
        order += children.get(index, [])
    return order


def find_descendants(parents: Ints) -> Bools:
    """(b, b) whether the column is the row or one of its descendants."""
    result = np.eye(len(parents), dtype=bool)
    for index in reversed(sort_hierarchy(parents)):
        if parents[index] >= 0:
            result[parents[index]] |= result[index]
    return result


def compose_matrices(linear: Floats, translations: Floats) -> Floats:
    matrices = np.zeros((*translations.shape[:-1], 4, 4))
    matrices[..., :3, :3], matrices[..., :3, 3], matrices[..., 3, 3] = linear, translations, 1
    return matrices


def decompose_linear(linear: Floats) -> tuple[Floats, Floats]:
    """Rotations (..., 3, 3) and scales (..., 3). A reflection becomes a negative x scale."""
    scales = np.linalg.norm(linear, axis=-2)
    scales[..., 0] *= np.where(np.linalg.det(linear) < 0, -1, 1)
    unscaled = linear / np.where(scales == 0, 1, scales)[..., None, :]
    return orthonormalize_frames(unscaled), scales


def orthonormalize_frames(matrices: Floats) -> Floats:
    """(..., 3, 3) the nearest rotations."""
    if matrices.size < 9 * MIN_ITERATIVE_COUNT:
        left, _, right = np.linalg.svd(matrices)
        left[..., 2] *= np.linalg.det(left @ right)[..., None]
        return left @ right
    return linalg.project_to_rotations(matrices.reshape(-1, 3, 3)).reshape(matrices.shape)


def invert_affine(matrices: Floats) -> Floats:
    """Perturbed, because animations hide a part by scaling its bone to zero."""
    return np.linalg.inv(matrices + 1e-14 * np.eye(4))


def transform_points(matrices: Floats, points: Floats) -> Floats:
    return linalg.transform_vectors(matrices[..., :3, :3], points) + matrices[..., :3, 3]


def compute_swings(starts: Floats, ends: Floats) -> Floats:
    """(..., 3, 3) the smallest rotations that turn the vectors `starts` toward `ends`."""
    starts, ends = linalg.normalize(starts), linalg.normalize(ends)
    sums = starts + ends
    fallback = np.cross(starts, linalg.PERTURBATION[0])  # any axis reverses a vector
    halfway = linalg.normalize(np.where(linalg.norm(sums)[..., None] < 1e-8, fallback, sums))
    return create_reflections(halfway) @ create_reflections(starts)


def create_reflections(normals: Floats) -> Floats:
    return np.eye(3) - 2 * normals[..., :, None] * normals[..., None, :]
