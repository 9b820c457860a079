"""A hyper-network that predicts gates on the functional map instead of whole weight matrices.

Eigenvectors have arbitrary signs. Additive weights must learn all 2^k combinations of them,
whereas gates that read magnitudes, and a clipping nonlinearity, are equivariant by construction.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from .hyper import PATCH_SIZE, WIDTH, Backbone, build_encoder

RIDGES = (0.1, 1.0)
MAP_COUNT = 1 + len(RIDGES)


class GatedHyperNetwork(nn.Module):
    """Eq. 7 for a neural map with two hidden layers."""

    def __init__(self, size: int, backbone: Backbone) -> None:
        super().__init__()
        self.side = size // PATCH_SIZE
        self.embed = nn.Linear(MAP_COUNT * PATCH_SIZE**2, WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(self.side**2, WIDTH))
        self.encoder = build_encoder(backbone, self.side)
        self.norm = nn.LayerNorm(WIDTH)
        # Zero gates start the neural map as the linear map.
        self.head = nn.Linear(WIDTH, (MAP_COUNT + 1) * PATCH_SIZE**2, bias=False)
        self.base = nn.Parameter(torch.zeros(MAP_COUNT + 1, size, size))
        nn.init.zeros_(self.head.weight)

    def forward(self, linear: Tensor) -> Tensor:
        """(b, k, k) to (b, 3, k, k)."""
        identity = torch.eye(linear.shape[-1], device=linear.device)
        with torch.autocast(linear.device.type, enabled=False):
            # C with its singular values reshaped: toward its pseudo-inverse, and damped.
            gram = linear.mT @ linear
            reshaped = [linear @ torch.linalg.inv_ex(gram + r * identity).inverse for r in RIDGES]
            maps = torch.stack([linear, *reshaped], dim=1)
        patches = pixel_unshuffle(4 * maps.abs(), PATCH_SIZE).flatten(2).mT
        tokens = self.norm(self.encoder(self.embed(patches) + self.positions))
        image = pixel_shuffle(self.head(tokens).mT.unflatten(2, (self.side, -1)), PATCH_SIZE)
        gates, log_limits = (self.base + 0.3 * image.float()).split([MAP_COUNT, 1], dim=1)

        # With the constant eigenvector as the bias input, the three layers compute
        # clip(x, -t, t) = t - relu(2 t - relu(x + t)) for the gated x and a limit t per unit.
        limits = 2 * log_limits[:, 0].mean(dim=-1, keepdim=True).exp() * identity[0]
        constant = torch.diag(identity[0])
        is_unit = (1 - identity[0])[:, None]
        first = is_unit * ((gates * maps).sum(dim=1) + limits) + constant
        middle = is_unit * (2 * limits - identity) + constant
        last = is_unit * (limits - identity) + 3 * gates[:, 0] * constant
        return torch.stack([first, middle, last], dim=1)
