"""A .blend in storage format 1 opens with all its data, and can be transferred from."""

import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest

from nfm_blender.scene import meshes
from nfm_blender.scene.shading import colors
from nfm_blender.storage import match_storage, pin_storage
from tests.addon.scenes import compute_preview, load_stored_match, read_colors, select_objects

FIXTURES = Path(__file__).parents[2] / "fixtures" / "version1"
TARGETS = pytest.mark.parametrize(
    ("name", "prefix"), [("Target", "blend"), ("Mirrored", "blend_mirrored")]
)


@pytest.fixture
def expected(registered):
    """Open the file, and return the values that format 1's own reader gave."""
    bpy.ops.wm.open_mainfile(filepath=str(FIXTURES / "match.blend"))
    with np.load(FIXTURES / "expected.npz") as arrays:
        return dict(arrays)


@TARGETS
@pytest.mark.parametrize("reverse", [False, True])
def test_match_arrays_are_unchanged(expected, name, prefix, reverse):
    match = load_stored_match(bpy.data.objects[name], reverse)
    assert match.source_count == (400 if reverse else 500)
    for field in match_storage.ARRAY_FIELDS:
        key = f"{prefix}_reverse.{field}" if reverse else f"{prefix}.{field}"
        np.testing.assert_allclose(getattr(match, field), expected[key], rtol=0, atol=1e-12)


@TARGETS
def test_source_score_and_flip_are_unchanged(expected, name, prefix):
    target = bpy.data.objects[name]
    assert match_storage.get_pair(target).sources == (bpy.data.objects["Source"],)
    assert target.nfm.match.score == expected[f"{prefix}.score"]
    assert target.nfm.match.flipped == (name == "Mirrored")
    assert "match" in target.nfm.match.summary


def test_pins_are_unchanged(expected):
    pair = match_storage.get_pair(bpy.data.objects["Target"])
    assert np.array_equal(pin_storage.resolve_pins(bpy.context, pair), expected["blend.pins"])


@TARGETS
def test_transfer_uses_stored_match(expected, name, prefix):
    source, target = bpy.data.objects["Source"], bpy.data.objects[name]
    positions = meshes.read_positions(source.data)
    rgb = (positions - positions.min(axis=0)) / np.ptp(positions, axis=0)
    colors.write_colors(source.data, "Position", np.c_[rgb, np.ones(len(rgb))], overwrite=False)
    select_objects(target)
    assert bpy.ops.nfm.transfer_texture(size=16) == {"FINISHED"}
    weights, corners = expected[f"{prefix}.barycentric"], expected[f"{prefix}.corners"]
    interpolated = np.einsum("nk,nkc->nc", weights, rgb[corners])
    assert read_colors(target, "Position") == pytest.approx(interpolated, abs=1e-4)


def test_preview_attributes_are_replaced_by_overlay(expected, tmp_path):
    assert not any(obj.data.color_attributes for obj in bpy.data.objects)
    target, settings = bpy.data.objects["Target"], bpy.context.scene.nfm
    assert target.nfm.match.version == match_storage.VERSION
    assert (settings.view, settings.shading_before) == ("NFM Match", "")
    with bpy.data.libraries.load(shutil.copy(FIXTURES / "match.blend", tmp_path)) as (_, appended):
        appended.objects = ["Target"]
    stored = read_colors(appended.objects[0], "NFM Match")
    assert np.abs(compute_preview(target)[target] - stored).mean() < 0.01
