"""Mean geodesic error with each stage of the default match left out. See docs/model.md."""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from engine import Shape
from engine.core.arrays import Ints
from engine.evaluation.datasets import read_pairs
from engine.evaluation.protocol import Protocol, score_pair, summarize_scores
from engine.matching.matcher import get_shared_matcher
from engine.matching.presets import PRESETS, QualityPreset
from engine.matching.spectral import SpectralMatcher
from engine.network.model import load_model, save_model

DEFAULT_PRESET = PRESETS["balanced"]


def match_full(
    preset: QualityPreset, model: Path | None, source: Shape, target: Shape
) -> tuple[Ints, None]:
    return get_shared_matcher(model).match(source, target, preset).vertex, None


def match_spectral(
    step_count: int, ablation: str | None, source: Shape, target: Shape
) -> tuple[Ints, None]:
    return SpectralMatcher(None, step_count, ablation)(source, target), None


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stages", description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--pairs", type=int, default=10)
    options = parser.parse_args()

    model = load_model()
    model.hyper, model.architecture = None, replace(model.architecture, residual=False)
    with tempfile.TemporaryDirectory() as directory:
        save_model(model, linear := Path(directory) / "linear.safetensors", {})
        matchers = {
            "Default": partial(match_full, DEFAULT_PRESET, None),
            "No adaptation": partial(match_full, replace(DEFAULT_PRESET, adaptation_steps=0), None),
            "Linear map": partial(match_full, DEFAULT_PRESET, linear),
            "Features alone": partial(
                match_full, replace(DEFAULT_PRESET, adaptation_steps=0, spectral_weight=0), None
            ),
            "Adapted neural map": partial(match_spectral, DEFAULT_PRESET.adaptation_steps, None),
            "Neural map": partial(match_spectral, 0, None),
            "Without the fit": partial(match_spectral, 0, "no-fit"),
            "Eq. 1 alone": partial(match_spectral, 0, "linear"),
        }
        print("| Set |", " | ".join(matchers), "|\n" + "|---" * (len(matchers) + 1) + "|")
        protocol = Protocol(500, True, False, 1.0, 0)
        for path in options.sets:
            pairs = read_pairs(path)[: options.pairs]
            rows = [
                [score_pair(pair, matcher, protocol) for matcher in matchers.values()]
                for pair in pairs
            ]
            errors = (
                summarize_scores(path.name, list(column))["error"]
                for column in zip(*rows, strict=True)
            )
            print(
                f"| {path.name} |", " | ".join(f"{error:.2f}" for error in errors), "|", flush=True
            )


if __name__ == "__main__":
    main()
