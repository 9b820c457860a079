"""A model: the feature network and the hyper-network, in one file that describes itself."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..core.atomic_write import write_atomically
from ..core.device import use_mixed_precision
from ..core.errors import InputError
from ..core.settings import update_settings
from ..proxy.spectra import EIGENPAIR_COUNT
from .diffusion_net import DiffusionNet
from .gated_hyper import GatedHyperNetwork
from .hyper import Backbone, HyperNetwork
from .inputs import InputRequirements, Inputs

FORMAT = "nfm-model"
FORMAT_VERSION = 2
DEFAULT_MODEL_PATH = Path(__file__).parents[1] / "models" / "default.safetensors"


@dataclass(frozen=True)
class Architecture:
    inputs: tuple[str, ...] = ("descriptors",)
    image_backbone: str = "facebook/dinov3-vits16-pretrain-lvd1689m"
    width: int = 128
    blocks: int = 4
    context_layers: int = 1
    features: int = 256
    temperature: float = 0.05
    map_size: int = 128
    residual: bool = True
    backbone: Backbone = "vit"
    hidden_layers: int = 2
    gated: bool = False

    @property
    def fits_residual(self) -> bool:
        """Whether the neural map has a layer that is fitted to each pair. The paper's has none."""
        return self.residual and self.gated

    @property
    def input_requirements(self) -> InputRequirements:
        backbone = self.image_backbone if "dino" in self.inputs else None
        return InputRequirements(max(self.map_size, EIGENPAIR_COUNT), backbone)


class Model(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        a = self.architecture = architecture
        self.extractor = DiffusionNet(a.inputs, a.width, a.features, a.blocks, a.context_layers)
        self.hyper: HyperNetwork | GatedHyperNetwork | None = None
        if a.residual and a.gated:
            self.hyper = GatedHyperNetwork(a.map_size, a.backbone)
        elif a.residual:
            self.hyper = HyperNetwork(a.map_size, a.hidden_layers, a.backbone)
        # Labels say nothing about the features' length, which weighs them against Eq. 1's mask.
        self.log_gain = nn.Parameter(torch.zeros(()))

    @property
    def device(self) -> torch.device:
        return self.log_gain.device

    def extract_features(self, shapes: Inputs) -> Tensor:
        """(b, n, c) for a batch of shapes."""
        with use_mixed_precision(self.device):
            return self.extractor(shapes)

    def predict_map_weights(self, linear: Tensor) -> Tensor | None:
        with use_mixed_precision(self.device):
            return self.hyper(linear) if self.hyper else None


def save_model(model: Model, path: Path, training: dict[str, Any]) -> None:
    """`training` is free-form metadata about the training run."""
    metadata = {
        "format": FORMAT,
        "version": str(FORMAT_VERSION),
        "architecture": json.dumps(asdict(model.architecture)),
        "training": json.dumps(training),
    }
    with write_atomically(path) as temporary:
        save_file({k: v.cpu().half() for k, v in model.state_dict().items()}, temporary, metadata)


def load_model(path: Path = DEFAULT_MODEL_PATH) -> Model:
    remedy = "Choose a file that `python -m engine.train` wrote."
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f'"{path}" is not an NFM Shape Match model. {remedy}')
            if int(metadata["version"]) > FORMAT_VERSION:
                raise InputError(f'"{path}" is from a newer NFM Shape Match. Update to use it.')
            weights = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
        settings = json.loads(metadata["architecture"])
        with torch.random.fork_rng(devices=[]):
            model = Model(update_settings(Architecture(), settings, f'"{path}"'))
        model.load_state_dict(weights, assign=True)
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f'The model "{path}" is missing or damaged. {remedy}') from error
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f'The model "{path}" has weights that are not numbers. Train it again.')
    return model
