"""The stages of a match, in order."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from ..core.arrays import Floats, Ints
from ..core.match import DOUBTFUL_SCORE, GOOD_SCORE, Match, scale_confidence
from ..core.progress import ProgressCallback
from ..core.shape import Shape
from ..geometry.welded_mesh import WeldedMesh
from ..registration import rigid
from ..registration.constraints import PinConstraints, restore_pins
from ..registration.deformable_shape import HostSurface, Landmarks
from ..registration.fine import register_fine
from ..registration.proxy_map import ProxyMap
from ..registration.refine import refine_articulated, refine_smooth
from .affinity import PairAffinity
from .cache import MatchCache
from .confidence import compute_proxy_maps
from .detail.zoom import match_regions
from .hypotheses.search import HypothesisSearch
from .presets import QualityPreset
from .upsample import Correction, map_vertices, upsample_match

ARTICULATED_ITERATIONS = (5, 3)  # on the samples, then on all proxy vertices


class PairMaps(NamedTuple):
    maps: tuple[ProxyMap, ProxyMap]
    """From the source's proxy to the target's, and back."""
    score: float
    notes: tuple[str, ...]
    mirrored: bool = False
    is_rigid: bool = False


# The idle BLAS threads of numpy and scipy spin, and take the cores from torch.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def run_pipeline(
    cache: MatchCache,
    shapes: tuple[Shape, Shape],
    preset: QualityPreset,
    pins: Ints,
    flip: bool,
    progress: ProgressCallback,
    gpu_failure: str | None = None,
) -> Match:
    """Match validated input. `shapes` and the columns of `pins` are the source and the target."""
    model = cache.get_model()
    progress("Measuring the shapes", 0.0)
    with ThreadPoolExecutor(min(2, torch.get_num_threads())) as pool:
        source, target = pool.map(cache.get_shape, shapes, [preset] * 2)
    hosts, is_free = (source.host, target.host), not (flip or len(pins))
    landmarks = source.host.locate_landmarks(pins[:, 0]), target.host.locate_landmarks(pins[:, 1])
    if is_free and rigid.overlap_as_placed(*hosts):
        result = _map_in_place(*hosts)
    else:
        progress("Comparing features", 0.3)
        result = register_pair(
            cache.get_affinity(model, source, target, preset), landmarks, flip, progress
        )
        if is_free and rigid.contradicts_placement(*hosts, result.maps):
            result, preset = _map_in_place(*hosts), replace(preset, zoom_depth=0)  # a garment

    if gpu_failure:
        note = f"The GPU {gpu_failure}, so this match ran on the CPU."
        result = result._replace(notes=(*result.notes, note))

    corrections: tuple[list[Correction], list[Correction]] = [], []
    if preset.zoom_depth:
        progress("Matching details", 0.85)
        corrections = match_regions(
            model,
            (source, target),
            result.maps,
            landmarks,
            result.mirrored,
            preset,
            result.is_rigid,
        )
    progress("Lifting to full resolution", 0.95)
    sides = list(zip(shapes, hosts, strict=True))
    surfaces = {shape.compute_digest(): host.surface for shape, host in sides}
    match = _lift(
        result,
        1,
        corrections[1],
        sides,
        surfaces,
        partial(_lift, result, 0, corrections[0], sides, surfaces),
    )
    match.cache["map_reverse"] = partial(
        map_vertices, result.maps[0], corrections[0], sides[0], hosts[1]
    )
    progress("Done", 1.0)
    return match


def register_pair(
    affinity: PairAffinity,
    landmarks: tuple[Landmarks, Landmarks],
    flip: bool,
    progress: ProgressCallback,
) -> PairMaps:
    """Register the more complete shape onto the other. `landmarks` has the source's first."""
    relation, preset, moving = affinity.relation, affinity.preset, affinity.moving
    order = -1 if relation.is_swapped else 1
    progress("Registering", 0.45)
    search = HypothesisSearch(affinity, (landmarks[::order][0], landmarks[::order][1]), progress)
    best = search.find_best(flip)
    progress("Refining", 0.75)
    deformation, fixed = best.deformation, affinity.get_fixed(best.reflected)
    pins = PinConstraints.create(moving, search.pins, True, [best.reflected])
    is_refined = preset.refine and relation.flexibility < 1
    if is_refined:
        deformation = refine_articulated(
            deformation, moving.coarse, fixed, ARTICULATED_ITERATIONS[0]
        )
    is_isometric = deformation is not best.deformation
    deformation = register_fine(
        deformation, (moving, fixed), relation.is_partial, pins, preset.fine_iterations
    )
    if is_isometric:
        deformation = refine_articulated(deformation, moving.fine, fixed, ARTICULATED_ITERATIONS[1])
    if is_refined:
        deformation = refine_smooth(deformation, moving, fixed)
    if pins is not None:
        deformation = restore_pins(deformation, moving.fine, pins)
    forward, backward = compute_proxy_maps(deformation, moving.fine, fixed.fine, best.reflected)[0]

    score, notes = (
        best.score,
        ["One shape is matched to the other's mirror image."] * best.reflected,
    )
    hosts = moving.host, affinity.fixed.host
    pose = rigid.fit_similarity(*hosts, forward) if pins is None else None
    if pose:
        (forward, backward), score = rigid.compute_proxy_maps(*hosts, pose), 1.0
    if relation.is_partial and score >= DOUBTFUL_SCORE:
        part, whole = ("target", "source")[::order]
        coverage = min(np.median(np.abs(np.linalg.det(backward.jacobians))) ** (2 / 3), 0.95)
        notes.append(f"The {part} covers about {coverage:.0%} of the {whole}.")
    maps = (forward, backward)[::order]
    return PairMaps((maps[0], maps[1]), score, tuple(notes), best.reflected, pose is not None)


def _map_in_place(source: HostSurface, target: HostSurface) -> PairMaps:
    maps = rigid.compute_proxy_maps(source, target, rigid.get_identity_transform(source, target))
    return PairMaps(maps, 1.0, ("The shapes overlap as they stand.",), is_rigid=True)


def _lift(
    result: PairMaps,
    side: int,
    corrections: list[Correction],
    sides: list[tuple[Shape, HostSurface]],
    surfaces: dict[str, WeldedMesh],
    reverse: Callable[[], Match] | None = None,
) -> Match:
    """The match that has a row for each vertex of `sides[side]`."""
    match = upsample_match(result.maps[side], corrections, sides[side], sides[1 - side])
    notes = result.notes
    if result.score < GOOD_SCORE:
        notes += (_describe_doubt(sides[side][0], match.confidence),)
    confidence = scale_confidence(match.confidence, result.score)
    match = replace(
        match,
        confidence=confidence,
        score=result.score,
        notes=notes,
        mirrored=result.mirrored,
        reverse=reverse,
    )
    match.cache["surfaces"] = surfaces
    return match


def _describe_doubt(shape: Shape, confidence: Floats) -> str:
    vertex = np.where(shape.ignored, np.inf, confidence).argmin()
    name = f'"{shape.name}"' if shape.name else "the target"
    return f"The confidence is lowest around vertex {vertex} of {name}."
