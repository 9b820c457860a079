"""The skeleton, weights and animations of a glTF file, and writing them with another mesh.

The rest pose is that of the nodes, which is also the pose that `read_gltf` returns.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, vstack
from scipy.spatial.transform import Rotation, Slerp

from ...core.arrays import Floats, Ints
from ...core.errors import InputError
from ...geometry import linalg
from ...transfer.skeleton.bones import Animation, Skeleton, invert_affine
from ..mesh import Mesh
from .document import Document, Json, compose_transforms, translate_schema_errors
from .reader import compute_instance_matrices, list_primitives, read_skin_weights
from .scene_copy import SceneCopy
from .transforms import PATHS, decompose_transforms
from .writer import GlbBuilder

Y_UP = (0.0, 1.0, 0.0)
FRAME_RATE = 30  # between keys that are further apart
MAX_SAMPLE_COUNT = 5_000_000  # frames times nodes, in one animation
UNSIGNED_SHORT = 5123


class Clip(NamedTuple):
    name: str
    times: Floats
    animation: Animation


@dataclass(frozen=True, eq=False)
class RigFile:
    """The bones are the joints of all skins, and the ancestors of those."""

    skeleton: Skeleton
    weights: csr_matrix
    """(m, b) for the vertices of `read_gltf`."""
    clips: list[Clip]


def read_rig(path: Path) -> RigFile:
    with _report_read_errors(f'The rig of "{path}"'):
        document = Document(path)
        if not (nodes := _list_bone_nodes(document)):
            raise InputError(f'"{path}" has no skin. Choose a rigged character as the source.')
        skeleton = _create_skeleton(document, nodes)
        animations = enumerate(document.json.get("animations", []))
        rest = np.array([document.compute_local_matrix(node) for node in nodes])
        clips = [_read_clip(document, nodes, rest, *item) for item in animations]
        return RigFile(skeleton, _read_weights(document, nodes), list(filter(None, clips)))


def write_rig(path: Path, mesh: Mesh, rig: RigFile) -> None:
    builder = GlbBuilder()
    _add_rig(builder, builder.add_mesh(mesh, path.stem), rig, path.stem)
    builder.write(path)


def write_rigged_copy(path: Path, original_path: Path, rig: RigFile) -> list[str]:
    """Write the scene of a glTF file with `rig`. Returns sentences about what the copy lacks."""
    builder = GlbBuilder()
    with _report_read_errors(f'"{original_path}"'):
        copy = SceneCopy(Document(original_path), builder, [clip.name for clip in rig.clips])
    _add_rig(builder, copy.primitives, rig, path.stem)
    builder.write(path)
    return list(dict.fromkeys(copy.notes))


@contextmanager
def _report_read_errors(subject: str) -> Iterator[None]:
    try:
        with translate_schema_errors(), np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except (ValueError, OverflowError, IndexError, OSError) as error:
        raise InputError(f"{subject} cannot be read: {error}. Export it again.") from None


def _add_rig(
    builder: GlbBuilder, primitives: list[tuple[Json, Ints]], rig: RigFile, rig_name: str
) -> None:
    skeleton, (joints, weights) = rig.skeleton, _pack_influences(rig.weights)
    for primitive, vertices in primitives:
        for index in range(joints.shape[1] // 4):
            entries = vertices, slice(4 * index, 4 * index + 4)
            primitive["attributes"] |= {
                f"JOINTS_{index}": builder.add_accessor(joints[entries], UNSIGNED_SHORT),
                f"WEIGHTS_{index}": builder.add_accessor(weights[entries]),
            }
    for node in builder.json["nodes"]:
        node |= {"skin": 0} if "mesh" in node else {}
    rest = _compute_node_channels(skeleton, Animation.create_rest(len(skeleton.names)))
    nodes = [
        builder.add_item("nodes", {"name": name} | {p: rest[p][0, bone].tolist() for p in PATHS})
        for bone, name in enumerate(skeleton.names)
    ]
    root = builder.add_item("nodes", {"name": f"{rig_name} Rig"})  # joints need a common root
    builder.json["scenes"][0]["nodes"].append(root)
    for node, parent in zip(nodes, skeleton.parents, strict=True):
        parent_node = builder.json["nodes"][nodes[parent] if parent >= 0 else root]
        parent_node.setdefault("children", []).append(node)
    matrices = skeleton.inverse_matrices.transpose(0, 2, 1).reshape(-1, 16)
    matrices[:, 3::4] = 0, 0, 0, 1
    skin = {"joints": nodes, "inverseBindMatrices": builder.add_accessor(matrices)}
    builder.add_item("skins", skin)
    for clip in rig.clips:
        _add_clip(builder, clip, skeleton, nodes)


def _list_bone_nodes(document: Document) -> list[int]:
    nodes = (document.nodes[index] for index in document.list_mesh_nodes())
    skins = (document.json["skins"][node["skin"]] for node in nodes if "skin" in node)
    joints = {joint for skin in skins for joint in skin["joints"]}
    return sorted({node for joint in joints for node in document.get_ancestors(joint)})


def _create_skeleton(document: Document, nodes: list[int]) -> Skeleton:
    """glTF has no bone lengths: a bone extends to its furthest child on its y axis, if any."""
    matrices = np.array([document.compute_world_matrix(node) for node in nodes])
    bone_of_node = {node: bone for bone, node in enumerate(nodes)}
    parents = np.array([bone_of_node.get(document.parents.get(node, -1), -1) for node in nodes])
    extent = np.ptp(matrices[:, :3, 3], axis=0).max() or 1.0
    lengths = 0.01 * extent / linalg.norm(matrices[:, :3, 1])
    for node, parent in zip(nodes, parents, strict=True):
        x, y, z = document.compute_local_matrix(node)[:3, 3]
        if parent >= 0 and np.hypot(x, z) < 0.01 * y:
            lengths[parent] = max(lengths[parent], y)
    names = tuple(str(document.nodes[node].get("name", f"node_{node}")) for node in nodes)
    return Skeleton(names, parents, matrices, lengths)


def _read_weights(document: Document, nodes: list[int]) -> csr_matrix:
    """A mesh without a skin is weighted to the bone that it is a descendant of."""
    bone_of_node, blocks = {node: bone for bone, node in enumerate(nodes)}, []
    for index in document.list_mesh_nodes():
        node, primitives = document.nodes[index], []
        ancestors = [bone_of_node[a] for a in document.get_ancestors(index) if a in bone_of_node]
        for primitive in list_primitives(document, index):
            if "skin" in node and "JOINTS_0" in primitive["attributes"]:
                bones = [bone_of_node[j] for j in document.json["skins"][node["skin"]]["joints"]]
                weights = read_skin_weights(document, primitive, len(bones)).tocoo()
            else:
                count = document.json["accessors"][primitive["attributes"]["POSITION"]]["count"]
                bones = ancestors[:1] or [0]
                weights = csr_matrix(np.full((count, 1), float(bool(ancestors)))).tocoo()
            entries = weights.data, (weights.row, np.array(bones)[weights.col])
            primitives.append(csr_matrix(entries, (weights.shape[0], len(nodes))))
        blocks += primitives * len(compute_instance_matrices(document, index))
    return csr_matrix(vstack(blocks))


def _read_clip(
    document: Document, nodes: list[int], rest: Floats, index: int, animation: Json
) -> Clip | None:
    """`rest` has the local matrices of `nodes`."""
    samplers = {
        (target["node"], target["path"]): animation["samplers"][channel["sampler"]]
        for channel in animation["channels"]
        if (target := channel["target"]).get("node") in nodes and target["path"] in PATHS
    }
    if not samplers:
        return None
    keys = [
        document.read_accessor(index)[:, 0] for index in {s["input"] for s in samplers.values()}
    ]
    times = _choose_times(np.unique(np.concatenate(keys)), len(nodes))
    bones = [bone for bone, node in enumerate(nodes) if any((node, p) in samplers for p in PATHS)]
    channels = []
    for path, default in zip(PATHS, ((0, 0, 0), (0, 0, 0, 1), (1, 1, 1)), strict=True):
        values = np.empty((len(times), len(bones), len(default)))
        for column, node in enumerate(nodes[bone] for bone in bones):
            if (node, path) in samplers:
                values[:, column] = _sample_channel(document, samplers[node, path], times)
            else:
                values[:, column] = document.nodes[node].get(path, default)
        channels.append(values.reshape(-1, len(default)))
    matrices = np.repeat(rest[None], len(times), axis=0)
    matrices[:, bones] = compose_transforms(*channels).reshape(len(times), -1, 4, 4)
    name = str(animation.get("name", f"animation_{index}"))
    return Clip(name, times, Animation.from_matrices(invert_affine(rest) @ matrices))


def _choose_times(keys: Floats, node_count: int) -> Floats:
    """The times of all keys, with long intervals subdivided."""
    if not (len(keys) + FRAME_RATE * np.ptp(keys)) * node_count < MAX_SAMPLE_COUNT:
        raise ValueError(f"an animation exceeds {MAX_SAMPLE_COUNT:,} frames times bones")
    counts = np.maximum(np.round(np.diff(keys) * FRAME_RATE), 1).astype(np.int64)
    interval, step = linalg.enumerate_segments(counts)
    return np.r_[keys[interval] + (np.diff(keys) / counts)[interval] * step, keys[-1]]


def _sample_channel(document: Document, sampler: Json, times: Floats) -> Floats:
    keys, unique = np.unique(document.read_accessor(sampler["input"]), return_index=True)
    values, mode = document.read_accessor(sampler["output"]), sampler.get("interpolation")
    times = times.clip(keys[0], keys[-1])
    if mode == "CUBICSPLINE":
        from scipy.interpolate import CubicHermiteSpline  # slow to import, and seldom needed

        incoming, values, outgoing = values.reshape(-1, 3, values.shape[1])[unique].swapaxes(0, 1)
        if len(keys) > 1:  # linear in the tangents, and each interval has its own two
            is_even = (np.arange(len(keys)) % 2 == 0)[:, None]
            even, odd = (
                CubicHermiteSpline(keys, values, np.where(mask, outgoing, incoming))(times)
                for mask in (is_even, ~is_even)
            )
            intervals = np.searchsorted(keys, times, "right").clip(max=len(keys) - 1) - 1
            return np.where(is_even[intervals], even, odd)
    else:
        values = values[unique]
    if mode == "STEP" or (values == values[0]).all() or np.array_equal(keys, times):
        return values[np.searchsorted(keys, times, "right") - 1]
    if values.shape[1] == 4:
        return Slerp(keys, Rotation.from_quat(values))(times).as_quat()
    return np.stack([np.interp(times, keys, column) for column in values.T], axis=1)


def _pack_influences(weights: csr_matrix) -> tuple[Ints, Floats]:
    """(n, 4k) each vertex's joints and weights, the largest first."""
    entries = weights.tocoo()
    order = np.lexsort((-entries.data, entries.row))
    rows, ranks = linalg.enumerate_segments(np.diff(weights.indptr))
    shape = weights.shape[0], 4 * (ranks.max() // 4 + 1)
    joints, values = np.zeros(shape, np.int64), np.zeros(shape)
    joints[rows, ranks], values[rows, ranks] = entries.col[order], entries.data[order]
    return joints * (values > 0), values


def _compute_node_channels(skeleton: Skeleton, animation: Animation) -> dict[str, Floats]:
    """(f, b, 3 or 4) for each of `PATHS`, relative to the parent."""
    parents = np.r_[skeleton.inverse_matrices, [np.eye(4)]][skeleton.parents]
    return decompose_transforms(parents @ skeleton.matrices @ animation.to_matrices())


def _add_clip(builder: GlbBuilder, clip: Clip, skeleton: Skeleton, nodes: Sequence[int]) -> None:
    samplers: list[Json] = []
    channels = []
    all_times, end_times = clip.times[:, None], np.unique(clip.times[[0, -1]])[:, None]
    inputs = builder.add_accessor(all_times), builder.add_accessor(end_times)
    for path, values in _compute_node_channels(skeleton, clip.animation).items():
        for node, curve in zip(nodes, values.swapaxes(0, 1), strict=True):
            is_constant = bool(np.ptp(curve, axis=0).max() <= 1e-6 * np.abs(curve).max())
            output = builder.add_accessor(curve[: len(end_times)] if is_constant else curve)
            channels.append({"sampler": len(samplers), "target": {"node": node, "path": path}})
            samplers.append({"input": inputs[is_constant], "output": output})
    builder.add_item("animations", {"name": clip.name, "channels": channels, "samplers": samplers})
