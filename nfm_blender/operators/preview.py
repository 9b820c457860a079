"""The preview's operators. `ui.preview_overlay` draws it, so that no mesh has to hold it."""

from typing import Any, ClassVar

from bpy.props import EnumProperty
from bpy.types import Context, Object, Operator

from ..client.session import clear_verdicts
from ..errors import OperatorError
from ..feedback import poll_with_message, report_error
from ..scene import selection
from ..scene.shading.colors import remove_color_layers, write_colors
from ..scene.transaction import Transaction, enter_object_mode, is_linked
from ..storage import match_colors, match_storage
from ..storage.match_colors import CONFIDENCE_VIEW, MATCH_VIEW

ATTRIBUTES = match_colors.VIEW_NAMES
VIEWS = (
    (MATCH_VIEW, "Match", "Show the same colours on corresponding points"),
    (CONFIDENCE_VIEW, "Confidence", "Show high confidence in blue and low confidence in red"),
    ("OFF", "Off", "Show your own materials and colours"),
)


def show_preview(context: Context, view: str) -> None:
    context.scene.nfm.view = "" if view == "OFF" else view
    for window in context.window_manager.windows:
        for area in window.screen.areas:
            area.tag_redraw()


def hide_preview(context: Context) -> None:
    show_preview(context, "OFF")


def remove_preview(obj: Object) -> None:
    """Remove the attributes of Bake Preview."""
    remove_color_layers(obj.data, ATTRIBUTES)


class ShowPreview(Operator):
    bl_idname = "nfm.show"
    bl_label = "Show"
    bl_description = "Choose the colours that the viewport shows"
    bl_options: ClassVar[set[str]] = {"UNDO", "INTERNAL"}

    view: EnumProperty(name="View", description="The colours to show", items=VIEWS)

    @classmethod
    def description(cls, context: Context, properties: Any) -> str:
        return next(text for view, _, text in VIEWS if view == properties.view)

    def execute(self, context: Context) -> set[str]:
        show_preview(context, self.view)
        return {"FINISHED"}


class BakePreview(Operator):
    """Store the match and confidence colours as colour attributes, to render or export them"""

    bl_idname = "nfm.bake_preview"
    bl_label = "Bake Preview"
    bl_options: ClassVar[set[str]] = {"UNDO"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        match_storage.get_active_pair(context)

    def execute(self, context: Context) -> set[str]:
        pair = match_storage.get_active_pair(context)
        try:
            with enter_object_mode(context), Transaction() as txn:
                for view in ATTRIBUTES:
                    parts = list(match_colors.iterate_colors(context, pair, view, base=True))
                    for obj, rgba in parts:
                        if not is_linked(obj):
                            write_colors(txn.edit_mesh(obj), view, rgba, overwrite=True)
        except OperatorError as error:
            return report_error(self, error)
        return {"FINISHED"}


class ClearMatch(Operator):
    """Remove the stored match, the pins and any baked preview from the selected objects"""

    bl_idname = "nfm.clear"
    bl_label = "Clear Match"
    bl_options: ClassVar[set[str]] = {"UNDO"}

    def execute(self, context: Context) -> set[str]:
        objects = set(selection.get_selected_shapes(context))
        for obj in list(objects):
            objects.update(match_storage.list_parts(obj))
        with enter_object_mode(context, restore=False):
            hide_preview(context)
            clear_verdicts()
            for obj in (obj for obj in objects if not is_linked(obj)):
                match_storage.clear_match(obj)
                obj.nfm.pins.clear()
                if not is_linked(obj.data):
                    remove_preview(obj)
        return {"FINISHED"}
