"""From the features of a pair to its functional maps and its aligned basis."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import functional_map
from .hyper import apply_neural_map
from .inputs import Inputs
from .model import Model


class SpectralShape(NamedTuple):
    """One shape of a pair, at its scale relative to the other; or a batch along a leading axis."""

    features: Tensor  # (s, c)
    basis: Tensor  # (s, k)
    analysis: Tensor  # (k, s)
    eigenvalues: Tensor  # (k,)
    areas: Tensor  # (s,), summing to 1

    @staticmethod
    def from_inputs(inputs: Inputs, features: Tensor, k: int, area: float = 1.0) -> "SpectralShape":
        """Truncate to `k` eigenpairs, and rescale to `area` relative to the full shape."""
        basis, analysis = inputs.basis[:, :k] / area**0.5, inputs.analysis[:k] * area**0.5
        eigenvalues = inputs.eigenvalues[:k] / area
        shape = SpectralShape(features, basis, analysis, eigenvalues, inputs.areas)
        # The constant eigenvector must be positive: the neural map uses it as its bias.
        return shape.apply_signs(torch.cat([basis[0, :1].sign(), basis.new_ones(k - 1)]))

    def apply_signs(self, signs: Tensor) -> "SpectralShape":
        return self._replace(basis=self.basis * signs, analysis=self.analysis * signs[:, None])

    def randomize_signs(self, rng: np.random.Generator) -> "SpectralShape":
        signs = rng.choice([-1.0, 1.0], len(self.eigenvalues) - 1)
        return self.apply_signs(self.basis.new_tensor([1.0, *signs]))


def solve_maps(model: Model, m: SpectralShape, n: SpectralShape, both_ways: bool = True) -> Tensor:
    """A stack of C_MN, which takes coefficients on M to coefficients on N, and then C_NM."""
    both = torch.stack([x.analysis @ x.features for x in (m, n)]) * model.log_gain.exp()
    mask = functional_map.compute_resolvent_mask(m.eigenvalues, n.eigenvalues)
    count = 1 + both_ways
    masks = torch.stack([mask, mask.mT])
    return functional_map.solve_functional_map(both[:count], both.flip(0)[:count], masks[:count])


def align_basis(model: Model, bases: Tensor, maps: Tensor) -> Tensor:
    """Φ_N (b, n, k) in the coordinates of Φ_M, given C_MN (b, k, k).

    The linear term is C_MN transposed. The paper has C_NM, which is the same for an isometry
    but is left uncoupled on partial shapes.
    """
    return apply_neural_map(bases, maps.mT, model.predict_map_weights(maps.mT.detach()))
