"""The operators that determine which objects are the source and which are the targets."""

from contextlib import suppress
from typing import ClassVar

from bpy.props import EnumProperty
from bpy.types import Context, Operator

from ..errors import OperatorError
from ..feedback import poll_with_message
from ..scene import selection
from ..scene.grouping import get_hierarchy_path, sort_parts
from ..scene.selection import Character
from ..scene.transaction import enter_object_mode, require_editable

MARK_ACTIONS = (
    ("JOIN", "Mark Character", "Treat the selected objects as one character from now on"),
    ("SEPARATE", "Mark Separately", "Treat each selected object as a character of its own"),
    ("CLEAR", "Clear Marks", "Group the selected objects by rig, parent and collection again"),
)


class SwapRoles(Operator):
    """Make the source the target, and the target the source"""

    bl_idname = "nfm.swap"
    bl_label = "Swap"
    bl_options: ClassVar[set[str]] = {"UNDO"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        if selection.get_locked_source(context):
            raise OperatorError("Unlock the source first.")
        selection.get_selected_pairs(context)

    def execute(self, context: Context) -> set[str]:
        sources = selection.get_selected_pairs(context)[0].sources
        containers = (item for obj in sources for item in reversed(get_hierarchy_path(obj)))
        active = next((obj for obj in (*sources, *containers) if obj.select_get()), sources[0])
        with enter_object_mode(context, restore=False):
            context.view_layer.objects.active = active
        return {"FINISHED"}


class LockSource(Operator):
    """Lock this source, so that every character selected next is a target; or unlock it"""

    bl_idname = "nfm.lock_source"
    bl_label = "Lock Source"
    bl_options: ClassVar[set[str]] = {"UNDO"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        if not (context.scene.nfm.source or selection.get_active_shape(context)):
            raise OperatorError("Select the source first.")

    def execute(self, context: Context) -> set[str]:
        settings = context.scene.nfm
        if selection.is_present(settings.source):
            settings.source = None
            return {"FINISHED"}
        parts = tuple(selection.get_selected_shapes(context))
        owners = {(get_hierarchy_path(obj)[0], selection.find_rig(obj)) for obj in parts}
        if len(parts) == 2 or len(owners) > 1:  # otherwise only the source is selected
            with suppress(OperatorError):
                parts = selection.get_selected_pairs(context)[0].sources
        if parts := parts or tuple(filter(None, [selection.get_active_shape(context)])):
            _lock_parts(context, parts)
        return {"FINISHED"}


class MarkCharacter(Operator):
    bl_idname = "nfm.mark_character"
    bl_label = "Mark Character"
    bl_description = MARK_ACTIONS[0][2]
    bl_options: ClassVar[set[str]] = {"UNDO"}

    action: EnumProperty(
        name="Action", description="How to mark", items=MARK_ACTIONS, options={"SKIP_SAVE"}
    )

    @classmethod
    def description(cls, context: Context, properties: "MarkCharacter") -> str:
        return next(text for action, _, text in MARK_ACTIONS if action == properties.action)

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        if not (shapes := selection.get_selected_shapes(context)):
            raise OperatorError("Select the meshes of one character.")
        for obj in shapes:
            require_editable(obj)

    def execute(self, context: Context) -> set[str]:
        shapes = selection.get_selected_shapes(context)
        for obj in shapes:
            obj.nfm.character = {"JOIN": shapes[0], "SEPARATE": obj, "CLEAR": None}[self.action]
        return {"FINISHED"}


class SelectOmittedParts(Operator):
    """Also select the visible meshes that have the same armature or parent"""

    bl_idname = "nfm.select_parts"
    bl_label = "Select All Parts"
    bl_options: ClassVar[set[str]] = {"UNDO", "INTERNAL"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        selection.get_selected_pairs(context)

    def execute(self, context: Context) -> set[str]:
        for obj in selection.find_omitted_parts(context, selection.get_selected_pairs(context)):
            obj.select_set(True)
        return {"FINISHED"}


def _lock_parts(context: Context, parts: Character) -> None:
    """Lock an object that stands for exactly `parts` if there is one, or else the list."""
    settings = context.scene.nfm
    for obj in reversed(get_hierarchy_path(parts[0])):
        if sort_parts(selection.list_parts(context, obj)) == parts:
            settings.source = obj
            return
    settings.source = parts[0]
    for obj in parts:
        settings.source_parts.add().object = obj


CLASSES = (SwapRoles, LockSource, MarkCharacter, SelectOmittedParts)
