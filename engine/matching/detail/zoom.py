"""A second match, at their own scale, of the regions whose detail the proxy lost."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree

from ...core.arrays import Floats, Ints
from ...core.errors import InputError
from ...geometry import linalg
from ...geometry.device_ops import upload
from ...network.functional_map import compute_cosines
from ...network.model import Model
from ...proxy.remesh import CROP_SIZES
from ...registration.arap import ArapGraph, OrientedPoints
from ...registration.coarse import CoarseRegistration, add_proximity_logits
from ...registration.constraints import PinConstraints
from ...registration.deformable_shape import Landmarks
from ...registration.fine import register_fine
from ...registration.proxy_map import ProxyMap
from ..confidence import compute_log_odds, compute_proxy_maps, measure_registration
from ..features import get_features
from ..hypotheses.priors import compute_pin_penalty
from ..preprocess import PreprocessedShape, preprocess_shape
from ..presets import QualityPreset
from ..upsample import Correction, MappedPoints, map_all_points
from .regions import Region, crop_surface, differs_in_shape, find_regions

BLEND_RANGE = (0.7, 0.95)  # of the region's radius
PRIOR_RADIUS = 0.25
FLEXIBILITY = 0.6
MIN_LOG_ODDS = -1.5
COARSE_ITERATIONS, FINE_ITERATIONS = 5, 3
LOCAL_PIN_RADIUS = 0.15


class Crop(NamedTuple):
    """`shape`'s input coordinates are the parent's proxy coordinates."""

    parent_points: Ints
    shape: PreprocessedShape


Pair = tuple[PreprocessedShape, PreprocessedShape]


def match_regions(
    model: Model,
    shapes: Pair,
    maps: tuple[ProxyMap, ProxyMap],
    pins: tuple[Landmarks, Landmarks],
    mirrored: bool,
    preset: QualityPreset,
    is_rigid: bool = False,
) -> tuple[list[Correction], list[Correction]]:
    """Corrections to each of `maps`, from the source and from the target."""
    corrections: tuple[list[Correction], list[Correction]] = [], []
    hosts = shapes[0].host, shapes[1].host
    regions = find_regions(*hosts, maps[1]) if preset.zoom_depth else []
    if is_rigid:  # where the surfaces coincide, the closest point is already exact
        regions = [region for region in regions if differs_in_shape(region, hosts, maps)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        jobs = [
            [pool.submit(_get_crop, model, shapes, region, side) for side in (0, 1)]
            for region in regions
        ]
    cropped = [
        (region, (a, b))
        for region, (first, second) in zip(regions, jobs, strict=True)
        if (a := first.result()) and (b := second.result())
    ]
    if not cropped:
        return corrections
    pairs = [(source.shape, target.shape) for _, (source, target) in cropped]
    crop_pins = [_locate_pins(pair, pins) for pair in pairs]
    initial = [_map_samples(pair, shapes[0], maps[0], mirrored) for pair in pairs]
    results = _register_crops(model, pairs, initial, crop_pins, mirrored, preset)
    for (region, crops), pair, own_pins, crop_maps in zip(
        cropped, pairs, crop_pins, results, strict=True
    ):
        if crop_maps is None:  # the global match stays
            continue
        deeper = replace(preset, zoom_depth=preset.zoom_depth - 1)
        finer = match_regions(model, pair, crop_maps, own_pins, mirrored, deeper)
        for side, (indices, crop) in enumerate(crops):
            mapped = map_all_points(crop_maps[side], finer[side], crop.host)
            points, normals, confidence = (values[crop.host.vertex_to_point] for values in mapped)
            distances = region.distances[side][shapes[side].proxy.surface_to_vertex[indices]]
            mapped = MappedPoints(
                pair[1 - side].host.to_input(points), normals, np.sqrt(confidence)
            )
            corrections[side].append(
                Correction(indices, mapped, np.interp(distances, BLEND_RANGE, (1, 0)))
            )
    return corrections


def _get_crop(model: Model, shapes: Pair, region: Region, side: int) -> Crop | None:
    """The source's crops depend on it alone, so that all its targets share them."""
    shape, key = shapes[side], (model, region.center)
    if side == 0 and key in shape.derived:
        return shape.derived[key]
    points, crop = crop_surface(shape.host, region.distances[side] < 1)
    try:
        result = Crop(
            points,
            preprocess_shape(crop, model.architecture.input_requirements, shape.device, CROP_SIZES),
        )
    except InputError:  # a region without area
        return None
    if side == 0:
        shape.derived[key] = result
    return result


def _locate_pins(pair: Pair, pins: tuple[Landmarks, Landmarks]) -> tuple[Landmarks, Landmarks]:
    """The pins that have both ends in the crops."""
    is_inside, nearest = np.ones(len(pins[0].samples), bool), []
    for crop, landmarks in zip(pair, pins, strict=True):
        host = crop.host
        tree = cKDTree(host.points[host.vertex_to_point] if len(is_inside) else np.zeros((1, 3)))
        distances, vertices = tree.query(host.to_proxy(landmarks.positions))
        is_inside &= distances < 1e-4
        nearest.append(vertices)
    source, target = (
        crop.host.locate_landmarks(x[is_inside]) for crop, x in zip(pair, nearest, strict=True)
    )
    return source, target


def _map_samples(
    pair: Pair, parent: PreprocessedShape, parent_map: ProxyMap, mirrored: bool
) -> Floats:
    """(s, 6) the source crop's samples and normals in the target crop, under the global match."""
    points, normals = pair[0].proxy.oriented_samples
    points = pair[0].host.to_input(points)
    nearest = cKDTree(parent.proxy.points).query(points)[1]
    jacobians = parent_map.jacobians[nearest]
    points = parent_map.images[nearest] + linalg.transform_vectors(
        jacobians, points - parent.proxy.points[nearest]
    )
    normals = linalg.normalize(linalg.transform_vectors(jacobians, normals))
    return np.c_[pair[1].host.to_proxy(points), 0.3 * normals] * np.tile(
        linalg.REFLECT_X if mirrored else np.ones(3), 2
    )


def _register_crops(
    model: Model,
    pairs: list[Pair],
    initial: list[Floats],
    pins: list[tuple[Landmarks, Landmarks]],
    mirrored: bool,
    preset: QualityPreset,
) -> list[tuple[ProxyMap, ProxyMap] | None]:
    """All regions are one batch up to the fine registration. None where a result is doubtful."""
    device, moving = model.device, [source for source, _ in pairs]
    fixed = [target.reflected if mirrored else target for _, target in pairs]
    features = get_features(model, *moving, *fixed)
    m, n = features[: len(pairs)], features[len(pairs) :]
    similarity = compute_cosines(
        *(torch.stack([shape.features for shape in side]) for side in (m, n))
    )
    logits = similarity / model.architecture.temperature
    graph = ArapGraph([shape.coarse_patches for shape in moving], device)
    surfaces = OrientedPoints.from_patches([shape.coarse_patches for shape in fixed], device)
    points, normals = upload(initial, device).chunk(2, dim=-1)
    start = OrientedPoints(points, normals, graph.rest.areas)
    logits = add_proximity_logits(logits, start, surfaces, PRIOR_RADIUS)
    for index, (source_pins, target_pins) in enumerate(pins):
        if len(source_pins.samples):
            logits[index] -= compute_pin_penalty(
                (moving[index], fixed[index]), (source_pins, target_pins), LOCAL_PIN_RADIUS
            )
    flexibility = torch.full((len(pairs), 1, 1), FLEXIBILITY, device=device)
    deformation = CoarseRegistration(graph, surfaces, False, flexibility).register(
        logits, COARSE_ITERATIONS
    )
    statistics = measure_registration(deformation, graph, surfaces, similarity, 1.0, flexibility)[0]

    results: list[tuple[ProxyMap, ProxyMap] | None] = []
    for index, log_odds in enumerate(compute_log_odds(statistics).tolist()):
        shapes, constraints = (
            (moving[index], fixed[index]),
            PinConstraints.create(moving[index], pins[index], True, [mirrored]),
        )
        if log_odds < MIN_LOG_ODDS and constraints is None:
            results.append(None)
            continue
        fine = register_fine(deformation.select(index), shapes, False, constraints, FINE_ITERATIONS)
        results += compute_proxy_maps(fine, shapes[0].fine, shapes[1].fine, mirrored)
    return results
