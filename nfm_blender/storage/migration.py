"""Upgrades format 1, which kept the preview in color attributes and in the viewport shading."""

from typing import Any

import bpy
from bpy.types import Object

from ..scene.meshes import SHAPE_TYPES
from ..scene.shading.colors import remove_color_layers
from ..scene.transaction import is_linked
from . import match_storage
from .match_colors import VIEW_NAMES


@bpy.app.handlers.persistent
def migrate_file(*_: Any) -> None:
    """Linked objects stay in format 1, whose arrays are read as they are."""
    objects = [obj for obj in bpy.data.objects if obj.is_property_set("nfm") and not is_linked(obj)]
    previewed = {obj for obj in objects if obj.nfm.is_property_set("colour_before")}
    for target in (obj for obj in objects if obj.nfm.match.version == 1):
        previewed.update([target, *filter(None, match_storage.get_sources(target))])
        target.nfm.match.version = match_storage.VERSION
    for obj in previewed:
        if obj.type in SHAPE_TYPES and not (is_linked(obj) or is_linked(obj.data)):
            _remove_preview(obj)
    for scene in bpy.data.scenes:
        if not scene.library and scene.nfm.shading_before:
            _restore_shading(*scene.nfm.shading_before.split())
            scene.nfm.property_unset("shading_before")


def _remove_preview(obj: Object) -> None:
    """An attribute that a material reads has become the user's own data."""
    trees = [material.node_tree for material in bpy.data.materials] + list(bpy.data.node_groups)
    nodes = [node for tree in filter(None, trees) for node in tree.nodes]
    used = {
        getattr(node, field, "") for node in nodes for field in ("layer_name", "attribute_name")
    }
    layers = obj.data.color_attributes
    was_active = getattr(layers, "active_color_name", "") in VIEW_NAMES
    remove_color_layers(obj.data, [name for name in VIEW_NAMES if name not in used])
    if was_active and obj.nfm.colour_before in layers:
        layers.active_color_name = obj.nfm.colour_before
    obj.nfm.property_unset("colour_before")


def _restore_shading(shading_type: str, color_type: str) -> None:
    for area in (area for screen in bpy.data.screens for area in screen.areas):
        shading = area.spaces.active.shading if area.type == "VIEW_3D" else None
        if shading and (shading.type, shading.color_type) == ("SOLID", "VERTEX"):
            shading.color_type, shading.type = color_type, shading_type
