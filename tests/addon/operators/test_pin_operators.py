"""Correcting a match with pins and a flip."""

import bpy
import numpy as np

from nfm_blender.storage import pin_storage
from tests.addon.scenes import (
    add_example,
    add_mesh,
    assert_rejected,
    build_match_request,
    compute_error,
    select_objects,
)
from tests.addon.transfer_scenes import add_grid

MAX_ERROR = 3  # a mirrored match has an error above 8


def test_pins_override_flip(foxes, source, target, truth):
    bpy.ops.nfm.match_shapes()
    select_objects(foxes[1])
    bpy.ops.nfm.flip()
    assert foxes[1].nfm.match.flipped and compute_error(foxes[1], source, target) > 2 * MAX_ERROR
    for direction in ((1, -1, -2), (-1, 1, -2), (3, -1, 2)):
        vertex = int((target.rest @ direction).argmax())
        bpy.ops.nfm.add_pin(source_vertex=int(truth.vertex[vertex]), target_vertex=vertex)
    bpy.ops.nfm.match_again()
    assert compute_error(foxes[1], source, target) < MAX_ERROR
    assert not foxes[1].nfm.match.flipped and "overrule" in foxes[1].nfm.match.notes


def test_pins_are_validated_replaced_and_removed(foxes):
    for pin in ((1, 2), (3, 4), (5, 2)):
        bpy.ops.nfm.add_pin(source_vertex=pin[0], target_vertex=pin[1])
    assert build_match_request().options["pins"] == [(3, 4), (5, 2)]
    assert_rejected(lambda: bpy.ops.nfm.add_pin(target_vertex=1500), '"Target" has no vertex 1500')
    assert_rejected(lambda: bpy.ops.nfm.add_pin(source_vertex=-1), '"Source" has no vertex -1')
    assert_rejected(lambda: bpy.ops.nfm.remove_pin(index=2), "no pin 2")
    bpy.ops.nfm.remove_pin(index=0)
    assert build_match_request().options["pins"] == [(5, 2)]


def test_pins_keep_position_after_topology_change(foxes, target):
    bpy.ops.nfm.add_pin(source_vertex=5, target_vertex=20)
    foxes[1].data = add_mesh("", target.vertices[::-1], 1499 - target.triangles).data
    assert build_match_request().options["pins"] == [(5, 1479)]


def test_pins_are_stored_per_source(foxes, source):
    bpy.ops.nfm.add_pin(source_vertex=5, target_vertex=20)
    select_objects(add_example("Another", source), foxes[1])
    assert pin_storage.list_pins(pin_storage.get_current_pair(bpy.context)) == []


def test_mirror_option_adds_symmetric_pins_once(foxes, source, target, truth):
    """The target is posed. The second pin is on the plane of symmetry."""
    paw, nose = (int((target.rest @ axis).argmax()) for axis in ((1, -1, -2), (0, -1, 0)))
    bpy.ops.nfm.add_pin(source_vertex=int(truth.vertex[paw]), target_vertex=paw)
    bpy.context.scene.nfm.mirror_pins = True
    bpy.ops.nfm.add_pin(source_vertex=int(truth.vertex[nose]), target_vertex=nose)
    bpy.ops.nfm.mirror_pins()
    original, _, mirrored = build_match_request().options["pins"]
    for example, vertex, symmetric in zip((source, target), original, mirrored, strict=True):
        assert np.linalg.norm(example.rest[vertex] * (-1, 1, 1) - example.rest[symmetric]) < 0.06


def test_pins_on_exactly_symmetric_shapes_are_mirrored_exactly(addon):
    select_objects(add_grid("Source", 4), add_grid("Target", 2))
    assert_rejected(bpy.ops.nfm.mirror_pins, "no pin to mirror")
    bpy.ops.nfm.add_pin(source_vertex=6, target_vertex=3)
    bpy.ops.nfm.mirror_pins()
    assert build_match_request().options["pins"] == [(6, 3), (8, 5)]
