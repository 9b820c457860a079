"""Rolling back a transaction."""

import bpy
import pytest

from nfm_blender.errors import OperatorError
from nfm_blender.scene.transaction import Transaction
from tests.addon.scenes import take_snapshot


def test_rollback_restores_all_data_types(foxes):
    instance = foxes[0].copy()
    bpy.context.scene.collection.objects.link(instance)
    foxes[1].shape_key_add(name="Basis")
    before = take_snapshot()
    with pytest.raises(OperatorError), Transaction() as txn:
        for obj in foxes:
            txn.edit_mesh(obj).uv_layers.new(name="New")
            obj.data.materials.append(bpy.data.materials.new("New"))
            obj.vertex_groups.new(name="New")
            obj.shape_key_add(name="New").keyframe_insert("value")
            obj.modifiers.new("New", "ARMATURE")
        assert "New" not in instance.data.uv_layers
        added = bpy.data.objects.new("New", bpy.data.meshes.new("New"))
        bpy.context.scene.collection.objects.link(added)
        bpy.data.images.new("New", 4, 4)
        raise OperatorError
    assert take_snapshot() == before
    assert foxes[1].data.shape_keys.key_blocks.keys() == ["Basis"]
    assert not any(obj.material_slots for obj in foxes)
