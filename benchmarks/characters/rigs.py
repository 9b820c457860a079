"""Measure Transfer Rig between different characters, in Blender.

    python -m benchmarks.characters.rigs DATA [feet] [weights] [volume] [time] [--model FILE]

DATA has the directories `cast`, `creatures` and `creatures-more`. Lengths are percentages of the
target's height.
"""

import argparse
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import bpy
import numpy as np
from bpy.types import Object
from mathutils import Matrix
from scipy.spatial.transform import Rotation

import nfm_blender
from docs.demo import suppress_stdout
from engine import Shape, examples
from engine.core.shape import Polygons
from engine.geometry import linalg, mesh
from engine.worker import transfers
from engine.worker.cache import WorkerCache
from engine.worker.messages import Message
from nfm_blender.client.worker import Result
from nfm_blender.operators.transfer import TransferRig
from nfm_blender.scene import meshes, vertex_groups
from nfm_blender.scene.armature import actions
from nfm_blender.scene.references import reference_objects
from nfm_blender.scene.selection import Pair
from nfm_blender.scene.transaction import Transaction
from tests.addon.scenes import add_example, select_objects, store_match
from tests.addon.transfer_scenes import add_fox_rig

CREATURE_PAIRS = (
    ("creatures-more/more-Wolf.glb", "creatures-more/more-Horse.glb"),
    ("creatures-more/more-Horse.glb", "creatures-more/more-Cow.glb"),
    ("creatures/quaternius/Wolf.fbx", "creatures/quaternius/Horse.fbx"),
    ("creatures/quaternius/Horse.fbx", "creatures/quaternius/Cow.fbx"),
)
PROPS = re.compile("Sword|Shield|Pistol")
PLANTED_HEIGHT = 0.01  # of the source's height
# The first bone of each segment, and its largest rotation about x, y and z, in degrees.
SEGMENTS = {
    r"upperarm(01)?[._]|(left|right)arm$": (30, 50, 40),
    r"lowerarm(01)?[._]|(left|right)forearm$": (0, 20, 70),
    r"(upperleg(01)?|thigh)[._]|(left|right)upleg$": (50, 15, 10),
    r"(lowerleg(01)?|calf)[._]|(left|right)leg$": (60, 0, 0),
}


def import_character(path: Path) -> tuple[Object, list[Object]]:
    """The armature, at rest and without an active action, and its meshes without held props."""
    existing = set(bpy.data.objects)
    if path.suffix == ".fbx":
        bpy.ops.import_scene.fbx(filepath=str(path))
    else:
        bpy.ops.import_scene.gltf(filepath=str(path), merge_vertices=True, disable_bone_shape=True)
    bpy.data.batch_remove([obj for obj in bpy.data.objects if PROPS.search(obj.name)])
    objects = sorted(set(bpy.data.objects) - existing, key=lambda obj: obj.name)
    rig = next(obj for obj in objects if obj.type == "ARMATURE")
    if rig.animation_data:
        rig.animation_data.action, rig.animation_data.use_nla = None, False
    for bone in rig.pose.bones:
        bone.matrix_basis.identity()
    return rig, [obj for obj in objects if obj.type == "MESH"]


def copy_without_rig(parts: list[Object]) -> list[Object]:
    parent, copies = bpy.data.objects.new("Target", None), []
    bpy.context.collection.objects.link(parent)
    for part in parts:
        evaluated = part.evaluated_get(bpy.context.evaluated_depsgraph_get())
        copy = bpy.data.objects.new(f"{part.name} bare", bpy.data.meshes.new_from_object(evaluated))
        copy.data.transform(part.matrix_world)
        copy.vertex_groups.clear()
        copy.parent = parent
        bpy.context.collection.objects.link(copy)
        copies.append(copy)
    return copies


def read_shape(parts: list[Object]) -> Shape:
    surface = meshes.read_evaluated_surface(bpy.context, parts)
    return Shape(surface.vertices, Polygons(surface.corners, surface.sizes))


def read_vertices(parts: list[Object]) -> Any:
    return meshes.read_evaluated_surface(bpy.context, parts).vertices


def reset_scene(options: argparse.Namespace) -> None:
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.nfm.model = options.model


def match_characters(source_rig: Object, targets: list[Object]) -> None:
    select_objects(source_rig, *targets)
    bpy.ops.nfm.match_shapes()


def play_clip(rig: Object, clip: actions.Clip, parts: list[Object]) -> Any:
    """(f, n, 3) the vertices of `parts` in each frame."""
    actions.assign_clip(rig.animation_data, clip)
    start, end = map(round, clip.action.frame_range)
    frames = []
    for frame in range(start, end + 1):
        bpy.context.scene.frame_set(frame)
        frames.append(read_vertices(parts))
    return np.array(frames)


def find_soles(vertices: Any) -> list[Any]:
    """The vertices of each lower leg: hind and front, on the one side and on the other."""
    low = np.flatnonzero(vertices[:, 2] < vertices[:, 2].min() + 0.08 * np.ptp(vertices[:, 2]))
    points = vertices[low, :2]
    is_above = points > (points.min(axis=0) + points.max(axis=0)) / 2
    return [low[is_above @ [1, 2] == quadrant] for quadrant in range(4)]


def measure_feet(options: argparse.Namespace) -> Iterator[str]:
    """While a foot of the source is planted: how the target's differs in height, and slides."""
    yield "| Source > target | Actions | Height, mean | Height, max | Slide, mean | Slide, max |"
    for source_name, target_name in CREATURE_PAIRS:
        reset_scene(options)
        old_rig, originals = import_character(options.data / target_name)
        targets = copy_without_rig(originals)
        bpy.data.batch_remove([old_rig, *originals, *bpy.data.actions])
        source_rig, sources = import_character(options.data / source_name)
        match_characters(source_rig, targets)
        bpy.ops.nfm.transfer_rig()
        rig, rests = targets[0].find_armature(), [read_vertices(p) for p in (sources, targets)]
        source_height, height = (np.ptp(rest[:, 2]) for rest in rests)
        soles = [find_soles(rest) for rest in rests]
        orders = [
            _sort_soles(*items) for items in zip((source_rig, rig), rests, soles, strict=True)
        ]
        heights, slides, clips = [], [], list(actions.find_clips(source_rig))
        for clip, copy in zip(clips, _find_copies(rig, clips), strict=True):
            source_frames, frames = (
                play_clip(source_rig, clip, sources),
                play_clip(rig, copy, targets),
            )
            for source_sole, sole in zip(*orders, strict=True):
                lifts = source_frames[:, source_sole, 2].min(axis=1) - rests[0][:, 2].min()
                is_planted = np.abs(lifts) < PLANTED_HEIGHT * source_height
                lowest = frames[is_planted][:, sole, 2].min(axis=1)
                heights += list(np.abs(lowest - rests[1][:, 2].min()) / height)
                source_path = source_frames[:, source_sole, :2].mean(axis=1) / source_height
                path = frames[:, sole, :2].mean(axis=1) / height
                is_still = is_planted[1:] & is_planted[:-1]
                is_still &= linalg.norm(np.diff(source_path, axis=0)) < 1e-4
                for run in np.split(np.arange(len(path)), np.flatnonzero(~is_still) + 1):
                    if len(run) > 1:
                        slides.append(linalg.norm(path[run] - path[run[0]]).max())
        figures = (
            100 * f(values or [0]) for values in (heights, slides) for f in (np.mean, np.max)
        )
        cells = " | ".join(f"{figure:.2f}" for figure in figures)
        yield f"| {Path(source_name).name} > {Path(target_name).name} | {len(clips)} | {cells} |"


def _sort_soles(rig: Object, vertices: Any, soles: list[Any]) -> list[Any]:
    """Order the soles by their positions in the armature's space, which the two rigs share."""
    inverse = np.array(rig.matrix_world.inverted())[:3, :3]
    centers = np.array([vertices[sole].mean(axis=0) for sole in soles])
    offsets = (centers - centers.mean(axis=0)) @ inverse.T
    axes = np.sort(np.argsort(np.abs(offsets).min(axis=0))[1:])
    return [soles[index] for index in np.argsort((offsets[:, axes] > 0) @ [1, 2])]


def _find_copies(rig: Object, clips: list[actions.Clip]) -> list[actions.Clip]:
    copies = {copy.name: copy for copy in actions.find_clips(rig)}
    return [copies[f"{rig.name}|{clip.name}"] for clip in clips]


def pose_limbs(rig: Object, seed: int) -> None:
    """Turn the limbs about the world's axes, by angles that depend only on `seed`."""
    rng = np.random.default_rng(seed)
    for bone in rig.pose.bones:
        bone.matrix_basis.identity()
    for pattern, limits in SEGMENTS.items():
        for side in (r"left|[._]l$", r"right|[._]r$"):
            names = {bone: bone.name.lower().split(":")[-1] for bone in rig.pose.bones}
            bone = next(b for b, n in names.items() if re.match(pattern, n) and re.search(side, n))
            turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * limits, degrees=True)
            frame = (rig.matrix_world @ bone.bone.matrix_local).to_3x3().normalized()
            bone.matrix_basis = (frame.inverted() @ Matrix(turn.as_matrix()) @ frame).to_4x4()


def measure_weights(options: argparse.Namespace) -> Iterator[str]:
    """The mean distance from the target as its artist's rig poses it, on the fitted skeleton."""
    yield "| Source > target | Transfer Rig | Automatic Weights |"
    rows = []
    for line in (options.data / "cast/pairs.tsv").read_text().splitlines():
        reset_scene(options)
        paths = [options.data / "cast" / f"{name}.glb" for name in line.split("\t")]
        (source_rig, sources), (old_rig, originals) = map(import_character, paths)
        old_rig.location.x += 3
        targets, rivals = copy_without_rig(originals), copy_without_rig(originals)
        match_characters(source_rig, targets)
        bpy.ops.nfm.transfer_rig(animation=False)
        rig, rest = targets[0].find_armature(), read_shape(targets)
        weighted = {part.parent_bone for part in sources}
        for part in sources:
            names = part.vertex_groups.keys()
            columns = vertex_groups.read_weights(bpy.context, part, names)
            weighted |= {name for name, column in zip(names, columns, strict=True) if column.any()}
        for bone in rig.data.bones:  # an artist would exclude the controls too
            bone.use_deform = bone.name in weighted
        select_objects(*rivals, rig)
        bpy.ops.object.parent_set(type="ARMATURE_AUTO")
        areas, errors = mesh.compute_normals_and_areas(rest.vertices, rest.triangles)[1], []
        for seed in range(5):
            pose_limbs(old_rig, seed)
            pose_limbs(rig, seed)
            offsets = (read_vertices(p) - read_vertices(originals) for p in (targets, rivals))
            errors.append([np.average(linalg.norm(each), weights=areas) for each in offsets])
        rows.append(100 * np.mean(errors, axis=0) / np.ptp(rest.vertices[:, 2]))
        yield f"| {' > '.join(line.split())} | {rows[-1][0]:.2f} | {rows[-1][1]:.2f} |"
    yield "| Mean | {:.2f} | {:.2f} |".format(*np.mean(rows, axis=0))


def measure_volume(options: argparse.Namespace) -> Iterator[str]:
    """Transfer Pose from a slim character to MakeHuman with 4 cm added to his trunk and legs."""
    yield "| Source | Largest change of volume in five poses, % |"
    for name in ("Sintel", "Casual"):
        reset_scene(options)
        source_rig, _ = import_character(options.data / "cast" / f"{name}.glb")
        (target,) = copy_without_rig(import_character(options.data / "cast/MakeHuman.glb")[1])
        rest, changes = read_shape([target]), []
        normals = mesh.compute_normals_and_areas(rest.vertices, rest.triangles)[0]
        x, _, z = (rest.vertices / np.ptp(rest.vertices[:, 2])).T
        thickness = 0.04 * np.exp(-(((z - 0.55) / 0.25) ** 4) - (x / 0.16) ** 4)
        heavy = rest.vertices + thickness[:, None] * normals
        target.data.vertices.foreach_set("co", heavy.ravel())
        target.data.update()
        match_characters(source_rig, [target])
        for seed in range(5):
            pose_limbs(source_rig, seed)
            bpy.ops.nfm.transfer_pose(overwrite=True)
            volumes = [
                np.linalg.det(v[rest.triangles]).sum() for v in (heavy, read_vertices([target]))
            ]
            changes.append(100 * (volumes[1] / volumes[0] - 1))
        yield f"| {name} | {max(changes, key=abs):+.1f} |"


def measure_time(options: argparse.Namespace) -> Iterator[str]:
    """The CPU time of the operator's steps and of the worker's job, run in this process."""
    yield "| Vertices | Bones | Frames | CPU seconds | Of those, in the engine |"
    for vertex_count, frame_count in (
        (5000, 0),
        (50_000, 0),
        (100_000, 0),
        (5000, 2000),
        (5000, 4000),
    ):
        reset_scene(options)
        foxes = [examples.fox(p, vertex_count, seed) for seed, p in enumerate(("stand", "walk"))]
        pair = Pair((add_example("A", foxes[0]),), (add_example("B", foxes[1]),))
        select_objects(*pair.sources, *pair.targets)
        rig = add_fox_rig(pair.sources[0])
        _subdivide_rig(rig, pair.sources[0], frame_count)
        store_match(pair.sources, pair.targets, examples.true_match(*foxes))
        steps: Any = SimpleNamespace(animation=True)  # an operator cannot be instantiated
        start = time.process_time()
        request = TransferRig.build_request(steps, bpy.context, pair)
        list(TransferRig.stream_input(steps, bpy.context, request, reference_objects(pair.sources)))
        engine_start, message = time.process_time(), Message(request.arrays, request.options)
        reply = transfers.JOBS["rig"](WorkerCache(), message, lambda *_: None)
        engine_seconds = time.process_time() - engine_start
        with Transaction() as txn:
            result = Result(reply.arrays, reply.options, request.state)
            TransferRig.apply_result(steps, bpy.context, pair, result, txn)
        seconds = f"{time.process_time() - start:.2f} | {engine_seconds:.2f}"
        yield f"| {vertex_count:,} | {len(rig.pose.bones)} | {frame_count:,} | {seconds} |"


def _subdivide_rig(rig: Object, obj: Object, frame_count: int) -> None:
    """Replace the fox's bones by 100 weighted ones, and key all of them in every frame."""
    vertices, counts = read_vertices([obj]), np.bincount(np.arange(100) % len(examples.BONES))
    weights, last_bones = examples.weights(vertices), dict[Any, Any]()
    obj.vertex_groups.clear()
    select_objects(rig)
    bpy.ops.object.mode_set(mode="EDIT")
    for bone in list(rig.data.edit_bones):
        rig.data.edit_bones.remove(bone)
    for index, (name, count) in enumerate(zip(examples.BONES, counts, strict=True)):
        head, axis = examples.HEADS[index], (examples.TAILS - examples.HEADS)[index] / count
        positions = np.clip((vertices - head) @ axis / (axis @ axis) - 0.5, 0, count - 1)
        for step in range(count):
            bone = rig.data.edit_bones.new(f"{step} {name}")
            bone.head, bone.tail = head + step * axis, head + (step + 1) * axis
            bone.parent = last_bones.get(name if step else examples.PARENTS[index])
            last_bones[name] = bone
            column = (weights[:, index] * (1 - np.abs(positions - step)).clip(0)).round(2)
            group, indices = obj.vertex_groups.new(name=bone.name), np.flatnonzero(column > 0.04)
            vertex_groups.write_weights(group, indices, column[indices])
    bpy.ops.object.mode_set(mode="OBJECT")
    if not frame_count:
        return
    for bone in rig.pose.bones:
        bone.keyframe_insert("rotation_quaternion", frame=0)
        bone.keyframe_insert("location", frame=0)
    frames, clip = np.arange(frame_count), next(iter(actions.find_clips(rig)))
    for index, curve in enumerate(actions.get_curve_owner(clip.action, clip.slot_handle).fcurves):
        amplitude = 0.001 if curve.data_path.endswith("location") else 0.03
        values = curve.evaluate(0) + amplitude * np.sin(0.2 * frames + index)
        curve.keyframe_points.add(frame_count - 1)
        curve.keyframe_points.foreach_set("co", np.c_[frames, values].astype(np.float32).ravel())
        curve.update()


MEASUREMENTS: dict[str, Callable[[argparse.Namespace], Iterator[str]]] = {
    "feet": measure_feet,
    "weights": measure_weights,
    "volume": measure_volume,
    "time": measure_time,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.characters.rigs", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="|".join(MEASUREMENTS), default=MEASUREMENTS)
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    nfm_blender.register()
    try:
        for name in options.names:
            rows = MEASUREMENTS[name](options)
            while True:
                with suppress_stdout():
                    row = next(rows, "")
                print(row, flush=True)
                if not row:
                    break
    finally:
        nfm_blender.unregister()


if __name__ == "__main__":
    main()
