"""A smooth deformation that may shear and stretch: affine maps blended by Laplacian eigenvectors.

Twists and soft skinning are nowhere rigid, so ARAP slides along the surface to relieve them.
This model has so few unknowns that point-to-plane distances also fix the tangential positions.
"""

import torch
from torch import Tensor

from ..core.device import get_solver_device
from ..geometry.device_ops import dot, norm
from .deformable_shape import DeformableShape

MODE_COUNT = 64
STIFFNESS = 3e-4
COMPARISON_RADIUS = 0.02  # two affine maps are compared within this distance of a point
JOINT_GRADIENT = 0.03  # the stiffness falls where the affine maps change faster
DAMPING = 1e-5
RIDGE = 1e-8


class SubspaceDeformation:
    """`coefficients` (4 k, 3) holds an affine map per eigenvector, first fitted to `points`."""

    def __init__(self, shape: DeformableShape, points: Tensor) -> None:
        self.graph, count = shape.coarse, shape.proxy.sizes.sample_count
        rest = torch.cat([shape.fine.rest.points[0], torch.ones_like(points[:, :1])], dim=-1)
        modes = shape.basis[:, :MODE_COUNT]
        self.gradients = (
            self.graph.incidence @ modes[:count] / norm(self.graph.rest_edges).clip(0.01)
        )
        jumps = _multiply_rowwise(self.gradients, self.graph.edge_mean @ rest[:count])
        basis = _multiply_rowwise(modes, rest)

        # The basis is nearly rank-deficient. In whitened coordinates float32 is accurate enough.
        precise = basis.to(get_solver_device(shape.device)).double()
        gram = precise.T @ precise / len(points)
        identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        factor = torch.linalg.cholesky_ex(gram + RIDGE * identity).L
        self.whitening = (
            torch.linalg.solve_triangular(factor.T, identity, upper=True).float().to(shape.device)
        )
        self.basis, self.jumps = basis @ self.whitening, jumps @ self.whitening
        self.linear_rows = self.whitening.unflatten(0, (-1, 4))[:, :3]
        self.identity = identity.float().to(shape.device)
        bending = 1e-5 * self._build_bending_matrix(torch.ones_like(self.graph.edge_weights))
        self.coefficients = _solve(self.identity + bending, self.basis.T @ points / len(points))

    @property
    def points(self) -> Tensor:
        return self.basis @ self.coefficients

    def solve_point_to_plane(
        self, normals: Tensor, distances: Tensor, weights: Tensor, scale: Tensor
    ) -> None:
        """Move the first q vertices by `distances` (q, 1) along `normals`, and freely across."""
        graph, count = self.graph, len(distances)
        linear = self.gradients @ (self.linear_rows @ self.coefficients).flatten(1)
        change = torch.cat([self.jumps @ self.coefficients, COMPARISON_RADIUS * linear], dim=-1)
        energies = dot(change, change) / (JOINT_GRADIENT * scale) ** 2
        sums, degrees = (
            graph.vertex_sum @ torch.cat([energies, torch.ones_like(energies)], dim=-1)
        ).chunk(2, dim=-1)
        bending = STIFFNESS * self._build_bending_matrix(
            1 / (1 + graph.edge_mean @ graph.smooth(sums / degrees))
        )
        sqrt_weights = (weights / count).sqrt()
        jacobian = _multiply_rowwise(sqrt_weights * normals, self.basis[:count])
        system = torch.addmm(
            torch.block_diag(*[bending + DAMPING * self.identity] * 3), jacobian.T, jacobian
        )
        rhs = jacobian.T @ (sqrt_weights * distances) - (bending @ self.coefficients).T.reshape(
            -1, 1
        )
        self.coefficients = self.coefficients + _solve(system, rhs).view(3, -1).T

    def _build_bending_matrix(self, edge_weights: Tensor) -> Tensor:
        """(4 k, 4 k) the quadratic form of the affine maps' change along the samples' edges."""
        scales = (edge_weights / len(edge_weights)).sqrt()
        jumps, gradients = scales * self.jumps, COMPARISON_RADIUS * scales * self.gradients
        weighted_rows = (gradients.T @ gradients) @ self.linear_rows.flatten(1)
        size = len(self.whitening)
        return torch.addmm(
            self.linear_rows.reshape(-1, size).T @ weighted_rows.view(-1, size), jumps.T, jumps
        )


def _solve(system: Tensor, rhs: Tensor) -> Tensor:
    device = get_solver_device(system.device)
    system = system.to(device)
    system.diagonal().mul_(1 + 1e-5)  # keeps it positive definite despite float32's rounding
    factor = torch.linalg.cholesky_ex(system).L
    half = torch.linalg.solve_triangular(factor, rhs.to(device), upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True).to(rhs.device)


def _multiply_rowwise(left: Tensor, right: Tensor) -> Tensor:
    """(n, a b) the row-wise Kronecker product of (n, a) and (n, b)."""
    return (left[:, :, None] * right[:, None]).flatten(1)
