"""Cases that call the add-on's operators in Blender. Their memory is the worker's."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import bpy
import numpy as np

import nfm_blender
from benchmarks.timing.measure import (
    TRANSFERS,
    MeshPair,
    Metrics,
    read_cpu_seconds,
    read_peak_gigabytes,
    time_call,
)
from engine import Shape, examples, transfer
from engine.api import QUALITIES
from engine.core.progress import ProgressCallback
from nfm_blender.client.session import session
from nfm_blender.operators.job import Job
from tests.addon.transfer_scenes import add_fox_rig

FRAME_COUNT = 24

TAB_OPEN_SECONDS = 5


def add_fox(name: str, fox: examples.Example | Shape) -> Any:
    """Add a selected, active object, so that the last one added is the target."""
    mesh = bpy.data.meshes.new(name)
    mesh.from_pydata(fox.vertices, [], fox.triangles.tolist())
    mesh.shade_smooth()
    obj = bpy.data.objects.new(name, mesh)
    bpy.context.collection.objects.link(obj)
    obj.select_set(True)
    bpy.context.view_layer.objects.active = obj
    return obj


def add_texture(obj: Any, uv: Any, pixels: Any) -> None:
    obj.data.uv_layers.new().data.foreach_set("uv", uv.ravel())
    image = bpy.data.images.new("Fur", *pixels.shape[:2])
    image.pixels.foreach_set(pixels.astype(np.float32).ravel())
    image.pack()
    obj.data.materials.append(create_material("Fur", "ShaderNodeTexImage", image=image))


def create_material(name: str, node_type: str, **settings: Any) -> Any:
    material = bpy.data.materials.new(name)
    material.use_nodes = True
    node, shader = (
        material.node_tree.nodes.new(node_type),
        material.node_tree.nodes["Principled BSDF"],
    )
    for key, value in settings.items():
        setattr(node, key, value)
    material.node_tree.links.new(node.outputs["Color"], shader.inputs["Base Color"])
    shader.inputs["Roughness"].default_value = 0.8
    return material


def reset_scene() -> None:
    if not hasattr(bpy.types.Object, "nfm"):
        nfm_blender.register()
    bpy.ops.wm.read_homefile(use_empty=True)


def create_scene(meshes: MeshPair) -> tuple[Any, Any]:
    reset_scene()
    return add_fox("Source", meshes.source), add_fox("Target", meshes.target)


def time_operator(operator: Callable[[], object]) -> Metrics:
    """The UI is blocked before the first poll of the job, during each, and after the last."""
    poll, blocked_times = Job.poll, []

    def run_operator(progress: ProgressCallback) -> None:
        def timed_poll(job: Job) -> bool:
            progress("Streaming input" if job.input_progress else "Engine", 0)
            poll_metrics, is_done = time_call(lambda _: poll(job))
            blocked_times.append(poll_metrics["seconds"])
            if is_done:
                progress("Writing the scene", 0)
            return is_done

        progress("Reading the scene", 0)
        with patch.object(Job, "poll", timed_poll):
            assert operator() == {"FINISHED"}

    worker = session.ensure_worker().process.pid
    worker_start = read_cpu_seconds(worker)
    metrics = time_call(run_operator)[0]
    metrics["cpu"] += read_cpu_seconds(worker) - worker_start
    blocked_times += [
        metrics["stages"][stage] for stage in ("Reading the scene", "Writing the scene")
    ]
    return metrics | {
        "freeze": max(blocked_times),
        "gigabytes": read_peak_gigabytes(worker),
    }


def time_match(meshes: MeshPair, _: Path, quality: str) -> Metrics:
    create_scene(meshes)
    return time_operator(partial(bpy.ops.nfm.match_shapes, quality=quality))


def time_first_click(meshes: MeshPair, directory: Path) -> Metrics:
    """The first match, `TAB_OPEN_SECONDS` after the tab is opened, less the median later one."""
    create_scene(meshes)
    click_time = time.monotonic() + TAB_OPEN_SECONDS
    while time.monotonic() < click_time and (interval := session.poll_warm_up()):
        time.sleep(min(interval, max(click_time - time.monotonic(), 0)))  # as the tab's timer does
    time.sleep(max(click_time - time.monotonic(), 0))
    first, later = time_operator(bpy.ops.nfm.match_shapes), []
    for scale in (2, 4, 8):  # the same work, but no cached shape
        foxes = (replace(fox, vertices=scale * fox.vertices) for fox in vars(meshes).values())
        later.append(time_match(MeshPair(*foxes), directory, "balanced")["seconds"])
    stages = {"First": first["seconds"], "Later": float(np.median(later))}
    return {"seconds": stages["First"] - stages["Later"], "stages": stages, "gigabytes": None}


def time_flip(meshes: MeshPair, directory: Path) -> Metrics:
    time_match(meshes, directory, "balanced")
    return time_operator(bpy.ops.nfm.flip)


def open_matched_scene(meshes: MeshPair, directory: Path) -> tuple[Any, Any]:
    """All cases of one size share the file."""
    if not (path := directory.parent / f"{len(meshes.source.vertices)}.blend").exists():
        create_scene(meshes)
        bpy.ops.nfm.match_shapes()
        bpy.ops.wm.save_as_mainfile(filepath=str(path), compress=False)
    reset_scene()
    bpy.ops.wm.open_mainfile(filepath=str(path))
    return bpy.data.objects["Source"], bpy.data.objects["Target"]


def time_transfer(meshes: MeshPair, directory: Path, feature: str) -> Metrics:
    """The first transfer after a matched file is opened."""
    source, target = open_matched_scene(meshes, directory)
    if feature == "rig":
        add_fox_rig(source)
    if feature == "clothes":
        add_fox("Vest", meshes.vest)
        bpy.context.view_layer.objects.active = target
    if feature in ("uv", "texture", "wrap"):
        add_texture(source, meshes.uv, meshes.pixels / np.float32(255))
    if feature == "texture":
        layout = transfer.unwrap(meshes.target.shape)
        target.data.uv_layers.new().data.foreach_set("uv", layout.ravel())
    if feature == "weights":
        for name, column in zip(examples.BONES, meshes.weights.round(2).T, strict=True):
            group = source.vertex_groups.new(name=name)
            for weight in np.unique(column[column > 0]):
                group.add(np.flatnonzero(column == weight).tolist(), weight, "REPLACE")
    if feature in ("shape_keys", "animation"):
        source.shape_key_add()
        key = source.shape_key_add()
        key.data.foreach_set("co", examples.posed(meshes.source.rest, "look").ravel())
        key.value = 0
    if feature == "animation":
        bpy.context.scene.frame_end = FRAME_COUNT
        for frame, key.value in ((1, 0), (FRAME_COUNT, 1)):
            key.keyframe_insert("value", frame=frame)
        return time_operator(partial(bpy.ops.nfm.transfer_pose, animation=True))
    name = {"wrap": "wrap", "clothes": "fit_clothes"}.get(feature, f"transfer_{feature}")
    return time_operator(getattr(bpy.ops.nfm, name))


CASES: dict[str, Callable[..., Metrics]] = {
    **{quality: partial(time_match, quality=quality) for quality in QUALITIES},
    "first_click": time_first_click,
    "flip": time_flip,
    **{feature: partial(time_transfer, feature=feature) for feature in (*TRANSFERS, "animation")},
}
