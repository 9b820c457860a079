"""What one training step minimizes."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from ..network.inference import SpectralShape, solve_maps
from ..network.inputs import Inputs, stack_tuples
from ..network.losses import compute_unsupervised_losses
from ..network.model import Model
from .batch import Batch
from .clouds import compute_cloud_losses
from .label_losses import compute_feature_loss, compute_map_losses
from .recipe import Recipe

QUERY_COUNT = 384
MAP_PAIR_COUNT = 24


class Objective(nn.Module):
    """A module, so that DistributedDataParallel can wrap it."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe
        self.compute_features = (
            torch.compile(model.extract_features) if recipe.compile else model.extract_features
        )
        self.compute_feature_loss = (
            torch.compile(compute_feature_loss, dynamic=False)
            if recipe.compile
            else compute_feature_loss
        )

    def forward(self, batch: Batch, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        if batch.labels is None:
            return self._compute_unsupervised_losses(batch, rng)
        device = self.model.device
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
        queries = torch.randperm(batch.labels.shape[2], generator=generator, device=device)
        loss, features = self.compute_feature_loss(
            self.model, batch.shapes, batch.labels, queries[:QUERY_COUNT]
        )
        if step % self.recipe.paper_every:
            return {"labels": loss}
        count = MAP_PAIR_COUNT
        shapes = Inputs(*(tensor[: 2 * count] for tensor in batch.shapes))
        terms = compute_map_losses(
            self.model,
            shapes,
            features[: 2 * count],
            batch.area_ratios[:count],
            batch.labels[:count],
            generator,
        )
        return {"labels": loss} | {
            name: self.recipe.paper_weight * term for name, term in terms.items()
        }

    def _compute_unsupervised_losses(
        self, batch: Batch, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        model, shapes, clouds = self.model, batch.shapes, batch.clouds
        ratios = batch.area_ratios.tolist()
        if clouds:
            cloud_inputs = stack_tuples([cloud.inputs for cloud in clouds])
            shapes = Inputs(*map(torch.cat, zip(shapes, cloud_inputs, strict=True)))
        shapes = shapes.to(model.device)
        if "xyz" in model.architecture.inputs:
            shapes = _augment_coordinates(shapes, rng)
        features, cloud_features = self.compute_features(shapes).split(
            [2 * len(ratios), len(clouds)]
        )
        size = model.architecture.map_size
        shape_ratios = [value for ratio in ratios for value in (1.0, ratio)]
        # The hyper-network must not depend on the signs of the eigenvectors.
        spectral = [
            SpectralShape.from_inputs(Inputs(*shape), rows, size, ratio).randomize_signs(rng)
            for ratio, rows, *shape in zip(shape_ratios, features, *shapes, strict=False)
        ]
        losses: dict[str, Tensor] = {}
        for is_partial in sorted({ratio < 1 for ratio in ratios}):
            starts = [2 * index for index, ratio in enumerate(ratios) if (ratio < 1) == is_partial]
            m, n = (stack_tuples([spectral[start + side] for start in starts]) for side in (0, 1))
            maps = solve_maps(model, m, n)
            terms = compute_unsupervised_losses(model, m, n, maps, is_partial)
            if clouds:
                on_m, on_n = (
                    torch.stack(
                        [clouds[i + side].interpolate(cloud_features[i + side]) for i in starts]
                    )
                    for side in (0, 1)
                )
                terms |= compute_cloud_losses(model, m, n, on_m, on_n, maps[0], is_partial)
            for name, loss in terms.items():
                losses[name] = losses.get(name, 0) + self.recipe.paper_weight * loss / len(ratios)
        return losses


def _augment_coordinates(shapes: Inputs, rng: np.random.Generator) -> Inputs:
    """ULRSSM's augmentation of xyz input: a rotation about y, noise, and a scale on each axis."""
    count, to_tensor = len(shapes.points), shapes.points.new_tensor
    rotation_vectors = rng.uniform(-90, 90, (count, 1)) * [0, 1, 0]
    rotations = to_tensor(Rotation.from_rotvec(rotation_vectors, degrees=True).as_matrix())
    noise = to_tensor(rng.normal(0, 0.01, shapes.points.shape).clip(-0.05, 0.05))
    points = (shapes.points @ rotations + noise) * to_tensor(rng.uniform(0.9, 1.1, (count, 1, 3)))
    return shapes._replace(points=points, normals=shapes.normals @ rotations)
