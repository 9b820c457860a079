"""Resolving the selection into pairs."""

import bpy
import numpy as np
import pytest

from nfm_blender.scene import selection
from nfm_blender.storage import match_storage
from tests.addon.scenes import (
    add_example,
    add_mesh,
    add_single_bone_rig,
    assert_rejected,
    build_match_request,
    select_objects,
)
from tests.addon.transfer_scenes import store_closest_point_match


def test_invalid_selection_is_rejected(foxes, target):
    third = add_example("Third", target)
    lamp = bpy.data.objects.new("Lamp", bpy.data.lights.new("Lamp", "SUN"))
    bpy.context.scene.collection.objects.link(lamp)
    for objects, message in (
        ((), "Select two meshes"),
        (foxes[:1], "Select two meshes"),
        ((foxes[0], lamp), "Select two meshes"),
        ((*foxes, lamp), "active object"),
        ((*foxes, third), "lock the source"),
    ):
        select_objects(*objects)
        assert_rejected(bpy.ops.nfm.match_shapes, message)


def test_context_override_sets_pair(foxes):
    select_objects()
    with bpy.context.temp_override(selected_objects=list(foxes), active_object=foxes[0]):
        assert selection.get_selected_pairs(bpy.context) == [selection.Pair(foxes[1:], foxes[:1])]


def test_swap_exchanges_roles(foxes):
    bpy.ops.nfm.swap()
    assert selection.get_selected_pairs(bpy.context) == [selection.Pair(foxes[1:], foxes[:1])]


def test_two_meshes_on_one_rig_form_pair(foxes):
    select_objects(add_single_bone_rig("Rig", *foxes), *foxes)
    assert selection.get_selected_pairs(bpy.context) == [selection.Pair(foxes[:1], foxes[1:])]


def add_tetrahedron(name, size, location):
    vertices = np.r_[np.zeros((1, 3)), np.eye(3)] * size + location
    return add_mesh(name, vertices, [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)])


def add_empty(name, *children):
    empty = bpy.data.objects.new(name, None)
    bpy.context.scene.collection.objects.link(empty)
    for child in children:
        child.parent = empty
    return empty


def move_to_collection(name, *objects):
    collection = bpy.data.collections.new(name)
    bpy.context.scene.collection.children.link(collection)
    for obj in objects:
        obj.users_collection[0].objects.unlink(obj)
        collection.objects.link(obj)


def add_character(name, structure, x=0):
    """Return three parts that `structure` relates, and the objects to select for them."""
    sizes_and_heights = {"body": (1, 0), "eye": (0.05, 1.1), "head": (0.3, 1)}
    parts = tuple(
        add_tetrahedron(f"{name} {part}", size, (x, 0, z))
        for part, (size, z) in sizes_and_heights.items()
    )
    container = None
    if structure in ("rig", "selected rig"):
        container = add_single_bone_rig(name, parts[0], parts[2])
        parts[1].parent, parts[1].parent_type, parts[1].parent_bone = container, "BONE", "Bone"
    elif structure in ("empty", "selected empty"):
        container = add_empty(name, parts[0], add_empty(f"{name} neck", *parts[1:]))
    elif structure == "mesh parent":
        parts[1].parent = parts[2].parent = parts[0]
    elif structure == "collection":
        move_to_collection(name, *parts)
    elif structure == "mark":
        select_objects(*parts)
        bpy.ops.nfm.mark_character()
        container = parts[1]
    return parts, (container,) if structure.startswith(("selected", "mark")) else parts


def get_pairs():
    return [(pair.sources, pair.targets) for pair in selection.get_selected_pairs(bpy.context)]


STRUCTURES = (
    *("rig", "selected rig", "empty", "selected empty"),
    *("mesh parent", "collection", "mark", "loose"),
)


@pytest.mark.parametrize("source_structure", STRUCTURES)
def test_every_structure_is_one_character(addon, source_structure):
    sources, selected_sources = add_character("Source", source_structure)
    targets = {
        name: add_character(name, name, 3 + 3 * index) for index, name in enumerate(STRUCTURES)
    }
    for name, (parts, selected) in targets.items():
        select_objects(*selected_sources, *selected)
        assert get_pairs() == [(sources, parts)], name
        bpy.ops.nfm.swap()
        assert get_pairs() == [(parts, sources)], name
    select_objects(*selected_sources)
    bpy.ops.nfm.lock_source()
    select_objects(*(obj for _, selected in targets.values() for obj in selected))
    assert set(get_pairs()) == {(sources, parts) for parts, _ in targets.values()}


@pytest.mark.parametrize("group", [add_empty, move_to_collection])
def test_two_meshes_in_one_group_form_pair(foxes, group):
    group("Group", *foxes)
    select_objects(*foxes)
    assert get_pairs() == [(foxes[:1], foxes[1:])]


def test_common_parent_does_not_merge_characters(addon):
    sources, targets = (add_character(name, "empty")[0] for name in "AB")
    add_empty("Root", bpy.data.objects["A"], bpy.data.objects["B"])
    select_objects(*sources, *targets)
    assert get_pairs() == [(sources, targets)]


@pytest.mark.parametrize("spacing", [0, 0.9, 2])
def test_whole_bodies_in_one_collection_are_separate_targets(foxes, spacing):
    bodies = [add_tetrahedron(f"Body {i}", 1, (i * spacing, 0, 0)) for i in range(4)]
    if spacing != 0.9:
        move_to_collection("Crowd", *bodies)
    bpy.context.scene.nfm.source = foxes[0]
    select_objects(*bodies)
    assert get_pairs() == [(foxes[:1], (body,)) for body in bodies]


def test_marks_override_grouping_and_survive_deletion(foxes, tmp_path):
    parts = add_character("Fox", "empty")[0]
    bpy.context.scene.nfm.source = foxes[0]
    select_objects(*parts)
    bpy.ops.nfm.mark_character(action="SEPARATE")
    assert len(get_pairs()) == 3
    bpy.ops.nfm.mark_character()
    with bpy.context.temp_override(selected_objects=[parts[0]]):
        bpy.ops.object.delete()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    select_objects(bpy.data.objects["Fox head"])
    assert [obj.name for obj in get_pairs()[0][1]] == ["Fox eye", "Fox head"]
    assert "Fox body" not in bpy.data.objects


def test_omitted_parts_can_be_selected(addon):
    sources, targets = add_character("A", "rig")[0], add_character("B", "empty")[0]
    select_objects(sources[0], targets[0])
    assert get_pairs() == [(sources[:1], targets[:1])]
    bpy.ops.nfm.select_parts()
    assert get_pairs() == [(sources, targets)]
    assert build_match_request().arrays["target.parts"].tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_any_part_stands_for_matched_character(addon):
    sources, targets = add_character("A", "empty")[0], add_character("B", "empty")[0]
    store_closest_point_match(sources, targets)
    select_objects(targets[1])
    assert [p.targets for p in match_storage.get_matched_pairs(bpy.context, True)] == [targets]
    assert tuple(p.target for p in match_storage.get_matched_pairs(bpy.context, False)) == targets
    store_closest_point_match(sources[0], targets[2])
    assert match_storage.get_pair(targets[1]).targets == targets[:2]
