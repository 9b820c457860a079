"""A further layer of the neural map, whose output weights minimize Eq. 8 in closed form.

A hyper-network that reads only C cannot know where limbs are fused. The soft map does, and
rectified eigenvectors can follow its discontinuities more closely than a linear map.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.device import get_solver_device
from .functional_map import compute_cosines
from .inference import SpectralShape

TEMPERATURE = 0.04
PREDICTION_WEIGHT = 10.0  # of the predicted map's cosines, in logits
RIDGE = 0.05


def compute_hidden_units(basis: Tensor) -> Tensor:
    """(..., n, 2 k) units of both signs, since an eigenvector's sign is arbitrary."""
    return torch.cat([basis, -basis], dim=-1).relu()


def fit_residual(m: SpectralShape, n: SpectralShape, aligned: Tensor) -> Tensor:
    """(b, 2 k, k) weights from N's hidden units to a correction of `aligned` (b, s, k)."""
    directions = normalize(m.basis, dim=-1)
    cosines = compute_cosines(n.features, m.features)
    logits = cosines / TEMPERATURE + PREDICTION_WEIGHT * normalize(aligned, dim=-1) @ directions.mT
    # A softmax along both axes keeps the matches that are mutual.
    soft_map = (logits.log_softmax(dim=-1) + logits.log_softmax(dim=-2)).clamp(min=-60).exp()
    masses = soft_map.sum(dim=-1, keepdim=True)
    length = aligned.norm(dim=-1, keepdim=True).mean(dim=-2, keepdim=True)
    residuals = length * (soft_map @ directions) / masses - aligned

    hidden, weights = compute_hidden_units(n.basis), n.areas[..., None] * masses.sqrt()
    weighted = (hidden * weights / weights.sum(dim=-2, keepdim=True)).mT
    gram = weighted @ hidden
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    diagonal += RIDGE * diagonal.mean(dim=-1, keepdim=True)
    device = get_solver_device(gram.device)
    solution = torch.linalg.solve_ex(gram.to(device), (weighted @ residuals).to(device)).result
    return solution.to(gram.device)
