"""Fit the garments and props that lie on the source onto the target.

Lengths are relative to the square root of the body's area.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix

from ...core.arrays import Bools, Floats
from ...core.errors import InputError
from ...core.match import Match
from ...core.shape import Polygons, Shape
from ...geometry import linalg
from ...geometry.deformation_graph import DeformationGraph
from ...geometry.welded_mesh import WeldedMesh, weld_shape
from ..context import TransferContext, get_context
from ..validation import require_faces
from . import contact
from .attachments import MIN_COMPACTNESS, ComponentShapes
from .collision import Obstacle, resolve_collisions
from .tears import compute_tear_clearance

FRAME_RADIUS = 0.04
SMOOTHING_RADIUS = 0.012  # hides the noise of the match
TEAR_RADIUS = 0.04
MAX_BRIDGE_LENGTH = 0.1
MAX_GARMENT_DISTANCE = 0.15
MAX_SMALL_AREA = 0.002
MIN_COVERING_FRACTION = 0.45  # of a garment that was matched with the body, near that body
DISTANCE_ITERATION_COUNT = 4


@dataclass(frozen=True, eq=False)
class FittedClothes:
    vertices: Floats
    """(g, 3) on the target."""
    linear: Floats
    """(g, 3, 3) the rotation and scale at each vertex, for offsets such as shape keys."""


def fit_clothes(
    source: Shape, target: Shape, match: Match, clothes: Shape, is_body: ArrayLike | None = None
) -> FittedClothes:
    """Move `clothes` from the source onto the target, at the same distance from the skin.

    If `clothes` were matched as a part of the source, `is_body` (m,) marks its other vertices.
    """
    if match.reverse is None:
        raise InputError("Fitting clothes needs `match.reverse`. Match the shapes again.")
    return fit_through_reverse(source, target, match.reverse, clothes, is_body)


def fit_through_reverse(
    source: Shape, target: Shape, reverse: Match, clothes: Shape, is_body: ArrayLike | None
) -> FittedClothes:
    for shape in (source, target, clothes):
        require_faces(shape, "fitting clothes")
    # This context's target is the source, and its mapped points lie on the target.
    context, garment = get_context(target, source, reverse), weld_shape(clothes)
    body = contact.Body(_select_faces(source, context.target, is_body))
    closest = contact.create_contact_context(source, clothes, body, garment)
    rest = body.normalize_points(garment)
    gaps = linalg.norm(rest - closest.mapped_points)
    if gaps.min() > MAX_GARMENT_DISTANCE:
        raise clothes.create_error("does not lie on the source. Move it onto the source's body.")

    def interpolate_values(values: Floats) -> Floats:
        return closest.matrix @ values.reshape(len(values), -1)[context.target.point_of_vertex]

    rotations = linalg.project_to_rotations(
        interpolate_values(_fit_frames(context)).reshape(-1, 3, 3)
    )
    scales = context.scale * context.reflection
    offsets = linalg.transform_vectors(rotations, (rest - closest.mapped_points) * scales)
    goals = interpolate_values(context.mapped_points) + offsets
    # Cloth between two limbs, or far from the body, keeps its shape instead of following the skin.
    adhesion = (closest.reliability + 0.02) / (1 + (gaps / contact.CONTACT_DISTANCE) ** 4)
    adhesion *= compute_tear_clearance(closest, None, TEAR_RADIUS) + 1e-3

    solver = _GarmentSolver(garment, rest * scales, closest.extrinsic_scale)
    reliability = interpolate_values(context.reliability)[:, 0] + 0.02
    points, rotations = solver.follow_goals(goals, rotations, adhesion * reliability)
    obstacle, gaps = Obstacle(context.source), gaps * context.scale
    for _ in range(DISTANCE_ITERATION_COUNT):
        points = solver.restore_gaps(points, obstacle, gaps, adhesion)

    shapes = ComponentShapes(garment)
    is_one_sided = linalg.norm(shapes.mean @ interpolate_values(context.target.normals)) > 0.5
    is_small = shapes.areas * closest.extrinsic_scale**2 < MAX_SMALL_AREA
    is_solid = shapes.is_closed & (shapes.is_thick | shapes.is_rod)
    is_rigid = is_one_sided & (is_solid | (is_small & (shapes.compactness > MIN_COMPACTNESS)))
    points = _restore_rigid_components(shapes, is_rigid, solver.rest, points)
    points = resolve_collisions(garment, solver.rest, points, gaps, obstacle, is_rigid)

    rows, size_ratio = garment.point_of_vertex, context.source.size / context.target.size
    vertices = context.source.denormalize_positions(points)
    return FittedClothes(vertices[rows], (rotations * scales * size_ratio)[rows])


def find_covering_parts(character: Shape) -> Bools:
    """For each part index of `character`, whether it is a garment that lies on larger parts."""
    order, is_garment = sort_parts_by_size(character), np.zeros(character.parts.max() + 1, bool)
    if len(order) == 1:
        return is_garment
    surface, body_parts = weld_shape(character), [order[0]]
    for index in order[1:]:
        is_body = np.isin(character.parts, body_parts)
        body = contact.Body(_select_faces(character, surface, is_body))
        fractions = measure_garment(body, extract_part(character, character.parts == index))
        is_garment[index] = fractions.is_outside and fractions.near > MIN_COVERING_FRACTION
        if not is_garment[index]:
            body_parts.append(index)
    return is_garment


def sort_parts_by_size(character: Shape) -> list[int]:
    """The part indices, by descending diagonal of their bounding boxes."""

    def compute_diagonal(part: int) -> float:
        return float(linalg.norm(np.ptp(character.vertices[character.parts == part], axis=0)))

    return sorted(np.unique(character.parts).tolist(), key=compute_diagonal, reverse=True)


def measure_garment(body: contact.Body, garment: Shape) -> contact.Contact:
    """A shape without a surface has no contact."""
    try:
        require_faces(garment, "a garment")
        return body.measure_contact(weld_shape(garment))
    except InputError:
        return contact.Contact(0, 0, 0)


def extract_part(shape: Shape, is_selected: Bools) -> Shape:
    """The selected vertices, which share no face with the others."""
    is_kept = is_selected[shape.corners]
    sizes = shape.sizes[is_kept[linalg.get_segment_starts(shape.sizes)]]
    faces = Polygons((np.cumsum(is_selected) - 1)[shape.corners[is_kept]], sizes)
    return Shape(shape.vertices[is_selected], faces, name=shape.name)


class _GarmentSolver:
    """Screened Poisson equations on the garment's graph. `rest` is at the target's scale."""

    def __init__(self, garment: WeldedMesh, rest: Floats, size: float) -> None:
        self.graph = graph = DeformationGraph(garment, np.ones(len(garment.edges), bool))
        self.rest, self.rest_nodes = rest, graph.restriction @ rest
        self.areas = graph.areas * size**2
        # The graph joins even two boots, which must not pull at each other.
        labels = garment.component_labels[np.asarray(graph.restriction.argmax(axis=1))[:, 0]]
        is_bridge = np.ptp(labels[graph.edges], axis=1) > 0
        is_long = graph.edge_lengths * size > MAX_BRIDGE_LENGTH
        self.edge_weights = graph.edge_weights * np.where(is_bridge, 0.02 * ~is_long + 1e-6, 1)

    def follow_goals(
        self, goals: Floats, rotations: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """Points (n, 3) near `goals` as far as `weights` say, and their smoothed `rotations`."""
        graph = self.graph
        rotations = self._smooth_values(rotations.reshape(-1, 9), weights, FRAME_RADIUS / 2)
        rotations = linalg.project_to_rotations(rotations.reshape(-1, 3, 3))
        rest_edges = graph.compute_differences(self.rest_nodes)
        edges = linalg.transform_vectors(rotations[graph.edges].mean(axis=1), rest_edges)
        details = self.rest - graph.restriction.T.astype(bool) @ self.rest_nodes
        details = linalg.transform_vectors(graph.interpolate_matrices(rotations), details)
        nodes = self._smooth_values(goals - details, weights, SMOOTHING_RADIUS, edges)
        points = graph.deform_points(self.rest, self.rest_nodes, nodes, rotations)
        return points, graph.interpolate_matrices(rotations)

    def restore_gaps(
        self, points: Floats, obstacle: Obstacle, gaps: Floats, adhesion: Floats
    ) -> Floats:
        """Move tight cloth to its distance from the skin, and loose cloth out of the body."""
        distances, directions = obstacle.compute_distances(points)
        is_colliding = distances < np.minimum(gaps, contact.TIGHT_DISTANCE) / 2
        goals = np.where(adhesion > 0.3, gaps, np.minimum(gaps, contact.TIGHT_DISTANCE))
        errors = (goals - distances) * (is_colliding | (adhesion > 0.3))
        weights = np.where(is_colliding, 1, np.where(adhesion > 0.3, adhesion, 0.01))
        offsets = self._smooth_values(errors[:, None] * directions, weights, SMOOTHING_RADIUS)
        return points + self.graph.prolongation @ offsets

    def _smooth_values(
        self, values: Floats, weights: Floats, radius: float, differences: Floats | None = None
    ) -> Floats:
        means, node_weights = self.graph.restrict_values(values, weights)
        solve = self.graph.build_solver(self.edge_weights, node_weights * self.areas / radius**2)
        return solve(means, differences)


def _fit_frames(context: TransferContext) -> Floats:
    """(n, 3, 3) rotations from the body, after any reflection, to where it is mapped."""
    graph = context.graph
    mapped_edges = graph.compute_differences(context.mapped_nodes)
    rest_edges = graph.edge_vectors * context.reflection
    return graph.interpolate_matrices(context.fit_rotations(mapped_edges, rest_edges, FRAME_RADIUS))


def _select_faces(shape: Shape, surface: WeldedMesh, is_selected: ArrayLike | None) -> WeldedMesh:
    if is_selected is None:
        return surface
    is_selected = np.asarray(is_selected, bool)
    if is_selected.shape != (len(shape.vertices),):
        raise shape.create_error(
            f"has {len(shape.vertices)} vertices. Give `is_body` a value for each."
        )
    kept = is_selected[shape.triangles[surface.shape_triangle, 0]]
    if not kept.any():
        raise shape.create_error("has no faces on its body. Leave the body out of the garments.")
    fields = ("triangles", "shape_triangle", "is_flipped")
    return replace(surface, **{name: getattr(surface, name)[kept] for name in fields})


def _restore_rigid_components(
    shapes: ComponentShapes, is_rigid: Bools, rest: Floats, points: Floats
) -> Floats:
    """Replace the `is_rigid` components of `points` by their `rest` shapes, best aligned."""
    mean: csr_matrix = shapes.mean
    centers, offsets = (mean @ points)[shapes.labels], rest - (mean @ rest)[shapes.labels]
    products = (points - centers)[:, :, None] * offsets[:, None]
    rotations = linalg.project_to_rotations((mean @ products.reshape(-1, 9)).reshape(-1, 3, 3))
    aligned = centers + linalg.transform_vectors(rotations[shapes.labels], offsets)
    return np.where(is_rigid[shapes.labels, None], aligned, points)
