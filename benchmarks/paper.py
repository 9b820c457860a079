"""Train and score the runs of docs/paper.md. Run it again to resume."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from engine.cli.evaluate import ABLATIONS


@dataclass(frozen=True)
class Run:
    dataset: str
    recipe: str
    tests: tuple[str, ...]
    """Each is a dataset name and options for engine.evaluate."""
    settings: tuple[str, ...] = ()


def define_ablation(*settings: str, tests: tuple[str, ...] = ()) -> Run:
    baseline = "topkids --pairs 0 --paper 0"
    tests = baseline, *(f"{baseline} --ablate {name}" for name in tests)
    return Run("topkids", "scratch", tests, ("steps=600", *settings))


HUMAN_TESTS = tuple(
    f"{name} --pairs 40 --paper 15{suffix}"
    for name in ("faust", "scape")
    for suffix in ("", " --clouds")
)
DINO_V2 = "model.image_backbone='facebook/dinov2-small'"
RUNS = {
    **{name: Run(name, "clouds", HUMAN_TESTS) for name in ("faust", "scape")},
    "topkids": Run("topkids", "scratch", ("topkids --pairs 0 --paper 15",)),
    **{
        f"{name}-{recipe}": Run(name, recipe, (f"{name} --paper 15",), settings)
        for name in ("pfaust-m", "pfaust-h")
        for recipe, settings in (("partial", ()), ("dino", (DINO_V2,)))
    },
    **{
        f"finetune-{name}": Run(name, "finetune", (f"{test} --paper 0", test))
        for name, test in (
            ("smal", "smal --pairs 40 --rotate"),
            ("topkids", "topkids --pairs 0 --rotate"),
        )
    },
    "ablate-on-0": define_ablation(tests=ABLATIONS),
    **{f"ablate-on-{seed}": define_ablation(f"seed={seed}") for seed in (1, 2)},
    **{f"ablate-off-{n}": define_ablation(f"seed={n}", "model.residual=false") for n in (0, 1, 2)},
    **{f"ablate-{name}": define_ablation(f"model.backbone='{name}'") for name in ("mlp", "cnn")},
    **{
        f"ablate-depth-{depth}": define_ablation(f"model.hidden_layers={depth}")
        for depth in (1, 3, 4)
    },
    **{f"ablate-k-{size}": define_ablation(f"model.map_size={size}") for size in (32, 64, 96, 160)},
    "ablate-wks": define_ablation("model.inputs=['wks']"),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the datasets")
    parser.add_argument("runs", nargs="*", default=["*"], help=f"of {', '.join(RUNS)}; globs work")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/paper"))
    options = parser.parse_args()
    selected = [name for name in RUNS if any(fnmatch(name, pattern) for pattern in options.runs)]
    if not selected:
        parser.error("no run matches these patterns")
    for name in selected:
        run, output = RUNS[name], options.output / name
        settings = [token for line in run.settings for token in ("--set", line)]
        seconds = run_engine(
            "train", options.data / run.dataset, "-o", output, "--recipe", run.recipe, *settings
        )
        print(f"{name}: trained for {seconds / 60:.1f} minutes", flush=True)
        for test in run.tests:
            dataset, *flags = test.split()
            scores = output / test.replace(" ", "")
            if not (scores / "scores.json").exists():
                model = output / "model.safetensors"
                run_engine(
                    "evaluate", options.data / dataset, "-o", scores, "--model", model, *flags
                )
            (summary,) = json.loads((scores / "scores.json").read_text("utf-8"))["sets"]
            print(f"{name}: {test}: {summary['error']:.2f}, {summary['failed']} failed", flush=True)


def run_engine(command: str, *arguments: object) -> float:
    """Return the command's CPU seconds; on Windows, which omits children, its wall time."""
    command_line = ["-m", f"engine.{command}", *map(str, arguments)]
    print("python", shlex.join(command_line), file=sys.stderr)
    start, cpu_start = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, *command_line], stdout=sys.stderr, check=True)
    return sum(os.times()[2:4]) - cpu_start or time.perf_counter() - start


if __name__ == "__main__":
    main()
