"""Attention between a shape's anchors, biased by their extrinsic and intrinsic relations.

Diffusion cannot cross a hole, and leaks through a fused limb. Attention has neither fault.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..proxy.remesh import count_anchors
from .inputs import Inputs

HEAD_COUNT = 4
VECTOR_COUNT = 8
RELATION_COUNT = 8


class AnchorState(NamedTuple):
    tokens: Tensor  # (b, a, width)
    points: Tensor  # (b, a, 3)
    normals: Tensor  # (b, a, 3)
    relations: Tensor  # (b, hidden, a * a)
    pool: Tensor  # (b, a, s), from samples to anchors
    unpool: Tensor  # (b, s, a), and back


class AnchorAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attend = nn.Linear(width, 3 * width)
        self.bias = nn.Parameter(torch.randn(HEAD_COUNT, 2 * RELATION_COUNT) / 2)
        self.vector_mix = nn.Parameter(torch.randn(2 * HEAD_COUNT, 2 * VECTOR_COUNT) / 3)
        self.merge = nn.Linear(width + 4 * VECTOR_COUNT, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, state: AnchorState) -> Tensor:
        """(b, a, width) to the same."""
        parts = self.attend(self.norm(tokens)).unflatten(-1, (3, HEAD_COUNT, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)
        bias = self.bias.expand(len(tokens), -1, -1) @ state.relations
        bias = bias.unflatten(-1, (tokens.shape[1], -1))
        weights = (queries @ keys.mT * queries.shape[-1] ** -0.5 + bias).softmax(dim=-1)
        geometry = torch.cat([state.points, state.normals], dim=-1)[:, None]
        geometry = geometry.expand(-1, HEAD_COUNT, -1, -1).to(values.dtype)
        attended = weights @ torch.cat([values, geometry], dim=-1)
        output, points, normals = attended.split([values.shape[-1], 3, 3], dim=-1)

        # Rotation invariants of the mean position and normal that each head attends to.
        vectors = torch.cat([5 * (points - state.points[:, None]), normals], dim=1)
        mixed = (vectors.permute(0, 3, 2, 1) @ self.vector_mix).float()
        (a, b), normal = mixed.chunk(2, dim=-1), state.normals.mT[..., None]
        triple = (torch.linalg.cross(a, b, dim=1) * normal).sum(dim=1)
        invariants = torch.cat([(mixed * normal).sum(dim=1), (a * b).sum(dim=1), triple], dim=-1)
        outputs = [output.transpose(1, 2).flatten(2), invariants.tanh().to(output.dtype)]
        tokens = tokens + self.merge(torch.cat(outputs, dim=-1))
        return tokens + self.mlp(tokens)


class AnchorContext(nn.Module):
    def __init__(self, width: int, stages: int, layers: int) -> None:
        super().__init__()
        self.relate = nn.Parameter(torch.randn(2 * RELATION_COUNT, RELATION_COUNT + 1) / 2)
        self.layers = nn.ModuleList(AnchorAttention(width) for _ in range(stages * layers))
        self.back = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width)) for _ in range(stages)
        )

    def create_state(self, shape: Inputs) -> AnchorState:
        """The state that all stages share, for a batch of shapes with s samples and a anchors."""
        a = count_anchors(shape.points.shape[1])

        def compare_heat(time: float, rows: int | None) -> Tensor:
            decay = torch.exp(-(time * shape.eigenvalues[:, None]).clamp(max=20))
            embedded = normalize(shape.basis[:, :rows] * decay, dim=-1)
            return embedded @ embedded[:, :a].mT

        points, normals = shape.points[:, :a], shape.normals[:, :a]
        offsets = [points[:, None, :, c] - shape.points[:, :, None, c] for c in range(3)]
        squared = offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2
        cosines, heat = shape.normals @ normals.mT, compare_heat(0.002, None)
        logits = 4 * heat + cosines - (squared / 0.06**2).clamp(max=40)

        distance = squared[:, :a].sqrt() + 0.01
        elevation = sum(offsets[c][:, :a] * normals[..., c, None] for c in range(3)) / distance
        relations = [
            distance.log() + 1.2,
            3 * torch.exp(-distance / 0.12),
            cosines[:, :a],
            elevation,
            elevation.mT,
            2 * heat[:, :a],
            2 * compare_heat(0.012, a),
            2 * compare_heat(0.06, a),
            torch.ones_like(distance),
        ]
        stacked = torch.stack([relation.to(heat.dtype) for relation in relations], dim=1)
        hidden = (self.relate.expand(len(points), -1, -1) @ stacked.flatten(2)).relu()
        pool = logits.mT.softmax(dim=-1).to(heat.dtype)
        unpool = logits.softmax(dim=-1).to(heat.dtype)
        return AnchorState(points.new_zeros(1), points, normals, hidden, pool, unpool)

    def forward(self, x: Tensor, stage: int, state: AnchorState) -> tuple[Tensor, AnchorState]:
        """Adds to `x` (b, s, width) the result of one stage of attention between its anchors."""
        tokens = state.tokens + state.pool @ x
        count = len(self.layers) // len(self.back)
        for index in range(stage * count, (stage + 1) * count):
            tokens = self.layers[index](tokens, state)
        return x + state.unpool @ self.back[stage](tokens), state._replace(tokens=tokens)
