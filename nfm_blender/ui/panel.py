"""The sidebar of the 3D Viewport."""

import textwrap
from collections.abc import Sequence

from bpy.types import Context, Object, Panel, UILayout

from ..client.session import session
from ..errors import OperatorError
from ..feedback import Verdict
from ..operators import preview, transfer
from ..scene import selection
from ..scene.meshes import format_names
from ..scene.selection import Pair
from ..storage import match_storage, pin_storage

CHARACTER_WIDTH = 6.4  # in pixels
MAX_ROW_COUNT = 6
VERDICT_ICONS = {"INFO": "CHECKMARK", "WARNING": "ERROR", "ERROR": "CANCEL"}


class SidebarPanel(Panel):
    bl_idname = "NFM_PT_sidebar"
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = bl_label = "Shape Match"

    def draw(self, context: Context) -> None:
        session.schedule_warm_up()
        _draw_match(self.layout, context)
        sections = {"Correct": _draw_corrections, "Transfer": _draw_transfers, "Model": _draw_model}
        for label, draw_section in sections.items():
            header, body = self.layout.panel(f"nfm_{label}", default_closed=label == "Model")
            header.label(text=label)
            if body:
                draw_section(body, context)


def is_tab_open(context: Context) -> bool:
    tabs = (region.active_panel_category for region in context.area.regions if region.type == "UI")
    return context.space_data.show_region_ui and SidebarPanel.bl_category in tabs


def draw_paragraph(layout: UILayout, context: Context, text: str, icon: str = "NONE") -> None:
    """Draw `text` wrapped to the region's width, which a label does not do."""
    width = context.region.width / context.preferences.system.ui_scale - 80
    column = layout.column(align=True)
    column.scale_y = 0.8
    for line in textwrap.wrap(text, max(16, int(width / CHARACTER_WIDTH))):
        column.label(text=line, icon=icon)
        icon = icon if icon == "NONE" else "BLANK1"


def _draw_match(layout: UILayout, context: Context) -> None:
    pairs, selection_error = [], ""
    try:
        pairs = selection.get_selected_pairs(context)
    except OperatorError as error:
        selection_error = str(error)
    _draw_roles(layout, context, pairs)
    layout.row().prop(context.scene.nfm, "quality", expand=True)
    row = layout.row(align=True)
    row.scale_y = 1.5
    if session.active_job:
        stage, fraction = session.active_job.progress
        row.progress(text=stage, factor=fraction)
        row.operator("nfm.cancel", text="", icon="X")
    else:
        row.operator("nfm.match_shapes", icon="PLAY")
    _draw_verdicts(layout, context, pairs)
    target = selection.get_active_shape(context)
    if target and match_storage.has_match(target):
        _draw_result(layout, context, target)
    elif selection_error:
        draw_paragraph(layout, context, selection_error, "INFO")


def _draw_verdicts(layout: UILayout, context: Context, pairs: list[Pair]) -> None:
    """List the last job's verdicts, or else the stored verdicts of many selected targets."""
    verdicts = session.verdicts
    if len(verdicts) < 2:
        verdicts = [
            Verdict(
                "WARNING" if pair.target.nfm.match.doubtful else "INFO",
                (f'"{format_names(pair.targets)}": {pair.target.nfm.match.summary}',),
            )
            for pair in pairs
            if match_storage.get_sources(pair.target) == pair.sources
        ]
    if len(verdicts) < 2:
        return
    header, body = layout.panel("nfm_verdicts")
    problem_count = sum(verdict.level != "INFO" for verdict in verdicts)
    header.label(
        text=f"{len(verdicts)} results" + f", {problem_count} to check" * bool(problem_count)
    )
    for verdict in verdicts if body else ():
        draw_paragraph(body, context, " ".join(verdict.sentences), VERDICT_ICONS[verdict.level])


def _draw_corrections(layout: UILayout, context: Context) -> None:
    try:
        pair = pin_storage.get_current_pair(context)
    except OperatorError:
        pair = None
    flipped = bool(pair and pair.target.nfm.match.flipped)
    layout.operator("nfm.flip", icon="MOD_MIRROR", depress=flipped)
    column = layout.column(align=True)
    row = column.row(align=True)
    row.operator("nfm.pick_pins", icon="EYEDROPPER")
    row.prop(context.scene.nfm, "mirror_pins", text="", icon="MOD_MIRROR")
    if pair:
        grid = column.grid_flow(row_major=True, columns=3, even_columns=True, align=True)
        for index in range(len(pin_storage.list_pins(pair))):
            grid.operator("nfm.remove_pin", text=str(index + 1), icon="X").index = index
        maskable = [obj for obj in pair.sources + pair.targets if obj.vertex_groups or obj.nfm.mask]
        column = layout.column(align=True)
        if maskable:
            column.label(text="Ignore a vertex group")
        for obj in maskable:
            column.prop_search(obj.nfm, "mask", obj, "vertex_groups", text=obj.name)
    layout.operator("nfm.match_again", icon="FILE_REFRESH")


def _draw_transfers(layout: UILayout, context: Context) -> None:
    """Draw a button for each transfer, with its options in a collapsed subpanel."""
    for operator in transfer.CLASSES:
        header, body = layout.panel(operator.bl_idname, default_closed=True)
        button = header.operator(operator.bl_idname, icon=operator.icon)
        options = context.window_manager.operator_properties_last(operator.bl_idname)
        for name in operator.__annotations__:
            setattr(button, name, getattr(options, name))
            if body:
                body.prop(options, name)


def _draw_model(layout: UILayout, context: Context) -> None:
    layout.prop(context.scene.nfm, "model", text="", placeholder="The shipped model")
    draw_paragraph(layout, context, session.describe_status())


def _draw_roles(layout: UILayout, context: Context, pairs: list[Pair]) -> None:
    """Show how the selection is read: the objects of the source, and of each target."""
    settings, active = context.scene.nfm, selection.get_active_shape(context)
    is_locked = selection.is_present(settings.source)
    sources, targets = pairs[0].sources if pairs else (), [pair.targets for pair in pairs]
    shapes = selection.get_selected_shapes(context)
    if not (pairs or is_locked) and active in shapes:
        try:
            stored = match_storage.get_pair(active)
            sources, targets = stored.sources, [stored.targets]
        except OperatorError:
            sources = tuple(shapes)
    column = layout.box().column(align=True)
    rows = [("Source", sources), *(("Target", parts) for parts in targets[:MAX_ROW_COUNT] or [()])]
    for index, (role, parts) in enumerate(rows):
        split = column.split(factor=0.27)
        split.label(text=role)
        row = split.row(align=True)
        if index == 0 and is_locked:
            row.prop(settings, "source", text="")
        elif len(parts) > 1:
            row.label(text=f"{len(parts)} objects", icon="OUTLINER_COLLECTION")
        else:
            name = format_names(parts) if parts else "None"
            row.label(text=name, translate=not parts, icon="OUTLINER_OB_MESH")
        if index == 0:
            row.operator("nfm.lock_source", text="", icon="LOCKED" if is_locked else "UNLOCKED")
        elif index == 1:
            row.operator("nfm.swap", text="", icon="UV_SYNC_SELECT")
        if len(parts) > 1:
            draw_paragraph(column, context, _list_names(parts))
    if len(targets) > MAX_ROW_COUNT:
        column.label(text=f"{len(targets) - MAX_ROW_COUNT} more targets")
    if omitted := selection.find_omitted_parts(context, pairs):
        draw_paragraph(column, context, f"Not included: {_list_names(omitted)}", "INFO")
        column.operator("nfm.select_parts")
    is_marked = any(obj.nfm.character for obj in shapes)
    if is_marked or len(shapes) > 1:
        row = column.row(align=True)
        row.operator("nfm.mark_character").action = "JOIN"
        row.operator("nfm.mark_character", text="", icon="UNLINKED").action = "SEPARATE"
        if is_marked:
            row.operator("nfm.mark_character", text="", icon="X").action = "CLEAR"


def _list_names(objects: Sequence[Object]) -> str:
    names = ", ".join(obj.name for obj in objects[:MAX_ROW_COUNT])
    return names + (f" and {len(objects) - MAX_ROW_COUNT} more" * (len(objects) > MAX_ROW_COUNT))


def _draw_result(layout: UILayout, context: Context, target: Object) -> None:
    match, box = target.nfm.match, layout.box()
    try:
        match_storage.get_pair(target)
    except OperatorError as error:
        draw_paragraph(box, context, str(error), "ERROR")
    else:
        if changed := match_storage.find_changed_object(target):
            draw_paragraph(box, context, f'"{changed.name}" has changed since the match.', "ERROR")
            box.operator("nfm.match_again", icon="FILE_REFRESH")
        else:
            draw_paragraph(box, context, match.summary, "ERROR" if match.doubtful else "CHECKMARK")
            for note in match.notes.splitlines():
                draw_paragraph(box, context, note, "INFO")
    active = context.scene.nfm.view or "OFF"
    row = layout.row(align=True)
    split = row.split(factor=0.32, align=True)
    for view, label, _ in preview.VIEWS:
        split.operator("nfm.show", text=label, depress=view == active).view = view
        if view == preview.MATCH_VIEW:
            split = split.split(factor=0.68, align=True)
    row.operator("nfm.bake_preview", text="", icon="GROUP_VCOL")
    row.operator("nfm.clear", text="", icon="TRASH")
