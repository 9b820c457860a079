"""Give a horse without a rig the skeleton, weights and actions of a wolf, in headless Blender.

Run it with `python build.py demo`. It writes demo.blend and demo.png to out/.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Object
from PIL import Image

import nfm_blender
from engine.render import mesh_image
from nfm_blender.scene.armature import actions

CHARACTERS = Path(__file__).with_name("characters")
PANEL_SIZE = 440, 350
FRAMES = {"Gallop": 4, "Walk": 6}


def import_character(name: str, x: float) -> Object:
    """Return the mesh, in its rest pose and turned to the side."""
    with suppress_stdout():
        bpy.ops.import_scene.gltf(filepath=str(CHARACTERS / f"{name}.glb"), disable_bone_shape=True)
    obj = bpy.data.objects[name]
    rig = obj.find_armature()
    rig.animation_data.action = None
    for bone in rig.pose.bones:
        bone.matrix_basis.identity()
    rig.parent.location.x, rig.parent.rotation_mode = x, "XYZ"
    rig.parent.rotation_euler.z = np.radians(-68)
    bpy.context.view_layer.update()
    return obj


def remove_rig(obj: Object) -> None:
    rig, matrix = obj.find_armature(), obj.matrix_world.copy()
    obj.modifiers.clear()
    obj.vertex_groups.clear()
    obj.parent, obj.matrix_world = None, matrix
    helpers = (child for child in rig.children if child != obj)
    bpy.data.batch_remove([rig, rig.data, rig.parent, *helpers, *bpy.data.actions])


def play_action(obj: Object, name: str) -> None:
    rig = obj.find_armature()
    clip = next(clip for clip in actions.find_clips(rig) if clip.name.endswith(f"|{name}"))
    actions.assign_clip(rig.animation_data, clip)
    bpy.context.scene.frame_start, bpy.context.scene.frame_end = map(round, clip.action.frame_range)
    bpy.context.scene.frame_set(FRAMES[name])


def set_up_scene() -> None:
    scene = bpy.context.scene
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 16, False
    scene.cycles.max_bounces = 1
    scene.render.resolution_x, scene.render.resolution_y = PANEL_SIZE
    scene.render.film_transparent, scene.view_settings.view_transform = True, "Standard"
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (0.5, 0.5, 0.5, 1)
    bpy.data.objects.remove(scene.objects["Cube"])
    sun = scene.objects["Light"]
    sun.data.type, sun.rotation_euler = "SUN", (0.8, -0.4, 0)
    sun.data.energy = 2.2
    scene.camera.data.type, scene.camera.data.ortho_scale = "ORTHO", 7.6
    scene.camera.rotation_euler = (np.radians(82), 0, 0)


@contextmanager
def suppress_stdout() -> Iterator[None]:
    """Cycles prints dozens of lines for each render, bypassing sys.stdout."""
    with open(os.dup(1), "w") as saved_stdout, open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved_stdout.fileno(), 1)


def render_object(obj: Object) -> Image.Image:
    bpy.context.scene.camera.location = (obj.matrix_world.translation.x - 0.3, -20, 5.2)
    with tempfile.TemporaryDirectory() as directory:
        with suppress_stdout():
            bpy.ops.render.render()
        bpy.data.images["Render Result"].save_render(path := str(Path(directory, "render.png")))
        with Image.open(path) as render:
            return Image.alpha_composite(Image.new("RGBA", render.size, "white"), render)


def main(output_directory: Path) -> None:
    nfm_blender.register()
    set_up_scene()
    target = import_character("Horse", 4)
    remove_rig(target)
    source = import_character("Wolf", -4)
    for obj in bpy.context.view_layer.objects:
        obj.select_set(obj in (source, target))
    bpy.context.view_layer.objects.active = target

    source_row = [("Source, with a rig", render_object(source))]
    target_row = [("Target, without one", render_object(target))]
    bpy.ops.nfm.match_shapes()
    bpy.ops.nfm.transfer_rig()
    for name in FRAMES:
        for obj in (source, target):
            play_action(obj, name)
        source_row.insert(1, (f"The wolf's {name}", render_object(source)))
        target_row.insert(1, (f"Transfer Rig: {name}", render_object(target)))

    image = mesh_image.compose_grid(source_row + target_row, column_count=3)
    mesh_image.save_image(image, output_directory / "demo.png")
    bpy.ops.wm.save_as_mainfile(
        filepath=str(output_directory.resolve() / "demo.blend"), compress=True
    )
    nfm_blender.unregister()
    print(f"Wrote {output_directory / 'demo.blend'} and {output_directory / 'demo.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "out"))
