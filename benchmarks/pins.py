"""Mean geodesic error as true pins are added, each at the largest remaining error."""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

import engine
from engine.evaluation import metrics
from engine.evaluation.datasets import Pair, read_pairs
from engine.geometry import linalg

PIN_COUNT = 3
SAMPLE_COUNT = 1000
REGION_SIZE = 8  # neighbors averaged, since a user notices wrong regions and not single points
MIN_PIN_DISTANCE = 0.05


def compute_errors_by_pin_count(pair: Pair, flip: bool) -> list[float]:
    source, target, ground_truth = pair.load_shapes()
    ground_truth = np.random.default_rng(0).permutation(ground_truth)[:SAMPLE_COUNT]
    positions = source.vertices[ground_truth[:, 0]] / metrics.compute_sqrt_area(source)
    regions = cKDTree(positions).query(positions, REGION_SIZE)[1]
    pinned: list[int] = []
    available, means = np.ones(len(ground_truth), bool), []
    for _ in range(PIN_COUNT + 1):
        matched = engine.match(source, target, pins=ground_truth[pinned], flip=flip).vertex[
            ground_truth[:, 1]
        ]
        errors = metrics.compute_geodesic_errors(source, ground_truth[:, 0], matched)
        means.append(float(errors.mean()))
        pinned.append(int(np.argmax(available * errors.clip(max=20)[regions].mean(axis=1))))
        available &= linalg.norm(positions - positions[pinned[-1]]) > MIN_PIN_DISTANCE
    return means


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pins", description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("--flip", action="store_true", help="start from the mirrored match")
    options = parser.parse_args()
    print("| Set |", *(f"{count} pins |" for count in range(PIN_COUNT + 1)), "Largest increase |")
    print("|---" * (PIN_COUNT + 3) + "|")
    for path in options.sets:
        errors = np.array(
            [
                compute_errors_by_pin_count(p, options.flip)
                for p in read_pairs(path)[: options.pairs]
            ]
        )
        cells = *errors.mean(axis=0), (errors[:, 1:] - errors[:, :1]).max()
        print(f"| {path.name} |", *(f"{error:.2f} |" for error in cells), flush=True)


if __name__ == "__main__":
    main()
