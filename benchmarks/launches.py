"""Count the kernel launches and host synchronizations of a match, without a GPU.

The GPU's dense algebra runs on the CPU. Every operator that is not a view counts as a launch, and
every read of a tensor's values by Python as a synchronization.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from engine import Matcher, Shape, examples, files
from engine.geometry import device_ops
from engine.matching import pipeline
from engine.matching.detail import zoom
from engine.proxy import spectra

HOST_READS = {"cpu", "item", "tolist", "__bool__", "__float__", "__int__"}
SYNCHRONIZING_OPERATORS = {"nonzero", "_linalg_check_errors", "_linalg_eigh", "masked_select"}
FREE_OPERATORS = {"empty", "empty_like", "lift_fresh", "_unsafe_view", "scalar_tensor"}


class _LaunchCounter(TorchDispatchMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        self.counts["synchronizations"] += name in SYNCHRONIZING_OPERATORS
        self.counts["launches"] += not (operator.is_view or name in FREE_OPERATORS)
        return operator(*args, **(kwargs or {}))


class _ReadCounter(TorchFunctionMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counts["synchronizations"] += getattr(function, "__name__", "") in HOST_READS
        return function(*args, **(kwargs or {}))


@contextmanager
def count_operations() -> Iterator[Counter[str]]:
    """A tensor that is created without a device lands on "meta", where it fails the match."""
    counts: Counter[str] = Counter()

    def wrap_in_modes(function: Any) -> Any:
        def run_counted(*arguments: Any) -> Any:  # modes are thread-local
            own: Counter[str] = Counter()
            with torch.device("meta"), _LaunchCounter(own), _ReadCounter(own):
                result = function(*arguments)
            counts.update(own)
            return result

        return run_counted

    with (
        patch.object(device_ops, "uses_dense_algebra", lambda _: True),
        patch.object(spectra, "uses_dense_algebra", lambda _: True),
        patch("engine.matching.cache.preprocess_shape", wrap_in_modes(zoom.preprocess_shape)),
        patch.object(zoom, "preprocess_shape", wrap_in_modes(zoom.preprocess_shape)),
        patch.object(pipeline, "run_pipeline", wrap_in_modes(pipeline.run_pipeline)),
    ):
        yield counts


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.launches", description=__doc__)
    parser.add_argument(
        "files", type=Path, nargs="*", help="a source and a target (default: foxes)"
    )
    paths = parser.parse_args().files
    shapes: list[Shape] = [files.read(path).shape for path in paths]
    shapes = shapes or [examples.fox("stand", 5000).shape, examples.fox("walk", 5000, 1).shape]
    for quality in ("fast", "balanced"):
        matcher = Matcher(device="cpu")
        matcher.warm_up()
        with count_operations() as counts:
            matcher.match(shapes[0], shapes[1], quality)
        print(quality, dict(counts))


if __name__ == "__main__":
    main()
