"""Garments and parts that already lie on the source, for which position is better than a match.

Lengths are relative to the square root of the source's area, about 1.35 m on a person.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Floats
from ...core.match import Match
from ...core.shape import Shape
from ...geometry import linalg, mesh
from ...geometry.closest_point import SurfaceLocator, interpolate_barycentric
from ...geometry.welded_mesh import WeldedMesh
from ...geometry.winding import WindingGrid
from ..context import TransferContext

SAMPLE_COUNT = 3000
TIGHT_DISTANCE, NEAR_DISTANCE = 0.02, 0.05
CONTACT_DISTANCE = 0.03
COINCIDENT_DISTANCE = 0.001
NORMAL_WEIGHT = 0.004
PIXEL_SIZE = 0.003
MIN_NEAR_FRACTION, MAX_PENETRATING_FRACTION = 0.2, 0.3
MIN_OUTFIT_NEAR_FRACTION, MAX_OUTFIT_PENETRATING_FRACTION = 0.85, 0.1  # whatever the match says
MIN_COVERAGE, MAX_SCALE_RATIO = 0.75, 1.5  # of a match between two whole characters


class Contact(NamedTuple):
    """The fractions of a surface that are tight on a body, near it, and on or under its skin."""

    tight: float
    near: float
    penetrating: float

    @property
    def is_outside(self) -> bool:
        """Another body at the same location is as much inside as outside, or coincides in part."""
        return (
            self.near >= MIN_NEAR_FRACTION
            and self.penetrating < MAX_PENETRATING_FRACTION * self.near
        )


class Body:
    """Closest points and inside tests on a welded mesh, in its own normalized coordinates."""

    def __init__(self, surface: WeldedMesh) -> None:
        self.surface = surface

    @cached_property
    def locator(self) -> SurfaceLocator:
        return SurfaceLocator(self.surface.points, self.surface.triangles, NORMAL_WEIGHT)

    @cached_property
    def decimated_locator(self) -> SurfaceLocator:
        points, triangles = self.surface.decimated
        is_same = triangles is self.surface.triangles
        return self.locator if is_same else SurfaceLocator(points, triangles, NORMAL_WEIGHT)

    @cached_property
    def winding(self) -> WindingGrid:
        return WindingGrid(*self.surface.decimated, PIXEL_SIZE)

    def normalize_points(self, other: WeldedMesh) -> Floats:
        return self.surface.normalize_positions(other.denormalize_positions(other.points))

    def measure_contact(self, other: WeldedMesh) -> Contact:
        samples = mesh.sample_surface(other.points, other.triangles, SAMPLE_COUNT)[1]
        points = samples @ self.normalize_points(other)
        low, high = self.surface.points.min(axis=0), self.surface.points.max(axis=0)
        in_box = ((points > low - NEAR_DISTANCE) & (points < high + NEAR_DISTANCE)).all(axis=1)
        if in_box.mean() < MIN_NEAR_FRACTION:
            return Contact(0, 0, 0)
        distances = linalg.norm(points - self.decimated_locator.find_closest_points(points)[0])
        is_penetrating = self.winding.contains_points(points) | (distances < COINCIDENT_DISTANCE)
        masks = distances < TIGHT_DISTANCE, distances < NEAR_DISTANCE, is_penetrating
        return Contact(*(float(mask.mean()) for mask in masks))


def is_garment(context: TransferContext, body: Body) -> bool:
    """Whether the target lies on the source's `body`, and is not a second whole character."""
    if context.source_shape.is_cloud or context.target_shape.is_cloud:
        return False
    contact = body.measure_contact(context.target)
    is_outfit = (
        contact.near > MIN_OUTFIT_NEAR_FRACTION
        and contact.penetrating < MAX_OUTFIT_PENETRATING_FRACTION
    )
    is_worn = contact.is_outside or contact.tight > 0.99
    return is_outfit or (is_worn and not _is_whole_character(context))


def is_aligned(context: TransferContext) -> bool:
    """Whether the match maps the target to where it already is, as for a remesh of the source."""
    offsets = Body(context.source).normalize_points(context.target) - context.mapped_points
    areas = context.target.areas * context.reliability
    return bool(areas @ (linalg.norm(offsets) < TIGHT_DISTANCE) > 0.99 * areas.sum())


def create_contact_context(
    source: Shape, target: Shape, body: Body, garment: WeldedMesh
) -> TransferContext:
    """The context of the match by closest points, from the welded `garment` to the `body`.

    As in Abdrashitov et al., "Robust Skin Weights Transfer via Weight Inpainting" (2023), a point
    is reliable if it is near the body and parallel to it. A lining faces the opposite way.
    """
    points, surface = body.normalize_points(garment), body.surface
    triangle, barycentric = body.locator.locate(points, garment.normals)
    corners = surface.triangles[triangle]
    closest, normals = (
        interpolate_barycentric(values, corners, barycentric)
        for values in (surface.points, surface.normals)
    )
    distances = linalg.norm(points - closest)
    cosines = np.abs(linalg.dot(linalg.normalize(normals), garment.normals))
    is_parallel = np.maximum(np.clip(3 * cosines - 1.5, 0.02, 1), distances < COINCIDENT_DISTANCE)
    confidence = is_parallel / (1 + (distances / CONTACT_DISTANCE) ** 6)
    # Even a hat that floats above the head has a closest region.
    labels, rows = garment.component_labels, garment.point_of_vertex
    maxima = np.zeros(labels.max() + 1)
    np.maximum.at(maxima, labels, confidence)
    face = source.triangle_face[surface.shape_triangle[triangle]]
    fields = face[rows], surface.vertex_of_point[corners][rows], barycentric[rows], confidence[rows]
    match = Match(*fields, len(source.vertices), mirrored=False)
    context = TransferContext(source, target, match, (surface, garment))
    context.reliability = np.clip(2.5 * confidence / maxima[labels] - 0.75, 0, 1)
    context.extrinsic_scale = garment.size / surface.size
    return context


def _is_whole_character(context: TransferContext) -> bool:
    """Whether the match covers most of the source, at about the size that the two shapes have."""
    source, target = context.source, context.target
    if not 1 / MAX_SCALE_RATIO < target.size / source.size < MAX_SCALE_RATIO:
        return False
    samples = mesh.sample_surface(target.points, target.triangles, SAMPLE_COUNT)[1]
    images = (samples @ context.mapped_points)[samples @ context.reliability > 0.5]
    goals = mesh.sample_surface(source.points, source.triangles, SAMPLE_COUNT)[1] @ source.points
    return bool(np.mean(cKDTree(images).query(goals)[0] < CONTACT_DISTANCE) > MIN_COVERAGE)
