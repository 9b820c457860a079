"""New vertex groups beside the ones that a mesh already has."""

import bpy
import numpy as np
import pytest

from nfm_blender.scene import key_blocks, skin_weights
from nfm_blender.scene.transaction import Transaction
from tests.addon.scenes import add_single_bone_rig
from tests.addon.transfer_scenes import add_grid, read_weights, read_world_vertices

LONG_NAME = "é" * 31 + "x"  # 63 bytes


@pytest.fixture
def grid(addon):
    return add_grid("Grid", 1)


def add_group(obj, name, vertices=(0,)):
    obj.vertex_groups.new(name=name).add(list(vertices), 1, "REPLACE")


def write_full_groups(obj, names, bones, txn=None, **options):
    arrays = {
        "starts": 4 * np.arange(len(names) + 1),
        "vertices": np.tile(np.arange(4), len(names)),
        "weights": np.ones(4 * len(names)),
    }
    with Transaction() as own_txn:
        arguments = bpy.context, obj, names, arrays, slice(0, 4), txn or own_txn
        return skin_weights.write_groups(*arguments, bones=set(bones), **options)


def add_offset_nodes(obj, name):
    """Move each vertex by its weight, read once through a socket and once through a node."""
    tree = bpy.data.node_groups.new("Offset", "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    socket = tree.interface.new_socket("Group", socket_type="NodeSocketString")
    socket.default_value = name
    inputs = tree.nodes.new("NodeGroupInput")
    geometry = inputs.outputs[0]
    for is_linked in (False, True):
        group = tree.nodes.new("GeometryNodeInputNamedAttribute")
        if is_linked:
            tree.links.new(inputs.outputs[1], group.inputs["Name"])
        else:
            group.inputs["Name"].default_value = name
        offset = tree.nodes.new("GeometryNodeSetPosition")
        tree.links.new(geometry, offset.inputs["Geometry"])
        tree.links.new(group.outputs["Attribute"], offset.inputs["Offset"])
        geometry = offset.outputs[0]
    tree.links.new(geometry, tree.nodes.new("NodeGroupOutput").inputs[0])
    obj.modifiers.new("Offset", "NODES").node_group = tree


@pytest.mark.parametrize("name", ["Bone", LONG_NAME])
@pytest.mark.parametrize("options", [{"bones": []}, {}, {"overwrite": True}, {"fail": True}])
def test_users_of_a_clashing_group_evaluate_the_same(grid, name, options):
    options = {"bones": [name]} | options
    add_group(grid, name)
    key_blocks.add_key(grid, "Lift", np.array([0, 0, 1]), value=1).vertex_group = name
    grid.modifiers.new("Displace", "DISPLACE").vertex_group = name
    add_offset_nodes(grid, name)
    follower = add_grid("Follower", 1)
    constraint = follower.constraints.new("COPY_LOCATION")
    constraint.target, constraint.subtarget = grid, name
    grid.modifiers.new("Hair", "PARTICLE_SYSTEM")
    grid.particle_systems[0].vertex_group_density = name
    before = read_world_vertices(grid, follower)

    if options.pop("fail", False):
        with pytest.raises(MemoryError), Transaction() as txn:
            write_full_groups(grid, [name], txn=txn, **options)
            raise MemoryError
        assert grid.vertex_groups.keys() == [name]
    else:
        new_name = write_full_groups(grid, [name], **options)[name]
        assert (new_name == name) == bool(options["bones"])
        assert (read_weights(grid, [new_name]) == 1).all()
    assert read_world_vertices(grid, follower) == pytest.approx(before)
    assert read_weights(grid, [grid.particle_systems[0].vertex_group_density]).sum() == 1


@pytest.mark.parametrize("options", [{}, {"bind": False}, {"bind": False, "overwrite": True}])
def test_weights_of_a_bone_that_the_source_lacks_stop_deforming(grid, options):
    add_group(grid, "root")
    write_full_groups(grid, ["spine"], ["root", "root.old", "spine"], **options)
    assert grid.vertex_groups.keys() == ["root.old.001", "spine"]


def test_empty_groups_are_reused(grid):
    add_group(grid, "spine", [])
    add_group(grid, "Mask", [])
    write_full_groups(grid, ["spine", "Mask"], ["spine"])
    assert grid.vertex_groups.keys() == ["spine", "Mask"]


def test_numbered_groups_take_no_name_of_a_bone_or_source_group(grid):
    add_group(grid, "spine")
    names = write_full_groups(grid, ["spine", "spine.002"], ["spine", "spine.001"], bind=False)
    assert names == {"spine": "spine.003", "spine.002": "spine.002"}


def test_deformed_mesh_gets_no_weights_on_top_of_its_own(grid):
    add_single_bone_rig("Rig", grid)
    write_full_groups(grid, ["Bone", "Arm"], ["Bone", "Arm"], bind=False)
    assert grid.vertex_groups.keys() == ["Bone", "Bone.001", "Arm.001"]


def test_overwritten_mask_keeps_its_users(grid):
    add_group(grid, "Mask")
    grid.modifiers.new("Hair", "PARTICLE_SYSTEM")
    grid.particle_systems[0].vertex_group_density = "Mask"
    write_full_groups(grid, ["Mask"], [], overwrite=True)
    assert read_weights(grid, [grid.particle_systems[0].vertex_group_density]).sum() == 4
