"""Progress reporting."""

from collections.abc import Callable
from typing import TypeAlias

ProgressCallback: TypeAlias = Callable[[str, float], None]
"""Takes a stage's name and a fraction from 0 to 1. It may raise to cancel the job."""
