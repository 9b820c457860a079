import subprocess
import sys
from pathlib import Path

import bpy
import numpy as np
from PIL import Image

from tests.addon.transfer_scenes import read_world_vertices


def test_demo_makes_the_horse_walk_with_the_wolf_rig(tmp_path):
    command = [sys.executable, "-m", "docs.demo", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=900)

    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "demo.blend"))
    horse, wolf = bpy.data.objects["Horse"], bpy.data.objects["Wolf"]
    assert horse.find_armature().data.bones.keys() == wolf.find_armature().data.bones.keys()
    frames = []
    for frame in (0, 6, 12, 18):
        bpy.context.scene.frame_set(frame)
        frames.append(read_world_vertices(horse))
    frames = np.array(frames)
    height = np.ptp(frames[0, :, 2])
    assert np.abs(frames[..., 2].min(axis=1)).max() < 0.02 * height
    assert np.ptp(frames, axis=0).max() > 0.15 * height

    pixels = np.asarray(Image.open(tmp_path / "demo.png").convert("L"))
    panels = [panel for row in np.split(pixels, 2) for panel in np.split(row, 3, axis=1)]
    assert all((panel < 200).mean() > 0.04 for panel in panels)
