"""What all transfers through one match share: welded meshes, reliability and local frames."""

import copy
import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, diags, issparse

from ..core.arrays import Bools, Floats, Ints
from ..core.errors import InputError
from ..core.match import Match
from ..core.shape import Shape
from ..geometry import linalg, mesh
from ..geometry.deformation_graph import DeformationGraph
from ..geometry.welded_mesh import WeldedMesh, weld_shape

LOW_CONFIDENCE, HIGH_CONFIDENCE = 0.3, 0.7  # relative to the 90th percentile
MAX_STRETCH, STRETCH_MARGIN = 3.0, 0.04  # a longer edge image is a discontinuity
DISCONTINUITY_WEIGHT = 1e-3
INPAINT_RADIUS = 0.004
FRAME_RADIUS = 0.02
ORIENTATION_SAMPLE_COUNT = 100_000
MIN_SHEET_FLATNESS = 0.85  # the norm of the mean normal


def get_context(source: Shape, target: Shape, match: Match) -> "TransferContext":
    """The context in `match.cache`, which is rebuilt if the shapes or the match have changed."""
    arrays = [match.corners, match.barycentric, match.confidence]
    for shape in (source, target):
        arrays += [shape.vertices, shape.corners, shape.sizes, shape.ignored, shape.parts]
    digest = hash_arrays(arrays)
    cached_digest, context = match.cache.get("transfer_context", (None, None))
    if cached_digest != digest:
        context = TransferContext(source, target, match)
        match.cache["transfer_context"] = digest, context
    context.source_shape, context.target_shape = source, target  # the earlier ones may be edited
    return context


def hash_arrays(arrays: Iterable[Floats]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().data)
    return digest.digest()


class TransferContext:
    """Rows are the n points of the welded `target`, or the k nodes and e edges of `graph`."""

    matrix: csr_matrix
    """(n, source vertices) barycentric interpolation."""
    mapped_points: Floats
    """(n, 3) the matched positions on the welded `source`."""
    reliability: Floats
    """(n,) from 0, where data is inpainted, to 1, where it follows the match."""

    def __init__(
        self, source: Shape, target: Shape, match: Match, welded: Iterable[WeldedMesh] = ()
    ) -> None:
        """`welded` has the two shapes' results of `weld_shape`, if they are at hand."""
        for shape, vertex_count in ((source, match.source_count), (target, len(match.corners))):
            if len(shape.vertices) != vertex_count:
                raise shape.create_error(
                    f"has {len(shape.vertices):,} vertices, but the match was made for "
                    f"{vertex_count:,}. Match the shapes again."
                )
        self.source_shape, self.target_shape, self.mirrored = source, target, match.mirrored
        cleaned = match.cache.get("surfaces")
        with ThreadPoolExecutor(2) as pool:
            welded = welded or pool.map(weld_shape, (source, target), (cleaned, cleaned))
            self.source, self.target = welded
        rows = self.target.vertex_of_point
        self.matrix, self.matched_corners = match.matrix[rows], match.corners[rows]
        self.mapped_points = self.source.normalize_positions(self.matrix @ source.vertices)
        confidence = np.where(target.ignored, 0, match.confidence)[rows]
        reference = np.quantile(confidence, 0.9) or confidence.max()
        relative = confidence / reference if reference else np.ones(len(rows))
        ramp = (relative - LOW_CONFIDENCE) / (HIGH_CONFIDENCE - LOW_CONFIDENCE)
        self.reliability = ramp.clip(0, 1)

    @cached_property
    def extrinsic_scale(self) -> float:
        """The ratio of source to target lengths, by spread. It is not 1 if a shape is partial."""
        weights = self.target.areas * self.reliability
        source_spread, target_spread = (
            weights @ linalg.norm(points - weights @ points / weights.sum())
            for points in (self.mapped_points, self.target.points)
        )
        if source_spread < 1e-6 * target_spread or target_spread == 0:
            raise InputError("The match maps the whole target to one point. Match again.")
        return float(source_spread / target_spread)

    @cached_property
    def scale(self) -> float:
        """The same ratio by edge lengths, so independent of pose. A median, as joints stretch."""
        lengths = self.graph.edge_lengths
        ratios = linalg.norm(self.graph.compute_differences(self.mapped_nodes)) / lengths
        weights = self.reliable_edge_weights * lengths**2 * (ratios > 1e-3)
        return linalg.compute_weighted_median(ratios, weights)

    @cached_property
    def graph(self) -> DeformationGraph:
        geometry = self.target.points, self.mapped_points, self.reliability, self.target.edges
        return DeformationGraph(self.target, ~self._find_discontinuities(*geometry))

    @cached_property
    def mapped_nodes(self) -> Floats:
        return self.graph.restriction @ self.mapped_points

    @cached_property
    def node_reliability(self) -> Floats:
        """A harmonic mean of squares, because one outlier displaces its whole node."""
        reliability = np.maximum(self.reliability * ~self.graph.is_attached, 1e-3)
        return 1 / (self.graph.restriction @ reliability**-2)

    @cached_property
    def edge_weights(self) -> Floats:
        """The graph's weights, reduced where a remesh or a scan has fused separate limbs."""
        graph = self.graph
        geometry = graph.nodes, self.mapped_nodes, self.node_reliability, graph.edges
        is_discontinuous = self._find_discontinuities(*geometry)
        return graph.edge_weights * np.where(is_discontinuous, DISCONTINUITY_WEIGHT, 1)

    @cached_property
    def reliable_edge_weights(self) -> Floats:
        return self.edge_weights * self.node_reliability[self.graph.edges].prod(axis=1)

    @cached_property
    def orientation(self) -> int:
        """-1 if the match reverses the winding of the welded meshes, otherwise 1."""
        if self.mirrored is not None and not self._has_sheet:
            return -1 if self.mirrored else 1
        step = 1 + len(self.target.triangles) // ORIENTATION_SAMPLE_COUNT
        triangles = self.target.triangles[::step]
        normals = self.matrix[triangles[:, 0]] @ self.source.normals[self.source.point_of_vertex]
        area_vectors = mesh.compute_area_vectors(self.mapped_points, triangles)
        signs = np.sign(linalg.dot(area_vectors, normals))
        return -1 if signs @ (self.reliability * self.target.areas)[triangles[:, 0]] < 0 else 1

    @cached_property
    def reflection(self) -> Floats:
        """(3,) axis factors that reflect the source if the match is mirrored, otherwise ones."""
        sign = self.orientation
        if self._has_sheet:  # it has no outside, so the winding of the input counts
            for surface in (self.source, self.target):
                sign *= -1 if 2 * surface.is_flipped.sum() > len(surface.is_flipped) else 1
        return np.array([sign, 1.0, 1.0])

    @cached_property
    def local_frames(self) -> tuple[Floats, Floats]:
        """(n, 3, 3) rotations and (n,) scales from the source shape to the target shape."""
        graph = self.graph
        mapped_edges = graph.compute_differences(self.mapped_nodes) * self.reflection
        rotations = graph.interpolate_matrices(self.fit_rotations(graph.edge_vectors, mapped_edges))
        target_trace, source_trace = (
            np.einsum("kii->k", self._smooth_covariances(edges, edges, 3 * FRAME_RADIUS))
            for edges in (graph.edge_vectors, mapped_edges)
        )
        scales = np.sqrt(target_trace / np.maximum(source_trace, 1e-12)) * self.scale
        scales = graph.prolongation @ scales.clip(0.2, 5) * self.target.size
        return rotations * self.reflection, scales / (self.scale * self.source.size)

    @cached_property
    def _has_sheet(self) -> bool:
        mean_normals = (surface.areas @ surface.normals for surface in (self.source, self.target))
        return any(linalg.norm(normal) > MIN_SHEET_FLATNESS for normal in mean_normals)

    def replace_reliability(self, reliability: Floats) -> "TransferContext":
        """A context with another `reliability`, whose graph has no cut where that is low."""
        if not reliability.any() or np.array_equal(reliability, self.reliability):
            return self
        context = copy.copy(self)
        for name, member in vars(TransferContext).items():
            if isinstance(member, cached_property):
                vars(context).pop(name, None)
        context.reliability, context.extrinsic_scale = reliability, self.extrinsic_scale
        return context

    def compute_length_limits(self, target_lengths: Floats) -> Floats:
        """The longest images on the source that edges can have where the match is continuous."""
        return MAX_STRETCH * self.extrinsic_scale * target_lengths + 0.01

    def fit_rotations(
        self,
        deformed: Floats,
        rest: Floats,
        radius: float = FRAME_RADIUS,
        edge_weights: Floats | None = None,
    ) -> Floats:
        """(k, 3, 3) Procrustes rotations from `rest` to `deformed` edge vectors (e, 3)."""
        covariances = self._smooth_covariances(deformed, rest, radius, edge_weights)
        return linalg.project_to_rotations(covariances)

    def inpaint_values(self, values: Any, reliability: Floats | None = None) -> Any:
        """Interpolate sparse or dense `values` (n, c) harmonically at low `reliability`."""
        reliability = self.reliability if reliability is None else reliability
        if reliability.min() == 1 or values.size == 0:
            return values
        graph = self.graph
        means, weights = graph.restrict_values(values, reliability)
        solve = graph.build_solver(self.edge_weights, weights * graph.areas / INPAINT_RADIUS**2)
        node_values = solve(csr_matrix(means).toarray())
        node_values[np.abs(node_values) < 1e-3 * np.abs(node_values).max(axis=0)] = 0
        unknown, known = diags(1 - reliability), diags(reliability) @ values
        convert = csr_matrix if issparse(values) else np.asarray
        values = known + unknown @ graph.prolongation @ convert(node_values)
        smoothing = unknown @ self.target.smoothing_matrix
        for _ in range(2):
            values = known + smoothing @ values
        return convert(values)

    def _smooth_covariances(
        self, deformed: Floats, rest: Floats, radius: float, edge_weights: Floats | None = None
    ) -> Floats:
        """(k, 3, 3) covariances per area of the reliable edges, diffused over `radius`."""
        graph, weights = self.graph, self.reliable_edge_weights
        areas = np.bincount(graph.edges.ravel(), np.repeat(weights * graph.edge_lengths**2, 2))
        covariances = graph.compute_covariances(deformed, rest, weights) / areas[:, None, None]
        edge_weights = self.edge_weights if edge_weights is None else edge_weights
        return graph.build_solver(edge_weights, areas / (4 * radius**2))(covariances)

    def _find_discontinuities(
        self, points: Floats, mapped: Floats, reliability: Floats, edges: Ints
    ) -> Bools:
        limits = MAX_STRETCH * mesh.compute_edge_lengths(points, edges) + STRETCH_MARGIN
        is_stretched = mesh.compute_edge_lengths(mapped, edges) > self.extrinsic_scale * limits
        return is_stretched & (reliability[edges].min(axis=1) > 0.5)
