"""The two maps of the paper: the functional map C (Eq. 1) and the soft point map Π (Eq. 2)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.device import get_solver_device, use_mixed_precision

REGULARIZATION = 100.0
SINKHORN_ITERATIONS = 10


def compute_resolvent_mask(from_values: Tensor, to_values: Tensor) -> Tensor:
    """(k_to, k_from) the penalty on each entry of C: small between similar frequencies."""
    largest = torch.maximum(from_values.amax(dim=-1), to_values.amax(dim=-1))[..., None]
    p, q = (from_values / largest).sqrt()[..., None, :], (to_values / largest).sqrt()[..., None]
    return (q - p) ** 2 / ((1 + q**2) * (1 + p**2))


def solve_functional_map(a: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    """Eq. 1: the C (..., k, k) that takes feature coefficients `a` (..., k, c) to `b`.

    Each row of C has a linear system of its own, and all are solved in one call.
    """
    gram, rhs = a @ a.mT, b @ a.mT
    ridge = 1e-6 * gram.detach().diagonal(dim1=-1, dim2=-2).amax(dim=-1)[..., None, None]
    penalty = REGULARIZATION * mask + ridge
    device = get_solver_device(a.device)
    systems = gram.detach().to(device)[..., None, :, :].repeat_interleave(mask.shape[-2], dim=-3)
    systems.diagonal(dim1=-1, dim2=-2).add_(penalty.to(device))
    factors = torch.linalg.cholesky_ex(systems.mT).L

    def solve(rows: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factors, rows.to(device)[..., None], upper=False)
        return torch.linalg.solve_triangular(factors.mT, half, upper=True)[..., 0].to(rows.device)

    # One step of iterative refinement has the solution's exact gradient, and avoids
    # differentiating through the factorizations.
    estimate = solve(rhs.detach())
    return estimate + solve(rhs - estimate @ gram - estimate * penalty)


def compute_cosines(rows: Tensor, columns: Tensor) -> Tensor:
    return normalize(rows, dim=-1) @ normalize(columns, dim=-1).mT


def compute_similarity(features: Tensor, other_features: Tensor) -> Tensor:
    """(..., n, m) cosines between the samples of two shapes."""
    with use_mixed_precision(features.device):
        return compute_cosines(features, other_features).float()


def apply_soft_map(logits: Tensor, values: Tensor) -> Tensor:
    """Eq. 2: Π @ values, where Π is the softmax of `logits` (..., n, m) along each row."""
    with use_mixed_precision(logits.device):
        return (logits.softmax(dim=-1) @ values).float()


def normalize_sinkhorn(logits: Tensor) -> Tensor:
    """Logits whose Π also gives each column the same total, as a one-to-one map would."""
    logits = logits - logits.detach().amax(dim=-2, keepdim=True)  # or the clamp hides a column
    kernel = (logits - logits.detach().amax(dim=-1, keepdim=True)).clamp(min=-40).exp()
    rows = torch.ones_like(kernel[..., :1])
    for _ in range(SINKHORN_ITERATIONS):
        columns = 1 / (rows.mT @ kernel)
        rows = 1 / (kernel @ columns.mT)
    return logits + columns.log()
