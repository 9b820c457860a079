"""How the two shapes of a pair relate as wholes: in extent, and in proportions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...geometry.device_ops import compute_quantile
from ...proxy.remesh import Proxy
from ..preprocess import PreprocessedShape

# From a shape's fraction of boundary vertices to the area ratio below which it is partial.
# A closed shape with less area more likely has fused limbs or other proportions.
PARTIAL_AREA_RATIOS = (0.0, 0.004, 0.05, 0.08), (0.55, 0.87, 0.87, 0.94)
MAX_PARTIAL_COVERAGE = 0.8
PERFORATED_BOUNDARY_FRACTION = 0.1
DIFFERENT_BUILD_FLEXIBILITY = 0.9
MAX_ISOSPECTRAL_DEVIATION = 0.02
CYCLE_TOLERANCE = 0.08
# The mean deviation of local log scales between two poses of one shape, and between two builds.
SCALE_SPREAD_RANGE = (0.09, 0.18)


class PairRelation(NamedTuple):
    is_swapped: bool
    """Whether the target is the moving shape: the more complete or the less fused one."""
    area_ratio: float
    """The fraction of the moving shape that the fixed one has."""
    flexibility: float
    """From 0 for two poses of one shape to 1 for different proportions."""
    is_isospectral: bool = False
    """Whether the Laplacians' eigenvalues agree, which outweighs what the features suggest."""

    @property
    def is_partial(self) -> bool:
        return self.area_ratio < 1


def is_partial(proxy: Proxy, area_ratio: float) -> bool:
    return bool(area_ratio < np.interp(proxy.boundary.mean(), *PARTIAL_AREA_RATIOS))


def estimate_relation(
    source: PreprocessedShape, target: PreprocessedShape, similarity: Tensor
) -> PairRelation:
    """`similarity` (source, target) is that of the samples' features."""
    log_scale, spread, *coverages, stiffness, deviation = measure_pair(
        source, target, similarity
    ).tolist()
    if deviation < MAX_ISOSPECTRAL_DEVIATION:
        return PairRelation(stiffness > 0, 1.0, 0.0, True)
    flexibility = float(np.interp(spread, SCALE_SPREAD_RANGE, (0, 1)))
    for part, sign, coverage in zip((target, source), (1, -1), coverages, strict=True):
        ratio = float(np.exp(2 * sign * log_scale))
        # A large head also makes the rest look small, but then every part has a counterpart.
        is_perforated = part.proxy.boundary.mean() > PERFORATED_BOUNDARY_FRACTION
        has_gaps = coverage < MAX_PARTIAL_COVERAGE or is_perforated or flexibility < 1
        if has_gaps and is_partial(part.proxy, ratio):
            # The local scales of a perforated part are too noisy to show other proportions.
            return PairRelation(part is source, max(ratio, 0.04), flexibility * (not is_perforated))
    # The first eigenvalues are higher on a more compact shape. Between two poses that is the one
    # with fused limbs, which no deformation can separate. Between two builds it is the one with a
    # helmet or a cape, and those collapse onto a plain body more easily than they grow out of it.
    return PairRelation(
        (stiffness > 0) != (flexibility > DIFFERENT_BUILD_FLEXIBILITY), 1.0, flexibility
    )


def measure_pair(
    source: PreprocessedShape, target: PreprocessedShape, similarity: Tensor
) -> Tensor:
    """The log of source over target lengths, its spread, both coverages, and two spectral gaps."""
    to_target, to_source = (
        similarity.max(dim=1).indices,
        similarity.T.contiguous().max(dim=1).indices,
    )
    m, n = source.inputs, target.inputs
    is_covered = (m.points[to_source[to_target]] - m.points).norm(dim=-1) < CYCLE_TOLERANCE
    is_consistent = (n.points[to_target[to_source]] - n.points).norm(dim=-1) < CYCLE_TOLERANCE
    anchor_count, images = target.proxy.sizes.anchor_count, m.points[to_source]
    on_source, on_target = (torch.cdist(x[:anchor_count], x).clip(1e-4) for x in (images, n.points))
    products = on_source * on_target
    weights = ((products > 0.05**2) & (products < 0.16**2) & is_consistent).float()[..., None]
    local = compute_quantile((on_source / on_target).log()[..., None], weights).view(1, -1, 1)
    supports = ((weights.sum(dim=(1, 2)) > 8) & is_consistent[:anchor_count]).float().view(1, -1, 1)
    median = compute_quantile(local, supports) * (supports.sum() > 3)
    spread = ((local - median).abs().clip(max=0.5) * supports).sum() / (supports.sum() + 1e-6)
    stiffness = m.eigenvalues[:12].sum() - n.eigenvalues[:12].sum()
    deviation = (m.eigenvalues[1:13] / n.eigenvalues[1:13]).log().abs().mean()
    return torch.stack(
        [
            median.sum(),
            spread,
            m.areas @ is_covered.float(),
            n.areas @ is_consistent.float(),
            stiffness,
            deviation,
        ]
    )
