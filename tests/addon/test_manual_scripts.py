"""The scripts in the manual run verbatim."""

import re
from pathlib import Path

import bpy
import numpy as np
import pytest

from engine import examples
from nfm_blender.scene import key_blocks
from nfm_blender.scene.shading import colors
from tests.addon.scenes import load_stored_match
from tests.addon.transfer_scenes import add_fox_rig

DOCS = Path(__file__).parents[2] / "docs"


def test_matching_scripts_run(foxes):
    for page in ("matching.md", "fix-a-match.md"):
        (script,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)
        exec(script, {})
    assert len(load_stored_match(foxes[1]).face) == 1500
    assert foxes[1].nfm.match.flipped and foxes[1].nfm.mask == "Base" and not foxes[1].nfm.pins


@pytest.mark.parametrize(
    ("page", "check"),
    [
        ("keep-textures.md", lambda: bpy.data.images["Target Coat"].packed_file),
        ("reuse-a-rig.md", lambda: bpy.data.objects["Target"].find_armature()),
        ("weights-and-clothes.md", lambda: bpy.data.objects["Target"].find_armature()),
        ("wrap.md", lambda: bpy.data.objects["Source on Target"].visible_get()),
    ],
)
def test_transfer_scripts_run(foxes, source, page, check):
    rgba = np.c_[examples.coat(source.rest), np.ones(len(source.rest))]
    colors.write_colors(foxes[0].data, "Coat", rgba, overwrite=False)
    add_fox_rig(foxes[0])
    (script,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec(script, {"bpy": bpy})
    assert check()


def test_face_script_runs(foxes):
    for name in ("eyeBlink_L", "mouthSmile_L", "jawOpen"):
        key_blocks.add_key(foxes[0], name, np.array([0, 0, 0.01]))
    (script,) = re.findall(r"```python\n(.*?)```", (DOCS / "faces.md").read_text("utf-8"), re.S)
    exec(script, {"bpy": bpy})
    assert [key.name for key in key_blocks.list_keys(foxes[1])] == ["eyeBlink_L", "jawOpen"]
