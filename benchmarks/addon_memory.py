"""Check that 100 matches in one Blender run leave memory flat: `python -m benchmarks.addon_memory`.

The target changes for every match, so every cache misses. Requires `ps` (Linux or macOS).
"""

import os
import subprocess
import sys

import bpy
import numpy as np

import nfm_blender
from engine import examples
from nfm_blender.client.session import session

MATCH_COUNT, WINDOW_SIZE = 100, 20
MAX_GROWTH = 1.05


def read_resident_megabytes(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def main() -> None:
    bpy.ops.wm.read_homefile(use_empty=True)
    nfm_blender.register()
    source, target = examples.fox("stand", 5000, 0), examples.fox("walk", 5000, 1)
    for example in (source, target):
        mesh = bpy.data.meshes.new("Fox")
        mesh.from_pydata(example.vertices.tolist(), [], example.triangles.tolist())
        obj = bpy.data.objects.new("Fox", mesh)
        bpy.context.scene.collection.objects.link(obj)
        obj.select_set(True)
        bpy.context.view_layer.objects.active = obj

    samples = []
    for blend in np.linspace(0, 0.3, MATCH_COUNT):
        mesh.vertices.foreach_set(
            "co", (target.vertices * (1 - blend) + target.rest * blend).ravel()
        )
        mesh.update()
        bpy.ops.nfm.match_shapes(quality="fast")
        assert session.worker
        samples.append(
            [
                read_resident_megabytes(os.getpid()),
                read_resident_megabytes(session.worker.process.pid),
            ]
        )

    # The first window fills the engine's cache, so growth is counted from the second.
    medians = np.median(np.reshape(samples, (-1, WINDOW_SIZE, 2)), axis=1)
    print(f"Median resident memory in MB, by {WINDOW_SIZE} matches")
    for name, column in zip(("Blender", "Engine"), medians.T, strict=True):
        print(f"{name:8}", *(f"{value:6.0f}" for value in column))
    if (medians[-1] > MAX_GROWTH * medians[1]).any():
        sys.exit(f"Resident memory grew by more than {MAX_GROWTH - 1:.0%}.")


if __name__ == "__main__":
    main()
