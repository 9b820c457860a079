"""Supervised losses, for pairs whose samples have positions on a common rest shape."""

import torch
from torch import Tensor

from ..network.functional_map import compute_similarity
from ..network.inference import SpectralShape, align_basis, solve_maps
from ..network.inputs import Inputs
from ..network.losses import compute_alignment_loss
from ..network.model import Model

LABEL_SIGMA = 0.014
MAX_LABEL_DISTANCE = 0.032
NORMAL_WEIGHT = 0.012  # separates the two sides of an ear
DISTANCE_WEIGHT = 6.0
MAP_LOGIT_SCALE = 60.0
ALIGNMENT_WEIGHT = 0.02


def compute_label_distances(first: Tensor, second: Tensor) -> Tensor:
    """(..., q, s) squared distances between (..., q, 6) and (..., s, 6) labels."""
    a, b = (torch.cat([x[..., :3], NORMAL_WEIGHT * x[..., 3:]], dim=-1) for x in (first, second))
    return a.square().sum(dim=-1)[..., None] + b.square().sum(dim=-1)[..., None, :] - 2 * a @ b.mT


def compute_matching_loss(logits: Tensor, squared_distances: Tensor) -> Tensor:
    """Cross-entropy against the blurred ground truth, plus the expected error of a match."""
    expected = (squared_distances / (-2 * LABEL_SIGMA**2)).clamp(min=-60).softmax(dim=-1)
    has_match = squared_distances.amin(dim=-1) < MAX_LABEL_DISTANCE**2
    log_probabilities = logits.log_softmax(dim=-1)
    errors = log_probabilities.clamp(min=-60).exp() * squared_distances.clamp(0, 0.25).sqrt()
    losses = (DISTANCE_WEIGHT * errors - expected * log_probabilities).sum(dim=-1)
    return (losses * has_match).sum() / has_match.sum().clamp(min=1)


def compute_feature_loss(
    model: Model, shapes: Inputs, labels: Tensor, queries: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss of Π in both directions at the samples `queries`, and the (2 p, s, c) features."""
    features = model.extract_features(shapes)
    pairs = features.unflatten(0, (-1, 2))
    logits = (
        compute_similarity(pairs[:, :, queries], pairs.flip(1)) / model.architecture.temperature
    )
    distances = compute_label_distances(labels[:, :, queries], labels.flip(1))
    return compute_matching_loss(logits, distances), features.detach()


def compute_map_losses(
    model: Model,
    shapes: Inputs,
    features: Tensor,
    area_ratios: Tensor,
    labels: Tensor,
    generator: torch.Generator,
) -> dict[str, Tensor]:
    """The expected error x100 of a nearest neighbor after the neural map, and after the linear map.

    Eq. 8 and a cross-entropy both reward a blurred map, whose nearest neighbors are less precise.
    The linear map's loss trains the feature gain, so that both maps get a well-regularized C.
    """
    size = model.architecture.map_size
    ratios = torch.stack([torch.ones_like(area_ratios), area_ratios], dim=1).view(-1, 1, 1)
    noise = torch.randn(len(features), 1, size - 1, generator=generator, device=generator.device)
    signs = torch.cat([shapes.basis[:, :1, :1], noise], dim=-1).sign()
    both = SpectralShape(
        features,
        shapes.basis[..., :size] * signs / ratios.sqrt(),
        shapes.analysis[:, :size] * signs.mT * ratios.sqrt(),
        shapes.eigenvalues[:, :size] / ratios[:, 0],
        shapes.areas,
    )
    source, target = (SpectralShape(*(tensor[start::2] for tensor in both)) for start in (0, 1))
    maps = solve_maps(model, source, target, both_ways=False)[0].nan_to_num()
    distances = compute_label_distances(labels[:, 1], labels[:, 0]).clamp(0, 0.25).sqrt()
    gaps, nearest = distances.min(dim=-1, keepdim=True)
    weights = (gaps < MAX_LABEL_DISTANCE) / (gaps < MAX_LABEL_DISTANCE).sum().clamp(min=1)
    aligned = align_basis(model, target.basis, maps)

    def compute_error(rows: Tensor) -> Tensor:
        logits = MAP_LOGIT_SCALE * compute_similarity(rows, source.basis)
        return 100 * (logits.softmax(dim=-1) * distances * weights).sum()

    # Cosines leave the neural map's scale free. Eq. 8 fixes it, for adaptation and fine-tuning.
    pullback = source.basis.take_along_dim(nearest, dim=1)
    alignment = compute_alignment_loss(pullback, aligned, target.areas) / len(labels)
    return {
        "neural map": compute_error(aligned),
        "linear map": compute_error(target.basis @ maps),
        "alignment": ALIGNMENT_WEIGHT * alignment,
    }
