"""The Laplacian of a proxy, its first eigenpairs, and their gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import robust_laplacian
import torch
from scipy.sparse import csr_matrix, diags, identity
from torch import Tensor

from ..core.arrays import Floats
from ..core.device import CPU, get_solver_device
from ..geometry import linalg, topology
from ..geometry.device_ops import SparseMatrix, upload, uses_dense_algebra
from ..geometry.linalg import factorize
from .remesh import Proxy

EIGENPAIR_COUNT = 128
BLOCK_SIZE = 16
SHIFT = 30.0


@dataclass(frozen=True, eq=False)
class Spectra:
    values: Tensor
    """(k,) ascending, the constant mode first."""
    vectors: Tensor
    """(n, k) orthonormal under the vertex areas."""
    gradients: Tensor
    """(2, s, k) at the samples, in right-handed tangent frames."""


def compute_spectra(
    proxy: Proxy, count: int = EIGENPAIR_COUNT, device: torch.device = CPU
) -> Spectra:
    stiffness = build_stiffness_matrix(proxy)
    values, vectors = solve_eigenpairs(stiffness, proxy.areas, count, get_solver_device(device))
    operator = build_gradient_operator(proxy, proxy.sizes.sample_count)
    return Spectra(values, vectors, SparseMatrix(operator, values.device, 2, -1) @ vectors)


def build_stiffness_matrix(proxy: Proxy) -> csr_matrix:
    """(n, n) Sharp and Crane's robust Laplacian, plus unit weights on edges without a triangle."""
    count = len(proxy.points)
    face_edges = topology.encode_edges(topology.get_half_edges(proxy.triangles))
    wire_edges = proxy.edges[~np.isin(topology.encode_edges(proxy.edges), face_edges)]
    matrix = topology.build_laplacian(wire_edges, count)
    if len(proxy.triangles):
        used, triangles = topology.remove_unreferenced(proxy.triangles, count)
        cotan = robust_laplacian.mesh_laplacian(proxy.points[used], triangles)[0].tocoo()
        matrix += csr_matrix((cotan.data, (used[cotan.row], used[cotan.col])), matrix.shape)
    return matrix


def solve_eigenpairs(
    stiffness: csr_matrix, areas: Floats, count: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The smallest solutions of W φ = λ A φ, by block Lanczos on the shifted inverse.

    Whole blocks make the work dense products, several times faster than ARPACK's single vectors.
    """
    scales = np.sqrt(areas)
    shifted = diags(1 / scales) @ stiffness @ diags(1 / scales) + SHIFT * identity(len(areas))
    invert = (
        invert_sparse(shifted) if not uses_dense_algebra(device) else invert_dense(shifted, device)
    )
    size = BLOCK_SIZE * (2 * count // BLOCK_SIZE + 4)
    basis, images = torch.empty(2, size, len(areas), device=device)
    block = torch.randn(
        BLOCK_SIZE, len(areas), generator=torch.Generator().manual_seed(0), device=CPU
    )
    block[0] = torch.from_numpy(scales)
    block, ridge = block.to(device), 1e-12 * torch.eye(BLOCK_SIZE, device=device)
    for start in range(0, size, BLOCK_SIZE):
        # In theory only the last two blocks matter. A second, full pass removes rounding errors.
        for previous in (basis[max(start - 2 * BLOCK_SIZE, 0) : start], basis[:start]):
            block = block - (previous @ block.T).T @ previous
            gram = block.double() @ block.double().T
            factor = torch.linalg.cholesky_ex(gram + gram.trace() * ridge).L
            block = torch.linalg.inv_ex(factor).inverse.float() @ block
        basis[start : start + BLOCK_SIZE] = block
        images[start : start + BLOCK_SIZE] = block = invert(block).float().contiguous()
    inverses, ritz = torch.linalg.eigh(basis @ images.T)
    inverses, ritz = inverses.flip(0)[:count], ritz.flip(1)[:, :count]
    values, vectors = (1 / inverses - SHIFT).clamp(min=0), basis.T @ ritz
    return values, vectors / upload(scales[:, None], device)


def invert_sparse(matrix: csr_matrix) -> Callable[[Tensor], Tensor]:
    factor = factorize(matrix)
    return lambda rows: torch.from_numpy(factor.solve(rows.double().numpy().T).T)


def invert_dense(matrix: csr_matrix, device: torch.device) -> Callable[[Tensor], Tensor]:
    """torch has no sparse factorization, and a proxy's matrix is small for a GPU."""
    entries = matrix.tocoo()
    rows, columns, values = (
        torch.tensor(array, device=device) for array in (entries.row, entries.col, entries.data)
    )
    dense = values.new_zeros(matrix.shape).index_put_((rows, columns), values)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(dense).L)
    return lambda block: block.double() @ inverse


def build_gradient_operator(proxy: Proxy, size: int) -> csr_matrix:
    """(2 size, n) the least-squares gradient at the first `size` vertices, stacked by tangent."""
    count, frames = len(proxy.points), linalg.compute_tangent_frames(proxy.normals[:size])
    edges = np.r_[proxy.edges, proxy.edges[:, ::-1]]
    center, neighbor = edges[edges[:, 0] < size].T
    offsets = proxy.points[neighbor] - proxy.points[center]
    uv = np.einsum("etc,ec->et", frames[center], offsets)
    # Unroll onto the tangent plane: projection alone shortens the edges around a thin limb.
    uv *= np.minimum(linalg.norm(offsets) / (linalg.norm(uv) + 1e-12), 1.5)[:, None]
    moments = linalg.segment_sum(center, (uv[:, :, None] * uv[:, None]).reshape(-1, 4), size)
    inverse = np.linalg.inv(moments.reshape(-1, 2, 2) + 0.1 / count * np.eye(2))
    weights = np.einsum("est,et->se", inverse[center], uv).ravel()
    rows = np.tile(np.r_[center, center + size], 2)
    columns = np.r_[neighbor, neighbor, center, center]
    return csr_matrix((np.r_[weights, -weights], (rows, columns)), (2 * size, count))
