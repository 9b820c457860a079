"""Image features of a shape: DINO features of several renders, back-projected to the samples."""

from functools import lru_cache
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, grid_sample, normalize

from ..core.arrays import Floats
from ..core.device import use_mixed_precision
from ..core.errors import InputError
from ..geometry.raster import render_mesh
from ..geometry.welded_mesh import WeldedMesh
from ..proxy.remesh import Proxy
from .channels import IMAGE_FEATURES

SIZE = 224
AZIMUTH_COUNT = 4
DEPTH_TOLERANCE = 0.02  # of sqrt(area)
IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

_load_lock = Lock()


@torch.no_grad()
def compute_image_features(
    surface: WeldedMesh, proxy: Proxy, backbone: str, device: torch.device
) -> Tensor:
    """(s, IMAGE_FEATURES) each sample's mean over the views that see it."""
    with _load_lock:
        network = _load_backbone(backbone, device)
    samples, sample_normals = proxy.oriented_samples
    images, uv, weights = [], [], []
    for view in _compute_views(proxy):
        points, pixel = surface.points @ view.T, samples / proxy.scale @ view.T
        low, high = pixel.min(axis=0), pixel.max(axis=0)
        center, zoom = (low + high) / 2, 0.9 * SIZE / (high - low)[:2].max()
        points, pixel = ((rows - center) * zoom + (SIZE - 1) / 2 for rows in (points, pixel))
        gray = np.repeat(0.15 + 0.65 * np.abs(surface.normals @ view[2])[:, None], 3, axis=1)
        image, depth = render_mesh(points, surface.triangles, gray, SIZE)
        column, row = pixel[:, :2].round().astype(np.int64).T
        visible = depth[row, column] < pixel[:, 2] + DEPTH_TOLERANCE * zoom
        images.append((image[::-1] - IMAGENET[0]) / IMAGENET[1])
        uv.append((pixel[:, :2] / (SIZE - 1) * 2 - 1) * [1, -1])
        weights.append(visible * (sample_normals @ view[2]).clip(0) + 1e-3)

    pixels, grid, view_weights = (
        torch.tensor(np.array(rows), dtype=torch.float32, device=device)
        for rows in (images, uv, weights)
    )
    with use_mixed_precision(device):
        tokens = network(pixels.permute(0, 3, 1, 2)).last_hidden_state.float()
    side = SIZE // network.config.patch_size  # type: ignore[union-attr, operator]
    patches = tokens[:, -(side**2) :].mT.unflatten(2, (side, side))
    sampled = grid_sample(patches, grid[:, None], padding_mode="border", align_corners=False)
    mean = (sampled[:, :, 0] * view_weights[:, None]).sum(dim=0).T
    return normalize(adaptive_avg_pool1d(mean, IMAGE_FEATURES))


def _compute_views(proxy: Proxy) -> list[Floats]:
    """View rotations about the major axis, with either end up, for rotation invariance."""
    offsets: Floats = proxy.points - proxy.areas @ proxy.points
    minor, medium, major = np.linalg.eigh(offsets.T @ (proxy.areas[:, None] * offsets))[1].T
    angles = np.arange(AZIMUTH_COUNT) * 2 * np.pi / AZIMUTH_COUNT
    fronts = np.outer(np.cos(angles), minor) + np.outer(np.sin(angles), medium)
    return [np.array([np.cross(y, z), y, z]) for y in (major, -major) for z in fronts]


@lru_cache(1)
def _load_backbone(backbone: str, device: torch.device) -> nn.Module:
    try:
        from transformers import AutoModel
    except ImportError:
        raise InputError(
            'This model reads DINO features, which need the engine\'s "dino" extra. Install it '
            "(pip install transformers) and, in Blender, choose that Python as Own Python in the "
            "add-on's preferences. Or choose another model."
        ) from None
    try:
        network = AutoModel.from_pretrained(backbone, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f'The image backbone "{backbone}" cannot be loaded. Its first use needs online access '
            "(in Blender, Allow Online Access), and for DINOv3 a Hugging Face login that has "
            "accepted its licence."
        ) from error
    return network.to(device).eval()
