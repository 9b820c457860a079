"""The preview is never mesh data, unless it is baked."""

from dataclasses import replace

import bpy
import numpy as np
import pytest

from nfm_blender.client.worker import Result
from nfm_blender.operators.matching import _describe_doubtful_parts
from nfm_blender.scene.selection import Pair
from nfm_blender.storage.match_storage import TopologyHashes
from tests.addon.scenes import compute_preview, read_colors, store_match, take_snapshot
from tests.addon.transfer_scenes import add_grid


def export_all_formats(directory):
    """Return the content of each exported file. Timestamps make only the size of FBX comparable."""
    directory.mkdir(exist_ok=True)
    bpy.ops.wm.ply_export(filepath=str(directory / "a.ply"))
    bpy.ops.wm.obj_export(filepath=str(directory / "a.obj"), export_colors=True)
    bpy.ops.export_scene.gltf(filepath=str(directory / "a.glb"), export_extras=True)
    bpy.ops.export_scene.fbx(filepath=str(directory / "a.fbx"), use_custom_props=True)
    content = {path.name: path.read_bytes() for path in directory.iterdir()}
    assert b"nfm" not in content["a.fbx"] and b"NFM" not in content["a.fbx"]
    return content | {"a.fbx": len(content["a.fbx"])}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:io_scene_fbx")
def test_match_does_not_change_exports(foxes, tmp_path):
    foxes[1].data.color_attributes.new("Paint", "BYTE_COLOR", "CORNER")
    foxes[1].data.color_attributes.active_color_name = "Paint"
    before = export_all_formats(tmp_path)
    bpy.ops.nfm.add_pin(source_vertex=0, target_vertex=0)
    bpy.ops.nfm.match_shapes()
    bpy.ops.nfm.show(view="NFM Confidence")
    bpy.ops.nfm.mark_character(action="SEPARATE")
    assert export_all_formats(tmp_path) == before


def test_bake_stores_preview_and_clear_removes_it(foxes, truth):
    before = take_snapshot()
    confidence = np.linspace(0, 1, len(truth.face))
    store_match(*foxes, replace(truth, confidence=confidence))
    bpy.ops.nfm.bake_preview()
    for view in ("NFM Match", "NFM Confidence"):
        for obj, expected in compute_preview(foxes[1], view).items():
            assert read_colors(obj, view) == pytest.approx(expected)
    red, _, blue = read_colors(foxes[1], "NFM Confidence").T
    assert (blue > red)[confidence > 0.9].all() and (blue < red)[confidence < 0.5].all()
    bpy.ops.nfm.clear()
    assert take_snapshot() == before


def test_note_names_parts_of_low_confidence(addon):
    pair = Pair((), (add_grid("Body", 1), add_grid("Hat", 1)))
    hashes = [TopologyHashes("4 0", "4 0")] * 2
    result = Result({"match.confidence": np.repeat([60000, 1000], 4)}, {}, ([], hashes))
    assert _describe_doubtful_parts(pair, result) == ['Confidence is low on "Hat".']
