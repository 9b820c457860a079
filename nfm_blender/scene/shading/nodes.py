"""Analyzes how a material samples its images, and remaps copies to other images or UV maps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import bpy
from bpy.types import Image, Material, Node, NodeSocket, NodeTree
from mathutils import Euler, Matrix

NodePath = tuple[str, ...]  # the names of the enclosing group nodes, then the node's own
LAYER_PROPERTIES = {
    **dict.fromkeys(("UVMAP", "NORMAL_MAP", "TANGENT"), "uv_map"),
    "ATTRIBUTE": "attribute_name",
    "VERTEX_COLOR": "layer_name",
}
INVERTING_NODES = {"INVERT", "CURVE_RGB", "MATH"}


@dataclass(frozen=True)
class ImageUsage:
    """An image node that is sampled through a UV map."""

    path: NodePath
    uv_map: str  # empty for the render map
    transform: list[list[float]]  # (2, 3), from UV to image coordinates
    shader_input: str  # such as Base Color
    green_sign: int  # in a tangent-space normal map, 1 for OpenGL and -1 for DirectX; otherwise 0


def iterate_image_nodes(material: Material | None) -> Iterator[tuple[Node, ImageUsage | None]]:
    """Yield the connected image nodes. The usage is None if no UV map gives the coordinates."""
    for path, node in _walk_nodes(material and material.node_tree):
        is_enabled_image = node.type == "TEX_IMAGE" and node.image and not node.mute
        if not (is_enabled_image and any(socket.is_linked for socket in node.outputs)):
            continue
        if node.projection == "FLAT" and (mapping := _trace_uv_input(node.inputs["Vector"])):
            uv_map, matrix = mapping
            transform = [[matrix[row][column] for column in (0, 1, 3)] for row in (0, 1)]
            yield node, ImageUsage(path, uv_map, transform, *_trace_outputs(node))
        else:
            yield node, None


def uses_color_attribute(material: Material) -> bool:
    return any(
        node.type in {"ATTRIBUTE", "VERTEX_COLOR"} and any(s.is_linked for s in node.outputs)
        for _, node in _walk_nodes(material.node_tree)
    )


def remap_material(
    material: Material | None,
    name_prefix: str,
    layer_names: dict[str, str],
    images: dict[NodePath, Any] | None = None,
    uv_map: str = "",
) -> Material | None:
    """Return `material` if no node needs remapping, and otherwise a remapped copy.

    `layer_names` maps the source's layers to the target's. `images` are sampled through `uv_map`.
    """
    images, renamed = images or {}, {old: new for old, new in layer_names.items() if old != new}
    paths = [
        path
        for path, node in _walk_nodes(material and material.node_tree)
        if path in images
        or (node.type in LAYER_PROPERTIES and getattr(node, LAYER_PROPERTIES[node.type]) in renamed)
        or (node.type == "NORMAL_MAP" and images)
    ]
    if material is None or not paths:
        return material
    copy = material.copy()
    copy.name = f"{name_prefix} {material.name}"
    copied_groups: set[NodeTree] = set()
    for path in paths:
        node = _unshare_node(copy, path, copied_groups)
        if path in images:
            node.image, node.extension = images[path], "EXTEND"
            _connect_uv_map(node, uv_map)
        else:
            field = LAYER_PROPERTIES[node.type]
            setattr(node, field, renamed.get(getattr(node, field), uv_map))
    return copy


def create_image_material(image: Image, uv_map: str) -> Material:
    material = bpy.data.materials.new(image.name)
    if not material.node_tree:
        material.use_nodes = True
    tree = material.node_tree
    shader = next(node for node in tree.nodes if node.type == "BSDF_PRINCIPLED")
    node = tree.nodes.new("ShaderNodeTexImage")
    node.image, node.location = image, (shader.location.x - 320, shader.location.y)
    tree.links.new(node.outputs["Color"], shader.inputs["Base Color"])
    tree.nodes.active = node
    _connect_uv_map(node, uv_map)
    return material


def _walk_nodes(tree: NodeTree | None, path: NodePath = ()) -> Iterator[tuple[NodePath, Node]]:
    for node in tree.nodes if tree else ():
        yield (*path, node.name), node
        if node.type == "GROUP":
            yield from _walk_nodes(node.node_tree, (*path, node.name))


def _unshare_node(material: Material, path: NodePath, copied_groups: set[NodeTree]) -> Node:
    """Return the node at `path`, after copying each enclosing group not in `copied_groups`."""
    tree = material.node_tree
    for name in path[:-1]:
        group = tree.nodes[name]
        if group.node_tree not in copied_groups:
            group.node_tree = group.node_tree.copy()
            copied_groups.add(group.node_tree)
        tree = group.node_tree
    return tree.nodes[path[-1]]


def _connect_uv_map(node: Node, uv_map: str) -> None:
    uv_node = node.id_data.nodes.new("ShaderNodeUVMap")
    uv_node.uv_map, uv_node.parent = uv_map, node.parent
    uv_node.location = node.location.x - 200, node.location.y - 150
    node.id_data.links.new(uv_node.outputs["UV"], node.inputs["Vector"])


def _trace_uv_input(socket: NodeSocket, requires_link: bool = False) -> tuple[str, Matrix] | None:
    """Return the UV map upstream of `socket`, and the product of the Mapping nodes in between."""
    if not socket.is_linked:
        return None if requires_link else ("", Matrix())
    node, output = socket.links[0].from_node, socket.links[0].from_socket
    if node.type in {"UVMAP", "ATTRIBUTE"}:
        return getattr(node, LAYER_PROPERTIES[node.type]), Matrix()
    if node.type == "TEX_COORD":
        return ("", Matrix()) if output.identifier == "UV" else None
    if node.type not in {"REROUTE", "MAPPING"} or any(s.is_linked for s in node.inputs[1:]):
        return None
    upstream = _trace_uv_input(node.inputs[0], requires_link=True)
    if upstream is None or node.type == "REROUTE" or node.mute:
        return upstream
    translation, rotation, scale = (socket.default_value for socket in node.inputs[1:])
    translation = translation if node.vector_type in {"POINT", "TEXTURE"} else None
    matrix = Matrix.LocRotScale(translation, Euler(rotation), scale)
    matrix = matrix.inverted_safe() if node.vector_type == "TEXTURE" else matrix
    return upstream[0], matrix @ upstream[1]


def _trace_outputs(image_node: Node) -> tuple[str, int]:
    """Return `ImageUsage.shader_input` and `ImageUsage.green_sign`."""
    inputs, green_sign, inverted = set(), 0, False
    queue = [image_node]
    for current in queue:
        for link in (link for socket in current.outputs for link in socket.links):
            node = link.to_node
            if node.type == "NORMAL_MAP" and link.to_socket.identifier == "Color":
                is_directx = inverted != (getattr(node, "convention", "") == "DIRECTX")
                green_sign = (-1 if is_directx else 1) * (node.space == "TANGENT")
            inverted |= node.type in INVERTING_NODES
            if not node.outputs or node.outputs[0].type == "SHADER":
                inputs.add(link.to_socket.name)
            elif node not in queue:
                queue.append(node)
    return " ".join(sorted(inputs - {"Alpha"} or inputs)), green_sign
