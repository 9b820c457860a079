"""Bind other characters to MakeHuman's armature in Blender, and measure how they change."""

import argparse
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Object

import nfm_blender
from engine import Shape, files
from engine.core.shape import Polygons
from engine.geometry import linalg, mesh, topology
from nfm_blender.scene import meshes

TARGETS = (
    "faust/off/tr_reg_022.off",
    "faust/off/tr_reg_081.off",
    "cast/Witch.glb",
    "cast/Farmer.glb",
    "cast/MakeHuman-clothes.glb",
)
FAUST_SCALE = 1.4  # from area 1 to meters
Y_UP_TO_Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


def add_target(path: Path) -> Object:
    shape, data = files.read(path).shape, bpy.data.meshes.new(path.stem)
    vertices = shape.vertices @ Y_UP_TO_Z_UP * (FAUST_SCALE if path.suffix == ".off" else 1)
    data.from_pydata(vertices.tolist(), [], shape.triangles.tolist())
    bpy.context.collection.objects.link(obj := bpy.data.objects.new(path.stem, data))
    return obj


def read_shape(obj: Object) -> Shape:
    surface = meshes.read_evaluated_surface(bpy.context, [obj])
    return Shape(surface.vertices, Polygons(surface.corners, surface.sizes))


def compute_volume(shape: Shape) -> float:
    offsets = shape.vertices[shape.triangles[:, 0]] - shape.vertices.mean(axis=0)
    return linalg.dot(mesh.compute_area_vectors(shape.vertices, shape.triangles), offsets).sum() / 3


def measure_change(before: Shape, after: Shape) -> dict[str, float]:
    """Percentages. The head is the top eighth of the bound target."""
    edges, heights = topology.get_edges(before.triangles), after.vertices[:, 2]
    lengths, new_lengths = (mesh.compute_edge_lengths(s.vertices, edges) for s in (before, after))
    errors = np.abs(new_lengths - lengths)
    is_head = heights[edges[:, 0]] > heights.max() - np.ptp(heights) / 8
    return {
        "volume": 100 * (compute_volume(after) / compute_volume(before) - 1),
        "strain": 100 * errors.sum() / lengths.sum(),
        "head strain": 100 * errors[is_head].sum() / lengths[is_head].sum(),
        "moved": 100 * linalg.norm(after.vertices - before.vertices).max() / np.ptp(heights),
    }


def bind_target(data: Path, name: str) -> dict[str, float]:
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.import_scene.gltf(filepath=str(data / "cast/MakeHuman.glb"), disable_bone_shape=True)
    bpy.context.view_layer.objects.active = target = add_target(data / name)
    target.select_set(True)
    before = read_shape(target)
    bpy.ops.nfm.match_shapes()
    bpy.ops.nfm.transfer_weights(bind=True)
    return measure_change(before, read_shape(target))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the directories cast and faust")
    data = parser.parse_args().data
    nfm_blender.register()
    try:
        results = {Path(name).stem: bind_target(data, name) for name in TARGETS}
    finally:
        nfm_blender.unregister()
    for name, figures in results.items():
        print(name, *(f"{label} {value:.2f}" for label, value in figures.items()), sep="\t")


if __name__ == "__main__":
    main()
