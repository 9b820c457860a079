"""The job of Transfer Rig, and the skeleton path of Transfer Pose."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix

from .. import transfer
from ..core.arrays import Bools, Floats
from ..core.match import Match
from ..core.progress import ProgressCallback
from ..core.shape import Shape
from ..geometry import linalg
from ..transfer import Animation, Skeleton
from ..transfer.skeleton import bones, channels
from ..transfer.skeleton.fit import normalize_weights
from .cache import WorkerCache
from .messages import Message
from .weight_arrays import pack_weights, unpack_weights

MIN_POSING_BONE_COUNT = 3
MAX_SKINNING_ERROR = 0.01  # relative to the source's extent
TEST_FRAME_COUNT = 8
CHUNK_POSITIONS = 5_000_000
REST_TOLERANCE = 1e-5


def run_rig(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    return fit_rig(request, cache.get_pair(request), progress)


def fit_rig(
    request: Message,
    pair: tuple[Shape, Shape, Match],
    progress: ProgressCallback,
    is_copy: bool = False,
) -> Message:
    """A target that `is_copy` of the source has its weights already."""
    source, target, _ = pair
    arrays, skeleton = request.arrays, unpack_skeleton(request)
    group_weights, selection = unpack_weights(request, source), _select_bones(request, skeleton)
    progress("Fitting the skeleton", 0.1)
    fit = transfer.fit_skeleton(*pair, skeleton, group_weights @ selection)
    progress("Transferring weights", 0.3)
    weights = group_weights
    if not is_copy:
        weights = transfer.transfer_weights(*pair, group_weights, arrays["bones"])
    rig = transfer.Rig(source, target, fit, group_weights @ selection, weights @ selection)
    result = pack_weights(weights, arrays["bones"]) | {
        "alignment": fit.alignment,
        "matrices": fit.skeleton.matrices,
        "lengths": fit.skeleton.lengths,
    }
    result |= _retarget_clips(request, rig, progress)
    return Message(result, {"missing": fit.list_missing_bones()})


def pose_by_skeleton(
    request: Message, source: Shape, target: Shape, match: Match, progress: ProgressCallback
) -> Floats | None:
    """(f, n, 3) the posed target, or None unless the skeleton explains the source's frames."""
    skeleton, frames = unpack_skeleton(request), request.arrays["frames"]
    skeleton = replace(skeleton, constrained=())  # the poses include the constraints
    weights = unpack_weights(request, source) @ _select_bones(request, skeleton)
    if len(np.unique(weights.nonzero()[1])) < MIN_POSING_BONE_COUNT:
        return None
    poses = np.repeat(skeleton.matrices[None], len(frames), axis=0)
    poses[:, : request.arrays["poses"].shape[1]] = request.arrays["poses"]
    weights, step = (
        normalize_weights(source, skeleton, weights),
        len(frames) // TEST_FRAME_COUNT + 1,
    )
    errors = skeleton.skin_vertices(source.vertices, weights, poses[::step]) - frames[::step]
    extent = np.ptp(source.vertices, axis=0).max()
    if linalg.norm(errors).mean(axis=1).max() > MAX_SKINNING_ERROR * extent:
        return None
    rig = transfer.transfer_rig(source, target, match, skeleton, weights)
    poses = rig.skeleton.compute_poses(rig.retarget(skeleton.compute_animation(poses)))
    result = np.empty((len(poses), *target.vertices.shape))
    step = CHUNK_POSITIONS // len(target.vertices) + 1
    for start in range(0, len(poses), step):
        progress("Posing", start / len(poses))
        chunk = slice(start, start + step)
        result[chunk] = rig.skeleton.skin_vertices(target.vertices, rig.weights, poses[chunk])
    return result


def unpack_skeleton(request: Message) -> Skeleton:
    options = request.options["skeleton"]
    return Skeleton(
        tuple(options["names"]),
        request.arrays["skeleton.parents"],
        request.arrays["skeleton.matrices"],
        request.arrays["skeleton.lengths"],
        hinges=tuple(options["hinges"]),
        constrained=tuple(options["constrained"]),
        poles=dict(options["poles"]),
        ik_chains=tuple(options["ik_chains"]),
    )


def _select_bones(request: Message, skeleton: Skeleton) -> csr_matrix:
    """(groups, b) the matrix that takes weights by vertex group to weights by bone."""
    names, groups = request.options["group_names"], np.flatnonzero(request.arrays["bones"])
    columns = np.array([skeleton.names.index(names[group]) for group in groups], int)
    return csr_matrix((np.ones(len(groups)), (groups, columns)), (len(names), len(skeleton.names)))


def _retarget_clips(
    request: Message, rig: transfer.Rig, progress: ProgressCallback
) -> dict[str, Floats]:
    """The frames, samples and keyed channels of each clip, as the add-on's `write_clip` takes."""
    arrays, roles, result = request.arrays, request.options["roles"], {}
    modes, source = request.options["rotation_modes"], rig.fit.anatomy.skeleton
    count, armature = len(modes) - 1, arrays["armature"]
    is_changed_anywhere = np.zeros((count, 7), bool)
    for index, role in enumerate(roles):
        progress("Retargeting", 0.6 + 0.4 * index / len(roles))
        sampled = channels.decode_samples(arrays[f"samples.{index}"].astype(float), modes)
        animation = _convert_to_bone_animation(sampled, source, armature, arrays["is_local"])
        animation = rig.retarget(animation, role == "additive")
        axes = _compute_location_axes(
            rig.skeleton, rig.fit.orientation @ armature[:3, :3], arrays["is_local"]
        )
        animation.translations[:, :count] = linalg.transform_vectors(
            axes.transpose(0, 2, 1), animation.translations[:, :count]
        )
        samples = channels.encode_samples(animation, modes[:-1])
        rest = channels.encode_samples(Animation.create_rest(count), modes[:-1])
        is_keyed, has_object_keys = (
            arrays[f"is_keyed.{index}"][:-1, :7],
            arrays[f"is_keyed.{index}"][-1].any(),
        )
        is_changed = np.abs(samples - rest).max(axis=0) > REST_TOLERANCE
        if role == "base":
            is_changed_anywhere |= is_changed
        else:  # keys on further bones would override the layers below
            is_root = source.parents[:count, None] < 0
            is_keyed = is_keyed | (is_changed & is_root & has_object_keys)
        result[f"frames.{index}"], result[f"is_keyed.{index}"] = arrays[f"frames.{index}"], is_keyed
        result[f"samples.{index}"] = samples.astype(np.float32)
    for index, role in enumerate(roles):
        # A channel without keys would keep the value from the action that played before.
        is_keyed = result[f"is_keyed.{index}"] | (is_changed_anywhere & (role == "base"))
        vectors = np.logical_or.reduceat(is_keyed, [0, 3], axis=1)
        result[f"is_keyed.{index}"] = vectors.repeat([3, 4], axis=1)
    return result


def _convert_to_bone_animation(
    sampled: Animation, skeleton: Skeleton, armature: Floats, is_local: Bools
) -> Animation:
    """Move the motion of the armature object, which is the last row, into the root bones."""
    count, frame_count = len(is_local), len(sampled.scales)
    animation = Animation.create_rest(len(skeleton.names), frame_count)
    axes = _compute_location_axes(skeleton, armature[:3, :3], is_local)
    animation.translations[:, :count] = linalg.transform_vectors(axes, sampled.translations[:, :-1])
    animation.rotations[:, :count] = sampled.rotations[:, :-1]
    animation.scales[:, :count] = sampled.scales[:, :-1]
    linear = sampled.rotations[:, -1] * sampled.scales[:, -1, None]
    matrices = bones.compose_matrices(linear, sampled.translations[:, -1])
    motions = armature @ bones.invert_affine(matrices[0]) @ matrices @ np.linalg.inv(armature)
    for root in np.flatnonzero(skeleton.parents < 0):
        motion = skeleton.inverse_matrices[root] @ motions @ skeleton.matrices[root]
        translations = animation.translations[:, root]
        animation.translations[:, root] = bones.transform_points(motion, translations)
        animation.rotations[:, root] = (
            bones.orthonormalize_frames(motion[:, :3, :3]) @ animation.rotations[:, root]
        )
    return animation


def _compute_location_axes(skeleton: Skeleton, armature: Floats, is_local: Bools) -> Floats:
    """(b, 3, 3) from location channels to translations along each bone's own axes.

    Without Local Location, a bone moves along the axes of its parent or of the armature.
    """
    frames = np.r_[skeleton.matrices[:, :3, :3], [armature]]
    relative = (skeleton.inverse_matrices[:, :3, :3] @ frames[skeleton.parents])[: len(is_local)]
    return np.where(is_local[:, None, None], np.eye(3), bones.decompose_linear(relative)[0])
