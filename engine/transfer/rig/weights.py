"""Transfer of skin weights and other vertex groups."""

import numpy as np
from scipy.sparse import csr_matrix, hstack

from ...core.arrays import Bools, Floats
from ...core.match import Match
from ...core.shape import Shape
from ...geometry import mesh
from ...geometry.linalg import normalize_rows
from ...geometry.welded_mesh import weld_shape
from ..context import TransferContext, get_context
from ..skinning import contact
from ..skinning.attachments import attach_components, sample_weights, stiffen_props
from ..skinning.tears import compute_tear_clearance
from ..validation import require_faces, validate_vertex_values

MIN_WEIGHT = 1e-3
DEFAULT_INFLUENCE_COUNT = 4
UNRELIABLE_FRACTIONS = 0.15, 0.3  # of the area, between which low confidence loses its effect


def transfer_weights(
    source: Shape,
    target: Shape,
    match: Match,
    weights: Floats | csr_matrix,
    bones: Bools | None = None,
) -> csr_matrix:
    """(n, g) the source's (m, g) `weights` on the target, inpainted where confidence is low.

    The groups marked in `bones` (g,) sum to 1 at every vertex, with at most four influences, or
    as many as the source has. Other groups are masks and are not normalized. A garment that
    already lies on the source gets the weights of the closest points instead of the matched ones.
    """
    context = get_context(source, target, match)
    if contact.is_garment(context, body := contact.Body(context.source)):
        context = contact.create_contact_context(source, target, body, context.target)
        return interpolate_weights(context, weights, bones, is_garment=True)
    return interpolate_weights(context, weights, bones)


def transfer_weights_in_place(
    body: Shape, clothes: Shape, weights: Floats | csr_matrix, bones: Bools | None = None
) -> csr_matrix:
    """`transfer_weights` without a match, to `clothes` that lie on `body`."""
    for shape in (body, clothes):
        require_faces(shape, "a transfer by closest points")
    surfaces = contact.Body(weld_shape(body)), weld_shape(clothes)
    context = contact.create_contact_context(body, clothes, *surfaces)
    return interpolate_weights(context, weights, bones, is_garment=True)


def interpolate_weights(
    context: TransferContext,
    weights: Floats | csr_matrix,
    bones: Bools | None,
    *,
    is_garment: bool = False,
) -> csr_matrix:
    """`transfer_weights` through `context`."""
    weights, source = csr_matrix(weights), context.source_shape
    validate_vertex_values(source, weights.sum(axis=1), "weights")
    bones = infer_bone_groups(weights) if bones is None else np.asarray(bones, bool)
    if bones.shape != weights.shape[1:]:
        raise source.create_error(
            f"has {weights.shape[1]} groups. Give `bones` one value for each."
        )
    masks = context.inpaint_values(context.matrix @ weights[:, ~bones])
    skinning = _interpolate_skinning(context, normalize_rows(weights[:, bones]), is_garment)
    order = np.argsort(np.r_[np.flatnonzero(bones), np.flatnonzero(~bones)])
    result = hstack([skinning, masks.multiply(masks > MIN_WEIGHT)], format="csr")
    return result[context.target.point_of_vertex][:, order]


def infer_bone_groups(weights: csr_matrix) -> Bools:
    """Without a skeleton: all groups if there are several and they sum to 1, else none."""
    is_normalized = np.mean(np.abs(weights.sum(axis=1) - 1) < 0.05) > 0.95
    return np.full(weights.shape[1], is_normalized and weights.shape[1] > 1)


def quantize_weights(weights: csr_matrix, bones: Bools, level_count: int) -> csr_matrix:
    """Multiples of 1 / `level_count`. Rounding the cumulative sum keeps the bones' sum at 1."""
    levels, is_bone = weights.data * level_count, bones[weights.indices]
    levels[is_bone] = np.diff(np.rint(np.cumsum(levels[is_bone])), prepend=0)
    entries = np.rint(levels) / level_count, weights.indices, weights.indptr
    result = csr_matrix(entries, weights.shape)
    return result.multiply(result > 0)


def _interpolate_skinning(
    context: TransferContext, source_weights: csr_matrix, is_garment: bool
) -> csr_matrix:
    weights = context.matrix @ source_weights
    if weights.nnz == 0:
        return weights
    # An unweighted vertex would not follow the armature, so gaps in the source are inpainted too.
    is_weighted = np.asarray(weights.sum(axis=1))[:, 0] > MIN_WEIGHT
    weights = normalize_rows(weights)
    reliability = context.reliability if is_garment else _restore_reliability(context)
    blended = context.replace_reliability(reliability * compute_tear_clearance(context, weights))
    weights = normalize_rows(blended.inpaint_values(weights, blended.reliability * is_weighted))
    welded_weights = source_weights[context.source.vertex_of_point]
    if is_garment:
        weights = stiffen_props(context, weights, sample_weights(context.source, welded_weights))
    else:
        weights = attach_components(context, weights, context.source.areas @ welded_weights)
    count = max(DEFAULT_INFLUENCE_COUNT, (source_weights > MIN_WEIGHT).sum(axis=1).max())
    return normalize_rows(_limit_influences(weights, count))


def _restore_reliability(context: TransferContext) -> Floats:
    """Raise the reliability where the match is continuous, if it is low on much of the target.

    Between very different builds whole limbs have low confidence, and inpainting them from the
    trunk would leave them without their bones.
    """
    target, reliability = context.target, context.reliability
    low, high = UNRELIABLE_FRACTIONS
    floor = np.clip((np.average(1 - reliability, weights=target.areas) - low) / (high - low), 0, 1)
    if floor == 0:
        return reliability
    limits = context.compute_length_limits(mesh.compute_edge_lengths(target.points, target.edges))
    is_stretched = mesh.compute_edge_lengths(context.mapped_points, target.edges) > limits
    is_continuous = ~context.target_shape.ignored[target.vertex_of_point]
    is_continuous[target.edges[is_stretched]] = False
    return np.maximum(reliability, floor * is_continuous)


def _limit_influences(weights: csr_matrix, influence_count: int) -> csr_matrix:
    entries = weights.tocoo()
    order = np.argsort(entries.row - entries.data / 2)
    row, column, value = entries.row[order], entries.col[order], entries.data[order]
    rank = np.arange(len(row)) - weights.indptr[row]
    kept = (rank < influence_count) & ((value > MIN_WEIGHT) | (rank == 0))
    return csr_matrix((value[kept], (row[kept], column[kept])), weights.shape)
