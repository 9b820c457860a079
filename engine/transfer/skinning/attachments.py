"""Weights of the connected components that are attached to a body: props, small parts and layers.

A component is classified by its geometry and weights, so separate and joined objects behave alike.
Lengths are relative to the square root of the character's area.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, diags
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...geometry import components, linalg, mesh
from ...geometry.closest_point import SurfaceLocator, interpolate_barycentric
from ...geometry.clustering import Patches, cluster_by_grid
from ...geometry.welded_mesh import WeldedMesh
from ...geometry.winding import WindingGrid
from ..context import TransferContext

SAMPLE_COUNT = 8000
CONTACT_DISTANCE = 0.02
MIN_NOVELTY = 0.4  # the fraction of a limb's weight on bones that the rest of the body lacks
MIN_BONE_AREA = 0.004  # smaller bones, such as an eyebrow's, do not bend a hat
MIN_SOLIDITY, BALL_SOLIDITY = 0.045, 0.065  # volume / area**1.5; a sphere has 0.094
MAX_OPENNESS = 0.3  # the norm of the mean normal
MIN_STANDOFF = 0.012
MIN_COMPACTNESS, MAX_ROD_WIDTH = 0.45, 0.15  # of the second principal axis to the first
PIXEL_SIZE = 0.005
LAYER_DISTANCE = 0.025


class Samples(NamedTuple):
    """Uniform samples of a surface."""

    points: Floats
    normals: Floats
    weights: csr_matrix
    labels: Ints

    def select_rows(self, is_selected: Bools) -> "Samples":
        return Samples(*(field[is_selected] for field in self))


class ComponentShapes:
    """Measures of each connected component of a surface."""

    def __init__(self, surface: WeldedMesh) -> None:
        self.labels = labels = surface.component_labels
        self.areas = np.bincount(labels, surface.areas)
        fractions = surface.areas / self.areas[labels]
        self.mean = csr_matrix((fractions, (labels, np.arange(len(labels)))))
        """(components, n) area-weighted means."""
        offsets = surface.points - (self.mean @ surface.points)[labels]
        products = (offsets[:, :, None] * offsets[:, None]).reshape(-1, 9)
        variances = np.linalg.eigvalsh((self.mean @ products).reshape(-1, 3, 3)).clip(1e-20)
        self.compactness = np.sqrt(variances[:, 1] / variances[:, 2])
        self.solidity = self.mean @ linalg.dot(offsets, surface.normals) / (3 * self.areas**0.5)
        self.is_thick, self.is_rod = self.solidity > MIN_SOLIDITY, self.compactness < MAX_ROD_WIDTH
        self.is_closed = linalg.norm(self.mean @ surface.normals) < MAX_OPENNESS

    def compute_minima(self, values: Floats) -> Floats:
        minima = np.full(len(self.areas), np.inf)
        np.minimum.at(minima, self.labels, values)
        return minima


def attach_components(
    context: TransferContext, weights: csr_matrix, source_masses: Floats
) -> csr_matrix:
    """Correct the (n, bones) `weights` of a whole character. A mass is weight times area."""
    surface = context.target
    if surface.component_labels.max() == 0 or len(surface.triangles) == 0:
        return weights
    shapes, samples = ComponentShapes(surface), sample_weights(surface, weights)
    is_large = np.zeros(len(shapes.areas), bool)
    is_large[shapes.labels] = components.filter_components(shapes.labels, surface.areas)
    masses = diags(shapes.areas) @ shapes.mean @ weights
    is_hidden = _find_hidden_points(surface) & is_large[shapes.labels]
    large = samples.select_rows(is_large[samples.labels])
    is_body = _find_body(large, masses, source_masses, shapes.mean @ is_hidden)
    is_body |= is_large & _find_articulated(masses)
    body, attached = (
        samples.select_rows(mask[samples.labels]) for mask in (is_body, is_large & ~is_body)
    )
    bones = find_prop_bones(shapes, attached, body)
    weights = _assign_bones(weights, bones[shapes.labels])

    large_masses = np.asarray(masses[is_large].sum(axis=0))[0]
    is_limb = _compute_novelty(masses, large_masses, source_masses) > MIN_NOVELTY
    is_matched = is_limb | _find_counterparts(context, shapes)
    is_exposed = is_large[shapes.labels] & ~is_hidden
    exposed = surface.triangles[is_exposed[surface.triangles].any(axis=1)]
    if len(exposed) == 0:
        return weights
    host = _Host(surface, exposed, bones[shapes.labels] >= 0)
    weights = host.follow_layers(weights, np.flatnonzero(is_hidden))
    is_reliable = shapes.mean @ context.reliability > 0.5
    return host.follow_parts(weights, shapes, ~is_large & ~is_matched, is_reliable)


def stiffen_props(context: TransferContext, weights: csr_matrix, body: Samples) -> csr_matrix:
    """Correct the (n, bones) `weights` of garments that lie on the source, sampled in `body`."""
    garment, source = context.target, context.source
    shapes = ComponentShapes(garment)
    is_large = shapes.areas * context.extrinsic_scale**2 >= components.MIN_AREA_FRACTION
    samples = sample_weights(garment, weights)
    points = source.normalize_positions(garment.denormalize_positions(samples.points))
    attached = samples._replace(points=points).select_rows(is_large[samples.labels])
    weights = _assign_bones(weights, find_prop_bones(shapes, attached, body)[shapes.labels])
    is_hard = ~is_large & (shapes.compactness > MIN_COMPACTNESS)
    return _blend_rows(weights, (shapes.mean @ weights)[shapes.labels], is_hard[shapes.labels])


def sample_weights(surface: WeldedMesh, weights: csr_matrix) -> Samples:
    triangle, matrix = mesh.sample_surface(surface.points, surface.triangles, SAMPLE_COUNT)
    labels = surface.component_labels[surface.triangles[triangle, 0]]
    normals = linalg.normalize(matrix @ surface.normals)
    return Samples(matrix @ surface.points, normals, matrix @ weights, labels)


def find_prop_bones(shapes: ComponentShapes, worn: Samples, body: Samples) -> Ints:
    """For each component, the bone that carries it if it is a rigid prop, and otherwise -1.

    A prop rests on a single bone, as a hat does, or is a solid on one side of the body, as a
    backpack is. A shirt or skirt surrounds the body, and a cape is a sheet.
    """
    bones = np.full(len(shapes.areas), -1)
    if len(worn.points) == 0 or len(body.points) == 0:
        return bones
    distances, nearest = cKDTree(body.points).query(worn.points)
    is_major = np.asarray(body.weights.sum(axis=0))[0] > MIN_BONE_AREA * SAMPLE_COUNT
    members = {label: worn.labels == label for label in np.unique(worn.labels)}
    is_solid = np.zeros(len(bones), bool)
    for label, is_member in members.items():
        gaps, rows = distances[is_member], nearest[is_member]
        beneath = body.weights[rows]
        totals = np.asarray(beneath.sum(axis=0))[0] * is_major
        concentration = totals.max() / max(totals.sum(), 1e-12)
        stands_off = gaps.mean() > MIN_STANDOFF
        is_one_sided = linalg.norm(body.normals[rows].mean(axis=0)) > 0.5
        is_solid[label] = is_one_sided and shapes.is_closed[label]
        is_solid[label] &= shapes.is_thick[label] or (stands_off and shapes.is_rod[label])
        is_helmet = shapes.solidity[label] > BALL_SOLIDITY
        min_concentration = (0.65 if is_helmet else 0.8) if stands_off else 0.97
        if is_solid[label] or concentration > min_concentration:
            bones[label] = np.argmax(beneath.T @ np.exp((gaps.min() - gaps) / CONTACT_DISTANCE))

    # What rests on a solid prop moves with it: a bedroll, or a pocket.
    is_carried = np.zeros(len(bones), bool)
    for label in sorted(np.flatnonzero(is_solid), key=lambda label: -shapes.areas[label]):
        gaps = cKDTree(worn.points[members[label]]).query(worn.points, eps=0.2)[0]
        is_carried[label] = True
        for other, is_member in members.items():
            is_touching = not is_carried[other] and gaps[is_member].min() < CONTACT_DISTANCE
            if is_touching and gaps[is_member].mean() < 1.5 * distances[is_member].mean():
                bones[other], is_carried[other] = bones[label], True
    return bones


def _find_body(
    samples: Samples, masses: csr_matrix, source_masses: Floats, hidden_fractions: Floats
) -> Bools:
    """Grow the body through contacts, by the components that bring it further bones.

    Of two that bring the same bones, such as a head and its helmet, the inner one is taken.
    """
    labels, index = np.unique(samples.labels, return_inverse=True)
    pairs = index[cKDTree(samples.points).query_pairs(CONTACT_DISTANCE, output_type="ndarray")]
    touches = np.zeros((len(labels), len(labels)), bool)
    touches[pairs[:, 0], pairs[:, 1]] = touches[pairs[:, 1], pairs[:, 0]] = True
    candidates, is_member = masses[labels], np.zeros(len(labels), bool)
    gains = np.asarray(candidates.sqrt().sum(axis=1))[:, 0]  # favors many bones over a large area
    index = gains.argmax()
    while True:
        is_member[index] = True
        novelty = _compute_novelty(candidates, candidates.T @ is_member, source_masses)
        is_limb = ~is_member & (novelty > MIN_NOVELTY)
        if not is_limb.any():
            return np.isin(np.arange(masses.shape[0]), labels[is_member])
        is_adjacent = touches[is_member].any(axis=0)
        priorities = novelty * gains / gains.max() * (0.25 + hidden_fractions[labels])
        index = np.argmax(is_limb * (priorities + 2 * is_adjacent))


def _find_articulated(masses: csr_matrix) -> Bools:
    """The components that hold most of several bones each, as a detached arm does."""
    entries, count = masses.tocoo(), masses.shape[0]
    is_owned = entries.data > 0.6 * np.asarray(masses.sum(axis=0))[0, entries.col]
    fractions = entries.data / np.bincount(entries.row, entries.data, count)[entries.row]
    # No single bone counts for enough, so that a helmet or a backpack does not qualify.
    return np.bincount(entries.row, fractions.clip(max=0.25) * is_owned, count) > 0.55


def _compute_novelty(masses: csr_matrix, body_masses: Floats, source_masses: Floats) -> Floats:
    """For each row of `masses`, its fraction on the bones that have much less in `body_masses`."""
    entries, count = masses.tocoo(), masses.shape[0]
    is_novel = body_masses[entries.col] < 0.25 * np.minimum(
        entries.data, source_masses[entries.col]
    )
    totals = np.bincount(entries.row, entries.data, count) + 1e-30
    return np.bincount(entries.row, entries.data * is_novel, count) / totals


def _find_counterparts(context: TransferContext, shapes: ComponentShapes) -> Bools:
    """The components that match one of the source of a similar area: eyes to eyes."""
    source = context.source
    areas = np.bincount(source.component_labels, source.areas)
    images = source.component_labels[source.point_of_vertex[context.matched_corners[:, 0]]]
    is_similar = np.abs(np.log(areas[images] / shapes.areas[shapes.labels])) < np.log(3)
    return shapes.mean @ is_similar > 0.7


def _find_hidden_points(surface: WeldedMesh) -> Bools:
    """Tested against a decimated surface, whose size does not grow with the input."""
    patches = Patches(surface.points, surface.normals, surface.areas, surface.edges)
    labels = cluster_by_grid(patches, 2 * PIXEL_SIZE)
    points = linalg.segment_mean(labels, surface.points, surface.areas, labels.max() + 1)
    a, b, c = corners = labels[surface.triangles.T]
    grid = WindingGrid(points, corners.T[(a != b) & (b != c) & (c != a)], PIXEL_SIZE)
    return grid.contains_points(surface.points + PIXEL_SIZE * surface.normals)


class _Host:
    """The exposed `triangles` of the large components, whose weights the other points follow."""

    def __init__(self, surface: WeldedMesh, triangles: Ints, is_rigid: Bools) -> None:
        self.surface, self.is_rigid = surface, is_rigid
        self.locator = SurfaceLocator(surface.points, triangles)

    def follow_layers(self, weights: csr_matrix, rows: Ints) -> csr_matrix:
        """Blend the hidden points `rows` toward a parallel soft layer just above them."""
        surface, labels = self.surface, self.surface.component_labels
        # An unbounded search is slow for points deep inside a dense surface.
        bound = 2 * LAYER_DISTANCE
        gaps = self.locator.tree.query(surface.points[rows], eps=1, distance_upper_bound=bound)[0]
        rows = rows[(gaps < bound) & ~self.is_rigid[rows]]
        matrix, corners, distances = self._locate_points(rows)
        cosines = linalg.dot((matrix @ surface.normals)[rows], surface.normals[rows])
        factors = np.zeros(len(labels))
        factors[rows] = np.clip(2 - 2 * distances / LAYER_DISTANCE, 0, 1)
        factors[rows] *= np.clip(3 * cosines - 1, 0, 1) * ~self.is_rigid[corners]
        factors[rows] *= labels[corners] != labels[rows]
        return _blend_rows(weights, matrix @ weights, factors)

    def follow_parts(
        self, weights: csr_matrix, shapes: ComponentShapes, is_small: Bools, is_reliable: Bools
    ) -> csr_matrix:
        """Give small components the weights beneath them: point by point, or one set if hard."""
        labels = shapes.labels
        rows, distances = np.flatnonzero(is_small[labels]), np.zeros(len(labels))
        matrix, _, distances[rows] = self._locate_points(rows)
        protrudes = -shapes.compute_minima(-distances) > CONTACT_DISTANCE
        is_on_prop = shapes.mean @ (matrix @ self.is_rigid) > 0.5
        is_small = is_small & (is_on_prop | ~(protrudes & is_reliable))  # else a puppet's finger
        beneath = matrix @ weights
        closeness = np.exp((shapes.compute_minima(distances)[labels] - distances) / 0.01)
        means = linalg.normalize_rows(shapes.mean @ diags(closeness))
        totals = csr_matrix(means @ beneath)
        # A bone under only a part of an eye, such as a lid's, does not move it.
        is_kept = means @ (beneath > 0.02).astype(float) > 0.6
        totals = linalg.normalize_rows(totals.multiply(is_kept) + 1e-3 * totals)
        is_hard = is_small & (protrudes | is_on_prop | (shapes.compactness > MIN_COMPACTNESS))
        weights = _blend_rows(weights, beneath, (is_small & ~is_hard)[labels])
        selection = diags(is_hard.astype(float)).tocsr()[labels]
        return _blend_rows(weights, selection @ totals, is_hard[labels])

    def _locate_points(self, rows: Ints) -> tuple[csr_matrix, Ints, Floats]:
        """(n, n) interpolation at the closest points of `rows`, a corner of each, and distances."""
        points = self.surface.points
        triangle, barycentric = self.locator.locate(points[rows], candidates=2)
        corners = self.locator.triangles[triangle]
        entries = barycentric.ravel(), (rows.repeat(3), corners.ravel())
        offsets = points[rows] - interpolate_barycentric(points, corners, barycentric)
        return csr_matrix(entries, (len(points),) * 2), corners[:, 0], linalg.norm(offsets)


def _assign_bones(weights: csr_matrix, bones: Ints) -> csr_matrix:
    """Weight each point wholly to its entry of `bones` (n,), unless that is -1."""
    rows = np.flatnonzero(bones >= 0)
    rigid = csr_matrix((np.ones(len(rows)), (rows, bones[rows])), weights.shape)
    return _blend_rows(weights, rigid, bones >= 0)


def _blend_rows(weights: csr_matrix, other: csr_matrix, factors: Floats) -> csr_matrix:
    factors = factors.astype(float)
    return csr_matrix(diags(1 - factors) @ weights + diags(factors) @ other)
