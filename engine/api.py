"""`engine.match`, the one-call form of `Matcher`."""

import os
from pathlib import Path

from numpy.typing import ArrayLike

from .core.match import Match
from .core.progress import ProgressCallback
from .core.shape import Shape
from .matching.matcher import get_shared_matcher
from .matching.presets import PRESETS

QUALITIES = tuple(PRESETS)


def match(
    source: Shape,
    target: Shape,
    quality: str = "balanced",
    model: str | os.PathLike[str] | None = None,
    *,
    pins: ArrayLike | None = None,
    flip: bool = False,
    progress: ProgressCallback | None = None,
) -> Match:
    """Find a point on `source` for every vertex of `target`. See `Matcher.match`."""
    matcher = get_shared_matcher(Path(model) if model else None)
    return matcher.match(source, target, quality, pins=pins, flip=flip, progress=progress)
