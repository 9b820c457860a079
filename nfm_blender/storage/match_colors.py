"""The preview's colors, derived from the stored match whenever they are needed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from bpy.types import Context, Object
from numpy.typing import NDArray

from ..scene import meshes
from ..scene.multi_object import compute_slices
from ..scene.selection import Pair
from . import match_storage

MATCH_VIEW, CONFIDENCE_VIEW = VIEW_NAMES = ("NFM Match", "NFM Confidence")
RED_YELLOW_BLUE = np.array([[0.84, 0.19, 0.15], [1.0, 0.88, 0.56], [0.27, 0.52, 0.78]])
GAMMA = 2.2
MAX_SAMPLE_COUNT = 20_000


def iterate_colors(
    context: Context, pair: Pair, view: str, *, base: bool = False
) -> Iterator[tuple[Object, NDArray[np.float32]]]:
    """Yield each object of `pair` with (n, 4) linear colors. Raises if the match is outdated.

    The rows are the evaluated vertices, or the base vertices if `base` is set or if the match has
    none for the evaluated ones.
    """
    source_points = meshes.read_evaluated_surface(context, pair.sources).vertices
    stride = len(source_points) // MAX_SAMPLE_COUNT + 1
    low, high = np.percentile(source_points[::stride], [1, 99], axis=0)

    def convert_positions(points: NDArray[Any]) -> NDArray[np.float32]:
        return _convert_srgb((points - low) / np.maximum(high - low, 1e-30))

    for obj in pair.targets:
        arrays = match_storage.load_match(context, Pair(pair.sources, (obj,)))[0]
        corners, weights = arrays["match.corners"], arrays["match.barycentric"].astype(np.float32)
        confidence = arrays["match.confidence"]
        if not base and (evaluated := match_storage.load_evaluated_match(context, obj)):
            corners, confidence = evaluated[0][:, None], evaluated[1]
            weights = np.ones(corners.shape, np.float32)
        if view == CONFIDENCE_VIEW:
            yield obj, _convert_confidence(confidence)
        else:
            sums = np.einsum("nk,nkc->nc", weights, source_points.take(corners, 0, mode="clip"))
            yield obj, convert_positions(sums / weights.sum(axis=1, keepdims=True).clip(min=1))
    if view == CONFIDENCE_VIEW:
        counts, confidence = match_storage.load_source_confidence(pair, base=base)
        for obj, rows in zip(pair.sources, compute_slices(counts), strict=True):
            yield obj, _convert_confidence(confidence[rows])
    else:
        read_surface = meshes.read_base_surface if base else meshes.read_evaluated_surface
        for obj in pair.sources:
            yield obj, convert_positions(read_surface(context, [obj]).vertices)


def _convert_confidence(confidence: NDArray[np.uint16]) -> NDArray[np.float32]:
    steps = np.linspace(0, 2, 256)
    ramp = np.stack([np.interp(steps, range(3), channel) for channel in RED_YELLOW_BLUE.T], axis=1)
    return _convert_srgb(ramp)[confidence >> 8]


def _convert_srgb(srgb: NDArray[Any]) -> NDArray[np.float32]:
    rgba = np.ones((len(srgb), 4), np.float32)
    rgba[:, :3] = srgb.astype(np.float32).clip(0, 1) ** GAMMA
    return rgba
