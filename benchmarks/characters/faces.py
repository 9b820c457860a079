"""Transfer a face's shape keys to other heads, measure them, and render them.

    python -m benchmarks.characters.faces HEADS [--join] [--picture FILE]

HEADS has source.glb, with ARKit's keys, and other heads as .glb files. Only the measurement reads
names: objects whose name has "Eye" or "Teeth" are eyeballs and teeth. Run it with `bpy`.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Object
from PIL import Image

import nfm_blender
from engine import Shape
from engine.core.arrays import Bools, Floats, Ints
from engine.core.shape import Polygons
from engine.geometry import mesh, topology
from engine.geometry.raster import render_mesh
from engine.render.mesh_image import LIGHT_DIRECTION, compose_grid
from nfm_blender.scene import key_blocks, meshes

EXPRESSIONS = {"blink": "eyeBlink", "jawOpen": "jawOpen", "smile": "mouthSmile"}
FRONT_VIEW = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
IMAGE_SIZE = 560


@dataclass(frozen=True)
class Head:
    objects: list[Object]
    triangles: Ints
    is_eye: Bools
    is_tooth: Bools

    def evaluate_expression(self, prefix: str | tuple[str, ...] = ()) -> Floats:
        """The vertices in the front view, with the keys on whose names start with `prefix`."""
        for key in (key for obj in self.objects for key in key_blocks.list_keys(obj)):
            key.value = float(key.name.startswith(prefix))
        return meshes.read_evaluated_surface(bpy.context, self.objects).vertices @ FRONT_VIEW.T


def select_objects(objects: list[Object]) -> None:
    for obj in bpy.data.objects:
        obj.select_set(obj in objects)
    bpy.context.view_layer.objects.active = objects[-1]


def import_head(path: Path, join: bool) -> Head:
    bpy.ops.import_scene.gltf(filepath=str(path), merge_vertices=True)
    objects = [obj for obj in bpy.context.selected_objects if obj.type == "MESH"]
    parent = bpy.data.objects.new(path.stem, None)
    bpy.context.collection.objects.link(parent)
    for obj in objects:
        labels = np.full(len(obj.data.vertices), ("Eye" in obj.name) + 2 * ("Teeth" in obj.name))
        obj.data.attributes.new("label", "INT", "POINT").data.foreach_set("value", labels)
        obj.parent, obj.matrix_basis = parent, obj.matrix_world.copy()
    if join and len(objects) > 1:
        select_objects(objects)
        bpy.ops.object.join()
        objects = objects[-1:]
    labels = np.concatenate(
        [meshes.read_array(obj.data.attributes["label"].data, "value", "i4") for obj in objects]
    )
    surface = meshes.read_evaluated_surface(bpy.context, objects)
    shape = Shape(surface.vertices, Polygons(surface.corners, surface.sizes))
    return Head(objects, shape.triangles, labels == 1, labels == 2)


def render_square(
    head: Head, points: Floats, colors: Floats, center: Floats, width: float
) -> Floats:
    pixels = ((points - center) / width + 0.5) * IMAGE_SIZE
    return render_mesh(pixels, head.triangles, colors, IMAGE_SIZE)[0][::-1]


def measure_head(head: Head) -> str:
    rest = head.evaluate_expression(())
    blink, jaw = map(head.evaluate_expression, ("eyeBlink", "jawOpen"))
    eyes, colors = rest[head.is_eye], np.repeat(1.0 - head.is_eye[:, None], 3, axis=1)
    view = eyes.mean(axis=0), np.ptp(eyes[:, 0])
    visible = [(render_square(head, p, colors, *view) < 0.5).sum() for p in (rest, blink)]
    edges, width = topology.get_edges(head.triangles), 1.7 * view[1]
    before, after = (mesh.compute_edge_lengths(points, edges) + 1e-9 for points in (rest, jaw))
    is_tooth = head.is_tooth[edges[:, 0]]
    teeth = np.abs(after / before - 1)[is_tooth & (before > 0.002 * width)].max()
    figures = visible[1] / visible[0], teeth, (after - before)[~is_tooth].max() / width
    return " | ".join(f"{100 * figure:.1f}" for figure in figures)


def render_expressions(head: Head, name: str) -> list[tuple[str, Image.Image]]:
    rest, images = head.evaluate_expression(), []
    magnitudes = np.abs(head.evaluate_expression(("eyeBlink", "mouthSmile")) - rest).max(axis=1)
    face = rest[magnitudes > 0.3 * magnitudes.max()]
    view = (face.min(axis=0) + face.max(axis=0)) / 2, 1.9 * np.ptp(face[:, 0])
    colors = np.tile([0.93, 0.78, 0.68], (len(rest), 1))
    colors[head.is_eye], colors[head.is_tooth] = (0.35, 0.55, 0.9), (1, 1, 1)
    for caption, prefix in EXPRESSIONS.items():
        points = head.evaluate_expression(prefix)
        normals = mesh.compute_normals_and_areas(points, head.triangles)[0]
        depth = np.clip(1 + 2 * (points[:, 2] - view[0][2]) / view[1], 0.3, 1)
        brightness = (0.3 + 0.7 * np.abs(normals @ LIGHT_DIRECTION)) * depth
        pixels = render_square(head, points, colors * brightness[:, None], *view)
        image = Image.fromarray((255 * pixels).astype(np.uint8)).reduce(2)
        images.append((f"{name}: {caption}", image))
    return images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", type=Path)
    parser.add_argument("--join", action="store_true", help="join each head into one object")
    parser.add_argument("--picture", type=Path, help="the image file to write")
    options, rows, images = parser.parse_args(), ["| Head | Blink | Teeth | Strand |"], []
    source_path = options.heads / "source.glb"
    nfm_blender.register()
    try:
        for path in [source_path, *sorted(set(options.heads.glob("*.glb")) - {source_path})]:
            bpy.ops.wm.read_homefile(use_empty=True)
            head = source = import_head(source_path, options.join)
            if path != source_path:
                source.evaluate_expression()
                head = import_head(path, options.join)
                select_objects(source.objects + head.objects)
                bpy.ops.nfm.match_shapes()
                bpy.ops.nfm.transfer_shape_keys()
            if head.is_eye.any() and head.is_tooth.any():
                rows.append(f"| {path.stem} | {measure_head(head)} |")
            images.append(render_expressions(head, path.stem))
    finally:
        nfm_blender.unregister()
    print("\n".join(rows))
    if options.picture:
        cells = [cell for row in zip(*images, strict=True) for cell in row]
        compose_grid(cells, len(images)).save(options.picture, quality=85)


if __name__ == "__main__":
    main()
