"""Sparse and spatial operations on tensors.

Only two of them differ by device: nearest neighbors (a k-d tree, or all distances) and the
factorization (sparse, or dense Cholesky). Every other stage is written once.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.sparse import csc_matrix, csr_matrix
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..core.arrays import Ints
from ..core.device import get_solver_device
from . import linalg


def upload(array: ArrayLike, device: torch.device) -> Tensor:
    """Floats become float32, which every device has."""
    array = np.asarray(array)
    array = np.array(array, np.float32 if array.dtype.kind == "f" else array.dtype, order="C")
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def uses_dense_algebra(device: torch.device) -> bool:
    return get_solver_device(device).type != "cpu"


class SparseMatrix:
    """A CSR matrix as an embedding bag, which unlike torch's sparse tensors runs on MPS too."""

    def __init__(self, matrix: csr_matrix, device: torch.device, *row_shape: int) -> None:
        """A product's rows are reshaped to `row_shape`."""
        matrix = csr_matrix(matrix, dtype=np.float32)
        self._row_shape, self._column_count = row_shape or (-1,), matrix.shape[1]
        self._indices, self._offsets, self._values = (
            upload(array, device) for array in (matrix.indices, matrix.indptr[:-1], matrix.data)
        )

    def __matmul__(self, dense: Tensor) -> Tensor:
        """(*row_shape, c) from values that flatten to (columns, c)."""
        rows = dense.reshape(self._column_count, -1).contiguous()
        product = embedding_bag(
            self._indices, rows, self._offsets, mode="sum", per_sample_weights=self._values
        )
        return product.unflatten(0, self._row_shape)


class NeighborIndex:
    """Nearest neighbors among each of b sets of (b, n, d) `keys`."""

    def __init__(self, keys: Tensor) -> None:
        self._keys, self._is_dense = keys, uses_dense_algebra(keys.device)
        if not self._is_dense:
            self._trees = [cKDTree(rows, balanced_tree=False) for rows in keys.cpu().numpy()]

    def query(self, queries: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
        """(b, q, count) distances and indices for (b, q, d) `queries`."""
        if self._is_dense:
            distances = torch.cdist(queries, self._keys)
            nearest = distances.topk(count, largest=False) if count > 1 else distances.min(-1, True)
            return nearest.values, nearest.indices
        results = [
            tree.query(rows, range(1, count + 1))
            for tree, rows in zip(self._trees, queries.cpu().numpy(), strict=True)
        ]
        distances, indices = (upload(x, queries.device) for x in zip(*results, strict=True))
        return distances, indices


class SparsePattern:
    """The positions of the entries of a symmetric matrix that has `block_count` diagonal blocks."""

    def __init__(
        self, rows: Ints, columns: Ints, block_count: int, device: torch.device, order: Ints
    ) -> None:
        """`order` is a fill-reducing elimination order, which all factorizations share."""
        self._device, size = device, len(order)
        self._shape = block_count, size // block_count, size // block_count
        if uses_dense_algebra(device):
            self._positions = upload(rows * self._shape[1] + columns % self._shape[1], device)
        else:
            self._order, self._rank = order, np.argsort(order)
            entries = np.arange(len(rows)), (self._rank[rows], self._rank[columns])
            self._template = csc_matrix(entries, (size, size))

    def factorize(self, values: Tensor) -> Callable[[Tensor], Tensor]:
        """A solver for (block_count, block size, c) right-hand sides, given the entries' values."""
        if uses_dense_algebra(self._device):
            dense = values.new_zeros(self._shape)
            dense.view(-1)[self._positions] = values
            factor = torch.linalg.cholesky_ex(dense).L

            def solve_dense(rhs: Tensor) -> Tensor:
                half = torch.linalg.solve_triangular(factor, rhs, upper=False)
                return torch.linalg.solve_triangular(factor.mT, half, upper=True)

            return solve_dense
        template, data = self._template, values.cpu().numpy().astype(float)[self._template.data]
        matrix = csc_matrix((data, template.indices, template.indptr), template.shape)
        solver = linalg.factorize(matrix, ordered=True)

        def solve_sparse(rhs: Tensor) -> Tensor:
            solution = solver.solve(rhs.flatten(0, 1).cpu().numpy()[self._order].astype(float))
            return upload(solution[self._rank], self._device).view(rhs.shape)

        return solve_sparse


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """`values[i, indices[i]]` for each batch item i."""
    if len(values) == 1:
        return values[0][indices]
    items = torch.arange(len(values), device=values.device)
    return values[items.view(-1, *[1] * (indices.ndim - 1)), indices]


def compute_quantile(values: Tensor, weights: Tensor, fraction: float = 0.5) -> Tensor:
    """(b, 1, 1) the weighted quantile of (b, n, 1) `values`."""
    ordered, order = values.sort(dim=1)
    cumulative = weights.gather(1, order).cumsum(dim=1)
    index = (cumulative < fraction * cumulative[:, -1:]).sum(dim=1, keepdim=True)
    return ordered.gather(1, index)


def compute_mean(values: Tensor, weights: Tensor) -> Tensor:
    """(b, 1, c) the weighted mean of (b, n, c) `values`."""
    return (weights.mT @ values) / (weights.sum(dim=1, keepdim=True) + 1e-20)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=-1, keepdim=True)


def norm(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)


def transform_vectors(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(dim=-1)
