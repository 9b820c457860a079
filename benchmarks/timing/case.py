"""Run one case in a new process, to isolate its peak memory. Writes metrics.json."""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.timing.measure import WARM_UP_SIZE, MeshPair, Metrics, read_peak_gigabytes


def load_cases(interface: str) -> dict[str, Callable[..., Metrics]]:
    return import_module(
        f"benchmarks.timing.{'baselines' if interface == 'rivals' else interface}"
    ).CASES


def main(
    directory: Path, interface: str, feature: str, size: str, extension: str, data: str
) -> None:
    """A `size` of 0 selects the characters in the directory `data` instead of foxes."""

    def run_in_scratch(case: Callable[..., Metrics], subject: Any) -> Metrics:
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            return case(subject, Path(scratch))

    warm_up = load_cases(interface)[feature if int(size) else "balanced"]
    if interface != "command" and feature not in ("first_click", "train"):
        run_in_scratch(warm_up, MeshPair.load(directory, WARM_UP_SIZE))
    if int(size):
        case = partial(warm_up, extension=extension) if extension else warm_up
        metrics = run_in_scratch(case, MeshPair.load(directory, int(size)))
    else:
        cases = import_module("benchmarks.timing.characters").CASES
        metrics = run_in_scratch(cases[interface][feature], Path(data))
    (directory / "metrics.json").write_text(
        json.dumps({"gigabytes": read_peak_gigabytes()} | metrics)
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
