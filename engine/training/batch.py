"""A batch of pairs to train on."""

from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from ..network.inputs import Inputs
from .clouds import CloudView


class Batch(NamedTuple):
    shapes: Inputs
    """2 p shapes. Each source precedes its target."""
    area_ratios: Tensor
    """(p,) the target's area over the source's: below 1 if the target is partial."""
    labels: Tensor | None = None
    """(p, 2, s, 6) each sample's position and normal on the pair's common rest shape."""
    clouds: tuple[CloudView, ...] = ()
    """Each shape without its faces, if the recipe asks for that."""


class Dataset(Protocol):
    digest: str

    def sample_batch(self, pair_count: int, rng: np.random.Generator) -> Batch: ...

    def get_validation_batch(self) -> Batch: ...
