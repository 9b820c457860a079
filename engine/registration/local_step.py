"""The local step of ARAP, with a rest shape whose proportions may adapt to another build."""

import torch
from torch import Tensor

from ..geometry.device_ops import compute_quantile, dot
from .arap import ArapGraph, project_to_rotations
from .deformation import Deformation, invert_matrices, transform_normals

STRETCH_RING_COUNT = 6
ISOTROPY_WEIGHT = 0.05


def fit_deformation(
    graph: ArapGraph,
    points: Tensor,
    weights: Tensor,
    stretches: Tensor,
    ring_count: int,
    scale_flexibility: float,
    flexibility: Tensor | None = None,
) -> Deformation:
    """The ARAP local step, relative to the rest shape under `stretches`.

    `scale_flexibility` blends from one scale (0) to a scale per vertex (1). With `flexibility`,
    the stretches are estimated again.
    """
    covariances = graph.compute_covariances(points)
    sums = graph.smooth(torch.cat([covariances, graph.rest_covariances], dim=-1), ring_count - 1)
    deformed, rest = sums.unflatten(-1, (2, 3, 3)).unbind(dim=2)
    rotations = project_to_rotations(deformed @ stretches)
    if flexibility is not None:
        stretches = _estimate_stretches(graph, rotations.mT @ deformed, rest, weights, flexibility)
    transforms = rotations @ stretches
    scales = dot(transforms.flatten(2), deformed.flatten(2)) / (
        dot((stretches @ rest).flatten(2), stretches.flatten(2)) + 1e-20
    )
    log_scales = scales.clip(1e-3).log()
    median = compute_quantile(log_scales, weights * graph.rest.areas)
    scales = (median + scale_flexibility * weights * (log_scales - median).clip(-0.8, 0.8)).exp()
    normals = transform_normals(transforms, graph.rest.normals)
    return Deformation(
        points, normals, transforms * scales[..., None], stretches, weights, median.exp()
    )


def _estimate_stretches(
    graph: ArapGraph, unrotated: Tensor, rest: Tensor, weights: Tensor, flexibility: Tensor
) -> Tensor:
    """(b, n, 3, 3) the scale along and across each part, relative to the global scale.

    In the rest frame the estimate is independent of the pose, so it can be averaged over a part.
    """
    sums = (weights + 0.02) * torch.cat([unrotated.flatten(2), rest.flatten(2)], dim=-1)
    unrotated, rest = graph.smooth(sums, STRETCH_RING_COUNT).unflatten(-1, (2, 3, 3)).unbind(dim=2)
    identity = torch.eye(3, device=graph.device)
    traces = [
        (matrices * identity).sum(dim=(-1, -2), keepdim=True) for matrices in (unrotated, rest)
    ]
    # A flat region has no edges along its normal, so there the isotropic scale decides.
    stretches = (unrotated + ISOTROPY_WEIGHT * traces[0] * identity) @ invert_matrices(
        rest + ISOTROPY_WEIGHT * traces[1] * identity
    )
    scales = (traces[0] / traces[1]).clip(1e-3)
    median = compute_quantile(scales[..., 0], weights * graph.rest.areas)[..., None]
    stretches = (stretches + stretches.mT) / (2 * scales) * (scales / median).clip(0.25, 4)
    return identity + 0.9 * flexibility[..., None] * (stretches - identity)
