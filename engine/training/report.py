"""The output of a run: losses for TensorBoard, the validation error and preview images."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensorboardX import SummaryWriter
from torch import Tensor
from tqdm import tqdm

from ..core.shape import Shape
from ..network.functional_map import compute_similarity
from ..network.model import Model
from ..render import mesh_image
from .batch import Batch


class Report:
    def __init__(self, output_directory: Path, first_step: int, validation: Batch) -> None:
        self.output_directory, self.validation = output_directory, validation
        self.writer = SummaryWriter(str(output_directory / "log"), purge_step=first_step)
        self._losses: dict[str, dict[int, Tensor]] = defaultdict(dict)

    def record_losses(self, step: int, losses: dict[str, Tensor]) -> None:
        """They stay on the device until the next summary, so that a step does not synchronize."""
        for name, loss in losses.items():
            self._losses[name][step] = loss

    def write_summary(self, step_count: int, model: Model) -> None:
        means = {}
        for name, by_step in self._losses.items():
            values = torch.stack(list(by_step.values())).tolist()
            means[name] = np.mean(values)
            for step, value in zip(by_step, values, strict=True):
                self.writer.add_scalar(f"loss/{name}", value, step)
        self._losses.clear()
        nearest = match_by_features(model, self.validation)
        source, target = self.validation.shapes.points[:2].cpu().numpy()
        preview = _render_preview(source, target, nearest[0].cpu().numpy())
        mesh_image.save_image(preview, self.output_directory / "previews" / f"{step_count:06}.png")
        if self.validation.labels is not None:
            means["held-out error"] = compute_label_error(self.validation.labels, nearest)
            self.writer.add_scalar("held-out error", means["held-out error"], step_count)
        self.writer.flush()
        tqdm.write(f"step {step_count}: " + ", ".join(f"{k} {v:.4g}" for k, v in means.items()))


@torch.no_grad()
def match_by_features(model: Model, batch: Batch) -> Tensor:
    """Eq. 4: (p, s) the most similar source sample for each target sample."""
    features = model.extract_features(batch.shapes.to(model.device))
    return compute_similarity(features[1::2], features[::2]).argmax(dim=-1)


def compute_label_error(labels: Tensor, nearest: Tensor) -> float:
    """The mean distance x100 on the rest shape."""
    matched = labels[:, 0].take_along_dim(nearest[..., None], dim=1)
    return 100 * float((matched - labels[:, 1])[..., :3].norm(dim=-1).mean())


def _render_preview(source: np.ndarray, target: np.ndarray, nearest: np.ndarray) -> Image.Image:
    colors = mesh_image.compute_position_colors(source)
    view = mesh_image.compute_view(source, y_up=True)
    panels = [("source", Shape(source), colors), ("target", Shape(target), colors[nearest])]
    views = [view, mesh_image.align_view(view, source[nearest], target)]
    return mesh_image.render_panels(panels, views, 320)
