"""The confidence of a match, as a whole and per vertex."""

import numpy as np
import torch
from torch import Tensor

from ..geometry.device_ops import compute_mean, compute_quantile, gather_rows, upload
from ..geometry.linalg import REFLECT_X
from ..registration.arap import ArapGraph, OrientedPoints
from ..registration.deformation import Deformation
from ..registration.proxy_map import ProxyMap, compose_deformations

# A logistic regression that `python -m benchmarks.model.verdict` fits on generated pairs. Distance
# and strain get no weight: between different builds, correct matches have as much of them.
VERDICT_WEIGHTS = {
    "bias": -5.78,
    "distance": 0.0,
    "strain": 0.0,
    "similarity": 8.9,
    "low similarity": 2.22,
    "regret": -382.59,
    "flexibility": -0.84,
}
# Among the registrations of one pair they do decide.
RANKING_WEIGHTS = dict.fromkeys(VERDICT_WEIGHTS, 0.0) | {
    "distance": -266.0,
    "strain": -16.7,
    "similarity": 8.3,
}


def measure_registration(
    deformation: Deformation,
    moving: ArapGraph,
    fixed: OrientedPoints,
    similarity: Tensor,
    area_ratio: float,
    flexibility: Tensor,
) -> tuple[Tensor, Tensor]:
    """(b, terms) the statistics that `VERDICT_WEIGHTS` names, and the (b, m) point map.

    `similarity` (b, moving, fixed) is that of the samples' features.
    """
    strain, from_moving, from_fixed, point_map = deformation.compute_residuals(moving, fixed)
    distance = compute_mean(from_fixed.clip(max=0.1), fixed.areas)
    if area_ratio == 1:
        distance = (distance + compute_mean(from_moving.clip(max=0.1), moving.rest.areas)) / 2
    strain = strain.clip(max=1)
    matched = similarity.gather(1, point_map[:, None]).mT
    # At a twisted waist, the registration cannot follow what the features on both sides prefer.
    regret = similarity.amax(dim=1)[..., None] - matched
    ones = torch.ones_like(distance)
    terms = [
        ones,
        distance,
        compute_mean(gather_rows(strain, point_map), fixed.areas),
        compute_mean(matched, fixed.areas),
        compute_quantile(matched, fixed.areas, 0.1),
        compute_mean((regret - 0.1).clip(0, 0.3), fixed.areas),
        flexibility * ones,
    ]
    return torch.cat(terms, dim=-1)[:, 0], point_map


def compute_log_odds(statistics: Tensor, weights: dict[str, float] = VERDICT_WEIGHTS) -> Tensor:
    """(b,) that each registration is correct."""
    return statistics @ upload(list(weights.values()), statistics.device)


def compute_vertex_confidence(
    deformation: Deformation, moving: ArapGraph, fixed: ArapGraph
) -> tuple[Tensor, Tensor]:
    """(b, n, 1) for each shape: low where the distance or the strain is large."""

    def combine(graph: ArapGraph, distances: Tensor, strain: Tensor) -> Tensor:
        return graph.smooth((-((distances / 0.032) ** 4) - (strain / 0.6) ** 2).clip(min=-30).exp())

    strain, from_moving, from_fixed, nearest = deformation.compute_residuals(moving, fixed.rest)
    return combine(moving, from_moving, strain), combine(
        fixed, from_fixed, gather_rows(strain, nearest)
    )


def compute_proxy_maps(
    deformation: Deformation, moving: ArapGraph, fixed: ArapGraph, reflected: bool
) -> list[tuple[ProxyMap, ProxyMap]]:
    """Download each registration's maps from the moving proxy and to it, with their confidence.

    With `reflected`, `fixed` is a mirror image, and the maps refer to its original.
    """
    identity, confidences = (
        Deformation.from_rest(fixed.rest),
        compute_vertex_confidence(deformation, moving, fixed),
    )
    maps = [
        compose_deformations(deformation, identity, moving, fixed),
        compose_deformations(identity, deformation, fixed, moving),
    ]
    rows = torch.cat([torch.cat(maps, dim=1), torch.cat(confidences, dim=1)], dim=-1).cpu().numpy()
    if not np.isfinite(rows).all():
        raise FloatingPointError("The registration has non-finite values.")
    signs = REFLECT_X if reflected else np.ones(3)
    results = []
    for item in rows.astype(float):
        forward, backward = map(ProxyMap.from_rows, np.split(item, [deformation.points.shape[1]]))
        forward = ProxyMap(
            forward.images * signs, signs[:, None] * forward.jacobians, forward.confidence
        )
        results.append((forward, backward._replace(jacobians=backward.jacobians * signs)))
    return results
