"""Validation of the arrays that a transfer receives."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats
from ..core.shape import Shape


def validate_vertex_values(
    shape: Shape, values: ArrayLike, label: str, column_count: int | None = None
) -> Floats:
    return _validate_rows(shape, values, label, len(shape.vertices), "vertex", column_count)


def validate_corner_values(
    shape: Shape, values: ArrayLike, label: str, column_count: int | None = None
) -> Floats:
    return _validate_rows(shape, values, label, len(shape.corners), "face corner", column_count)


def require_faces(shape: Shape, purpose: str) -> None:
    if shape.is_cloud:
        raise shape.create_error(f"has no faces, which {purpose} needs. Choose a mesh.")


def _validate_rows(
    shape: Shape, data: ArrayLike, label: str, row_count: int, domain: str, column_count: int | None
) -> Floats:
    values = np.asarray(data)
    if values.ndim != 2 or len(values) != row_count or column_count not in (None, values.shape[1]):
        raise shape.create_error(
            f"has {label} of shape {values.shape}. Give ({row_count}, {column_count or 'any'}): "
            f"one row for each {domain}."
        )
    if not np.isfinite(values).all():
        raise shape.create_error(f"has NaN or infinite numbers in {label}. Repair or remove them.")
    return values
