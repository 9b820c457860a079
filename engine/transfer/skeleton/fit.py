"""Fit a copy of the source's skeleton inside the target."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...core.match import Match
from ...core.shape import Shape
from ...geometry import linalg, topology
from ..context import TransferContext, get_context
from ..validation import validate_vertex_values
from . import bones
from .alignment import create_alignment, fit_similarity, level_alignment
from .anatomy import Anatomy, sample_points
from .bones import Skeleton
from .regions import MatchedSamples, RegionFit
from .symmetry import SymmetryDetector, find_mirror_indices

Z_UP = (0.0, 0.0, 1.0)
# Lengths are fractions of sqrt(area).
JOINT_TOLERANCE = 1e-4
MAX_HOST_DISTANCE = 0.2
MIN_AREA_RATIO = 0.04  # of a bone's region on the target to that on the source
MIN_SAMPLE_WEIGHT = 0.02
MIN_LIMB_AREA = 0.005
MIN_SYMMETRIC_FRACTION = 0.7
MAX_SLIGHT_BEND = 0.08  # of the length of an IK chain


@dataclass(frozen=True, eq=False)
class SkeletonFit:
    """Rotations are in the target's space, from the source after `alignment`."""

    skeleton: Skeleton
    """Inside the target. Its rest pose is the pose that the target has."""
    alignment: Floats
    """(4, 4) the similarity transform, with any reflection, from the source to the target."""
    is_missing: Bools
    """(b,) bones that deform the source, but whose part the target lacks."""
    hosts: Ints
    """(b,) the deforming bone that each bone follows, which can be itself; -1 for none."""
    rotations: Floats
    """(b, 3, 3) how each deforming bone's part is turned."""
    uncertainties: Floats
    """(b,) of `rotations`, in radians."""
    is_symmetric: Bools
    """(b,) whether the bone's part of the target is the reflection of its counterpart."""
    anatomy: Anatomy

    @property
    def orientation(self) -> Floats:
        """(3, 3) the orthogonal factor of `alignment`."""
        return self.alignment[:3, :3] / linalg.norm(self.alignment[:3, 0])

    def list_missing_bones(self) -> list[str]:
        """The names in `is_missing`, without those of tiny parts such as a tongue."""
        is_large = self.anatomy.subtrees @ self.anatomy.areas > MIN_LIMB_AREA
        return [self.skeleton.names[bone] for bone in np.flatnonzero(self.is_missing & is_large)]


def fit_skeleton(
    source: Shape,
    target: Shape,
    match: Match,
    skeleton: Skeleton,
    weights: Floats | csr_matrix,
    up: ArrayLike = Z_UP,
) -> SkeletonFit:
    """Fit `skeleton`, which deforms the source from its rest pose by (m, b) `weights`."""
    weights = normalize_weights(source, skeleton, weights)
    context = get_context(source, target, match)
    anatomy = Anatomy(context.source, skeleton, weights, linalg.normalize(np.asarray(up, float)))
    return _Fitter(context, anatomy, weights).fit_bones()


def normalize_weights(shape: Shape, skeleton: Skeleton, weights: Floats | csr_matrix) -> csr_matrix:
    weights = csr_matrix(weights, dtype=float)
    sums = validate_vertex_values(shape, weights.sum(axis=1), "weights")[:, 0]
    if weights.shape[1] != len(skeleton.names):
        raise shape.create_error(
            f"has weights for {weights.shape[1]} bones, but its skeleton has "
            f"{len(skeleton.names)}. Give one column for each bone."
        )
    if not sums.any() or weights.min() < 0:
        raise shape.create_error(
            "has negative weights, or none for any bone. Skin it to its skeleton."
        )
    return linalg.normalize_rows(weights)


class _Fitter:
    """Works in the target's space. A joint is a set of coincident heads and tails."""

    def __init__(self, context: TransferContext, anatomy: Anatomy, weights: csr_matrix) -> None:
        self.anatomy, skeleton = anatomy, anatomy.skeleton
        self._align_source(context, weights)
        ends = bones.transform_points(self.alignment, np.r_[skeleton.heads, skeleton.tails])
        pairs = cKDTree(ends).query_pairs(JOINT_TOLERANCE * self.size, output_type="ndarray")
        count = len(skeleton.names)
        pairs = pairs[pairs[:, 1] - pairs[:, 0] != count]
        labels = topology.label_components(pairs, len(ends))
        self.heads, self.tails = labels[:count], labels[count:]
        self.source_joints = linalg.segment_mean(labels, ends, np.ones(len(ends)), labels.max() + 1)
        self.source_axes = ends[count:] - ends[:count]
        self.joints = self.source_joints.copy()
        self.is_placed = np.zeros(len(self.joints), bool)

        matched_areas = self.samples.weights.T @ self.samples.areas / self.samples.areas.sum()
        is_matched = matched_areas > MIN_AREA_RATIO * anatomy.areas
        self.is_fitted = anatomy.is_weighted & is_matched
        self.is_missing = anatomy.is_weighted & ~(anatomy.subtrees @ self.is_fitted)
        self.fitted = np.flatnonzero(self.is_fitted)
        if len(self.fitted) == 0:
            raise context.source_shape.create_error(
                "has no weights where the target matches it. Skin all of it, or match again."
            )

    def fit_bones(self) -> SkeletonFit:
        self._fit_regions()
        self._fit_joints()
        self._restore_bends()
        self._symmetrize_joints()
        self._straighten_segments()
        rotations = self._swing_rotations(self.rotations)
        hosts = self._place_followers(rotations)
        self._symmetrize_joints()
        self._straighten_segments()
        # The direction of a long bone is more accurate than the rotation of its surface.
        is_long = linalg.norm(self.source_axes) > 2 * self.radii
        part_rotations = np.where(is_long[:, None, None], rotations, self.rotations)
        skeleton = self._build_skeleton(np.r_[rotations, [np.eye(3)]][hosts])
        parts = part_rotations, self.uncertainties, self.is_symmetric
        return SkeletonFit(skeleton, self.alignment, self.is_missing, hosts, *parts, self.anatomy)

    def _align_source(self, context: TransferContext, weights: csr_matrix) -> None:
        anatomy, target = self.anatomy, context.target
        matrix, areas = sample_points(target)
        points = target.denormalize_positions(matrix @ target.points)
        mapped = matrix @ context.mapped_points
        # Samples of a triangle across a discontinuity of the match lie nowhere on the source.
        corner = matrix.indices[matrix.indptr[:-1]]
        limits = context.compute_length_limits(
            linalg.norm(matrix @ target.points - target.points[corner])
        )
        is_continuous = linalg.norm(mapped - context.mapped_points[corner]) < limits
        areas = areas * (0.02 + matrix @ context.reliability) * (is_continuous + 1e-6)
        mapped = context.source.denormalize_positions(mapped)

        linear, scale, residual = fit_similarity(mapped, points, areas, context.reflection)
        self.detector = SymmetryDetector(target)
        linear, self.plane = level_alignment(
            linear, residual, anatomy.up, anatomy.plane, self.detector
        )
        center, goal = areas @ mapped / areas.sum(), areas @ points / areas.sum()
        if anatomy.plane and self.plane:
            center = (center + anatomy.plane.reflect_points(center)) / 2
            goal = (goal + self.plane.reflect_points(goal)) / 2
        if anatomy.legs:
            up = linear @ anatomy.up
            center = center + (anatomy.ground - center @ anatomy.up) * anatomy.up
            goal = goal + ((points @ up).min() - goal @ up) * up
        self.alignment = create_alignment(scale * linear, center, goal)
        self.orientation, self.scale, self.size = linear, scale, scale * anatomy.size
        mapped = bones.transform_points(self.alignment, mapped)
        sample_weights = csr_matrix(matrix @ context.matrix @ weights)
        sample_weights.data[sample_weights.data < MIN_SAMPLE_WEIGHT] = 0
        sample_weights.eliminate_zeros()
        self.samples = MatchedSamples(mapped, points, areas, sample_weights, self.size)

    def _fit_regions(self) -> None:
        anatomy, count = self.anatomy, len(self.heads)
        regions = [RegionFit(np.eye(3), 1.0, 0.0, np.inf)] * (count + 1)
        for bone in anatomy.order:
            prior = regions[anatomy.anchors[bone]]
            regions[bone] = self.samples.fit_region(bone, prior) if self.is_fitted[bone] else prior
        columns = map(np.array, zip(*regions[:count], strict=True))
        self.rotations, self.scales, self.radii, self.uncertainties = columns
        self.is_symmetric = np.zeros(count, bool)
        if self.plane is None:
            return
        samples = self.samples
        is_symmetric = self.detector.find_symmetric(self.plane, samples.points)
        margins = samples.weights.T @ (samples.areas * (is_symmetric - MIN_SYMMETRIC_FRACTION))
        # A limb is judged with all that it carries, so a bag on one hip does not count as a pose.
        margins = np.where(anatomy.is_central, margins, anatomy.subtrees @ margins)
        mirrors = anatomy.mirrors
        self.is_symmetric = (mirrors >= 0) & (margins + margins[mirrors] > 0)
        self.is_symmetric &= self.is_fitted & self.is_fitted[mirrors]
        chosen, reflection = self.is_symmetric, bones.create_reflections(self.plane.normal)
        reflected = reflection @ self.rotations[mirrors[chosen]] @ reflection
        if chosen.any():
            self.rotations[chosen] = bones.orthonormalize_frames(self.rotations[chosen] + reflected)
        for values in (self.scales, self.radii, self.uncertainties):
            values[chosen] = (values[chosen] + values[mirrors[chosen]]) / 2

    def _fit_joints(self) -> None:
        for joint in np.unique(self.heads[self.fitted]):
            starting = np.flatnonzero(self.is_fitted & (self.heads == joint))
            incident = {*starting, *self.anatomy.anchors[starting]} - {-1}
            members = [bone for bone in sorted(incident) if self.is_fitted[bone]]
            linear = (self.rotations[members] * self.scales[members, None, None]).mean(axis=0)
            self.joints[joint] = self.samples.fit_joint(self.source_joints[joint], members, linear)
        self.is_placed[self.heads[self.fitted]] = True
        linear = self.rotations * self.scales[:, None, None]
        tails = self.joints[self.heads] + linalg.transform_vectors(linear, self.source_axes)
        self.joint_hosts = np.full(len(self.joints), -1)
        self.joint_hosts[self.tails[self.fitted]] = self.fitted
        self.joint_hosts[self.heads[self.fitted]] = self.fitted
        self._place_joints(self.tails[self.fitted], tails[self.fitted])

    def _place_joints(self, joints: Ints, positions: Floats) -> None:
        """Set each of `joints` that has no position yet to the mean of its `positions`."""
        means = linalg.segment_mean(joints, positions, np.ones(len(joints)), len(self.joints))
        new = joints[~self.is_placed[joints]]
        self.joints[new], self.is_placed[new] = means[new], True

    def _restore_bends(self) -> None:
        """Bend a nearly straight knee as in the source, or an IK solver may fold it backward."""
        for chain in self.anatomy.skeleton.ik_chains:
            joints = [*self.heads[list(chain)], self.tails[chain[-1]]]
            if len(chain) != 2 or not self.is_placed[joints].all():
                continue
            (hip, knee, ankle), source = self.joints[joints], self.source_joints[joints]
            axis, source_axis = ankle - hip, source[2] - source[0]
            fraction = (knee - hip) @ axis / (axis @ axis)
            bend, source_bend = knee - hip - fraction * axis, source[1] - source[0]
            source_bend -= source_bend @ source_axis / (source_axis @ source_axis) * source_axis
            if max(linalg.norm(bend), linalg.norm(source_bend)) < MAX_SLIGHT_BEND * linalg.norm(
                axis
            ):
                rotation = self.rotations[self.joint_hosts[joints[0]]]
                rotation = bones.compute_swings(rotation @ source_axis, axis) @ rotation
                self.joints[joints[1]] = hip + fraction * axis + rotation @ source_bend

    def _symmetrize_joints(self) -> None:
        if self.plane is None:
            return
        is_symmetric = self.is_placed & np.r_[self.is_symmetric, True][self.joint_hosts]
        mirrors = find_mirror_indices(self.plane, self.source_joints[:, None], 0.02 * self.size)
        chosen = np.flatnonzero((mirrors >= 0) & is_symmetric & is_symmetric[mirrors])
        reflected = self.plane.reflect_points(self.joints[mirrors[chosen]])
        self.joints[chosen] = (self.joints[chosen] + reflected) / 2

    def _straighten_segments(self) -> None:
        """A joint on a longer bone, such as that of a twist bone, stays on it."""
        lengths, is_fixed = linalg.norm(self.source_axes), ~self.is_placed
        for bone in np.argsort(-lengths):
            ends = [self.heads[bone], self.tails[bone]]
            if not self.is_placed[ends].all():
                continue
            # A control can pass through the joints of a straight spine by coincidence.
            if not self.is_fitted[bone] and not np.isin(ends, self.heads[self.fitted]).all():
                continue
            fractions, distances = self._project_points(self.source_joints, np.array([bone]))
            is_fixed[ends] = True
            inner = ~is_fixed & (distances[:, 0] < JOINT_TOLERANCE * self.size)
            head, tail = self.joints[ends]
            self.joints[inner] = head + fractions[inner] * (tail - head)
            is_fixed |= inner

    def _project_points(self, points: Floats, segments: Ints) -> tuple[Floats, Floats]:
        """(k, s) the fractions along the source's bones `segments`, and the distances to them."""
        axes = self.source_axes[segments]
        offsets = points[:, None] - self.source_joints[self.heads[segments]]
        fractions = np.clip(linalg.dot(offsets, axes) / linalg.dot(axes, axes), 0, 1)
        return fractions, linalg.norm(offsets - fractions[..., None] * axes)

    def _swing_rotations(self, rotations: Floats) -> Floats:
        """Correct `rotations` so that each bone points from its head to its tail."""
        starts = linalg.transform_vectors(rotations, self.source_axes)
        ends = self.joints[self.tails] - self.joints[self.heads]
        ends += 1e-9 * starts
        return bones.compute_swings(starts, ends) @ rotations

    def _find_hosts(self) -> Ints:
        anatomy, fitted, skeleton = self.anatomy, self.fitted, self.anatomy.skeleton
        heads, tails = self.source_joints[self.heads], self.source_joints[self.tails]
        distances = self._project_points(heads, fitted)[1]
        costs = distances + 0.3 * self._project_points(tails, fitted)[1]
        costs += 0.4 * linalg.norm(heads[:, None] - heads[fitted])
        hosts = fitted[costs.argmin(axis=1)]
        is_remote = distances.min(axis=1) > MAX_HOST_DISTANCE * self.size
        # A root control stands between the feet, but belongs to neither.
        is_root = bones.find_descendants(skeleton.parents).mean(axis=1) > 0.5
        is_outside = distances.min(axis=1) > self.radii[hosts]
        hosts[is_remote | (is_root & is_outside)] = -1
        for pole, bone in skeleton.poles.items():
            hosts[self.heads == self.heads[pole]] = bone if self.is_fitted[bone] else hosts[bone]
        hosts[fitted] = fitted
        for bone in anatomy.order:
            if not self.is_fitted[bone] and anatomy.anchors[bone] >= 0:
                hosts[bone] = hosts[anatomy.anchors[bone]]
        for bone in skeleton.order:  # the end bones and controls of a missing limb
            parent = anatomy.weighted_parents[bone]
            if not anatomy.is_weighted[bone] and parent >= 0 and self.is_missing[parent]:
                hosts[bone] = hosts[parent]
        return hosts

    def _place_followers(self, rotations: Floats) -> Ints:
        """Move every other bone with its host. Returns `SkeletonFit.hosts`."""
        hosts = self._find_hosts()
        joints, joint_hosts = np.r_[self.heads, self.tails], np.r_[hosts, hosts]
        points, axes = self.source_joints[joints], self.source_axes[joint_hosts]
        offsets = points - self.source_joints[self.heads[joint_hosts]]
        fractions = np.clip(linalg.dot(offsets, axes) / linalg.dot(axes, axes), 0, 1)[:, None]
        heads, tails = self.joints[self.heads[joint_hosts]], self.joints[self.tails[joint_hosts]]
        linear = (rotations * self.scales[:, None, None])[joint_hosts]
        moved = heads + fractions * (tails - heads)
        moved += linalg.transform_vectors(linear, offsets - fractions * axes)
        moved, count = np.where(joint_hosts[:, None] < 0, points, moved), len(hosts)
        is_new = ~self.is_placed[joints]
        self.joint_hosts[joints[is_new]] = joint_hosts[is_new]
        self._place_joints(self.heads, moved[:count])
        # A control keeps its direction relative to its host, unless it ends on the host.
        rigid_axes = linalg.transform_vectors(linear[:count], self.source_axes)
        rigid_axes[hosts < 0] = self.source_axes[hosts < 0]
        is_collinear = linalg.norm(np.cross(self.source_axes, axes[:count])) < 1e-3 * (
            linalg.norm(self.source_axes) * linalg.norm(axes[:count])
        )
        vectors = np.where(is_collinear[:, None], moved[count:] - moved[:count], rigid_axes)
        self._place_joints(self.tails, self.joints[self.heads] + vectors)
        return hosts

    def _build_skeleton(self, rotations: Floats) -> Skeleton:
        source = self.anatomy.skeleton
        frames, scales = bones.decompose_linear(self.orientation @ source.matrices[:, :3, :3])
        scale = np.cbrt(np.abs(scales.prod(axis=1)))
        frames = bones.compute_swings(frames[:, :, 1], self.source_axes) @ frames
        linear = self._swing_rotations(rotations) @ frames * scale[:, None, None]
        lengths = linalg.norm(self.joints[self.tails] - self.joints[self.heads])
        lengths = np.maximum(lengths, 0.02 * linalg.norm(self.source_axes)) / scale
        matrices = bones.compose_matrices(linear, self.joints[self.heads])
        return replace(source, matrices=matrices, lengths=lengths)
