"""Requests and results of jobs, and the serialization of shapes and matches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.errors import InputError
from ..core.match import Match
from ..core.progress import ProgressCallback
from ..core.shape import Polygons, Shape

UINT16_MAX = np.iinfo(np.uint16).max
DAMAGED_MATCH = "The stored match is damaged. Click Match Shapes to make a new one."


@dataclass
class Message:
    arrays: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """JSON-serializable values."""


Job: TypeAlias = Callable[[Message, ProgressCallback], Message]


def unpack_shape(request: Message, role: str) -> Shape:
    """The shape in `<role>.vertices`, `.corners`, `.sizes`, and optional `.ignored`, `.parts`."""
    arrays = request.arrays
    return Shape(
        arrays[f"{role}.vertices"],
        Polygons(arrays[f"{role}.corners"], arrays[f"{role}.sizes"]),
        name=request.options[f"{role}.name"],
        ignored=arrays.get(f"{role}.ignored"),
        parts=arrays.get(f"{role}.parts"),
    )


def pack_match(match: Match, prefix: str = "match") -> dict[str, Any]:
    """24 bytes per vertex. The add-on stores these arrays unchanged in the .blend."""
    return {
        f"{prefix}.face": match.face.astype(np.int32),
        f"{prefix}.corners": match.corners.astype(np.int32),
        f"{prefix}.barycentric": quantize_fractions(match.barycentric),
        f"{prefix}.confidence": quantize_fractions(match.confidence),
    }


def unpack_match(request: Message, prefix: str = "match") -> Match:
    """The match from `pack_match` and the option `<prefix>.source_count`."""
    face, corners, weights, confidence = (
        request.arrays[f"{prefix}.{name}"]
        for name in ("face", "corners", "barycentric", "confidence")
    )
    source_count = request.options[f"{prefix}.source_count"]
    total = weights.sum(axis=1, keepdims=True)
    if corners.min() < 0 or corners.max() >= source_count or not total.all():
        raise InputError(DAMAGED_MATCH)
    indices = face.astype(np.int64), corners.astype(np.int64)
    return Match(*indices, weights / total, confidence / UINT16_MAX, source_count)


def quantize_fractions(fractions: Floats) -> Ints:
    return np.rint(fractions.clip(0, 1) * UINT16_MAX).astype(np.uint16)
