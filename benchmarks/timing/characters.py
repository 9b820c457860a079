"""Cases on artists' characters in several objects, for each interface. They need `--data`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import bpy
import numpy as np

import engine
from benchmarks.characters.faces import FRONT_VIEW, import_head
from benchmarks.characters.rigs import copy_without_rig, import_character, read_shape
from benchmarks.timing.command import time_command
from benchmarks.timing.measure import Metrics, time_call
from benchmarks.timing.operators import reset_scene, time_operator
from engine import files, transfer
from engine.files.gltf.rigs import Y_UP, read_rig
from nfm_blender.scene import key_blocks
from tests.addon.scenes import select_objects

BODIES = "cast/MakeHuman.glb", "cast/Adventurer.glb"
HEADS = "heads/source.glb", "heads/MakeHuman.glb"
CLOTHES = "cast/MakeHuman-clothes.glb"
PAIRS = {
    "body_match": BODIES,
    "body_rig": BODIES,
    "body_clips": ("cast/Knight.glb", "cast/Casual.glb"),
    "body_clothes": BODIES,
    "head_match": HEADS,
    "head_keys": HEADS,
}


def read_head(path: Path) -> tuple[engine.Shape, Any]:
    """The head, and the (k, n, 3) offsets of its shape keys, which `files.read` does not return."""
    reset_scene()
    head = import_head(path, join=False)
    rest = head.evaluate_expression()
    names = dict.fromkeys(key.name for obj in head.objects for key in key_blocks.list_keys(obj))
    offsets = [(head.evaluate_expression(name) - rest) @ FRONT_VIEW for name in names]
    head.evaluate_expression()
    return read_shape(head.objects), np.array(offsets)


def time_api(data: Path, _: Path, feature: str) -> Metrics:
    paths = [data / name for name in PAIRS[feature]]
    if feature == "head_keys":
        (source, offsets), (target, _) = map(read_head, paths)
    else:
        source, target = (files.read(path).shape for path in paths)
    metrics, match = time_call(lambda progress: engine.match(source, target, progress=progress))
    pair = source, target, match
    if feature == "head_keys":
        return time_call(lambda _: transfer.transfer_shape_keys(*pair, offsets))[0]
    if feature == "body_clothes":
        clothes = files.read(data / CLOTHES).shape
        return time_call(lambda _: transfer.fit_clothes(*pair, clothes))[0]
    if feature.endswith("match"):
        return metrics
    file = read_rig(paths[0])

    def transfer_clips(_: object) -> None:
        rig = transfer.transfer_rig(*pair, file.skeleton, file.weights, Y_UP)
        for clip in file.clips:
            rig.retarget(clip.animation)

    return time_call(transfer_clips)[0]


def time_operators(data: Path, _: Path, feature: str) -> Metrics:
    reset_scene()
    source_path, target_path = (data / name for name in PAIRS[feature])
    if feature.startswith("head"):
        source = import_head(source_path, join=False)
        source.evaluate_expression()
        select_objects(*source.objects, *import_head(target_path, join=False).objects)
    else:
        old_rig, originals = import_character(target_path)
        targets = copy_without_rig(originals)
        bpy.data.batch_remove([old_rig, *originals, *bpy.data.actions])
        select_objects(import_character(source_path)[0], *targets)
    metrics = time_operator(bpy.ops.nfm.match_shapes)
    if feature == "body_clothes":
        bpy.ops.import_scene.gltf(filepath=str(data / CLOTHES), merge_vertices=True)
        select_objects(*bpy.context.selected_objects, *targets)
        return time_operator(bpy.ops.nfm.fit_clothes)
    if feature == "head_keys":
        return time_operator(bpy.ops.nfm.transfer_shape_keys)
    return metrics if feature.endswith("match") else time_operator(bpy.ops.nfm.transfer_rig)


def time_commands(data: Path, directory: Path, feature: str) -> Metrics:
    """The `morph` command transfers one key."""
    paths, options = [data / name for name in PAIRS[feature]], list[str | Path]()
    if feature == "head_keys":
        (source, offsets), (target, _) = map(read_head, paths)
        paths = [directory / f"{name}.obj" for name in ("source", "target", "morphed")]
        key = offsets[np.abs(offsets).sum(axis=(1, 2)).argmax()]
        for path, shape, offset in zip(paths, (source, target, source), (0, 0, key), strict=True):
            files.write(path, files.Mesh(shape.vertices + offset, shape.corners, shape.sizes))
        options = ["--morphed", paths.pop()]
    metrics = time_command(directory, "engine.match", *paths, "-o", directory)
    if feature.endswith("match"):
        return metrics
    options += [directory / "result.glb", "--match", directory / "match.safetensors"]
    name = "morph" if feature == "head_keys" else "rig"
    return time_command(directory, "engine.transfer", name, *paths, *options)


CASES: dict[str, dict[str, Callable[..., Metrics]]] = {
    interface: {feature: partial(function, feature=feature) for feature in PAIRS}
    for interface, function in (
        ("api", time_api),
        ("operators", time_operators),
        ("command", time_commands),
    )
}
del CASES["command"]["body_clothes"]  # there is no such command
