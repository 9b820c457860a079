"""The public `Matcher`. It validates its arguments before torch is imported."""

import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Ints
from ..core.errors import InputError
from ..core.match import Match
from ..core.progress import ProgressCallback
from ..core.shape import Shape
from .presets import PRESETS, QualityPreset

if TYPE_CHECKING:
    import torch

    from ..geometry.welded_mesh import WeldedMesh
    from ..network.model import Model
    from .cache import MatchCache


class Matcher:
    """Matches shapes with the `model` file on `device`, and caches what the next match can reuse.

    The defaults are the shipped model, and a GPU if torch finds one.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        device: "str | torch.device | None" = None,
    ) -> None:
        self._model_path, self._device = Path(model) if model else None, device

    @cached_property
    def cache(self) -> "MatchCache":
        from ..core.device import select_device
        from .cache import MatchCache

        return MatchCache(self._model_path, select_device(self._device))

    @cached_property
    def _cpu_fallback(self) -> "Matcher":
        return Matcher(self._model_path, "cpu")

    def warm_up(self) -> "Model":
        """Import torch and load the model, so that the first match does not wait for them."""
        from . import pipeline  # noqa: F401

        return self.cache.get_model()

    def get_surfaces(self) -> dict[str, "WeldedMesh"]:
        """The cleaned surfaces in the cache, by digest. This never imports torch."""
        return self.cache.get_surfaces() if "cache" in vars(self) else {}

    def match(
        self,
        source: Shape,
        target: Shape,
        quality: str | QualityPreset = "balanced",
        *,
        pins: ArrayLike | None = None,
        flip: bool = False,
        progress: ProgressCallback | None = None,
    ) -> Match:
        """Find a point on `source` for every vertex of `target`.

        `pins` has rows of a source vertex and the target vertex that must match it. `flip` swaps
        left and right. `progress(stage, fraction)` may raise to cancel the match. Invalid input
        raises `InputError`.
        """
        for role, shape in (("source", source), ("target", target)):
            if not isinstance(shape, Shape):
                raise InputError(f"The {role} is not a shape. Give engine.Shape(vertices, faces).")
        if not isinstance(quality, QualityPreset):
            if quality not in tuple(PRESETS):
                raise InputError(f'"{quality}" is not a quality. Choose {", ".join(PRESETS)}.')
            quality = PRESETS[quality]
        pins = _validate_pins(pins, source, target)

        from ..core.device import describe_failure, find_unusable_gpu, is_out_of_memory
        from .pipeline import run_pipeline

        callback_errors: list[Exception] = []

        def report_progress(stage: str, fraction: float) -> None:
            try:
                if progress:
                    progress(stage, fraction)
            except Exception as error:
                callback_errors.append(error)
                raise

        failure = find_unusable_gpu() if self._device is None else None
        arguments = (source, target), quality, pins, flip, report_progress
        try:
            return run_pipeline(self.cache, *arguments, failure)
        except (RuntimeError, FloatingPointError, TypeError) as error:  # torch raises all three
            if error in callback_errors:
                raise
            if self.cache.device.type == "cpu":
                if is_out_of_memory(error):
                    raise MemoryError("There is not enough memory for this match.") from error
                raise
            failure = describe_failure(error)
        return run_pipeline(self._cpu_fallback.cache, *arguments, failure)


@lru_cache(2)
def get_shared_matcher(model: str | os.PathLike[str] | None, /) -> Matcher:
    """The matcher that all calls of `engine.match` with this `model` share."""
    return Matcher(model)


def _validate_pins(pins: ArrayLike | None, source: Shape, target: Shape) -> Ints:
    malformed = InputError("The pins are unreadable. Give rows of a source and a target vertex.")
    try:
        pairs = np.asarray([] if pins is None else pins)
    except ValueError:
        raise malformed from None
    if pairs.size == 0:
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise malformed
    for shape, indices in zip((source, target), pairs.T, strict=True):
        invalid = indices[(indices < 0) | (indices >= len(shape.vertices))]
        if len(invalid):
            raise shape.create_error(f"has no vertex {invalid[0]}. Remove or move that pin.")
    return pairs.astype(np.int64)
