"""Score matches against ground truth: mean geodesic error, PCK curves and error maps."""

import argparse
import json
import math
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from ..api import QUALITIES
from ..core.arrays import Ints
from ..core.atomic_write import write_atomically
from ..core.shape import Shape
from ..evaluation import figures, metrics
from ..evaluation.datasets import read_pairs
from ..evaluation.protocol import MatchFunction, Protocol, score_pair, summarize_scores
from ..files.outputs import create_output_directory, reject_existing, report_write_errors
from ..matching.matcher import Matcher
from ..render import mesh_image
from .console import exit_on_error
from .startup import add_common_arguments

REPORT_VERSION = 1
ABLATIONS = ("linear", "no-fit", "swap-c", "noisy-c", "random-hyper", "flip-signs")
COLUMN_FORMATS = {
    "pairs": "d",
    "error": ".2f",
    "auc": ".3f",
    "failed": "d",
    "torn": ".2f",
    "seconds": ".2f",
}


def main(arguments: list[str] | None = None) -> None:
    options = _parse_arguments(arguments)
    protocol = Protocol(
        options.points, options.rotate, options.clouds, options.target_scale, options.seed
    )
    report = {
        "version": REPORT_VERSION,
        "protocol": asdict(protocol)
        | {key: getattr(options, key) for key in ("quality", "paper", "ablate")}
        | {"model": options.model and str(options.model)},
        "pck_thresholds": metrics.PCK_THRESHOLDS.tolist(),
    }
    with exit_on_error():
        names = [directory.resolve().name for directory in options.sets]
        if len(set(names)) < len(names):
            names = [f"{index}-{name}" for index, name in enumerate(names, start=1)]
        sets = [read_pairs(directory)[: options.pairs or None] for directory in options.sets]
        report_path, plot_path = options.output / "scores.json", options.output / "pck.png"
        map_paths = [options.output / f"errors-{name}.png" for name in names]
        reject_existing([report_path, plot_path, *map_paths], options.overwrite)
        match_function = _create_match_function(Matcher(options.model, options.device), options)
        create_output_directory(options.output)
        width, summaries = max(map(len, ["set", *names])), []
        print("set".ljust(width), *(f"{column:>8}" for column in COLUMN_FORMATS))
        for name, pairs, map_path in zip(names, sets, map_paths, strict=True):
            scores = [
                score_pair(pair, match_function, protocol)
                for pair in tqdm(pairs, name, leave=False, disable=None)
            ]
            summaries.append(summary := summarize_scores(name, scores))
            print(
                name.ljust(width),
                *(f"{summary[key]:8{format_spec}}" for key, format_spec in COLUMN_FORMATS.items()),
                flush=True,
            )
            # Written after every set, so that an interrupted run keeps its results.
            with report_write_errors(options.output):
                with write_atomically(report_path) as temporary_path:
                    temporary_path.write_text(json.dumps(report | {"sets": summaries}, indent=1))
                mesh_image.save_image(figures.plot_pck_curves(summaries), plot_path)
                mesh_image.save_image(figures.render_error_maps(scores), map_path)
    print(f"Wrote scores.json and plots to {options.output}")


def _create_match_function(matcher: Matcher, options: argparse.Namespace) -> MatchFunction:
    def match_vertices(source: Shape, target: Shape) -> tuple[Ints, bool]:
        match = matcher.match(source, target, options.quality)
        return match.vertex, bool(match.doubtful)

    if options.paper is None:
        return match_vertices
    from ..matching.spectral import SpectralMatcher

    spectral_matcher = SpectralMatcher(matcher, options.paper, options.ablate)
    return lambda source, target: (spectral_matcher(source, target), None)


def _parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m engine.evaluate", description=__doc__)
    add = parser.add_argument
    add("sets", nargs="+", type=Path, metavar="SET", help="a directory in a data set layout")
    add("-o", "--output", type=Path, default=Path("out/evaluation"), help="default: %(default)s")
    add("--pairs", type=int, default=20, help="pair count (default: 20); 0 for all")
    add("--points", type=int, default=500, help="points per pair (default: 500); 0 for all")
    add("--rotate", action="store_true", help="rotate each shape at random")
    add("--clouds", action="store_true", help="remove the faces of both shapes")
    add("--target-scale", type=float, default=1.0, help="such as 100 for metres against cm")
    add_common_arguments(parser)
    add("--seed", type=int, default=0)
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--quality", choices=QUALITIES, default="balanced")
    method.add_argument(
        "--paper",
        type=int,
        metavar="STEPS",
        help="the paper's protocol: STEPS adaptation steps, no registration",
    )
    add("--ablate", choices=ABLATIONS, help="with --paper: perturb the map at test time")
    options = parser.parse_args(arguments)
    if options.ablate and options.paper is None:
        parser.error("--ablate needs --paper")
    if min(options.pairs, options.points, options.seed, options.paper or 0) < 0:
        parser.error("--pairs, --points, --seed and --paper cannot be negative")
    if not 0 < options.target_scale < math.inf:
        parser.error("--target-scale must be above 0")
    return options
