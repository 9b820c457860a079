"""Muon with one Newton-Schulz iteration for all matrices of a shape."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.device import use_mixed_precision


class BatchedMuon(torch.optim.Muon):
    """torch's own loops over the matrices, in bfloat16 even where the CPU must emulate that."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if "momentum_buffer" not in self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
                by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                gradients = [weight.grad for weight in weights]
                buffers = [self.state[weight]["momentum_buffer"] for weight in weights]
                torch._foreach_lerp_(buffers, gradients, 1 - group["momentum"])
                updates = torch.stack(gradients).lerp(torch.stack(buffers), group["momentum"])
                updates = _orthogonalize(updates, group["ns_coefficients"], group["ns_steps"])
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                # This factor gives the update the root mean square of AdamW's.
                torch._foreach_add_(
                    weights, list(updates), alpha=-0.2 * max(shape) ** 0.5 * group["lr"]
                )


def _orthogonalize(matrices: Tensor, coefficients: tuple[float, ...], step_count: int) -> Tensor:
    a, b, c = coefficients
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    x = normalize(matrices.mT if is_tall else matrices, dim=(-2, -1))
    with use_mixed_precision(x.device):
        for _ in range(step_count):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if is_tall else x).float().contiguous()
