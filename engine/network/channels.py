"""The kinds of input that a model can be trained on."""

from collections.abc import Callable

import torch
from torch import Tensor

from .inputs import DESCRIPTOR_COUNT, Inputs

ENERGY_COUNT = 128
IMAGE_FEATURES = 384


def compute_wave_kernel_signature(shape: Inputs) -> Tensor:
    """(b, s, ENERGY_COUNT) as in ULRSSM: each shape's energies span its own spectrum."""
    logs = shape.eigenvalues[:, 1:, None].clamp(min=1e-3).log()
    low, high = logs[:, :1], logs[:, -1:]
    width = 7 * (high - low) / ENERGY_COUNT
    fractions = torch.linspace(0, 1, ENERGY_COUNT, device=logs.device)
    energies = (low + 2 * width).lerp(high - 2 * width, fractions)
    filters = (-0.5 * ((energies - logs) / width).square().clamp(max=60)).softmax(dim=1)
    signature = shape.basis[..., 1:].square() @ filters
    return signature * (shape.areas[:, None] @ signature.square()).rsqrt()


INPUT_KINDS: dict[str, tuple[int, Callable[[Inputs], Tensor]]] = {
    "descriptors": (DESCRIPTOR_COUNT, lambda shape: shape.descriptors[..., :DESCRIPTOR_COUNT]),
    "wks": (ENERGY_COUNT, compute_wave_kernel_signature),
    "xyz": (3, lambda shape: shape.points),
    "dino": (IMAGE_FEATURES, lambda shape: shape.descriptors[..., DESCRIPTOR_COUNT:]),
}


def compute_channels(shapes: Inputs, kinds: tuple[str, ...]) -> Tensor:
    """(b, s, channel_count) for a batch of shapes."""
    with torch.autocast(shapes.points.device.type, enabled=False):
        return torch.cat([INPUT_KINDS[kind][1](shapes) for kind in kinds], dim=-1)


def count_channels(kinds: tuple[str, ...]) -> int:
    return sum(INPUT_KINDS[kind][0] for kind in kinds)
