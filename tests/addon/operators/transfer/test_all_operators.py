"""Behavior that all transfer operators share."""

import bpy
import numpy as np
import pytest

from nfm_blender.operators import transfer
from nfm_blender.scene import key_blocks
from tests.addon.scenes import add_single_bone_rig, take_snapshot
from tests.addon.transfer_scenes import (
    PIXELS,
    add_grid,
    create_textured_material,
    store_closest_point_match,
)


@pytest.fixture
def complete_pair(addon):
    """A small pair with input for every transfer."""
    source_obj, target_obj = add_grid("Source", 3), add_grid("Target", 4)
    source_obj.data.materials.append(create_textured_material("Paint", PIXELS))
    key_blocks.add_key(source_obj, "Lift", np.array([0, 0, 1]))
    add_single_bone_rig("Rig", source_obj)
    add_grid("Garment", 2).location.z = 0.02
    store_closest_point_match(source_obj, target_obj)
    return source_obj, target_obj


def run_transfer(operator):
    options = {"size": 8, "bind": True, "cut": True, "animation": True}
    options = {name: options[name] for name in operator.__annotations__ if name in options}
    bpy.context.scene.frame_end = 2
    return getattr(bpy.ops.nfm, operator.bl_idname[4:])(**options)


@pytest.mark.parametrize("operator", transfer.CLASSES)
def test_failure_rolls_back(complete_pair, operator, monkeypatch):
    apply_result = operator.apply_result

    def apply_and_raise(*arguments):
        apply_result(*arguments)
        raise MemoryError("late")

    monkeypatch.setattr(operator, "apply_result", apply_and_raise)
    before = take_snapshot()
    with pytest.raises(RuntimeError, match="late"):
        run_transfer(operator)
    assert take_snapshot() == before and complete_pair[1].parent is None


@pytest.mark.parametrize("operator", transfer.CLASSES)
def test_topology_change_is_reported(complete_pair, operator):
    complete_pair[1].data.vertices.add(1)
    with pytest.raises(RuntimeError, match='topology of "Target" has changed'):
        run_transfer(operator)


@pytest.mark.parametrize("operator", transfer.CLASSES)
def test_has_descriptions_and_undo_and_runs_from_edit_mode(complete_pair, operator):
    rna_type = getattr(bpy.ops.nfm, operator.bl_idname[4:]).get_rna_type()
    assert rna_type.description and all(p.description for p in rna_type.properties)
    assert "UNDO" in operator.bl_options
    bpy.ops.object.mode_set(mode="EDIT")
    assert run_transfer(operator) == {"FINISHED"}


def test_missing_source_data_is_reported(matched_foxes):
    for operator, message in (
        ("transfer_weights", "vertex groups"),
        ("transfer_shape_keys", "shape"),
    ):
        with pytest.raises(RuntimeError, match=f'"Source" has no {message}'):
            getattr(bpy.ops.nfm, operator)()
    matched_foxes[0].vertex_groups.new()
    with pytest.raises(RuntimeError, match="no single armature"):
        bpy.ops.nfm.transfer_weights(bind=True)
