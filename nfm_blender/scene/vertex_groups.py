"""Vertex groups in bulk. bpy reads weights one vertex at a time, so geometry nodes read them."""

from collections.abc import Iterator, Sequence
from typing import Any

import bpy
import numpy as np
from bpy.types import Context, NodeTree, Object, VertexGroup
from numpy.typing import NDArray

from ..errors import OperatorError
from . import meshes

BATCH_SIZE = 32


def read_weights(
    context: Context, obj: Object, names: Sequence[str], *, base: bool = False
) -> Iterator[NDArray[np.float32]]:
    """Yield each named group's weights on the evaluated mesh, or on the `base` mesh."""
    for start in range(0, len(names), BATCH_SIZE):
        batch = {f"NFM group {i}": name for i, name in enumerate(names[start : start + BATCH_SIZE])}
        tree = _create_copy_tree(batch)
        try:
            with meshes.create_temporary_copy(context, obj, () if base else None) as copy:
                copy.modifiers.new("", "NODES").node_group = tree
                attributes = meshes.evaluate_mesh(context, copy).attributes
                columns = [meshes.read_array(attributes[a].data, "value", "f4") for a in batch]
        finally:
            bpy.data.node_groups.remove(tree)
        yield from columns


def write_weights(group: VertexGroup, vertices: NDArray[Any], weights: NDArray[Any]) -> None:
    """Makes one bpy call for each distinct weight, so the engine quantizes them."""
    order = np.argsort(weights)
    levels, starts = np.unique(weights[order], return_index=True)
    indices, bounds = vertices[order].tolist(), [*starts.tolist(), len(order)]
    for level, start, stop in zip(levels.tolist(), bounds, bounds[1:], strict=False):
        group.add(indices[start:stop], level, "REPLACE")


def read_mask(context: Context, obj: Object, base: bool) -> NDArray[np.bool_]:
    """Return which evaluated or `base` vertices are in the group `obj.nfm.mask`."""
    name, data = obj.nfm.mask, obj.data if base else meshes.evaluate_mesh(context, obj)
    if not (name and meshes.count_vertices(data)):
        return np.zeros(meshes.count_vertices(data), bool)
    if name not in obj.vertex_groups:
        raise OperatorError(f'"{obj.name}" has no vertex group "{name}" to ignore. Choose another.')
    (weights,) = read_weights(context, obj, [name], base=data == obj.data)
    return weights > 0.5


def _create_copy_tree(group_by_attribute: dict[str, str]) -> NodeTree:
    """Create geometry nodes that copy each vertex group into an attribute."""
    tree = bpy.data.node_groups.new("NFM groups", "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    geometry = tree.nodes.new("NodeGroupInput").outputs[0]
    for attribute_name, group_name in group_by_attribute.items():
        group = tree.nodes.new("GeometryNodeInputNamedAttribute")
        group.inputs["Name"].default_value = group_name
        store = tree.nodes.new("GeometryNodeStoreNamedAttribute")
        store.inputs["Name"].default_value = attribute_name
        tree.links.new(geometry, store.inputs["Geometry"])
        tree.links.new(group.outputs["Attribute"], store.inputs["Value"])
        geometry = store.outputs["Geometry"]
    tree.links.new(geometry, tree.nodes.new("NodeGroupOutput").inputs[0])
    return tree
