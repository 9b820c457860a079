"""A shape's learned features, computed once per model."""

from typing import NamedTuple

from torch import Tensor

from ..core.device import use_mixed_precision
from ..network.inference import SpectralShape
from ..network.inputs import Inputs, stack_tuples
from ..network.model import Model
from .preprocess import PreprocessedShape


class ShapeFeatures(NamedTuple):
    inputs: Inputs
    trunk: Tensor
    """(s, width) before the last block, which is all that adaptation leaves unchanged."""
    features: Tensor

    def to_spectral_shape(self, model: Model, area_ratio: float = 1.0) -> SpectralShape:
        return SpectralShape.from_inputs(
            self.inputs, self.features, model.architecture.map_size, area_ratio
        )

    def recompute_head(self, adapted: Model) -> "ShapeFeatures":
        batch = Inputs(*(tensor[None] for tensor in self.inputs))
        with use_mixed_precision(adapted.device):
            return self._replace(
                features=adapted.extractor.forward_head(self.trunk[None], batch)[0]
            )


def get_features(model: Model, *shapes: PreprocessedShape) -> list[ShapeFeatures]:
    """Shapes whose features are not cached yet go through the network as one batch."""
    if missing := list(dict.fromkeys(shape for shape in shapes if model not in shape.derived)):
        batch = stack_tuples([shape.inputs for shape in missing])
        with use_mixed_precision(model.device):
            trunks = model.extractor.forward_trunk(batch)
            heads = model.extractor.forward_head(trunks, batch)
        for shape, trunk, features in zip(missing, trunks, heads, strict=True):
            shape.derived[model] = ShapeFeatures(shape.inputs, trunk, features)
    return [shape.derived[model] for shape in shapes]
