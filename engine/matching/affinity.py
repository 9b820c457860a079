"""The networks' output for a pair: the log-likelihood that any two samples correspond."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..network.functional_map import compute_cosines
from ..network.inference import align_basis, solve_maps
from ..network.inputs import stack_tuples
from ..network.model import Model
from ..network.residual_fit import compute_hidden_units, fit_residual
from .adapt import adapt_model
from .features import ShapeFeatures, get_features
from .hypotheses.relation import estimate_relation
from .preprocess import PreprocessedShape
from .presets import QualityPreset


class PairAffinity:
    """Computes each result on demand and keeps it, for a new match with pins or a flip."""

    def __init__(
        self,
        model: Model,
        source: PreprocessedShape,
        target: PreprocessedShape,
        preset: QualityPreset,
    ) -> None:
        self.model, self.preset = model, preset
        shapes = [source, target]
        if preset.reflection_ensemble:
            shapes += [source.reflected, target.reflected]
        m, n, *_ = get_features(model, *shapes)
        self.relation = estimate_relation(source, target, compute_cosines(m.features, n.features))
        self.moving, self.fixed = (target, source) if self.relation.is_swapped else (source, target)
        self._results: dict[tuple[bool, bool], tuple[Tensor, Tensor]] = {}

    def get_fixed(self, reflected: bool) -> PreprocessedShape:
        return self.fixed.reflected if reflected else self.fixed

    def get_similarity(self, reflected: bool) -> Tensor:
        """(moving, fixed) feature cosines before adaptation, which makes any pair similar."""
        return self._get_results(reflected, False, lambda _: None)[0]

    def get_logits(
        self,
        reflected: bool,
        adapted: bool = False,
        on_step: Callable[[float], None] = lambda _: None,
    ) -> Tensor:
        """(moving, fixed) log-likelihoods, with the fixed shape `reflected` or not."""
        return self._get_results(reflected, adapted, on_step)[1]

    def _get_results(
        self, reflected: bool, adapted: bool, on_step: Callable[[float], None]
    ) -> tuple[Tensor, Tensor]:
        if (reflected, adapted) not in self._results:
            model, ratio, shapes = (
                self.model,
                self.relation.area_ratio,
                [self.moving, self.get_fixed(reflected)],
            )
            if self.preset.reflection_ensemble:
                # Reflecting both shapes poses the same problem, with other network errors.
                shapes += [self.moving.reflected, self.get_fixed(not reflected)]
            features = get_features(model, *shapes)
            if adapted:
                model = adapt_model(
                    model, features[0], features[1], ratio, self.preset.adaptation_steps, on_step
                )[0]
                features = [shape.recompute_head(model) for shape in features]
            pairs = zip(features[::2], features[1::2], strict=True)
            cosines = [compute_cosines(m.features, n.features) for m, n in pairs]
            similarity = torch.stack(cosines).mean(dim=0)
            spectral = compute_spectral_similarity(model, features[:1], features[1:2], ratio)[0]
            logits = (
                similarity / model.architecture.temperature + self.preset.spectral_weight * spectral
            )
            self._results[reflected, adapted] = similarity, logits
        return self._results[reflected, adapted]


def compute_spectral_similarity(
    model: Model,
    moving: Sequence[ShapeFeatures],
    fixed: Sequence[ShapeFeatures],
    area_ratio: float = 1.0,
) -> Tensor:
    """(b, moving, fixed) cosines between the bases of b pairs, after the neural functional map."""
    m = stack_tuples([shape.to_spectral_shape(model) for shape in moving])
    n = stack_tuples([shape.to_spectral_shape(model, area_ratio) for shape in fixed])
    aligned = align_basis(model, n.basis, solve_maps(model, m, n, both_ways=False)[0])
    if model.architecture.fits_residual:
        aligned = aligned + compute_hidden_units(n.basis) @ fit_residual(m, n, aligned)
    return compute_cosines(m.basis, aligned)
