"""As-rigid-as-possible deformation (Sorkine and Alexa 2007) of a batch of graphs."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import identity
from torch import Tensor

from ..geometry import linalg, topology
from ..geometry.clustering import Patches
from ..geometry.device_ops import SparseMatrix, SparsePattern, dot, norm, transform_vectors, upload

POLAR_STEPS = 4


class OrientedPoints(NamedTuple):
    """A batch of b surfaces with n points each."""

    points: Tensor  # (b, n, 3)
    normals: Tensor  # (b, n, 3)
    areas: Tensor  # (b, n, 1)

    @staticmethod
    def from_patches(batch: Sequence[Patches], device: torch.device) -> "OrientedPoints":
        arrays = zip(*((p.points, p.normals, p.areas[:, None]) for p in batch), strict=True)
        return OrientedPoints(*(upload(array, device) for array in arrays))


class ArapGraph:
    """The local and global steps. The b graphs have n vertices each, and e edges in all."""

    def __init__(self, batch: Sequence[Patches], device: torch.device) -> None:
        self.device, self.rest = device, OrientedPoints.from_patches(batch, device)
        shape = self._shape = len(batch), len(batch[0].points)
        edges = self._edges = np.concatenate([p.edges + i * shape[1] for i, p in enumerate(batch)])
        incidence = topology.build_incidence_matrix(edges, shape[0] * shape[1])
        rest_edges = incidence @ np.concatenate([patches.points for patches in batch])
        # An edge that bridges a hole must not outweigh the surface around it.
        lengths = linalg.norm(rest_edges)
        weights = np.minimum(1.5 * np.median(lengths) / (lengths + 1e-12), 1)[:, None] ** 2
        self._laplacian = incidence.T @ incidence

        self.incidence = SparseMatrix(incidence, device)
        self.divergence = SparseMatrix(incidence.T, device, *shape)
        self.edge_mean = SparseMatrix(abs(incidence) / 2, device)
        self.vertex_sum = SparseMatrix(abs(incidence).T, device, *shape)
        smoothing = topology.build_smoothing_matrix(edges, incidence.shape[1])
        self._smoothing = SparseMatrix(smoothing, device, *shape)
        self.rest_edges, self.edge_weights = upload(rest_edges, device), upload(weights, device)
        self._weighted_edges = self.edge_weights * self.rest_edges
        self._patterns: dict[int, SparsePattern] = {}

    def smooth(self, values: Tensor, iteration_count: int = 1) -> Tensor:
        """Average (b, n, c) `values` over each vertex and its neighbors."""
        for _ in range(iteration_count):
            values = self._smoothing @ values
        return values

    def compute_covariances(self, points: Tensor) -> Tensor:
        """(b, n, 9) the sum of deformed edges times rest edges around each vertex."""
        return self.vertex_sum @ (
            (self.incidence @ points)[:, :, None] * self._weighted_edges[:, None]
        )

    @cached_property
    def rest_covariances(self) -> Tensor:
        return self.compute_covariances(self.rest.points)

    def fit_similarities(self, points: Tensor, ring_count: int = 1) -> tuple[Tensor, Tensor]:
        """Local step: rotations (b, n, 3, 3) and scales (b, n, 1) over each `ring_count`-ring."""
        sums = torch.cat([self.compute_covariances(points), self._rest_traces], dim=-1)
        covariances, traces = self.smooth(sums, ring_count - 1).split([9, 1], dim=-1)
        rotations = project_to_rotations(covariances.unflatten(-1, (3, 3)))
        return rotations, dot(rotations.flatten(2), covariances) / traces

    def transform_edges(self, transforms: Tensor) -> Tensor:
        """(e, 3) the rest edges under the mean of their endpoints' (b, n, 3, 3) `transforms`."""
        return transform_vectors((self.edge_mean @ transforms).view(-1, 3, 3), self.rest_edges)

    def compute_strain(self, points: Tensor, transforms: Tensor) -> Tensor:
        """(b, n, 1) the deviation of each vertex's edges from `transforms`, relative to them."""
        expected = self.transform_edges(transforms)
        lengths = torch.cat([norm(self.incidence @ points - expected), norm(expected)], dim=-1)
        errors, totals = (self.vertex_sum @ lengths).chunk(2, dim=-1)
        return errors / (totals + 1e-12)

    def compute_forces(self, points: Tensor, transforms: Tensor, edge_weights: Tensor) -> Tensor:
        """(b, n, 3) the negative gradient of the ARAP energy."""
        residuals = self.transform_edges(transforms) - self.incidence @ points
        return self.divergence @ (edge_weights * residuals)

    def factorize(self, edge_weights: Tensor, data_terms: Tensor) -> Callable[[Tensor], Tensor]:
        """A solver from forces to displacements. `data_terms` is (b, n, 1, 1) or (b, n, 3, 3)."""
        width = data_terms.shape[-1]
        degrees = (self.vertex_sum @ edge_weights).expand(-1, -1, width)
        diagonal = (data_terms + torch.diag_embed(degrees)).flatten()
        off_diagonal = -edge_weights.expand(2, -1, width).flatten()
        solve = self._get_pattern(width).factorize(torch.cat([off_diagonal, diagonal]))
        shape = self._shape[0], width * self._shape[1], -1
        return lambda forces: solve(forces.reshape(shape)).view(forces.shape)

    def solve(self, points: Tensor, transforms: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Global step from `points`. Solving for the displacement keeps float32 accurate."""
        weights = weights + 1e-5
        forces = self.compute_forces(points, transforms, self.edge_weights)
        solve = self.factorize(self.edge_weights, weights[..., None])
        return points + solve(forces + weights * (targets - points))

    @cached_property
    def _rest_traces(self) -> Tensor:
        return self.vertex_sum @ dot(self._weighted_edges, self.rest_edges) + 1e-20

    @cached_property
    def _elimination_order(self) -> np.ndarray:
        size = self._laplacian.shape[0]
        return np.argsort(linalg.factorize(self._laplacian + identity(size)).perm_c)

    def _get_pattern(self, width: int) -> SparsePattern:
        if width not in self._patterns:
            axes, order = np.arange(width), self._elimination_order
            start, end = width * np.r_[self._edges, self._edges[:, ::-1]].T[..., None] + axes
            block = width * np.arange(len(order))[:, None] + axes
            rows = np.r_[start.ravel(), np.repeat(block, width, axis=1).ravel()]
            columns = np.r_[end.ravel(), np.tile(block, width).ravel()]
            pattern = SparsePattern(
                rows, columns, self._shape[0], self.device, block[order].ravel()
            )
            self._patterns[width] = pattern
        return self._patterns[width]


def project_to_rotations(matrices: Tensor) -> Tensor:
    """The nearest rotation to each (..., 3, 3) matrix, to about 1e-3."""
    stacked = matrices.reshape(-1, 3, 3).permute(1, 2, 0).contiguous()
    scales = torch.linalg.vector_norm(stacked, dim=(0, 1)) + 1e-15
    perturbed = torch.addcdiv(_get_perturbation(matrices.device), stacked, scales)
    rotations = linalg.iterate_polar_decomposition(perturbed, POLAR_STEPS, torch)
    return rotations.permute(2, 0, 1).reshape(matrices.shape).contiguous()


@cache
def _get_perturbation(device: torch.device) -> Tensor:
    return upload(1e-4 * linalg.PERTURBATION[..., None], device)
