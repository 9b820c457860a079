"""The training loop. A step depends only on its index, so a resumed run gives the same weights."""

import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from ..core.device import flush_denormals
from ..core.errors import InputError
from ..network.channels import compute_channels
from ..network.model import DEFAULT_MODEL_PATH, Architecture, Model, load_model, save_model
from .batch import Dataset
from .checkpoint import SavedState, describe_run, restore_checkpoint, save_checkpoint
from .muon import BatchedMuon
from .objective import Objective
from .recipe import Recipe
from .report import Report

CHECKPOINT_FILE = "checkpoint.pt"
EMA_STEP_COUNT = 300
HYPER_RATE_FACTOR = 0.25  # at the full learning rate additive weights are only noise


class Trainer:
    """A model, the moving average of its weights, and its optimizers."""

    def __init__(
        self, model: Model, dataset: Dataset, recipe: Recipe, device: torch.device
    ) -> None:
        self.model, self.dataset, self.recipe = model.to(device), dataset, recipe
        if recipe.start == "scratch":
            _standardize_inputs(model, dataset)
        self.average = copy.deepcopy(model)
        self.optimizers = _create_optimizers(model, recipe)
        self._weights, self._averages = list(model.parameters()), list(self.average.parameters())
        self._objective: nn.Module = Objective(model, recipe)
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        if distributed.is_initialized():
            self._objective = nn.parallel.DistributedDataParallel(
                self._objective, find_unused_parameters=True
            )

    def run_step(self, step: int, learning_rate: float) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.recipe.seed, step, self.rank])
        losses = self._objective(self.dataset.sample_batch(self.recipe.pairs, rng), step, rng)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(self._weights, 1.0)
        # Clipping spreads a non-finite gradient to all. A test for it would wait for the device.
        for weight in self._weights:
            if weight.grad is not None:
                weight.grad.nan_to_num_(0, 0, 0)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group.get("pace", 1) * learning_rate  # a stored key
            optimizer.step()
        update_average = get_ema_multi_avg_fn(1 - 1 / min(1 + step / 10, EMA_STEP_COUNT))
        update_average(self._averages, self._weights, 0)
        return {name: loss.detach() for name, loss in losses.items()}


@flush_denormals()
def train_model(trainer: Trainer, output_directory: Path, saved: SavedState | None = None) -> Path:
    """Train, or resume from `saved`. Returns the model's file."""
    recipe, model_path = trainer.recipe, output_directory / "model.safetensors"
    stateful = [trainer.model, trainer.average, *trainer.optimizers]
    checkpoint_path = output_directory / CHECKPOINT_FILE
    settings = describe_run(recipe, trainer.dataset.digest)
    if saved:
        restore_checkpoint(checkpoint_path, saved, stateful, settings)
    first_step, report = saved.step_count if saved else 0, None
    if trainer.rank == 0:
        report = Report(output_directory, first_step, trainer.dataset.get_validation_batch())
        if first_step >= recipe.steps:
            print(f"All {first_step} steps were done before. For more, add --set steps=NUMBER.")
            save_model(trainer.average, model_path, asdict(recipe) | {"steps_done": first_step})

    steps = range(first_step, recipe.steps)
    for step in tqdm(steps, "Training", recipe.steps, initial=first_step, disable=report is None):
        losses = trainer.run_step(step, compute_learning_rate(step, recipe))
        if report is None:
            continue
        report.record_losses(step, losses)
        step_count = step + 1
        if step_count % recipe.checkpoint_every == 0 or step_count == recipe.steps:
            save_model(trainer.average, model_path, asdict(recipe) | {"steps_done": step_count})
            save_checkpoint(checkpoint_path, step_count, stateful, settings)
            report.write_summary(step_count, trainer.average)
    if report:
        report.writer.close()
    return model_path


def create_initial_model(recipe: Recipe, saved: SavedState | None = None) -> Model:
    if saved and recipe.start == "shipped":  # which may have changed since the run began
        return Model(saved.architecture)
    if recipe.start != "scratch":
        if recipe.model != Architecture():
            raise InputError('A [model] section needs start = "scratch". Add that, or remove it.')
        return load_model(DEFAULT_MODEL_PATH if recipe.start == "shipped" else Path(recipe.start))
    torch.manual_seed(recipe.seed)
    return Model(recipe.model)


def compute_learning_rate(step: int, recipe: Recipe) -> float:
    warm_up = (step + 1) / max(recipe.warm_up, 1)
    decay = (recipe.steps - step) / max(recipe.cool_down * recipe.steps, 1)
    return recipe.learning_rate * min(warm_up, 1, decay)


def _standardize_inputs(model: Model, dataset: Dataset) -> None:
    shapes, extractor = dataset.sample_batch(32, np.random.default_rng(0)).shapes, model.extractor
    channels = compute_channels(shapes.to(model.device), extractor.kinds).flatten(0, 1)
    extractor.input_mean, extractor.input_scale = channels.mean(0), channels.std(0) + 1e-3


def _create_optimizers(model: Model, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Muon for the feature network's matrices, and AdamW for all other weights."""
    matrices = [m.weight for m in model.extractor.modules() if isinstance(m, nn.Linear)]
    hyper = list(model.hyper.parameters()) if model.hyper else []
    others = [p for p in model.parameters() if all(p is not q for q in matrices + hyper)]
    hyper_rate = 1.0 if model.architecture.gated else HYPER_RATE_FACTOR
    groups: list[dict[str, Any]] = [
        {"params": others},
        {"params": hyper, "pace": hyper_rate},
    ]
    return [
        BatchedMuon(matrices, weight_decay=recipe.weight_decay, momentum=0.9),
        torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True),
    ]
