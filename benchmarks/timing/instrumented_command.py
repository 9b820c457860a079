"""Run `OUTPUT MODULE ARGUMENT...` as a command, and write its time within the API to OUTPUT."""

import json
import runpy
import sys
import time
from collections.abc import Callable
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from typing import Any

from engine import Matcher


def main(output: Path, module: str) -> None:
    durations: list[float] = []

    def add_timer(function: Callable[..., Any]) -> Callable[..., Any]:
        def call_timed(*arguments: Any, **options: Any) -> Any:
            start, count = time.perf_counter(), len(durations)
            result = function(*arguments, **options)
            durations[count:] = [time.perf_counter() - start]  # replaces those of nested calls
            return result

        return call_timed

    members: list[tuple[Any, str]] = [(Matcher, "match")]
    if module == "engine.transfer":
        api = import_module(module)
        members += [(api, name) for name in api.__all__ if isfunction(getattr(api, name))]
        members += [(api.Baker, "__init__"), (api.Baker, "bake"), (api.Rig, "retarget")]
    for owner, name in members:
        setattr(owner, name, add_timer(getattr(owner, name)))
    runpy.run_module(module, run_name="__main__")
    # A child's ru_maxrss starts at its parent's, so the child reports its own status.
    status = Path("/proc/self/status")
    report = {"api": sum(durations), "status": status.read_text() if status.exists() else ""}
    output.write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv.pop(1)), sys.argv.pop(1))
