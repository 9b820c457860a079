"""Picking pins in the viewport."""

from typing import Any, ClassVar

import bpy
import numpy as np
from bpy.types import Context, Event, Object, Region
from bpy_extras import view3d_utils
from mathutils import Vector

from ..feedback import report_error
from ..scene import meshes
from ..scene.selection import Character
from ..scene.transaction import enter_object_mode
from ..storage import pin_storage
from .pins import PinOperator

PICK_RADIUS = 12  # in pixels, around a point of a cloud
NAVIGATION_EVENTS = ("MIDDLEMOUSE", "WHEEL", "NUMPAD", "TRACKPAD", "NDOF", "MOUSE", "HOME", "TIMER")


class PickPins(PinOperator):
    """Click a point on the source, then the same point on the target. Repeat, then press Enter"""

    bl_idname = "nfm.pick_pins"
    bl_label = "Pick Pins"
    is_running: ClassVar[bool] = False
    pending_position: ClassVar[Vector | None] = None  # of a source pick that awaits its target

    def invoke(self, context: Context, event: Event) -> set[str]:
        if not (context.area and context.area.type == "VIEW_3D"):
            return report_error(self, "Pick pins in a 3D Viewport.")
        with enter_object_mode(context, restore=False):
            self._pair = pin_storage.get_current_pair(context)
        self._source_hit: tuple[Object, int] | None = None
        self._added_count, PickPins.is_running = 0, True
        context.window.cursor_modal_set("EYEDROPPER")
        context.window_manager.modal_handler_add(self)
        self._show_prompt(context)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> set[str]:
        if event.value == "PRESS" and event.type in {"RET", "NUMPAD_ENTER", "ESC", "RIGHTMOUSE"}:
            return self._finish_picking(context)
        if event.type.startswith(NAVIGATION_EVENTS) or (event.type == "LEFTMOUSE" and event.alt):
            return {"PASS_THROUGH"}
        if (event.type, event.value) == ("LEFTMOUSE", "PRESS"):
            if (region := _find_viewport_region(context, event)) is None:
                return self._finish_picking(context)
            pixel = event.mouse_x - region.x, event.mouse_y - region.y
            self._handle_click(context, region, pixel)
        return {"RUNNING_MODAL"}  # blocks other keys: undo or delete would invalidate the objects

    def cancel(self, context: Context) -> None:
        PickPins.is_running, PickPins.pending_position = False, None
        context.window.cursor_modal_restore()
        if context.area:
            context.area.header_text_set(None)
            context.area.tag_redraw()

    def _finish_picking(self, context: Context) -> set[str]:
        self.cancel(context)
        if self._added_count and context.scene.nfm.mirror_pins:
            bpy.ops.nfm.mirror_pins("INVOKE_DEFAULT", True)
        return {"FINISHED" if self._added_count else "CANCELLED"}

    def _handle_click(self, context: Context, region: Region, pixel: tuple[int, int]) -> None:
        objects = self._pair.targets if self._source_hit else self._pair.sources
        hit = pick_vertex(context, objects, region, pixel)
        if hit and self._source_hit:
            pin_storage.add_pin(context, *self._source_hit, *hit)
            self._source_hit, PickPins.pending_position = None, None
            self._added_count += 1
        elif hit:
            self._source_hit = hit
            PickPins.pending_position = meshes.get_world_position(context, *hit)
        self._show_prompt(context)

    def _show_prompt(self, context: Context) -> None:
        name = meshes.format_names(self._pair.targets if self._source_hit else self._pair.sources)
        point = "the same point" if self._source_hit else "a point"
        context.area.header_text_set(f'Click {point} on "{name}". Press Enter to finish.')
        context.area.tag_redraw()


def pick_vertex(
    context: Context, objects: Character, region: Region, pixel: tuple[int, int]
) -> tuple[Object, int] | None:
    """Return the frontmost vertex of `objects` at `pixel`. Other objects do not occlude it."""
    origin = view3d_utils.region_2d_to_origin_3d(region, region.data, pixel)
    direction = view3d_utils.region_2d_to_vector_3d(region, region.data, pixel)
    depths = {}
    for obj in (obj for obj in objects if obj.visible_get()):
        mesh = meshes.evaluate_mesh(context, obj)
        if getattr(mesh, "polygons", None):
            vertex = _cast_ray(obj, mesh, origin, direction)
        else:
            points = meshes.transform_to_world(obj, meshes.read_positions(mesh))
            vertex = _pick_point(points, region, pixel)
        if vertex is not None:
            position = meshes.get_world_position(context, obj, vertex)
            depths[obj, vertex] = (position - origin).dot(direction)
    return min(depths, key=depths.__getitem__, default=None)


def _cast_ray(obj: Object, mesh: Any, origin: Vector, direction: Vector) -> int | None:
    inverse = obj.matrix_world.inverted_safe()
    is_hit, point, _, face = obj.ray_cast(inverse @ origin, inverse.to_3x3() @ direction)
    if not is_hit:
        return None
    linear, candidates = obj.matrix_world.to_3x3(), mesh.polygons[face].vertices
    return min(candidates, key=lambda vertex: (linear @ (mesh.vertices[vertex].co - point)).length)


def _pick_point(points: Any, region: Region, pixel: tuple[int, int]) -> int | None:
    clip = np.c_[points, np.ones(len(points))] @ np.array(region.data.perspective_matrix).T
    in_front = np.flatnonzero(clip[:, 3] > 0)
    ndc = clip[in_front, :3] / clip[in_front, 3:]
    distances = np.hypot(*((ndc[:, :2] + 1) / 2 * (region.width, region.height) - pixel).T)
    candidates = np.flatnonzero(distances < PICK_RADIUS)
    if not len(candidates):
        return None
    depths = ndc[candidates, 2]
    candidates = candidates[depths <= (depths.min() + depths.max()) / 2]  # drops the back side
    return int(in_front[candidates[distances[candidates].argmin()]])


def _find_viewport_region(context: Context, event: Event) -> Region | None:
    x, y, regions = event.mouse_x, event.mouse_y, context.area.regions
    hovered = [r for r in regions if 0 <= x - r.x < r.width and 0 <= y - r.y < r.height]
    if any(region.type == "UI" for region in hovered):
        return None
    return next((region for region in hovered if region.type == "WINDOW"), None)
