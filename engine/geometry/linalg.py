"""Batched vector and matrix operations, and the sparse factorization."""

from types import ModuleType
from typing import Any

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix, diags
from scipy.sparse.linalg import SuperLU, splu

from ..core.arrays import Floats, Ints

REFLECT_X = np.array([-1, 1, 1])
PERTURBATION = np.array([[1.0, 0.31, -0.17], [-0.23, 1.9, 0.41], [0.13, -0.37, 3.1]])  # asymmetric


def dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("...c,...c->...", a, b)


def norm(vectors: Floats) -> Floats:
    return np.sqrt(dot(vectors, vectors))


def normalize(vectors: Floats) -> Floats:
    return vectors / np.maximum(norm(vectors), 1e-30)[..., None]


def normalize_rows(matrix: csr_matrix) -> csr_matrix:
    """Scale each row of a non-negative sparse `matrix` to sum to 1. A zero row stays zero."""
    return csr_matrix(diags(1 / np.maximum(np.asarray(matrix.sum(axis=1))[:, 0], 1e-30)) @ matrix)


def segment_sum(labels: Ints, values: Floats, count: int) -> Floats:
    """(count, c) the sums of the rows of `values` (n, c) with each label."""
    return np.stack([np.bincount(labels, column, count) for column in values.T], axis=1)


def segment_mean(labels: Ints, values: Floats, weights: Floats, count: int) -> Floats:
    total = np.maximum(np.bincount(labels, weights, count), 1e-300)
    return np.stack([np.bincount(labels, c * weights, count) / total for c in values.T], axis=1)


def get_segment_starts(sizes: Ints) -> Ints:
    return np.cumsum(sizes) - sizes


def enumerate_segments(sizes: Ints) -> tuple[Ints, Ints]:
    """For consecutive segments of the given `sizes`: each item's segment and its index in it."""
    segment = np.repeat(np.arange(len(sizes)), sizes)
    return segment, np.arange(len(segment)) - get_segment_starts(sizes)[segment]


def segment_argmin(values: Floats, sizes: Ints) -> Ints:
    """The index in `values` of the minimum of each consecutive segment."""
    starts = get_segment_starts(sizes)
    minima = np.flatnonzero(values <= np.repeat(np.minimum.reduceat(values, starts), sizes))
    return minima[np.searchsorted(minima, starts)]


def compute_weighted_median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, cumulative[-1] / 2)]])


def compute_tangent_frames(normals: Floats) -> Floats:
    """(n, 2, 3) two tangents that form a right-handed frame with each normal."""
    first = normalize(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return np.stack([first, np.cross(normals, first)], axis=1)


def transform_vectors(linear: Floats, vectors: Floats) -> Floats:
    return np.einsum("...ij,...j->...i", linear, vectors)


def project_to_rotations(matrices: Floats) -> Floats:
    """(n, 3, 3) the rotation closest to each matrix, many times faster than a batched SVD."""
    stacked = np.array(matrices.transpose(1, 2, 0), order="C")
    # Collinear edges leave the rotation about their line undetermined, so perturb the input.
    stacked += (1e-7 * np.abs(stacked).sum(axis=(0, 1)) + 1e-30) * PERTURBATION[..., None]
    return iterate_polar_decomposition(stacked, 7, np).transpose(2, 0, 1)


def iterate_polar_decomposition(matrices: Any, step_count: int, module: ModuleType) -> Any:
    """The rotations of (3, 3, n) `matrices`, which are arrays of `module`: numpy or torch.

    Adding a matrix's cofactors adds the product of the other two singular values to each one.
    Repeated and rescaled, that drives all three to +1, even from a singular matrix or a reflection.
    """

    def rescale(values: Any) -> Any:
        return values * module.einsum("ijn->n", values * values) ** -0.5

    for _ in range(step_count):
        matrices = rescale(matrices)
        cyclic = module.tile(matrices, (2, 2, 1))
        matrices = matrices + rescale(
            cyclic[1:4, 1:4] * cyclic[2:5, 2:5] - cyclic[1:4, 2:5] * cyclic[2:5, 1:4]
        )
    return 3**0.5 * rescale(matrices)


def factorize(matrix: csr_matrix, ordered: bool = False) -> SuperLU:
    """Factorize a sparse, symmetric, positive definite matrix.

    `ordered` means that its rows are already in a fill-reducing order.
    """
    order, symmetric = "NATURAL" if ordered else "MMD_AT_PLUS_A", {"SymmetricMode": True}
    return splu(
        csc_matrix(matrix), order, diag_pivot_thresh=0, relax=1, panel_size=1, options=symmetric
    )
