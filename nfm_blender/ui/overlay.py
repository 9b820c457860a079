"""The viewport overlay while the tab is open: pin markers, and the preview."""

import colorsys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import blf
import bpy
from bpy.types import Context
from bpy_extras.view3d_utils import location_3d_to_region_2d
from mathutils import Vector

from ..errors import OperatorError
from ..operators.picking import PickPins
from ..scene import meshes
from ..scene.selection import Pair
from ..storage import pin_storage
from . import preview_overlay
from .panel import is_tab_open

_draw_handlers: list[Any] = []


def register() -> None:
    for callback, stage in ((_draw_preview, "POST_VIEW"), (_draw_pins, "POST_PIXEL")):
        _draw_handlers.append(bpy.types.SpaceView3D.draw_handler_add(callback, (), "WINDOW", stage))


def unregister() -> None:
    while _draw_handlers:
        bpy.types.SpaceView3D.draw_handler_remove(_draw_handlers.pop(), "WINDOW")
    preview_overlay.invalidate_preview()


def _is_displayed(context: Context) -> bool:
    return PickPins.is_running or (context.mode == "OBJECT" and is_tab_open(context))


def _get_displayed_pair(context: Context) -> Pair | None:
    if _is_displayed(context):
        with suppress(OperatorError):
            return pin_storage.get_current_pair(context)
    return None


def _draw_pins() -> None:
    context = bpy.context
    if not (pair := _get_displayed_pair(context)):
        return
    font_size = 15 * context.preferences.system.ui_scale
    blf.size(0, font_size)
    blf.enable(0, blf.SHADOW)
    blf.shadow(0, 6, 0, 0, 0, 1)
    blf.shadow_offset(0, 0, 0)
    for position, label, color in _iterate_markers(context, pair):
        if pixel := location_3d_to_region_2d(context.region, context.region_data, position):
            blf.color(0, *color, 1)
            blf.position(0, pixel.x - blf.dimensions(0, "●")[0] / 2, pixel.y - font_size / 3, 0)
            blf.draw(0, f"● {label}")
    blf.disable(0, blf.SHADOW)


def _iterate_markers(context: Context, pair: Pair) -> Iterator[tuple[Vector, str, Any]]:
    if PickPins.pending_position:
        yield PickPins.pending_position, "", (1, 1, 1)
    for index, (target, pin) in enumerate(pin_storage.list_pins(pair)):
        label, color = str(index + 1), colorsys.hsv_to_rgb((0.14 + index * 0.382) % 1, 0.45, 1)
        for obj, endpoint in ((pin.object, pin.source), (target, pin.target)):
            if obj.visible_get():
                vertex_count = meshes.count_evaluated_vertices(context, obj)
                if vertex_count == meshes.parse_vertex_count(endpoint.topology):
                    yield meshes.get_world_position(context, obj, endpoint.vertex), label, color
                else:
                    yield obj.matrix_world @ Vector(endpoint.position), label, color


def _draw_preview() -> None:
    if _is_displayed(bpy.context):
        preview_overlay.draw_preview(bpy.context)
