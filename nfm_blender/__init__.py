"""NFM Shape Match: match two shapes in any pose, then transfer data from one to the other.

This package only reads and writes Blender data. `engine` computes, in a separate process.
"""

import atexit

import bpy
from bpy.props import PointerProperty

from .client import cuda_install
from .client.session import clear_verdicts, session
from .operators import base, matching, picking, pins, preview, roles, transfer
from .storage import gltf_extras, match_storage, migration, properties
from .ui import overlay, panel, preferences, preview_overlay

CLASSES = (
    *(properties.StoredPart, properties.StoredMatch, properties.PinEndpoint, properties.Pin),
    *(properties.LockedPart, properties.ObjectSettings, properties.SceneSettings),
    *(matching.MatchShapes, matching.MatchAgain, matching.FlipMatch),
    *roles.CLASSES,
    *(base.CancelJob, preview.ShowPreview, preview.BakePreview, preview.ClearMatch),
    *(pins.AddPin, pins.MirrorPins, pins.RemovePin, picking.PickPins),
    *transfer.CLASSES,
    *(cuda_install.InstallNvidia, cuda_install.RemoveNvidia),
    *(preferences.Preferences, preferences.CopyDiagnostics, panel.SidebarPanel),
)
HANDLERS = (
    ("save_pre", match_storage.release_deleted_objects),
    ("load_post", migration.migrate_file),
    *preview_overlay.HANDLERS,
    *((event, clear_verdicts) for event in ("load_post", "undo_post")),
)


def register() -> None:
    for cls in CLASSES:
        bpy.utils.register_class(cls)
    bpy.types.Object.nfm = PointerProperty(type=properties.ObjectSettings)
    bpy.types.Scene.nfm = PointerProperty(type=properties.SceneSettings)
    for event, handler in HANDLERS:
        getattr(bpy.app.handlers, event).append(handler)
    overlay.register()
    gltf_extras.set_excluded(True)
    if not bpy.app.binary_path:
        atexit.register(unregister)  # the bpy module hangs at exit while classes are registered


def unregister() -> None:
    if not panel.SidebarPanel.is_registered:
        return
    atexit.unregister(unregister)
    if session.active_job:
        session.active_job.close()
    session.reset()
    cuda_install.installer.stop()
    overlay.unregister()
    gltf_extras.set_excluded(False)
    for event, handler in HANDLERS:
        getattr(bpy.app.handlers, event).remove(handler)
    del bpy.types.Scene.nfm, bpy.types.Object.nfm
    for cls in reversed(CLASSES):
        bpy.utils.unregister_class(cls)
