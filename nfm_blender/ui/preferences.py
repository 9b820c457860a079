"""The add-on's preferences: where the engine runs, and diagnostics for bug reports."""

import platform
import sys
import tomllib
from typing import ClassVar

import bpy
from bpy.props import EnumProperty, StringProperty
from bpy.types import AddonPreferences, Context, Operator

from ..client import interpreter
from ..client.cuda_install import installer, is_installed
from ..client.session import session
from .panel import draw_paragraph


class Preferences(AddonPreferences):
    bl_idname = interpreter.ADDON_PACKAGE

    device: EnumProperty(
        name="Device",
        description="Where shapes are matched",
        items=(
            ("AUTO", "Automatic", "A GPU if the engine can use one, and otherwise the CPU"),
            ("CPU", "CPU", "Never use a GPU"),
        ),
        update=lambda self, context: session.status.clear(),
    )
    python: StringProperty(
        name="Own Python",
        description="Python 3.11 or later with the engine's dependencies. Empty for Blender's own",
        subtype="FILE_PATH",
        update=lambda self, context: session.status.clear(),
    )
    index: StringProperty(
        name="Package Index",
        description="Optional: the URL of an index with CUDA builds of torch, or a wheel directory",
    )

    def draw(self, context: Context) -> None:
        session.schedule_warm_up()
        layout = self.layout
        icon = "ERROR" if "error" in session.status else "SYSTEM"
        draw_paragraph(layout, context, session.describe_status(), icon)
        layout.prop(self, "device")
        if installer.process:
            draw_paragraph(layout, context, f"Installing. {installer.read_last_line()}")
            layout.operator("nfm.remove_nvidia", text="Cancel", icon="X")
        elif is_installed():
            layout.operator("nfm.remove_nvidia", icon="TRASH")
        elif sys.platform != "darwin":
            layout.operator("nfm.install_nvidia", icon="IMPORT")
            layout.prop(self, "index")
        draw_paragraph(layout, context, installer.outcome, "INFO")
        layout.prop(self, "python")
        layout.operator("nfm.copy_diagnostics", icon="COPYDOWN")


class CopyDiagnostics(Operator):
    """Copy versions, the device and the end of the engine's log, for a bug report"""

    bl_idname = "nfm.copy_diagnostics"
    bl_label = "Copy Diagnostics"
    bl_options: ClassVar[set[str]] = {"INTERNAL"}

    def execute(self, context: Context) -> set[str]:
        context.window_manager.clipboard = format_diagnostics()
        self.report({"INFO"}, "Diagnostics are on the clipboard.")
        return {"FINISHED"}


def format_diagnostics() -> str:
    manifest = (interpreter.ENGINE_PARENT / "blender_manifest.toml").read_text(encoding="utf-8")
    fields = {
        "NFM Shape Match": tomllib.loads(manifest)["version"],
        "Blender": bpy.app.version_string,
        "System": platform.platform(),
        "Interpreter": interpreter.get_interpreter().command[0],
        "NVIDIA support": installer.outcome or ("installed" if is_installed() else "no"),
        "Status": session.describe_status(),
        **session.status.get("versions", {}),
    }
    log = session.worker.read_log() if session.worker else []
    lines = [f"{name}: {value}" for name, value in fields.items()]
    return "\n".join([*lines, "Log:", *session.previous_log, *log])
