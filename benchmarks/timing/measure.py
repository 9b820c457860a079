"""Timing, peak memory and the benchmark meshes."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import robust_laplacian
from scipy.sparse.linalg import eigsh

from engine import Shape, examples
from engine.core.progress import ProgressCallback
from engine.examples import Example
from engine.geometry import mesh, topology

Metrics = dict[str, Any]
WARM_UP_SIZE = 600
TEXTURE_SIZE = 2048
TRANSFERS = ("uv", "texture", "pose", "weights", "shape_keys", "wrap", "rig", "clothes")


@dataclass(frozen=True)
class MeshPair:
    """Two example foxes, cached in files so that generating them adds to no case's memory."""

    source: Example
    target: Example

    @staticmethod
    def save(directory: Path, size: int) -> None:
        for seed, pose in enumerate(("stand", "walk")):
            if not (path := directory / f"{size}-{seed}.npz").exists():
                np.savez(path, **vars(examples.fox(pose, size, seed)))

    @staticmethod
    def load(directory: Path, size: int) -> "MeshPair":
        return MeshPair(*(Example(**np.load(directory / f"{size}-{seed}.npz")) for seed in (0, 1)))

    @property
    def uv(self) -> Any:
        """A side projection of the source, with a seam between left and right."""
        corners = self.source.rest[self.source.triangles]
        is_left = corners[..., 0].mean(axis=1, keepdims=True) > 0
        uv = np.stack([(corners[..., 1] + 1) / 2, (corners[..., 2] + 1.3 * is_left) / 2.6], axis=-1)
        return uv.reshape(-1, 2)

    @property
    def weights(self) -> Any:
        weights = examples.weights(self.source.rest)
        return np.where(weights > 0.01, weights, 0)

    @property
    def vest(self) -> Shape:
        """A tube around the source's trunk."""
        fox = self.source
        is_covered = (np.abs(fox.rest[:, 1] + 0.1) < 0.3) & (fox.rest[:, 2] > 0.3)
        triangles = fox.triangles[is_covered[fox.triangles].all(axis=1)]
        used, triangles = topology.remove_unreferenced(triangles, len(fox.rest))
        normals = mesh.compute_normals_and_areas(fox.vertices[used], triangles)[0]
        return Shape(fox.vertices[used] + 0.01 * normals, triangles)

    @property
    def pixels(self) -> Any:
        return np.random.default_rng(0).integers(0, 255, (TEXTURE_SIZE, TEXTURE_SIZE, 4), np.uint8)


def time_call(function: Callable[[ProgressCallback], Any]) -> tuple[Metrics, Any]:
    """Return the seconds of `function`, in total, per stage and on the CPU, and its result."""
    cpu_start = sum(os.times()[:4])  # with child processes that have ended
    timestamps = [("", time.perf_counter())]
    result = function(lambda stage, _: timestamps.append((stage, time.perf_counter())))
    timestamps.append(("", time.perf_counter()))
    stages: dict[str, float] = defaultdict(float)
    for (stage, start), (_, end) in pairwise(timestamps):
        stages[stage] += end - start
    del stages[""]
    seconds, cpu_seconds = timestamps[-1][1] - timestamps[0][1], sum(os.times()[:4]) - cpu_start
    return {"seconds": seconds, "stages": dict(stages), "cpu": cpu_seconds}, result


def read_cpu_seconds(process: int) -> float:
    """Return the CPU time that the running `process` has used; 0 except on Linux."""
    if not (path := Path(f"/proc/{process}/stat")).exists():
        return 0
    return sum(map(int, path.read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


def read_peak_gigabytes(process: int | str = "self") -> float | None:
    """Return the peak resident memory of `process`; None except on Linux."""
    status = Path(f"/proc/{process}/status")
    return parse_peak_gigabytes(status.read_text()) if status.exists() else None


def parse_peak_gigabytes(status: str) -> float | None:
    peak = re.search(r"VmHWM:\s*(\d+)", status)
    return int(peak[1]) * 1024 / 1e9 if peak else None


def measure_yardstick(shapes: list[Shape]) -> float:
    """Seconds for 200 Laplacian eigenpairs on each of two meshes: the minimum of five runs.

    A run slowed by other load would lower every relative time.
    """
    matrices = [robust_laplacian.mesh_laplacian(s.vertices, s.triangles) for s in shapes]

    def solve(_: ProgressCallback) -> None:
        for stiffness, mass in matrices:
            eigsh(stiffness.tocsc(), 200, mass.tocsc(), sigma=-1e-2)

    return min(time_call(solve)[0]["seconds"] for _ in range(5))
