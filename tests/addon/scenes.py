"""Helpers that build and inspect scenes."""

import time

import bpy
import numpy as np
import pytest

from engine import examples
from engine.worker.deferred_match import unpack_stored_match
from engine.worker.matching import pack_match_result
from engine.worker.messages import Message, unpack_shape
from nfm_blender.operators import requests
from nfm_blender.operators.matching import MatchSteps
from nfm_blender.scene import meshes, selection
from nfm_blender.scene.selection import Pair
from nfm_blender.storage import match_colors, match_storage


def add_mesh(name, vertices, faces=()):
    mesh = bpy.data.meshes.new(name)
    mesh.from_pydata(np.asarray(vertices).tolist(), [], [list(map(int, face)) for face in faces])
    obj = bpy.data.objects.new(name, mesh)
    bpy.context.scene.collection.objects.link(obj)
    return obj


def add_example(name, example):
    return add_mesh(name, example.vertices, example.triangles)


def select_objects(*objects):
    """The last object becomes active."""
    bpy.context.view_layer.update()
    for obj in bpy.context.view_layer.objects:
        obj.select_set(obj in objects)
    bpy.context.view_layer.objects.active = objects[-1] if objects else None


def store_match(source, target, match):
    """Store `match` and its reverse as Match Shapes does. Each side may be a tuple of parts."""
    pair = Pair(*(side if isinstance(side, tuple) else (side,) for side in (source, target)))
    request = MatchSteps().build_request(bpy.context, pair)
    message = Message(request.arrays, request.options)
    shapes = unpack_shape(message, "source"), unpack_shape(message, "target")
    match_storage.save_match(pair, *request.state, pack_match_result(message, *shapes, match))


def load_stored_match(target, reverse=False):
    """Return the match of `target` as a transfer receives it."""
    pair = match_storage.get_pair(target)
    pair = pair if reverse else Pair(pair.sources, (target,))
    request = requests.create_request(bpy.context, pair, "", reverse)
    if "match.points" in request.arrays:
        request.add_surface("target", meshes.read_evaluated_surface(bpy.context, pair.targets))
    return unpack_stored_match(Message(request.arrays, request.options))


def compute_preview(target, view="NFM Match"):
    """Return the (n, 3) colors that the overlay draws on each object of the pair of `target`."""
    parts = match_colors.iterate_colors(bpy.context, match_storage.get_pair(target), view)
    return {obj: rgba[:, :3] for obj, rgba in parts}


def read_colors(obj, name):
    return meshes.read_array(obj.data.attributes[name].data, "color", np.float32, 4)[:, :3]


def take_snapshot():
    """Return the state that a failed operator must leave unchanged."""
    id_types = ("objects", "meshes", "shape_keys", "materials", "images", "actions", "node_groups")
    state = {id_type: sorted(getattr(bpy.data, id_type).keys()) for id_type in id_types}
    for obj in bpy.data.objects:
        state[obj.name] = [obj.mode, obj.select_get(), obj.modifiers.keys()]
        if obj.type == "MESH":
            data, match = obj.data, obj.nfm.match
            color_layers = [layer for layer in data.attributes if layer.data_type == "FLOAT_COLOR"]
            state[obj.name] += [
                *(
                    data.name,
                    data.users,
                    meshes.hash_topology(data),
                    meshes.read_positions(data).tobytes(),
                ),
                sorted(name for name in data.attributes.keys() if name[0] != "."),  # noqa: SIM118
                [
                    meshes.read_array(layer.data, "color", np.float32, 4).tobytes()
                    for layer in color_layers
                ],
                *(data.color_attributes.active_color_name, obj.vertex_groups.keys()),
                *(match.version, match.flipped, match.get("arrays"), len(obj.nfm.pins)),
            ]
    return state


def compute_error(target_object, source, target):
    """Return the stored match's error against the ground truth of two examples."""
    return examples.error(load_stored_match(target_object), source, target)


def add_single_bone_rig(name, *parts):
    """Add an armature whose only bone, "Bone", deforms `parts`."""
    rig = bpy.data.objects.new(name, bpy.data.armatures.new(name))
    bpy.context.scene.collection.objects.link(rig)
    select_objects(rig)
    bpy.ops.object.mode_set(mode="EDIT")
    rig.data.edit_bones.new("Bone").tail = (0, 0, 1)
    bpy.ops.object.mode_set(mode="OBJECT")
    for part in parts:
        part.vertex_groups.new(name="Bone").add(range(len(part.data.vertices)), 1, "REPLACE")
        part.modifiers.new("Armature", "ARMATURE").object = rig
    return rig


def run_timer(callback):
    """Timers do not fire in the bpy module."""
    while callback() is not None:
        time.sleep(0.01)


def assert_rejected(operator, message):
    before = take_snapshot()
    with pytest.raises(RuntimeError, match=message):
        operator()
    assert take_snapshot() == before


def build_match_request():
    return MatchSteps().build_request(bpy.context, selection.get_selected_pairs(bpy.context)[0])


def wait_until(condition):
    for _ in range(12000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("Timed out after 120 seconds")
