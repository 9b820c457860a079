"""The jobs of Match Shapes.

Shapes are matched as evaluated. If modifiers change the topology of one, `<role>.cage.*` holds its
base mesh, and the result has a row for each vertex of that. `target.halves.*` is the base mesh
with its Mirror modifier applied, and gets a separate match.
"""

import platform
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from ..core.arrays import Bools, Floats, Ints
from ..core.match import Match, scale_confidence
from ..core.progress import ProgressCallback
from ..core.shape import Shape
from ..geometry import linalg, mesh, topology
from ..matching.presets import PRESETS
from ..matching.projection import MappedPoints
from ..matching.symmetry import mirror_pins
from .cache import WorkerCache
from .deferred_match import pack_deferred_match
from .messages import Message, pack_match, quantize_fractions, unpack_shape

MAX_DISPLACEMENT = 0.75  # of a vertex by Subdivision, relative to its longest edge
MIN_DEFERRED_VERTEX_COUNT = 20_000  # of both shapes; fewer are projected in hundredths of a second
TRIAL_VERTEX_COUNT = 100
TRIAL_PRESET = replace(PRESETS["fast"], adaptation_steps=1, coarse_iterations=1, fine_iterations=1)
REPORTED_PACKAGES = ("torch", "numpy", "scipy", "robust-laplacian")


def run_warm_up(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    """Load torch and the model, and report the device and the package versions."""
    import torch

    progress("Loading the model", 0.5)
    device = cache.get_matcher(device=request.options["device"]).warm_up().device
    labels = {"cpu": "CPU", "mps": "Apple GPU"}
    label = labels.get(device.type) or torch.cuda.get_device_name(device)
    versions = {"Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in REPORTED_PACKAGES}
    return Message(options={"device": label, "versions": versions})


def run_trial_match(cache: WorkerCache, progress: ProgressCallback) -> None:
    """Match two small ellipsoids, which triggers the libraries' lazy initialization."""
    points = np.random.default_rng(0).normal(size=(TRIAL_VERTEX_COUNT, 3))
    points /= linalg.norm(points)[:, None]
    triangles = ConvexHull(points).simplices
    source, target = (Shape(points * radii, triangles) for radii in ((1, 2, 3), (2, 3, 6)))
    cache.matcher.match(source, target, TRIAL_PRESET, progress=progress)


def run_match(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    source, target = cache.get_source(request), unpack_shape(request, "target")
    model, quality, pins, flip = (request.options[n] for n in ("model", "quality", "pins", "flip"))
    matcher = cache.get_matcher(model or "", request.options["device"])
    match = matcher.match(source, target, quality, pins=pins, flip=flip, progress=progress)
    progress("Storing", 1)
    return pack_match_result(request, source, target, match)


def run_mirror_pins(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    source, target = cache.get_source(request), unpack_shape(request, "target")
    matcher = cache.get_matcher(request.options["model"], request.options["device"])
    pins, failure_count = mirror_pins(matcher, source, target, request.arrays["pins"], progress)
    return Message({"pins": pins}, {"failure_count": failure_count})


def pack_match_result(request: Message, source: Shape, target: Shape, match: Match) -> Message:
    forward = _select_rows(match, *_map_base_vertices(request, "target", "cage", target))
    arrays = pack_match(forward) | _pack_reverse(request, source, target, match)
    # The preview is drawn on the evaluated meshes.
    if "target.cage.vertices" in request.arrays:
        arrays["evaluated.vertex"] = match.vertex.astype(np.int32)
        arrays["evaluated.confidence"] = quantize_fractions(match.confidence)
    if "target.halves.vertices" in request.arrays:
        halves = _select_rows(match, *_map_base_vertices(request, "target", "halves", target))
        arrays |= pack_match(halves, "halves")
    is_overruled = request.options["flip"] and bool(request.options["pins"]) and not match.mirrored
    options = {
        "flipped": request.options["flip"] and not is_overruled,
        "score": float(match.score),
        "doubtful": bool(match.doubtful),
        "summary": match.summary,
        "notes": [*match.notes, *(["The pins overrule the flip."] if is_overruled else [])],
    }
    return Message(arrays, options)


def _pack_reverse(request: Message, source: Shape, target: Shape, match: Match) -> dict[str, Any]:
    rows, is_visible = _map_base_vertices(request, "source", "cage", source)
    if len(source.vertices) + len(target.vertices) >= MIN_DEFERRED_VERTEX_COUNT and (
        map_reverse := match.cache.get("map_reverse")
    ):
        points, normals, confidence = map_reverse()
        confidence = scale_confidence(confidence, match.score)
        mapped = MappedPoints(points[rows], normals[rows], confidence[rows] * is_visible)
        arrays = pack_deferred_match(mapped, target)
    else:
        assert match.reverse
        confidence = match.reverse.confidence
        arrays = pack_match(_select_rows(match.reverse, rows, is_visible), "reverse")
    if "source.cage.vertices" in request.arrays:
        arrays["reverse.evaluated_confidence"] = quantize_fractions(confidence)
    return arrays


def _select_rows(match: Match, rows: Ints, is_visible: Bools) -> Match:
    """The match of the target vertices `rows`, with zero confidence where not `is_visible`."""
    locations = match.face[rows], match.corners[rows], match.barycentric[rows]
    return Match(*locations, match.confidence[rows] * is_visible, match.source_count)


def _map_base_vertices(request: Message, role: str, kind: str, shape: Shape) -> tuple[Ints, Bools]:
    """For each base vertex, the corresponding vertex of `shape`, and whether that is near it."""
    if f"{role}.{kind}.vertices" not in request.arrays:
        return np.arange(len(shape.vertices)), np.ones(len(shape.vertices), bool)
    base = unpack_shape(request, f"{role}.{kind}")
    edges, longest = topology.get_half_edges(base.triangles), np.zeros(len(base.vertices))
    np.maximum.at(longest, edges.ravel(), mesh.compute_edge_lengths(base.vertices, edges).repeat(2))
    limits = np.where(longest > 0, MAX_DISPLACEMENT * longest, np.inf)

    def split_objects(prefix: str) -> list[Ints]:
        counts = request.options[f"{prefix}.counts"]
        return np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])

    rows = np.empty(len(base.vertices), np.int64)
    for part, base_part in zip(split_objects(role), split_objects(f"{role}.{kind}"), strict=True):
        arguments = base.vertices[base_part], shape.vertices[part], limits[base_part]
        rows[base_part] = part[_find_evaluated_vertices(*arguments)]
    return rows, linalg.norm(shape.vertices[rows] - base.vertices) <= 2 * limits


def _find_evaluated_vertices(base: Floats, evaluated: Floats, limits: Floats) -> Ints:
    """Subdivision, Mirror and Solidify output the base vertices first; other modifiers do not."""
    is_comparable = len(base) <= len(evaluated) and np.isfinite(limits).any()
    if is_comparable and (linalg.norm(evaluated[: len(base)] - base) <= limits).all():
        return np.arange(len(base))
    return KDTree(evaluated).query(base)[1]


JOBS = {"warm_up": run_warm_up, "match": run_match, "mirror_pins": run_mirror_pins}
