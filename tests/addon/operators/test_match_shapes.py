"""Match Shapes from a script: results, input errors, masks and multiple targets."""

import bpy
import numpy as np
import pytest

from engine import examples
from nfm_blender.scene import meshes
from nfm_blender.storage import match_storage
from tests.addon.scenes import (
    add_example,
    add_mesh,
    assert_rejected,
    build_match_request,
    compute_error,
    compute_preview,
    load_stored_match,
    select_objects,
    take_snapshot,
)

MAX_ERROR = 3  # a mirrored match has an error above 8


def test_corresponding_points_get_same_color(foxes, source, target, truth):
    assert bpy.ops.nfm.match_shapes(quality="balanced") == {"FINISHED"}
    assert compute_error(foxes[1], source, target) < MAX_ERROR
    assert examples.error(load_stored_match(foxes[1], reverse=True), target, source) < MAX_ERROR
    source_values, target_values = map(compute_preview(foxes[1]).get, foxes)
    assert source_values.std(axis=0).min() > 0.1
    assert np.abs(truth.matrix @ source_values - target_values).mean() < 0.05
    assert bpy.context.scene.nfm.view == "NFM Match"
    assert "match" in foxes[1].nfm.match.summary


def test_match_is_one_undo_step(foxes):
    bpy.ops.ed.undo_push(message="Before")
    before = take_snapshot()
    bpy.ops.nfm.match_shapes("EXEC_DEFAULT", True)
    after = take_snapshot()
    bpy.ops.ed.undo()
    assert take_snapshot() == before != after
    bpy.ops.ed.redo()
    assert take_snapshot() == after


@pytest.mark.parametrize("side", [0, 1])
def test_empty_mesh_is_rejected(foxes, side):
    foxes[side].data.clear_geometry()
    assert_rejected(bpy.ops.nfm.match_shapes, f'"{foxes[side].name}" has no vertices')


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_coordinates_are_rejected(foxes, value):
    points = meshes.read_positions(foxes[1].data)
    points[7, 1] = value
    foxes[1].data.attributes["position"].data.foreach_set("vector", points.ravel())
    foxes[1].data.update()
    assert_rejected(bpy.ops.nfm.match_shapes, '"Target" has NaN or infinite .* vertex 7')


def test_mesh_above_vertex_limit_is_rejected(foxes):
    foxes[1].data.vertices.add(10_000_000)
    with pytest.raises(RuntimeError, match='"Target" has 10,001,500 vertices; the limit'):
        bpy.ops.nfm.match_shapes()


def test_model_path_is_sent_to_engine(foxes, tmp_path):
    (tmp_path / "modèle.safetensors").write_bytes(b"not a model")
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.context.scene.nfm.model = "//modèle.safetensors"
    assert build_match_request().options["model"] == str(tmp_path / "modèle.safetensors")
    assert_rejected(bpy.ops.nfm.match_shapes, "^(?!.*engine failed).*modèle.safetensors")


def test_locked_source_matches_multiple_targets(foxes, source, target):
    select_objects(foxes[0])
    bpy.ops.nfm.lock_source()
    other = add_example("Other", source)
    select_objects(foxes[1], other)
    bpy.ops.nfm.match_shapes()
    assert compute_error(foxes[1], source, target) < MAX_ERROR
    assert compute_error(other, source, source) < MAX_ERROR
    bpy.ops.nfm.lock_source()
    assert [pair.target for pair in match_storage.get_matched_pairs(bpy.context, False)] == [
        other,
        foxes[1],
    ]


def test_masked_vertices_are_ignored(addon, source, target):
    count = len(target.vertices)
    vertices = np.r_[target.vertices, source.vertices * 1.2 + (0, 0, 1.5)]
    obj = add_mesh("Target", vertices, np.r_[target.triangles, source.triangles + count])
    obj.vertex_groups.new(name="Unused")
    group = obj.vertex_groups.new(name="Stray")
    group.add(range(count, len(vertices)), 0.9, "REPLACE")
    group.add([0], 0.3, "REPLACE")
    obj.nfm.mask = "Stray"
    select_objects(add_example("Source", source), obj)
    assert (
        build_match_request().arrays["target.ignored"] == (np.arange(len(vertices)) >= count)
    ).all()
    bpy.ops.nfm.match_shapes()
    actual = load_stored_match(obj).matrix[:count] @ source.rest
    assert np.linalg.norm(actual - target.rest, axis=1).mean() < 0.05
    group.name = "Renamed"
    assert_rejected(bpy.ops.nfm.match_shapes, '"Target" has no vertex group "Stray"')
