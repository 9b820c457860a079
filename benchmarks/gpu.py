"""Check the GPU's matches against the CPU's, and time a match and a training step on it."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import engine
from benchmarks.timing import api
from benchmarks.timing.measure import MeshPair
from engine import examples
from engine.core.device import CPU, select_device

PAIRS = (("stand", "walk"), ("walk", "leap"), ("leap", "look"), ("look", "stand"))
MAX_DIFFERENCE = 0.5  # x100 of sqrt(area)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--vertices", type=int, default=5000)
    parser.add_argument("--batch", type=int, default=16, help="pairs in a training step")
    parser.add_argument("--allow-cpu", action="store_true", help="try this script without a GPU")
    options = parser.parse_args()
    device = select_device()
    if device.type == "cpu" and not options.allow_cpu:
        sys.exit("torch sees no GPU.")
    print("Device:", torch.cuda.get_device_name() if device.type == "cuda" else device.type)

    seconds, differences = [], []
    for index, (source_pose, target_pose) in enumerate(PAIRS):  # the first pair is a warm-up
        pair = MeshPair(
            examples.fox(source_pose, options.vertices, 2 * index),
            examples.fox(target_pose, options.vertices, 2 * index + 1),
        )
        seconds.append(api.time_match(pair, Path(), "balanced")["seconds"])
        shapes = pair.source.shape, pair.target.shape
        gpu_match = engine.match(*shapes)
        cpu_match = engine.Matcher(device=CPU).match(*shapes)
        cpu_reference = replace(pair.target, rest=cpu_match.matrix @ pair.source.rest)
        differences.append(examples.error(gpu_match, pair.source, cpu_reference))
        timing = f"{source_pose} to {target_pose}: {seconds[-1]:.3f} s"
        print(f"{timing}, {differences[-1]:.3f} from the CPU's match", flush=True)
    print(f"Balanced match, end to end: {np.median(seconds[1:]):.3f} s")
    with tempfile.TemporaryDirectory() as directory:
        step_seconds = api.time_training(pair, Path(directory), options.batch)["seconds"]
    print(f"Training: {options.batch / step_seconds:.1f} pairs a second")
    if not max(differences) <= MAX_DIFFERENCE:
        sys.exit(f"The GPU's matches differ from the CPU's by more than {MAX_DIFFERENCE}.")


if __name__ == "__main__":
    main()
