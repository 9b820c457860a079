"""The hyper-network (Eq. 7) and the neural functional map whose weights it predicts (Eq. 6)."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

PATCH_SIZE = 16
WIDTH = 128
LAYER_COUNT = 8
HEAD_COUNT = 8
HIDDEN_BIAS = 2.5
OUTPUT_SCALE = 0.006  # unscaled, the ViT's noise exceeds the error that it corrects

Backbone = Literal["vit", "mlp", "cnn"]


def apply_neural_map(basis: Tensor, linear: Tensor, weights: Tensor | None) -> Tensor:
    """Eq. 6 on the rows of `basis` (b, n, k), with `linear` (b, k, k) and weights (b, l, k, k)."""
    aligned = basis @ linear.mT
    if weights is None:
        return aligned
    *hidden_layers, last = weights.unbind(dim=1)
    for layer in hidden_layers:
        basis = (basis @ layer.mT).relu()
    return aligned + basis @ last.mT


class HyperNetwork(nn.Module):
    """Reads a functional map as an image, and outputs a channel for each layer of the NFM."""

    def __init__(self, size: int, hidden_layers: int, backbone: Backbone) -> None:
        super().__init__()
        self.side = size // PATCH_SIZE
        self.embed = nn.Linear(PATCH_SIZE**2, WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(self.side**2, WIDTH))
        self.encoder = build_encoder(backbone, self.side)
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, (hidden_layers + 1) * PATCH_SIZE**2)
        self.base = nn.Parameter(torch.eye(size).repeat(hidden_layers + 1, 1, 1))
        with torch.no_grad():
            # The last layer starts at zero, so the NFM starts as the linear map and still learns.
            self.base[[0, -1]] = 0
            self.head.weight[-(PATCH_SIZE**2) :] = self.head.bias[-(PATCH_SIZE**2) :] = 0

    def forward(self, linear: Tensor) -> Tensor:
        """(b, k, k) to (b, layers, k, k)."""
        patches = pixel_unshuffle(4 * linear[:, None], PATCH_SIZE).flatten(2).mT
        tokens = self.norm(self.encoder(self.embed(patches) + self.positions))
        image = pixel_shuffle(self.head(tokens).mT.unflatten(2, (self.side, -1)), PATCH_SIZE)
        first, *middle, last = (self.base + OUTPUT_SCALE * image.float()).unbind(dim=1)
        # The first layer corrects C, so the hidden units work in the aligned basis. The constant
        # eigenvector serves as a bias that starts them in ReLU's linear range; the last layer
        # takes that bias out again.
        identity = torch.eye(linear.shape[-1], device=linear.device)
        bias = HIDDEN_BIAS * torch.outer(1 - identity[0], identity[0])
        with torch.autocast(linear.device.type, enabled=False):
            first, last = first + linear + bias @ linear, last - last @ bias
        return torch.stack([first, *middle, last], dim=1)


class _PatchGridSequential(nn.Sequential):
    def forward(self, tokens: Tensor) -> Tensor:
        side = round(tokens.shape[1] ** 0.5)
        return super().forward(tokens.mT.unflatten(2, (side, side))).flatten(2).mT


def build_encoder(backbone: Backbone, side: int) -> nn.Module:
    if backbone == "mlp":
        flat = side**2 * WIDTH
        layers = nn.Linear(flat, WIDTH), nn.GELU(), nn.Linear(WIDTH, flat)
        return nn.Sequential(nn.Flatten(), *layers, nn.Unflatten(1, (side**2, WIDTH)))
    if backbone == "cnn":
        pairs = ((nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.GELU()) for _ in range(4))
        return _PatchGridSequential(*(layer for pair in pairs for layer in pair))
    layer = partial(nn.TransformerEncoderLayer, WIDTH, HEAD_COUNT, WIDTH, 0.0, "gelu")
    return nn.Sequential(*(layer(batch_first=True, norm_first=True) for _ in range(LAYER_COUNT)))
