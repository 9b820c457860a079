"""Pairs the source's openings with the target's, through local similarities of the match."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh, topology
from ..context import TransferContext
from .fused import find_fused_opening
from .openings import Frame, Opening, find_opening
from .skin import KeyOffsets, Skin, select_edges

FIT_RADIUS, MIN_FIT_POINTS = 2.0, 12
MAX_REGION_COUNT = 12
INLIER_DISTANCE, HEAD_RADIUS, MIN_DUPLICATE_ERROR = 0.3, 6.0, 3.0  # relative to the width
MAX_RIM_ERROR = 0.03  # on average, relative to the width
MIN_CONSISTENT_FRACTION = 0.95


@dataclass(frozen=True, eq=False)
class Similarity:
    """From the welded source to the welded target. `rotation` may include a reflection."""

    rotation: Floats
    scale: float
    source_center: Floats
    target_center: Floats

    @property
    def linear(self) -> Floats:
        return self.scale * self.rotation

    def to_target(self, points: Floats) -> Floats:
        return (points - self.source_center) @ self.linear.T + self.target_center

    def to_source(self, points: Floats) -> Floats:
        return (points - self.target_center) @ self.rotation / self.scale + self.source_center


@dataclass(frozen=True, eq=False)
class OpeningPair:
    source: Opening
    target: Opening
    similarity: Similarity
    """Maps the center of one opening to that of the other."""


@dataclass(frozen=True, eq=False)
class FacePair:
    context: TransferContext
    source: Skin
    target: Skin
    openings: list[OpeningPair]
    matched_points: Ints
    """(n,) the source's point nearest to each match."""

    @cached_property
    def is_exact(self) -> bool:
        """Whether the match already maps rim to rim, as between a mesh and its wrapped copy."""
        for pair in self.openings:
            expected, edges = np.zeros_like(self.source.mask), self.source.edges
            expected[np.r_[pair.source.rim, pair.source.pocket]] = True
            expected[edges[expected[edges[:, 0]] | expected[edges[:, 1]]]] = True
            indices = np.r_[pair.target.rim, pair.target.pocket]
            rim = pair.target.rim[np.abs(np.sin(pair.target.angles)) > 0.5]
            matched, points = self.matched_points[rim], self.source.surface.points
            errors = cKDTree(points[pair.source.rim]).query(points[matched])[0]
            sides = pair.source.separation[matched] * pair.target.separation[rim]
            if (sides < 0).any() or errors.sum() > MAX_RIM_ERROR * pair.source.frame.width * len(
                rim
            ):
                return False
            if not self.is_consistent(indices, expected, pair.similarity.scale):
                return False
        return True

    def is_consistent(self, indices: Ints, expected: Bools, scale: float) -> bool:
        """Whether the match maps `indices` to `expected` source points, with bounded stretch."""
        surface = self.context.target
        edges = select_edges(surface.edges, np.isin(np.arange(len(surface.points)), indices))
        lengths = mesh.compute_edge_lengths(surface.points, edges)
        ratios = scale * mesh.compute_edge_lengths(self.context.mapped_points, edges) / lengths
        is_valid = (ratios > 0.25) & (ratios < 4) & expected[self.matched_points[edges[:, 0]]]
        return bool(is_valid.sum() > MIN_CONSISTENT_FRACTION * len(edges))


def pair_faces(
    context: TransferContext,
    matched_vertices: Ints,
    source: Skin,
    openings: list[Opening],
    offsets: KeyOffsets,
) -> FacePair:
    surface = context.target
    matched = context.source.point_of_vertex[matched_vertices[surface.vertex_of_point]]
    is_outer = source.mask.copy()
    for opening in openings:
        is_outer[opening.pocket] = False
    weights = surface.areas * (context.reliability + 0.01) * is_outer[matched]
    rings = [
        weights
        * source.find_points(opening.frame.center, FIT_RADIUS * opening.frame.width)[matched]
        for opening in openings
    ]
    label = np.bincount(surface.component_labels, sum(rings, 1e-6 * weights)).argmax()
    target, pairs = Skin(surface, int(label)), list[OpeningPair]()
    for opening, ring in zip(openings, rings, strict=True):
        if not (similarity := _fit_best_region(context, ring * target.mask, opening.frame.width)):
            continue
        frame = opening.frame
        center, axes = similarity.to_target(frame.center), frame.axes @ similarity.rotation.T
        expected = Frame(center, axes, similarity.scale * frame.width)
        found = find_opening(target, expected)
        found = found or find_fused_opening(source, opening, offsets, target, expected)
        if found and not any(found.overlaps_with(pair.target) for pair in pairs):
            centers = frame.center, found.frame.center
            similarity = Similarity(similarity.rotation, similarity.scale, *centers)
            pairs.append(OpeningPair(opening, found, similarity))
    return FacePair(context, source, target, pairs, matched)


def fit_similarity(context: TransferContext, weights: Floats) -> Similarity | None:
    """Robust Procrustes on the matches of the target's points, with `weights` (n,)."""
    indices = np.flatnonzero(weights)
    if len(indices) < MIN_FIT_POINTS:
        return None
    indices = indices[:: 1 + len(indices) // 10_000]
    source, target = context.mapped_points[indices], context.target.points[indices]
    robust = weights = weights[indices]
    for _ in range(6):
        centers = [np.average(points, axis=0, weights=robust) for points in (source, target)]
        before, after = source - centers[0], target - centers[1]
        covariance = after.T * robust @ before * context.reflection
        rotation = linalg.project_to_rotations(covariance[None])[0] * context.reflection
        source_spread, target_spread = robust @ linalg.norm(before), robust @ linalg.norm(after)
        if source_spread < 1e-3 * target_spread:
            return None
        similarity = Similarity(rotation, float(target_spread / source_spread), *centers)
        errors = linalg.norm(similarity.to_target(source) - target)
        radius = 2 * linalg.compute_weighted_median(errors, weights) + 1e-9
        robust = weights / (1 + (errors / radius) ** 2) ** 2
    return similarity


def _fit_best_region(context: TransferContext, weights: Floats, width: float) -> Similarity | None:
    """Several regions of a body may be matched to one face. The fit that covers most of it wins."""
    edges = select_edges(context.target.edges, weights > 0)
    lengths = mesh.compute_edge_lengths(context.mapped_points, edges)
    labels = topology.label_components(edges[lengths < width], len(weights))
    best_coverage, best = 0, None
    for label in np.argsort(-np.bincount(labels, weights))[:MAX_REGION_COUNT]:
        is_inside = (labels == label) & (weights > 0)
        if not (similarity := fit_similarity(context, weights * is_inside)):
            continue
        mapped = context.mapped_points[is_inside]
        errors = linalg.norm(similarity.to_source(context.target.points[is_inside]) - mapped)
        keys = mesh.compute_voxel_keys(mapped, INLIER_DISTANCE * width)
        coverage = len(np.unique(keys[errors < INLIER_DISTANCE * width]))
        if coverage > best_coverage:
            best_coverage, best = coverage, similarity
    return best


def find_duplicate_matches(face: FacePair) -> Bools:
    """Points far from the target's face that are matched to the same source points as it is."""
    mapped, points = face.context.mapped_points, face.context.target.points
    pair = max(face.openings, key=lambda pair: pair.source.frame.width)
    frame = pair.source.frame
    errors = linalg.norm(pair.similarity.to_source(points) - mapped) / frame.width
    is_head = linalg.norm(frame.to_local(mapped)) < HEAD_RADIUS
    is_duplicate = is_head & (errors > MIN_DUPLICATE_ERROR)
    if is_duplicate.any():
        tree = cKDTree(mapped[is_head & (errors < MIN_DUPLICATE_ERROR / 2)])
        distances = tree.query(mapped[is_duplicate], distance_upper_bound=frame.width)[0]
        is_duplicate[is_duplicate] = np.isfinite(distances)
    return is_duplicate
