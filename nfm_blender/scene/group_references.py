"""Whatever refers to an object's vertex groups by name. Blender updates none of it on a rename."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import bpy
from bpy.types import Modifier, NodeTree, Object

from . import key_blocks
from .transaction import Transaction

NESTED_SETTINGS = ("settings", "collision_settings", "flow_settings")
CONSTRAINT_TARGETS = {
    "subtarget": "target",
    "pole_subtarget": "pole_target",
    "space_subtarget": "space_object",
}

Reference = tuple[str, Callable[[str], None]]  # the group's name, and the setter of that name


def find_used_groups(obj: Object) -> set[str]:
    """Return the names that modifiers, shape keys, constraints and particle systems refer to."""
    names = {name for name, _ in _iterate_references(obj)}
    return names.union(*(_list_attributes(m.node_group) for m in _list_node_modifiers(obj)))


def rename_groups(obj: Object, new_names: dict[str, str], txn: Transaction) -> None:
    """Rename groups and update their references. Call `txn.edit_mesh(obj)` first."""
    for name, new_name in new_names.items():
        obj.vertex_groups[name].name = new_name
    # Physics and particle systems store an index, so they already have the new name.
    for name, set_name in _iterate_references(obj):
        if name in new_names:
            txn.on_rollback(partial(set_name, name))
            set_name(new_names[name])
    for modifier in _list_node_modifiers(obj):
        if (tree := _rename_attributes(modifier.node_group, new_names)) != modifier.node_group:
            txn.set_attribute(modifier, "node_group", tree)


def _iterate_references(obj: Object) -> Iterator[Reference]:
    owners = [*obj.modifiers, *obj.particle_systems, *key_blocks.list_keys(obj)]
    owners += [getattr(m, name, None) for m in obj.modifiers for name in NESTED_SETTINGS]
    fields = [(obj.nfm, "mask")] + [
        (owner, field.identifier)
        for owner in filter(None, owners)
        for field in owner.bl_rna.properties
        if field.type == "STRING" and "vertex_group" in field.identifier
    ]
    for other in bpy.data.objects:
        for owner in (other, *(other.pose.bones if other.pose else ())):
            fields += [
                (constraint, field)
                for constraint in owner.constraints
                for field, target in CONSTRAINT_TARGETS.items()
                if hasattr(constraint, field) and getattr(constraint, target, None) == obj
            ]
    for owner, field in fields:
        yield getattr(owner, field), partial(setattr, owner, field)
    for modifier in _list_node_modifiers(obj):
        yield from _iterate_node_inputs(modifier)


def _iterate_node_inputs(modifier: Modifier) -> Iterator[Reference]:
    if not hasattr(modifier, "properties"):  # older versions of Blender use ID properties
        for key, value in modifier.items():
            if isinstance(value, str):
                yield value, partial(modifier.__setitem__, key)
        return
    inputs = modifier.properties.inputs
    for socket in (getattr(inputs, field.identifier) for field in inputs.bl_rna.properties):
        for field in ("value", "attribute_name"):
            if isinstance(name := getattr(socket, field, None), str):
                yield name, partial(setattr, socket, field)


def _list_node_modifiers(obj: Object) -> list[Modifier]:
    return [m for m in obj.modifiers if m.type == "NODES" and m.node_group]


def _list_name_sockets(tree: NodeTree) -> list[Any]:
    return [socket for node in tree.nodes for socket in node.inputs if socket.type == "STRING"]


def _list_group_nodes(tree: NodeTree) -> list[Any]:
    return [node for node in tree.nodes if node.type == "GROUP" and node.node_tree]


def _list_attributes(tree: NodeTree) -> set[str]:
    names = {socket.default_value for socket in _list_name_sockets(tree)}
    return names.union(*(_list_attributes(node.node_tree) for node in _list_group_nodes(tree)))


def _rename_attributes(tree: NodeTree, new_names: dict[str, str]) -> NodeTree:
    """Return `tree`, or a copy if it has one of the names: other objects may use it too."""
    if _list_attributes(tree).isdisjoint(new_names):
        return tree
    copy = tree.copy()
    for socket in _list_name_sockets(copy):
        socket.default_value = new_names.get(socket.default_value, socket.default_value)
    for node in _list_group_nodes(copy):
        node.node_tree = _rename_attributes(node.node_tree, new_names)
    return copy
