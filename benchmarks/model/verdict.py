"""Fit the verdict's weights on generated pairs that the model has not trained on.

Each pair is registered as the networks propose it. Some are registered again with one region's
features exchanged, as when a waist is twisted or a limb is on the wrong side.
"""

import argparse
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial import cKDTree
from scipy.special import expit, log_expit

from engine import Matcher
from engine.core.arrays import Floats
from engine.corpus.assets.library import HUMAN, AssetLibrary
from engine.corpus.examples import Example, generate_examples, sample_kind
from engine.corpus.subjects import CLOSE_UPS
from engine.geometry import linalg
from engine.matching.affinity import PairAffinity
from engine.matching.confidence import VERDICT_WEIGHTS, measure_registration
from engine.matching.preprocess import PreprocessedShape, preprocess_shape
from engine.matching.presets import PRESETS
from engine.network.model import Model
from engine.registration.coarse import CoarseRegistration

SEED = 10**6  # no corpus uses it
ASTRAY_DISTANCE = 0.13
MAX_CORRECT_FRACTION, MIN_WRONG_FRACTION = 0.03, 0.07
REGULARIZATION = 0.002
# Distance and strain are left out, since they would count against artists' other builds.
BOUNDS = {"distance": (0.0, 0.0), "strain": (0.0, 0.0), "regret": (-np.inf, 0.0)}
BOUNDS |= {"similarity": (0.0, np.inf), "low similarity": (0.0, np.inf)}


class LabeledShape(NamedTuple):
    example: Example
    shape: PreprocessedShape
    labels: Floats


def generate_shapes(library: AssetLibrary, count: int) -> list[LabeledShape]:
    shapes = []
    for job in range(count // 2):
        rng = np.random.default_rng([SEED, job])
        for example in islice(generate_examples(sample_kind(rng), library, rng), 2):
            shape = preprocess_shape(example.shape)
            points, normals = shape.proxy.oriented_samples
            shapes.append(
                LabeledShape(
                    example, shape, example.compute_labels(shape.host.to_input(points), normals)
                )
            )
    return shapes


def is_valid_source(source: LabeledShape, target: LabeledShape) -> bool:
    """It is complete. A close-up is so only within its group."""
    example = source.example
    is_part = example.kind in CLOSE_UPS and example.kind != target.example.kind
    return source is not target and not (example.is_partial or is_part)


def measure_pair(
    model: Model, source: LabeledShape, target: LabeledShape, rng: np.random.Generator
) -> list[Floats]:
    """Rows of statistics, each followed by the fraction of the target that is astray."""
    affinity = PairAffinity(model, source.shape, target.shape, PRESETS["balanced"])
    relation, (first, second) = affinity.relation, (x.example.subject for x in (source, target))
    is_related = first.group == second.group or first.family == second.family != ""
    columns = slice(0, 3) if first.group == second.group else slice(6, 9)
    moving, fixed = (
        x.labels[:, columns] for x in (source, target)[:: -1 if relation.is_swapped else 1]
    )
    orders = [np.arange(len(fixed))]
    is_body = second.family == HUMAN and target.example.kind not in CLOSE_UPS
    if is_related and is_body and not relation.is_partial and rng.random() < 0.5:
        region = fixed[:, 2] > rng.uniform(0.1, 0.3) if rng.random() < 0.6 else fixed[:, 2] < 0.05
        rotated = cKDTree(fixed).query(fixed * [-1, -1, 1] - [0, 0.06, 0])[1]
        orders.append(np.where(region, rotated, orders[0]))
    rows, graph, surface = [], affinity.moving.coarse, affinity.fixed.coarse.rest
    flexibility = torch.full((1, 1, 1), relation.flexibility)
    for order in orders:
        logits, similarity = (
            x[None, :, order] for x in (affinity.get_logits(False), affinity.get_similarity(False))
        )
        registration = CoarseRegistration(graph, surface, relation.is_partial, flexibility)
        deformation = registration.register(logits, affinity.preset.coarse_iterations)
        statistics, point_map = measure_registration(
            deformation, graph, surface, similarity, relation.area_ratio, flexibility
        )
        errors = linalg.norm(moving[point_map[0]] - fixed) - cKDTree(moving).query(fixed)[0]
        astray = surface.areas.flatten().numpy() @ (errors > ASTRAY_DISTANCE) if is_related else 1.0
        rows.append(np.r_[statistics[0].numpy(), astray])
    return rows


def measure_pairs(model: Model, shapes: list[LabeledShape], count: int) -> Floats:
    rng, rows = np.random.default_rng(SEED), list[Floats]()
    for index in range(count):
        target = shapes[index % len(shapes)]
        subject, is_unrelated = target.example.subject, rng.random() < 0.12
        sources = [
            shape
            for shape in shapes
            if is_valid_source(shape, target)
            and is_unrelated
            != (
                shape.example.subject.group == subject.group
                or shape.example.subject.family == subject.family != ""
            )
        ]
        if sources:
            rows += measure_pair(model, sources[rng.integers(len(sources))], target, rng)
    return np.array(rows)


def fit_weights(rows: Floats) -> Floats:
    """Logistic regression in which every statistic must count in its natural direction."""
    rows = rows[(rows[:, -1] < MAX_CORRECT_FRACTION) | (rows[:, -1] > MIN_WRONG_FRACTION)]
    statistics, is_correct = rows[:, :-1], rows[:, -1] < MAX_CORRECT_FRACTION
    scales, signs = np.r_[1, statistics.std(axis=0)[1:]], np.where(is_correct, 1, -1)

    def compute_loss(weights: Floats) -> float:
        penalty = REGULARIZATION * (weights[1:] ** 2).sum()
        return penalty - log_expit(signs * (statistics / scales @ weights)).mean()

    bounds = [BOUNDS.get(name, (-np.inf, np.inf)) for name in VERDICT_WEIGHTS]
    weights = minimize(compute_loss, np.zeros(len(scales)), bounds=bounds).x / scales
    for name, values in (("Shipped", list(VERDICT_WEIGHTS.values())), ("Fitted", weights)):
        scores = expit(statistics @ values)
        print(
            f"{name}: {(scores[is_correct] < 0.5).sum()} of {is_correct.sum()} correct matches are "
            f"doubtful, and {(scores[~is_correct] >= 0.75).sum()} of {(~is_correct).sum()} "
            "wrong matches are good"
        )
    return weights


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.model.verdict", description=__doc__)
    parser.add_argument("assets", type=Path, help="the assets.npz of a generated corpus")
    parser.add_argument("--shapes", type=int, default=120)
    parser.add_argument("--pairs", type=int, default=300)
    options = parser.parse_args()
    shapes = generate_shapes(AssetLibrary(options.assets), options.shapes)
    weights = fit_weights(measure_pairs(Matcher(device="cpu").warm_up(), shapes, options.pairs))
    print(dict(zip(VERDICT_WEIGHTS, weights.round(2).tolist(), strict=True)))


if __name__ == "__main__":
    main()
