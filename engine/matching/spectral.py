"""The paper's point map extraction, without registration. For evaluation."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.arrays import Ints
from ..core.shape import Shape
from ..geometry import linalg
from ..network.hyper import apply_neural_map
from ..network.inference import solve_maps
from ..network.model import Model
from ..network.residual_fit import compute_hidden_units, fit_residual
from ..proxy.spectra import build_gradient_operator
from .adapt import adapt_model
from .features import get_features
from .hypotheses.relation import is_partial
from .matcher import Matcher, get_shared_matcher
from .preprocess import PreprocessedShape

MAP_NOISE = 0.1


class SpectralMatcher:
    """Nearest neighbors by cosine after the neural map. `ablation` is one of `engine.evaluate`'s.

    As in the paper, a partial target must be at the source's scale.
    """

    def __init__(
        self,
        model: Matcher | str | Path | None = None,
        adapt_steps: int = 0,
        ablation: str | None = None,
    ) -> None:
        if not isinstance(model, Matcher):
            model = get_shared_matcher(Path(model) if model else None)
        self.cache = model.cache
        self.model, self.adapt_steps, self.ablation = self.cache.get_model(), adapt_steps, ablation
        self.rng = np.random.default_rng(0)
        self.last_map = torch.eye(self.model.architecture.map_size, device=self.model.device)[None]
        if ablation == "random-hyper":
            self.model = _randomize_hyper_network(self.model)

    def __call__(self, source: Shape, target: Shape) -> Ints:
        full, part = self.cache.get_shape(source), self.cache.get_shape(target)
        area_ratio = (part.host.unit_length / full.host.unit_length) ** 2
        area_ratio = area_ratio if is_partial(part.proxy, area_ratio) else 1.0
        pair = get_features(self.model, full, part)
        model = adapt_model(
            self.model, pair[0], pair[1], area_ratio, self.adapt_steps, lambda _: None
        )[0]
        m, n = (
            shape.recompute_head(model).to_spectral_shape(model, ratio)
            for shape, ratio in zip(pair, (1.0, area_ratio), strict=True)
        )
        if self.ablation == "flip-signs":
            m, n = m.randomize_signs(self.rng), n.randomize_signs(self.rng)
        phi_m = normalize(_extrapolate_basis(full, m.basis))
        phi_n = torch.cat([n.basis, _extrapolate_basis(part, n.basis)])
        linear, sample_count = solve_maps(model, m, n, both_ways=False).mT, len(n.basis)
        aligned = self._apply_map(model, phi_n[None], linear)[0]
        # The fit would undo what the other ablations do to the predicted map.
        if model.architecture.fits_residual and self.ablation in (None, "flip-signs"):
            aligned += compute_hidden_units(phi_n) @ fit_residual(m, n, aligned[:sample_count])
        nearest = [(rows @ phi_m.T).argmax(dim=1) for rows in aligned[sample_count:].split(256)]
        return torch.cat(nearest).cpu().numpy()

    def _apply_map(self, model: Model, basis: Tensor, linear: Tensor) -> Tensor:
        if self.ablation == "noisy-c":
            linear = linear + linear.new_tensor(self.rng.normal(0, MAP_NOISE, linear.shape))
        hyper_input, self.last_map = self.last_map if self.ablation == "swap-c" else linear, linear
        weights = None if self.ablation == "linear" else model.predict_map_weights(hyper_input)
        return apply_neural_map(basis, linear, weights)


def _extrapolate_basis(shape: PreprocessedShape, sample_basis: Tensor) -> Tensor:
    """Extend `sample_basis` from the proxy to the input vertices, to first order."""
    proxy, rows = shape.proxy, shape.host.vertex_to_point
    points, nearest = shape.host.points[rows], shape.host.point_to_proxy[rows]
    basis = shape.basis[:, : sample_basis.shape[1]].cpu().numpy()
    gradients = (build_gradient_operator(proxy, len(basis)) @ basis).reshape(2, *basis.shape)
    frames = linalg.compute_tangent_frames(proxy.normals)[nearest]
    offsets = np.einsum("ntc,nc->nt", frames, points - proxy.points[nearest])
    extended = basis[nearest] + np.einsum("nt,tnk->nk", offsets, gradients[:, nearest])
    # `sample_basis` has its own scale and sign for each eigenvector.
    unscaled = sample_basis.new_tensor(basis[: len(sample_basis)])
    scales = (sample_basis * unscaled).sum(dim=0) / unscaled.square().sum(dim=0)
    return sample_basis.new_tensor(extended) * scales


def _randomize_hyper_network(model: Model) -> Model:
    model = copy.deepcopy(model)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if hyper := Model(model.architecture).hyper:
            hyper.head.reset_parameters()  # it is initialized to the linear map
            model.hyper = hyper.to(model.device)
    return model.requires_grad_(False)
