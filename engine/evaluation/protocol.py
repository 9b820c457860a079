"""Scoring a pair, with random vertex order and position so that neither leaks the answer."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.arrays import Floats, Ints
from ..core.shape import Shape
from . import metrics
from .datasets import Pair

FAILURE_THRESHOLD = 15.0

MatchFunction = Callable[[Shape, Shape], tuple[Ints, bool | None]]
"""Returns a source vertex per target vertex, and whether confidence is low (None: unknown)."""


@dataclass(frozen=True)
class Protocol:
    points: int = 500
    """Number of ground-truth correspondences scored per pair; 0 for all."""
    rotate: bool = False
    clouds: bool = False
    target_scale: float = 1.0
    seed: int = 0


@dataclass(frozen=True, eq=False)
class PairScore:
    pair: Pair
    vertex: Ints
    errors: Floats
    discontinuity: float
    is_low_confidence: bool | None
    seconds: float

    @property
    def error(self) -> float:
        return float(self.errors.mean())


def score_pair(pair: Pair, match_function: MatchFunction, protocol: Protocol) -> PairScore:
    source, target, truth = pair.load_shapes()
    # Seeding by name makes a pair's randomization independent of the other pairs.
    names = [
        pair.source.stem,
        pair.target.stem,
        *(p.name for p in (pair.source_truth, pair.target_truth) if p),
    ]
    rng = np.random.default_rng([protocol.seed, *"".join(names).encode()])
    source_indices, target_indices = truth[rng.permutation(len(truth))[: protocol.points or None]].T
    random_source, source_order = _randomize_shape(source, 1, protocol, rng)
    random_target, target_order = _randomize_shape(target, protocol.target_scale, protocol, rng)
    start = time.perf_counter()
    predicted, is_low_confidence = match_function(random_source, random_target)
    seconds = time.perf_counter() - start
    vertex = np.empty(len(target_order), np.int64)
    vertex[target_order] = source_order[predicted]
    errors = metrics.compute_geodesic_errors(source, source_indices, vertex[target_indices])
    return PairScore(
        pair,
        vertex,
        errors,
        metrics.compute_discontinuity(source, target, vertex),
        is_low_confidence,
        seconds,
    )


def summarize_scores(name: str, scores: list[PairScore]) -> dict[str, Any]:
    errors = np.concatenate([score.errors for score in scores])
    curve = metrics.compute_pck(errors)
    return {
        "set": name,
        "pairs": len(scores),
        "error": float(errors.mean()),
        "auc": float((curve[1:] + curve[:-1]).mean() / 2),
        "failed": sum(score.error > FAILURE_THRESHOLD for score in scores),
        "torn": float(np.mean([score.discontinuity for score in scores])),
        "seconds": float(np.median([score.seconds for score in scores])),
        "pck": curve.tolist(),
        "each": [
            {
                "source": score.pair.source.stem,
                "target": score.pair.target.stem,
                "error": score.error,
                "torn": score.discontinuity,
                "doubtful": score.is_low_confidence,
            }
            for score in scores
        ],
    }


def _randomize_shape(
    shape: Shape, scale: float, protocol: Protocol, rng: np.random.Generator
) -> tuple[Shape, Ints]:
    """Return the shuffled, transformed shape and the original index of each vertex."""
    order = rng.permutation(len(shape.vertices))
    points = shape.vertices[order] + metrics.compute_sqrt_area(shape) * rng.normal(size=3)
    if protocol.rotate:
        points = points @ Rotation.from_quat(rng.normal(size=4)).as_matrix()
    triangles = rng.permutation(np.argsort(order)[shape.triangles])
    return Shape(scale * points, None if protocol.clouds else triangles, name=shape.name), order
