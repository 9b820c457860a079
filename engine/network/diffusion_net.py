"""DiffusionNet (Sharp et al. 2022), on a precomputed basis so that it is dense products only."""

import torch
from torch import Tensor, nn

from .attention import AnchorContext
from .channels import compute_channels, count_channels
from .inputs import Inputs


class DiffusionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.log_times = nn.Parameter(torch.linspace(-7.5, -1.5, width))
        self.gradient_mix = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(3 * width, 3 * width // 2), nn.GELU(), nn.Linear(3 * width // 2, width)
        )

    def forward(self, x: Tensor, shape: Inputs) -> Tensor:
        """(b, s, width) to the same."""
        normed, times = self.norm(x), self.log_times.exp()
        decay = torch.exp(-(shape.eigenvalues[..., None] * times).clamp(max=30))
        coefficients = (shape.analysis @ normed) * decay
        diffused = shape.basis @ coefficients
        # Dot and cross products of gradients do not depend on the tangent frame. The cross
        # product changes sign under reflection, which lets the network tell left from right.
        mixed = self.gradient_mix(4 * coefficients * times.sqrt())
        gradients = shape.gradients.flatten(1, 2) @ mixed
        (ax, bx), (ay, by) = (axis.chunk(2, dim=-1) for axis in gradients.chunk(2, dim=1))
        products = [(ax * bx + ay * by).tanh(), (ax * by - ay * bx).tanh()]
        return x + self.mlp(torch.cat([normed.to(diffused.dtype), diffused, *products], dim=-1))


class DiffusionNet(nn.Module):
    """With `context_layers`, distant parts also attend to each other between the blocks."""

    input_mean: Tensor
    input_scale: Tensor

    def __init__(
        self, kinds: tuple[str, ...], width: int, outputs: int, blocks: int, context_layers: int
    ) -> None:
        super().__init__()
        self.kinds, inputs = kinds, count_channels(kinds)
        self.register_buffer("input_mean", torch.zeros(inputs))
        self.register_buffer("input_scale", torch.ones(inputs))
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(DiffusionBlock(width) for _ in range(blocks))
        self.context = AnchorContext(width, blocks - 1, context_layers) if context_layers else None
        self.head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, outputs), nn.GELU(), nn.Linear(outputs, outputs)
        )

    def forward(self, shape: Inputs) -> Tensor:
        """(b, s, outputs) features of a batch of shapes."""
        return self.forward_head(self.forward_trunk(shape), shape)

    def forward_trunk(self, shape: Inputs) -> Tensor:
        """All but the last block and the head, which are what adaptation tunes."""
        standardized = (compute_channels(shape, self.kinds) - self.input_mean) / self.input_scale
        x = self.first(standardized.clamp(-6, 6))
        state = self.context.create_state(shape) if self.context else None
        for stage in range(len(self.blocks) - 1):
            x = self.blocks[stage](x, shape)
            if self.context and state:
                x, state = self.context(x, stage, state)
        return x

    def forward_head(self, x: Tensor, shape: Inputs) -> Tensor:
        return self.head(self.blocks[-1](x, shape)).float()
