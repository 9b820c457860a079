"""The stored match: saving, copying, invalidation and corruption."""

import bpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import InputError, Match
from engine.worker.messages import Message, pack_match, unpack_match
from nfm_blender.errors import OperatorError, OutdatedMatchError
from nfm_blender.storage import match_storage
from tests.addon.scenes import add_example, load_stored_match, select_objects


def assert_matches_equal(actual, expected):
    assert (actual.face == expected.face).all() and (actual.corners == expected.corners).all()
    assert np.abs(actual.barycentric - expected.barycentric).max() < 5e-5
    assert np.abs(actual.confidence - expected.confidence).max() < 5e-5
    assert actual.source_count == expected.source_count


@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.integers(1, 10**7))
def test_pack_unpack_round_trip(seed, row_count, count):
    rng = np.random.default_rng(seed)
    corners, weights = rng.integers(0, count, (row_count, 3)), rng.dirichlet([0.2] * 3, row_count)
    match = Match(
        rng.integers(-1, 2 * count, row_count), corners, weights, rng.random(row_count), count
    )
    assert_matches_equal(
        unpack_match(Message(pack_match(match), {"match.source_count": count})), match
    )
    with pytest.raises(InputError, match="damaged"):
        unpack_match(Message(pack_match(match), {"match.source_count": corners.max()}))


def test_match_and_pins_survive_save_and_load(matched_foxes, truth, tmp_path):
    matched_foxes[0].name, matched_foxes[1].name = "Renard é", "狐 🦊"
    bpy.ops.nfm.add_pin(source_vertex=3, target_vertex=4)
    path = str(tmp_path / "сцена ü.blend")
    bpy.ops.wm.save_as_mainfile(filepath=path)
    bpy.ops.wm.open_mainfile(filepath=path)
    target = bpy.data.objects["狐 🦊"]
    assert match_storage.get_pair(target).sources == (bpy.data.objects["Renard é"],)
    assert_matches_equal(load_stored_match(target), truth)
    assert_matches_equal(load_stored_match(target, reverse=True), truth.reverse)
    assert [(pin.source.vertex, pin.target.vertex) for pin in target.nfm.pins] == [(3, 4)]
    assert len(target.nfm.match["arrays"]) < 26 * (2000 + 1500)


def test_duplicate_keeps_match(matched_foxes, truth):
    select_objects(matched_foxes[1])
    bpy.ops.object.duplicate()
    copy = bpy.context.object
    bpy.data.objects.remove(matched_foxes[1])
    assert match_storage.get_pair(copy).targets == (copy,)
    assert_matches_equal(load_stored_match(copy), truth)


def test_duplicated_pair_references_duplicated_source(matched_foxes, truth):
    bpy.ops.object.duplicate()
    assert match_storage.get_pair(bpy.context.object).sources == (bpy.data.objects["Source.001"],)
    assert_matches_equal(load_stored_match(bpy.context.object, reverse=True), truth.reverse)


def test_appending_target_appends_source(matched_foxes, truth, source, tmp_path):
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "pair.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    same_name_object = add_example("Source", source)
    bpy.ops.wm.append(directory=str(tmp_path / "pair.blend" / "Object"), filename="Target")
    assert same_name_object not in match_storage.get_pair(bpy.data.objects["Target"]).sources
    assert_matches_equal(load_stored_match(bpy.data.objects["Target"]), truth)


def test_moving_vertices_keeps_match(matched_foxes, truth):
    for obj in matched_foxes:
        obj.data.vertices[0].co.x += 1
    assert_matches_equal(load_stored_match(matched_foxes[1]), truth)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("edit", ["subdivide", "sort_elements", "flip_normals"])
def test_topology_change_invalidates_match(matched_foxes, side, edit):
    select_objects(matched_foxes[side])
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.mesh.select_all(action="SELECT")
    getattr(bpy.ops.mesh, edit)(**({"type": "REVERSE"} if edit == "sort_elements" else {}))
    bpy.ops.object.mode_set(mode="OBJECT")
    with pytest.raises(
        OutdatedMatchError, match=f'topology of "{matched_foxes[side].name}" has changed'
    ):
        load_stored_match(matched_foxes[1])
    assert match_storage.find_changed_object(matched_foxes[1]) == (
        matched_foxes[side] if edit == "subdivide" else None
    )


def test_match_again_replaces_outdated_match(matched_foxes):
    matched_foxes[1].data.vertices.add(1)
    select_objects(matched_foxes[1])
    bpy.ops.nfm.match_again()
    assert len(load_stored_match(matched_foxes[1]).face) == 1501


def test_deleted_source_is_reported_and_not_saved(matched_foxes, tmp_path):
    bpy.ops.nfm.add_pin(source_vertex=3, target_vertex=4)
    bpy.context.scene.nfm.source = matched_foxes[0]
    select_objects(matched_foxes[0])
    bpy.ops.object.delete()
    with pytest.raises(OperatorError, match="has been deleted"):
        load_stored_match(matched_foxes[1])
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert bpy.data.objects.keys() == ["Target"]


def test_unmatched_selected_object_gives_pair_with_error(matched_foxes, source):
    select_objects(add_example("Stranger", source), matched_foxes[1])
    matched, unmatched = match_storage.get_matched_pairs(bpy.context, per_character=False)
    assert not matched.error and '"Stranger" is not matched to "Source"' in unmatched.error


def test_newer_format_is_rejected(matched_foxes):
    matched_foxes[1].nfm.match.version = match_storage.VERSION + 1
    with pytest.raises(OperatorError, match="Update the add-on"):
        load_stored_match(matched_foxes[1])


def test_corrupt_match_is_rejected(matched_foxes):
    whole = matched_foxes[1].nfm.match["arrays"]
    bit_flipped = whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]
    for damaged in (b"", whole[: len(whole) // 2], bit_flipped, b"\x80\x04N.", "text", 7):
        matched_foxes[1].nfm.match["arrays"] = damaged
        with pytest.raises(OutdatedMatchError, match="damaged"):
            load_stored_match(matched_foxes[1])
