"""Cooperative time slicing: long work in Blender's process must not block its event loop."""

import time
from collections.abc import Generator
from typing import TypeAlias

TIME_SLICE = 0.05  # in seconds

Progress: TypeAlias = tuple[str, float]  # a stage name and the completed fraction
Task: TypeAlias = Generator[Progress, None, None]  # yields wherever it can be suspended


def run_time_slice(task: Task) -> Progress | None:
    """Run `task` for about TIME_SLICE. Returns its progress, or None once it has finished."""
    deadline = time.monotonic() + TIME_SLICE
    return next((progress for progress in task if time.monotonic() >= deadline), None)
