"""Keeps `Object.nfm` and `Scene.nfm` out of the extras of exported glTF files."""

from contextlib import suppress
from importlib import import_module

import bpy

MODULE_NAME = "extras" if bpy.app.version >= (4, 3) else "gltf2_blender_extras"


def set_excluded(is_excluded: bool) -> None:
    """Edit the exporter's own list: its hooks would skip an add-on that a script registers."""
    with suppress(ImportError, AttributeError):  # a Blender without this exporter
        names = import_module(f"io_scene_gltf2.blender.com.{MODULE_NAME}").BLACK_LIST
        names[:] = [name for name in names if name != "nfm"] + ["nfm"] * is_excluded
