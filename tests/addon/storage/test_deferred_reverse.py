"""The reverse match of a large pair is stored before its projection."""

import io

import bpy
import numpy as np
import pytest

from engine import Matcher, examples
from engine.worker import matching
from engine.worker.messages import Message, unpack_shape
from nfm_blender.scene import meshes
from nfm_blender.storage import match_storage
from tests.addon.scenes import (
    add_mesh,
    assert_rejected,
    build_match_request,
    compute_preview,
    load_stored_match,
    select_objects,
    store_match,
)


@pytest.fixture(scope="module")
def matcher():
    return Matcher()


def store_deferred_match(matcher, objects, monkeypatch):
    select_objects(*objects)
    request = build_match_request()
    message = Message(request.arrays, request.options)
    match = matcher.match(unpack_shape(message, "source"), unpack_shape(message, "target"), "fast")
    monkeypatch.setattr(matching, "MIN_DEFERRED_VERTEX_COUNT", 0)
    store_match(*objects, match)
    assert callable(vars(match)["_reverse"])  # not computed
    return match


@pytest.mark.parametrize("variant", ["distant", "masked", "cloud"])
def test_deferred_reverse_equals_the_eager_one_in_any_later_pose(
    foxes, target, matcher, monkeypatch, variant
):
    source_object, obj = foxes
    if variant == "distant":
        obj.location.x = 1e5
    elif variant == "masked":
        tail = np.flatnonzero(target.rest[:, 1] > 0.7).tolist()
        obj.vertex_groups.new(name="Tail").add(tail, 1, "REPLACE")
        obj.nfm.mask = "Tail"
    else:
        obj = add_mesh("Cloud", target.vertices)
    expected = store_deferred_match(matcher, (source_object, obj), monkeypatch).reverse
    obj.data.vertices.foreach_set("co", examples.posed(target.rest, "look").ravel())
    obj.data.update()
    actual = load_stored_match(obj, reverse=True)
    distances = np.linalg.norm((actual.matrix - expected.matrix) @ target.rest, axis=1)
    assert np.quantile(distances, 0.99) < 1e-5
    assert np.abs(actual.confidence - expected.confidence).max() < 5e-5


def test_wrap_and_preview_work_after_reopening(foxes, matcher, monkeypatch, tmp_path):
    match = store_deferred_match(matcher, foxes, monkeypatch)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))

    def wrap_source():
        bpy.ops.nfm.wrap()
        return meshes.read_positions(bpy.data.objects["Source on Target"].data)

    monkeypatch.undo()
    store_match(*foxes, match)
    foxes[1].nfm.match.version = 2  # whose arrays are those of a small pair
    expected_colors = compute_preview(foxes[1], "NFM Confidence")[foxes[0]]
    expected = wrap_source()
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    colors = compute_preview(bpy.data.objects["Target"], "NFM Confidence")
    assert np.array_equal(colors[bpy.data.objects["Source"]], expected_colors)
    assert np.quantile(np.linalg.norm(wrap_source() - expected, axis=1), 0.99) < 1e-3


@pytest.mark.parametrize("field", match_storage.DEFERRED_FIELDS)
def test_truncated_array_is_reported(foxes, matcher, monkeypatch, field):
    store_deferred_match(matcher, foxes, monkeypatch)
    arrays = dict(np.load(io.BytesIO(foxes[1].nfm.match["arrays"])))
    arrays[f"reverse.{field}"] = arrays[f"reverse.{field}"][:-1]
    np.savez(buffer := io.BytesIO(), **arrays)
    foxes[1].nfm.match["arrays"] = buffer.getvalue()
    assert_rejected(bpy.ops.nfm.wrap, "damaged")
