"""The tests of two environments, run in parallel."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheels.tools import ROOT

ADDON_TESTS = "tests/addon"
NO_TESTS_COLLECTED = 5


def split_arguments(
    arguments: list[str], engine_python: Path, blender_python: Path
) -> dict[Path, list[str]]:
    """Assign each test path to the interpreter that can run it. Both get the other arguments."""
    addon_tests, all_tests = ROOT / ADDON_TESTS, ROOT / "tests"
    resolved = {argument: (ROOT / argument.partition("::")[0]).resolve() for argument in arguments}
    paths = [argument for argument, path in resolved.items() if all_tests in path.parents]
    options = [a for a in arguments if a not in paths and resolved[a] != all_tests]
    addon_paths = [path for path in paths if resolved[path].is_relative_to(addon_tests)]
    selections = {
        engine_python: [path for path in paths if path not in addon_paths],
        blender_python: addon_paths,
    }
    if not paths:
        selections = {engine_python: [f"--ignore={ADDON_TESTS}"], blender_python: [ADDON_TESTS]}
    return {python: selection + options for python, selection in selections.items() if selection}


def run_pytest(runs: dict[Path, list[str]]) -> None:
    """Run pytest with each interpreter's arguments. The first prints live, the second after it."""
    variables = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

    def run_tests(python: Path, output: int | None) -> subprocess.CompletedProcess[str]:
        cache = f"--override-ini=cache_dir=.pytest_cache/{python.parents[1].name}"
        command = [str(python), "-m", "pytest", cache, *runs[python]]
        return subprocess.run(command, cwd=ROOT, env=variables, stdout=output, errors="replace")

    with ThreadPoolExecutor() as pool:
        processes = list(pool.map(run_tests, runs, (None, subprocess.PIPE)))
    print(*(process.stdout for process in processes[1:]), end="")
    # A filter such as -k may select tests in only one environment.
    statuses = {process.returncode for process in processes} - {NO_TESTS_COLLECTED}
    sys.exit(max(statuses, key=abs, default=NO_TESTS_COLLECTED))
