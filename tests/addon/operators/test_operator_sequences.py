"""Random sequences of operators on random scenes change only what the user has asked for."""

from fnmatch import fnmatchcase

import bpy
import numpy as np
import pytest

from nfm_blender.operators import transfer
from nfm_blender.scene import key_blocks, meshes, vertex_groups
from nfm_blender.scene.shading import uv_maps
from nfm_blender.scene.transaction import override_attribute
from tests.addon.random_scenes import FRAMES, create_scene
from tests.addon.scenes import read_colors, select_objects

SEED_COUNT = 8
MATCH_OPERATORS = ("match_shapes", "match_again", "flip", "mirror_pins")
TRANSFERS = {cls.bl_idname.removeprefix("nfm."): cls for cls in transfer.CLASSES}
# Patterns of the target's state that `overwrite` may replace.
REPLACED_STATE = {
    "transfer_uv": ("uv *", "material *"),
    "transfer_texture": ("color *", "material *"),
    "transfer_weights": ("group *", "local *", "normals *", "world *"),
    "transfer_shape_keys": ("key *", "local *", "normals *", "world *"),
}


def list_steps(rng, seed):
    """Return every transfer and one match operator in random order, with random options."""
    steps = [("show", {"view": "NFM Confidence"}), ("mark_character", {})]
    for name, cls in TRANSFERS.items():
        properties = getattr(bpy.ops.nfm, name).get_rna_type().properties
        flags = [
            properties[key] for key in cls.__annotations__ if properties[key].type == "BOOLEAN"
        ]
        options = {flag.identifier: flag.default != bool(rng.random() < 0.3) for flag in flags}
        steps.append((name, options | {"size": 16} if "size" in properties else options))
    if seed < len(MATCH_OPERATORS):
        steps.append((MATCH_OPERATORS[seed], {}))
    pin_step = "add_pin", {"source_vertex": 9, "target_vertex": 9}
    return [pin_step, *(steps[index] for index in rng.permutation(len(steps))), ("clear", {})]


def read_stored_state(obj):
    state = {"properties": sorted(key for key in obj.keys() if key != "nfm")}  # noqa: SIM118
    state |= {f"modifier {m.name}": m.type for m in obj.modifiers}
    state |= {f"constraint {c.name}": c.type for c in obj.constraints}
    if obj.type == "ARMATURE":
        state["bones"] = np.array([bone.matrix_local for bone in obj.data.bones])
    if obj.type != "MESH":
        return state
    data = obj.data
    for key in key_blocks.list_keys(obj):
        if not key.name.startswith("NFM"):
            state[f"key {key.name}"] = key_blocks.read_key(key) - key_blocks.read_key(
                key.relative_key
            )
    state |= {f"uv {name}": uv_maps.read_uv(data, name) for name in data.uv_layers.keys()}  # noqa: SIM118
    state |= {f"color {a.name}": read_colors(obj, a.name) for a in data.color_attributes}
    for material in filter(None, data.materials):
        images = [node.image for node in material.node_tree.nodes if node.type == "TEX_IMAGE"]
        state[f"material {material.name}"] = np.array([sum(image.pixels) for image in images])
    names = obj.vertex_groups.keys()
    weights = vertex_groups.read_weights(bpy.context, obj, names, base=True)
    return state | {f"group {name}": column for name, column in zip(names, weights, strict=True)}


def read_state(key_names=None):
    """Return each object's state, evaluated without shape keys that are not in `key_names`."""
    objects = list(bpy.context.scene.objects)
    states = {obj.name: read_stored_state(obj) for obj in objects}
    shapes = [obj for obj in objects if obj.type == "MESH"]
    new_keys = [
        key
        for obj in shapes
        for key in key_blocks.list_keys(obj)
        if f"key {key.name}" not in (key_names or states).get(obj.name, states[obj.name])
    ]
    skinning = [m for obj in shapes for m in obj.modifiers if m.type == "ARMATURE"]
    with override_attribute(new_keys, "mute", True):
        for frame in reversed(FRAMES):
            bpy.context.scene.frame_set(frame)
            for obj in objects:
                states[obj.name][f"matrix {frame}"] = np.array(obj.matrix_world)
            for obj in shapes:
                surface = meshes.read_evaluated_surface(bpy.context, [obj])
                states[obj.name][f"world {frame}"] = surface.vertices
            with override_attribute(skinning, "show_viewport", False):
                for obj in shapes:
                    data = meshes.evaluate_mesh(bpy.context, obj)
                    states[obj.name][f"local {frame}"] = meshes.read_positions(data)
                    normals = meshes.read_array(data.corner_normals, "vector", np.float32, 3)
                    states[obj.name][f"normals {frame}"] = normals
    return states


def is_equal(actual, expected):
    if not isinstance(expected, np.ndarray):
        return actual == expected
    return np.shape(actual) == expected.shape and np.allclose(actual, expected, atol=1e-4)


def list_differences(before, after, patterns):
    """A vertex group may be renamed, since the evaluated geometry checks what reads it."""
    groups = [value for key, value in after.items() if key.startswith("group ")]
    return [
        key
        for key, expected in before.items()
        if not any(fnmatchcase(key, pattern) for pattern in patterns)
        and not any(
            is_equal(actual, expected)
            for actual in (groups if key.startswith("group ") else [after.get(key)])
        )
    ]


def list_allowed_changes(name, options):
    """Return patterns of the state that this step may change on a target."""
    patterns = list(REPLACED_STATE.get(name, ())) if options.get("overwrite") else []
    if options.get("cut") and options.get("overwrite"):
        patterns += ["local *", "world *", "normals *", "key *", "color *", "group *"]
    if name == "transfer_rig":
        patterns += ["world 3", "matrix 3", "modifier Armature*"]
    if options.get("bind"):
        patterns += ["world *", "matrix *", "modifier Armature*"]
    return patterns


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_existing_data_evaluates_the_same(addon, seed):
    rng = np.random.default_rng(seed)
    sources, targets = create_scene(rng)
    select_objects(*sources, *targets)
    success_count, faults = 0, []
    for name, options in list_steps(rng, seed):
        # A copy with Mirror applied replaces its part. A cut copy has no match.
        targets = [bpy.data.objects.get(f"{obj.name} whole", obj) for obj in targets]
        for obj in targets:
            obj.hide_set(False)
        select_objects(*(sources if name == "match_shapes" else ()), *targets)
        affected = {obj.name for target in targets for obj in (target, *target.children)}
        before, allowed = read_state(), list_allowed_changes(name, options)
        try:
            getattr(bpy.ops.nfm, name)(**options)
            success_count += 1
        except RuntimeError as error:
            assert "Traceback" not in str(error) and "engine failed" not in str(error), name
            print(name, options, error)
            allowed = []
        after = read_state(before)
        for obj_name, state in before.items():
            patterns = allowed if obj_name in affected else []
            if differences := list_differences(state, after[obj_name], patterns):
                faults.append(f"{name} {options} changed {differences} of {obj_name}")
    assert not faults, "\n".join(faults)
    assert success_count > len(TRANSFERS)
