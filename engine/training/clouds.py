"""Meshes with point clouds, after SSMSM (Cao and Bernard 2023): a mesh supervises its own cloud."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from ..matching.preprocess import PreprocessedShape
from ..network import functional_map
from ..network.inference import SpectralShape
from ..network.inputs import Inputs
from ..network.losses import compute_alignment_loss
from ..network.model import Model

CONTRASTIVE_WEIGHT = 10.0
SINKHORN_WEIGHT = 1.0
NORMAL_WEIGHT = 0.004
KEY_PREFIX = "cloud."


class CloudView(NamedTuple):
    """A mesh's vertices without its faces. The cloud has its own samples."""

    inputs: Inputs
    neighbors: Tensor  # (s, 3) the cloud's samples around each of the mesh's
    weights: Tensor  # (s, 3)

    @staticmethod
    def from_shapes(mesh: PreprocessedShape, cloud: PreprocessedShape) -> "CloudView":
        (points, normals), (queries, query_normals) = (
            x.proxy.oriented_samples for x in (cloud, mesh)
        )
        points = mesh.host.to_proxy(cloud.host.to_input(points))
        tree = cKDTree(np.c_[points, NORMAL_WEIGHT * normals])
        distances, neighbors = tree.query(np.c_[queries, NORMAL_WEIGHT * query_normals], 3)
        weights = torch.tensor(-2 * np.log(distances + 1e-6)).softmax(dim=1).float()
        return CloudView(cloud.inputs, torch.tensor(neighbors), weights)

    @staticmethod
    def from_dict(tensors: dict[str, Tensor]) -> "CloudView":
        own = {
            name.removeprefix(KEY_PREFIX): tensors[name] for name in tensors if KEY_PREFIX in name
        }
        return CloudView(Inputs.from_dict(own), own["neighbors"], own["weights"])

    def to_dict(self) -> dict[str, Tensor]:
        own = self.inputs._asdict() | {"neighbors": self.neighbors, "weights": self.weights}
        return {KEY_PREFIX + name: tensor for name, tensor in own.items()}

    def interpolate(self, features: Tensor) -> Tensor:
        """The cloud's features (s, c) at the mesh's samples."""
        neighbors, weights = self.neighbors.to(features.device), self.weights.to(features.device)
        return torch.nn.functional.embedding_bag(
            neighbors, features, mode="sum", per_sample_weights=weights
        )


def compute_cloud_losses(
    model: Model,
    m: SpectralShape,
    n: SpectralShape,
    on_m: Tensor,
    on_n: Tensor,
    c_mn: Tensor,
    is_partial: bool,
) -> dict[str, Tensor]:
    """Summed over a batch of pairs, whose clouds' features (b, s, c) are `on_m` and `on_n`."""
    temperature = model.architecture.temperature
    clouds, meshes = torch.cat([on_m, on_n]), torch.cat([m.features, n.features])
    own = (functional_map.compute_similarity(clouds, meshes) / temperature).log_softmax(dim=-1)
    logits = functional_map.compute_similarity(on_n, on_m) / temperature
    # A partial shape cannot cover the full one uniformly.
    logits = logits if is_partial else functional_map.normalize_sinkhorn(logits)
    pullback = functional_map.apply_soft_map(logits, m.basis)
    return {
        "contrastive": -CONTRASTIVE_WEIGHT * own.diagonal(dim1=1, dim2=2).mean(dim=1).sum(),
        "sinkhorn": SINKHORN_WEIGHT
        * compute_alignment_loss(pullback, n.basis @ c_mn.detach(), n.areas),
    }
