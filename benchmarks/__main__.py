"""Time features in yardsticks (Y), by stage and with peak memory. See docs/speed.md."""

import argparse
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing.command import FORMATS
from benchmarks.timing.measure import TRANSFERS, WARM_UP_SIZE, MeshPair, Metrics, measure_yardstick
from engine import examples, files
from engine.api import QUALITIES
from engine.core.atomic_write import write_atomically


class Case(NamedTuple):
    interface: str
    feature: str
    size: int
    """The vertex count of the foxes, or 0 for a case on artists' characters."""
    limit: str = ""
    extension: str = ""


FEATURES = {
    "api": (*QUALITIES, "further_target", "collection", "pin", "flip", *TRANSFERS, "train"),
    "command": (
        *QUALITIES,
        *(feature for feature in TRANSFERS if feature not in ("weights", "clothes")),
    ),
    "operators": (*QUALITIES, "first_click", "flip", *TRANSFERS, "animation"),
    "rivals": ("data_transfer", "pyfm"),
}
CHARACTER_CASES = [
    Case(interface, feature, 0)
    for feature in (
        "body_match",
        "body_rig",
        "body_clips",
        "body_clothes",
        "head_match",
        "head_keys",
    )
    for interface in ("api", "operators", "command")
    if (interface, feature) != ("command", "body_clothes")
]
GROWTH_SIZES = 80_000, 800_000
GROWTH_CASES = [
    Case("operators", feature, size, limit)
    for feature in ("balanced", *TRANSFERS, "animation")
    for size, limit in zip(GROWTH_SIZES, ("", "12 times"), strict=True)
]
TARGETS = [
    Case("api", "fast", 5000, "0.4 Y"),
    Case("api", "balanced", 5000, "1.8 Y"),
    Case("api", "further_target", 5000, "60% of balanced"),
    Case("api", "collection", 5000, "60% of balanced"),
    Case("api", "best", 5000, "20 Y"),
    Case("api", "balanced", 800_000, "7 Y, 1.6 GB"),
    Case("api", "pin", 5000, "1 Y"),
    Case("api", "flip", 5000, "1 Y"),
    Case("operators", "first_click", 5000, "0.5 Y"),
    *(
        Case("operators", name, 100_000, "4 Y, freeze 0.3 Y")
        for name in ("uv", "weights", "pose", "wrap")
    ),
    Case("api", "texture", 5000, "8 Y"),
    *(
        Case("operators", name, 100_000, "freeze 0.3 Y")
        for name in ("balanced", "texture", "animation")
    ),
    Case("api", "train", 5000, "0.4 Y"),
    Case("command", "balanced", 800_000, "overhead 5 Y", "obj"),
]
HEADER = (
    "Interface | Feature | Vertices | Y | Seconds | CPU seconds | GB | Freeze Y | Error | Limit | "
    "Stages in Y"
)


def select_cases(options: argparse.Namespace) -> list[Case]:
    named_cases = {"targets": TARGETS, "growth": GROWTH_CASES, "characters": CHARACTER_CASES}
    cases = []
    for part in options.parts:
        cases += named_cases.get(part) or [
            Case(part, feature, size, "", extension)
            for extension in (options.formats if part == "command" else [""])
            for feature in FEATURES[part]
            for size in options.sizes
        ]
    return [case for case in cases if not options.features or case.feature in options.features]


def main() -> None:
    parser = create_parser()
    options = parser.parse_args()
    if "characters" in options.parts and not options.data:
        parser.error("characters needs --data")
    shapes = [files.read(path).shape for path in options.yardstick or ()]
    unit = measure_yardstick(shapes or [examples.fox("stand", 5000, seed).shape for seed in (0, 1)])
    machine = f"{platform.platform()}, {os.cpu_count()} cores"
    print(f"1 Y = {unit:.3f} s on {machine}\n\n| {HEADER} |\n{'| --- ' * 11}|")
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.cache or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        for case in select_cases(options):
            arguments = case, directory.resolve(), options.timeout, options.data or ""
            runs = [run_case(*arguments) for _ in range(options.runs)]
            runs.sort(key=lambda run: run.get("seconds", math.inf))
            metrics = runs[-1 if "problem" in runs[-1] else len(runs) // 2]
            print(format_row(case, metrics, unit), flush=True)
            rows.append(case._asdict() | metrics)
            with write_atomically(options.output) as temporary_path:
                report = {"version": 1, "yardstick": unit, "machine": machine, "cases": rows}
                temporary_path.write_text(json.dumps(report, indent=1))
    print(format_growth(rows), end="")
    sys.exit(any(row.get("problem", "").startswith("failed") for row in rows))


def run_case(case: Case, directory: Path, timeout: float, data: Path | str = "") -> Metrics:
    if case.feature == "pyfm" and not find_spec("pyFM"):
        return {"problem": "not run: pip install pyfmaps==1.3.1"}
    for size in (WARM_UP_SIZE, case.size or WARM_UP_SIZE):
        MeshPair.save(directory, size)
    arguments = directory, *case[:3], case.extension, data
    command = [sys.executable, "-m", "benchmarks.timing.case", *map(str, arguments)]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return {"problem": f"over {timeout:.0f} s"}
    if process.returncode:
        print(process.stderr, file=sys.stderr)
        return {"problem": f"failed with status {process.returncode}"}
    return json.loads((directory / "metrics.json").read_text())


def format_row(case: Case, metrics: Metrics, unit: float) -> str:
    def format_cell(key: str, divisor: float = 1) -> str:
        return "" if metrics.get(key) is None else f"{metrics[key] / divisor:.2f}"

    stages = ", ".join(
        f"{k} {v / unit:.2f}" for k, v in metrics.get("stages", {}).items() if v / unit >= 0.005
    )
    cells = [f"{case.interface} {case.extension}".strip(), case.feature]
    cells += [f"{case.size:,}" if case.size else "", format_cell("seconds", unit)]
    cells += [*map(format_cell, ("seconds", "cpu", "gigabytes")), format_cell("freeze", unit)]
    cells += [format_cell("error"), case.limit, metrics.get("problem", stages)]
    return f"| {' | '.join(cells)} |"


def format_growth(rows: list[Metrics]) -> str:
    """A line for each case that has a time at both `GROWTH_SIZES`."""
    small, large = (
        {
            (row["interface"], row["extension"], row["feature"]): row
            for row in rows
            if row["size"] == size and "cpu" in row
        }
        for size in GROWTH_SIZES
    )
    return "".join(
        f"{' '.join(filter(None, key))} grows {row['seconds'] / small[key]['seconds']:.1f} times, "
        f"and {row['cpu'] / small[key]['cpu']:.1f} times on the CPU\n"
        for key, row in large.items()
        if key in small
    )


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="+", choices=("targets", "growth", "characters", *FEATURES))
    add(
        "--features",
        nargs="+",
        choices=sorted(
            {f for features in FEATURES.values() for f in features}
            | {case.feature for case in CHARACTER_CASES}
        ),
    )
    add("--sizes", nargs="+", type=int, default=[500, 5000, 50_000, 800_000])
    add(
        "--yardstick", nargs=2, type=Path, metavar="MESH", help="of 5,000 vertices (default: foxes)"
    )
    add("--formats", nargs="+", choices=FORMATS, default=["obj"], help="of a command's files")
    add("--data", type=Path, help="holds the directories cast and heads")
    add("--cache", type=Path, help="a directory that keeps generated meshes and matches")
    add("--runs", type=int, default=1, help="of each case; the median one is reported")
    add("--timeout", type=float, default=600, help="seconds for each case (default: 600)")
    add("-o", "--output", type=Path, default=Path("out/benchmarks.json"))
    return parser


if __name__ == "__main__":
    main()
