"""The paper's unsupervised losses (Eq. 3 and 8 to 12), for full and for partial shapes."""

import torch
from torch import Tensor

from .functional_map import apply_soft_map, compute_similarity
from .inference import SpectralShape, align_basis
from .model import Model

# The paper's 1e-4 weighs a sum over about 5,000 vertices; ours is a mean over the area.
ALIGNMENT_WEIGHT = 1e-4 * 5000


def compute_alignment_loss(pullback: Tensor, aligned: Tensor, areas: Tensor) -> Tensor:
    """Eq. 8, from Π_NM Φ_M and h(Φ_N)."""
    return ((pullback - aligned).square().sum(dim=-1) * areas).sum()


def compute_unsupervised_losses(
    model: Model, m: SpectralShape, n: SpectralShape, maps: Tensor, partial: bool = False
) -> dict[str, Tensor]:
    """The weighted terms of Eq. 12 for `solve_maps`, summed over a batch. Only N may be partial."""
    c_mn, c_nm = maps
    size = maps.shape[-1]
    logits = compute_similarity(n.features, m.features) / model.architecture.temperature
    directions = [(m, n, logits)]
    identity = torch.eye(size, device=maps.device)
    if partial:
        rank = (n.eigenvalues < m.eigenvalues[..., -1:]).sum(dim=-1)[..., None, None]
        identity = identity * (torch.arange(size, device=maps.device) <= rank)
        round_trips, grams = c_mn @ c_nm, c_mn @ c_mn.mT
    else:
        directions.append((n, m, logits.mT))
        round_trips, grams = maps @ maps.flip(0), maps.mT @ maps
    maps = maps[: len(directions)].flatten(0, -3)
    pullback = torch.stack([apply_soft_map(x, a.basis) for a, _, x in directions]).flatten(0, -3)
    bases = torch.stack([b.basis for _, b, _ in directions]).flatten(0, -3)
    analyses = torch.stack([b.analysis for _, b, _ in directions]).flatten(0, -3)
    areas = torch.stack([b.areas for _, b, _ in directions]).flatten(0, -2)
    alignment = compute_alignment_loss(pullback, align_basis(model, bases, maps), areas)
    return {
        "bijectivity": (round_trips - identity).square().sum(),
        "orthogonality": (grams - identity).square().sum(),
        "coupling": (maps - analyses @ pullback).square().sum(),
        "alignment": ALIGNMENT_WEIGHT * alignment,
    }
