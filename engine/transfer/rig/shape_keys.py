"""Transfer of shape keys, as offsets in local frames."""

import copy
from collections.abc import Sequence

import numpy as np

from ...core.arrays import Floats
from ...core.match import Match
from ...core.shape import Shape
from ...geometry import topology
from ...geometry.welded_mesh import WeldedMesh
from ..context import TransferContext, get_context
from ..face.pairing import find_duplicate_matches
from ..face.refine import find_face, refine_face
from ..validation import validate_vertex_values

MAX_BATCH_SIZE = 2_000_000  # vertices times keys
CONTACT_SEPARATION = 0.03  # the fraction of the way to the mean of the neighbors


def transfer_shape_keys(
    source: Shape, target: Shape, match: Match, offsets: Floats, keys: Sequence[int] | None = None
) -> Floats:
    """(k, n, 3) the source's `offsets` (keys, m, 3) at the k indices `keys`, fitted to the target.

    All `offsets` serve to find lids, lips and teeth, so a key does not depend on `keys`.
    """
    context = get_context(source, target, match)
    for key in offsets:
        validate_vertex_values(source, key, "a shape key", 3)
    offsets = np.asarray(offsets)
    indices = np.arange(len(offsets)) if keys is None else np.asarray(keys)
    is_valid = indices.dtype.kind in "iu" and np.isin(indices, np.arange(len(offsets))).all()
    if indices.ndim != 1 or (len(indices) and not is_valid):
        raise source.create_error(
            f"has {len(offsets)} shape keys. Give `keys` as indices of some of them."
        )
    result = np.empty((len(indices), len(target.vertices), 3), np.float32)
    if len(indices) == 0:
        return result
    shapes = _separate_contacts(source, context.source), _separate_contacts(target, context.target)
    if shapes != (source, target):
        context = TransferContext(*shapes, match)
    face, reliability = find_face(context, match, offsets), context.reliability
    if face and face.openings:
        reliability = reliability * ~find_duplicate_matches(face)
    rotations, scales = context.local_frames
    linear = (rotations * scales[:, None, None]).transpose(0, 2, 1)
    step = max(MAX_BATCH_SIZE // max(len(source.vertices), len(target.vertices)), 1)
    for start in range(0, len(indices), step):
        mapped = context.matrix @ np.hstack(list(offsets[indices[start : start + step]]))
        rotated = mapped.reshape(len(mapped), -1, 3) @ linear
        inpainted = context.inpaint_values(rotated.reshape(mapped.shape), reliability)
        inpainted = inpainted.reshape(rotated.shape)
        result[start : start + step, context.target.vertex_of_point] = inpainted.transpose(1, 0, 2)
    if face:
        refine_face(face, offsets, indices, result)
    representatives = context.target.vertex_of_point[context.target.point_of_vertex]
    duplicates = np.flatnonzero(representatives != np.arange(len(representatives)))
    result[:, duplicates] = result[:, representatives[duplicates]]
    return result


def _separate_contacts(shape: Shape, welded: WeldedMesh) -> Shape:
    """Move apart coincident vertices that are not on a seam, such as of lips that touch exactly."""
    is_shared = np.bincount(welded.point_of_vertex)[welded.point_of_vertex] > 1
    if shape.is_cloud or not is_shared.any():
        return shape
    triangles = shape.triangles[is_shared[shape.triangles].any(axis=1)]
    is_shared &= ~topology.find_boundary_vertices(triangles, len(is_shared))
    if not is_shared.any():
        return shape
    smoothing = topology.build_smoothing_matrix(topology.get_edges(triangles), len(is_shared))
    shifts = is_shared[:, None] * (smoothing @ shape.vertices - shape.vertices)
    separated = copy.copy(shape)
    separated.vertices = shape.vertices + CONTACT_SEPARATION * shifts
    return separated
