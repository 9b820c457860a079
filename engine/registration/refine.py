"""Remove the tangential drift from a registration by point-to-plane ICP.

The data term constrains only the normal direction, so the deformation model decides the rest:
first an articulated one, then a smooth one. All tensors are batches of one.
"""

from itertools import takewhile

import torch
from torch import Tensor

from ..geometry.device_ops import compute_quantile, norm, transform_vectors
from . import icp
from .arap import ArapGraph
from .deformable_shape import PLANE_NORMAL_WEIGHT, DeformableShape, TangentPlanes
from .deformation import Deformation
from .subspace import SubspaceDeformation

ARAP_ITERATIONS = 4
DATA_WEIGHT = 5.0
JOINT_STRAIN, MAX_SOFTENING = 0.04, 20.0
# After an iteration, the median strain below which the articulated model reduces the error.
MAX_ISOMETRIC_STRAIN = {0: 0.13, 2: 0.135}
UNCOVERED_DISTANCE, MAX_UNCOVERED_FRACTION = 0.015, 0.003
MAX_TANGENTIAL_OFFSET = 0.014
# From the 90th percentile of the residuals to the subspace result's weight. Where it does not
# explain the whole surface, its error is as large as the input's but independent of it.
SUBSPACE_RESIDUAL_RANGE, MIN_SUBSPACE_BLEND = (0.001, 0.0015), 0.5
SUBSPACE_ITERATIONS = (3, 1)  # on the samples, then on all vertices


def refine_articulated(
    deformation: Deformation,
    moving: ArapGraph,
    fixed: DeformableShape,
    iteration_count: int,
) -> Deformation:
    """ARAP in which strained edges soften, so that strain concentrates at the joints.

    Returns `deformation` unless the two shapes are nearly isometric.
    """
    model = _ArticulatedModel(moving, deformation)
    schedule = takewhile(lambda _: model.is_isometric, range(iteration_count))
    icp.run_icp(model, _build_plane_search(fixed.planes), schedule)
    return (
        _keep_if_covering(deformation, model.current, fixed) if model.is_isometric else deformation
    )


def refine_smooth(
    deformation: Deformation,
    moving: DeformableShape,
    fixed: DeformableShape,
) -> Deformation:
    model, points = _SubspaceModel(moving, deformation), deformation.points
    counts = moving.proxy.sizes.sample_count, points.shape[1]
    schedule = [
        count
        for count, repeats in zip(counts, SUBSPACE_ITERATIONS, strict=True)
        for _ in range(repeats)
    ]
    icp.run_icp(model, _build_plane_search(fixed.planes), schedule)
    # Without correspondences nothing preserves a part's shape, so it keeps its input position.
    support = moving.fine.smooth((2 * model.weights).clip(max=1))
    low, high = SUBSPACE_RESIDUAL_RANGE
    excess = ((model.residual / deformation.scale - low) / (high - low)).clip(0, 1)
    points = points.lerp(
        model.subspace.points[None], (1 - (1 - MIN_SUBSPACE_BLEND) * excess) * support
    )
    model.update(points, moving.fine.fit_similarities(points)[0], deformation.scale)
    return _keep_if_covering(deformation, model.current, fixed)


def _keep_if_covering(
    before: Deformation, after: Deformation, fixed: DeformableShape
) -> Deformation:
    """A limb with a softened joint can slide away and leave the fixed surface uncovered."""
    old, new = (x.measure_coverage(fixed.coarse.rest)[0] for x in (before, after))
    is_covering = (new > old + UNCOVERED_DISTANCE).float().mean() <= MAX_UNCOVERED_FRACTION
    return Deformation(
        *(torch.where(is_covering, x, y) for x, y in zip(after, before, strict=True))
    )


def _build_plane_search(planes: TangentPlanes) -> icp.CorrespondenceSearch:
    def search(points: Tensor, normals: Tensor) -> icp.Correspondences:
        keys = torch.cat([points, PLANE_NORMAL_WEIGHT * normals], dim=-1)
        nearest = planes.neighbors.query(keys[None])[1].flatten()
        rows = torch.arange(len(points), device=points.device)
        return icp.Correspondences(
            rows, nearest, planes.points[0, nearest] - points, planes.normals[0, nearest]
        )

    return search


class _RefinementModel:
    """For `run_icp`."""

    def __init__(self, graph: ArapGraph, initial: Deformation) -> None:
        self.graph, self.current = graph, initial
        self.overlap = (2 * graph.smooth(initial.inlier_weights, 4)).clip(0, 1) ** 4

    def get_kernel_radius(self, _: int) -> Tensor:
        return 0.02 * self.current.scale[0, 0]

    def mask_weights(self, found: icp.Correspondences, weights: Tensor) -> Tensor:
        """(1, q, 1). A large tangential offset means that the point lies beyond a boundary."""
        offsets = norm(found.tangential_offsets) / MAX_TANGENTIAL_OFFSET
        return (
            weights[:, None]
            * icp.compute_quartic_weights(offsets)
            * self.overlap[:, : len(weights)]
        )

    def update(self, points: Tensor, rotations: Tensor, scale: Tensor) -> None:
        normals = transform_vectors(rotations, self.graph.rest.normals)
        stretches = Deformation.from_rest(self.graph.rest).stretches
        transforms = scale[..., None] * rotations
        self.current = Deformation(
            points, normals, transforms, stretches, self.current.inlier_weights, scale
        )


class _ArticulatedModel(_RefinementModel):
    def __init__(self, graph: ArapGraph, initial: Deformation) -> None:
        super().__init__(graph, initial)
        self.update(initial.points, graph.fit_similarities(initial.points)[0], initial.scale)
        self.edge_weights, self.is_isometric = graph.edge_weights, True

    def get_oriented_points(self, _: int) -> tuple[Tensor, Tensor]:
        return self.current.points[0], self.current.normals[0]

    def solve(self, found: icp.Correspondences, weights: Tensor, iteration: int) -> None:
        graph, (points, _, transforms, *_, scale) = self.graph, self.current
        weights, identity = self.mask_weights(found, weights), torch.eye(3, device=graph.device)
        quadrics = (
            DATA_WEIGHT * weights[..., None] * found.normals[:, :, None] * found.normals[:, None]
        )
        targets = points + found.offsets
        solve = graph.factorize(self.edge_weights, quadrics + 1e-4 * identity)
        for _ in range(ARAP_ITERATIONS):
            forces = graph.compute_forces(points, transforms, self.edge_weights)
            points = points + solve(forces + transform_vectors(quadrics, targets - points))
            rotations, scales = graph.fit_similarities(points)
            transforms = scale[..., None] * rotations
        inliers = (weights >= weights.amax().clip(max=0.5)).float()
        self.update(points, rotations, compute_quantile(scales, inliers).clip(1e-3))
        strain = graph.smooth(graph.compute_strain(points, self.current.transforms))
        softening = (graph.edge_mean @ strain / JOINT_STRAIN) ** 2
        self.edge_weights = graph.edge_weights / (1 + softening.clip(max=MAX_SOFTENING))
        if iteration in MAX_ISOMETRIC_STRAIN:
            self.is_isometric = bool(
                compute_quantile(strain, inliers) <= MAX_ISOMETRIC_STRAIN[iteration]
            )


class _SubspaceModel(_RefinementModel):
    """A stage is the number of leading vertices that take part."""

    def __init__(self, moving: DeformableShape, initial: Deformation) -> None:
        super().__init__(moving.fine, initial)
        self.subspace = SubspaceDeformation(moving, initial.points[0])

    def get_oriented_points(self, count: int) -> tuple[Tensor, Tensor]:
        return self.subspace.points[:count], self.current.normals[0, :count]

    def solve(self, found: icp.Correspondences, weights: Tensor, _: int) -> None:
        self.weights, distances = (
            self.mask_weights(found, weights),
            found.plane_distances[None, :, None],
        )
        inliers = (self.weights >= self.weights.amax().clip(max=0.1)).float()
        median, self.residual = (compute_quantile(distances.abs(), inliers, q) for q in (0.5, 0.9))
        weights = self.weights * icp.compute_cauchy_weights(distances / (6 * median + 1e-4))
        self.subspace.solve_point_to_plane(
            found.normals, distances[0], weights[0], self.current.scale[0]
        )
