"""Test-time adaptation: a few steps of Eq. 12 on one pair, on a private copy of the weights."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from ..network.inference import solve_maps
from ..network.losses import compute_unsupervised_losses
from ..network.model import Model
from .features import ShapeFeatures

LEARNING_RATE = 1e-3


def adapt_model(
    model: Model,
    full: ShapeFeatures,
    part: ShapeFeatures,
    area_ratio: float,
    step_count: int,
    on_step: Callable[[float], None],
) -> tuple[Model, list[Tensor]]:
    """A tuned copy of the frozen `model`, and each step's loss. `part` may be partial."""
    extractor = model.extractor
    shared = [model.hyper, extractor.first, extractor.context, *extractor.blocks[:-1]]
    model = copy.deepcopy(model, {id(module): module for module in shared})
    modules = model.extractor.blocks[-1], model.extractor.head
    parameters = [*(p for module in modules for p in module.parameters()), model.log_gain]
    mean_squares = [torch.zeros_like(parameter.requires_grad_()) for parameter in parameters]
    losses = []
    for step in range(step_count):
        with torch.enable_grad():
            m = full.recompute_head(model).to_spectral_shape(model)
            n = part.recompute_head(model).to_spectral_shape(model, area_ratio)
            terms = compute_unsupervised_losses(
                model, m, n, solve_maps(model, m, n), area_ratio < 1
            )
            loss = torch.stack(list(terms.values())).sum()
            gradients = [g.nan_to_num(0, 0, 0) for g in torch.autograd.grad(loss, parameters)]
        losses.append(loss.detach())
        # RMSProp by hand: the first use of torch.optim imports for longer than a match takes.
        with torch.no_grad():
            for parameter, gradient, square in zip(
                parameters, gradients, mean_squares, strict=True
            ):
                square.lerp_(gradient.square(), 1 / (step + 1))
                parameter.addcdiv_(gradient, square.sqrt() + 1e-12, value=-LEARNING_RATE)
        on_step((step + 1) / step_count)
    return model.requires_grad_(False), losses
