"""An input shape, validated once at the API boundary."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Bools, Floats, Ints
from .errors import InputError
from .triangulation import triangulate_polygons

MAX_VERTICES = 10_000_000
MAX_FACES = 25_000_000


@dataclass(frozen=True)
class Polygons:
    """Faces as Blender holds them: all their vertices in one flat list, and each one's size."""

    corners: Ints
    sizes: Ints

    def __len__(self) -> int:
        return len(self.sizes)


Faces = Ints | Sequence[Sequence[int]] | Polygons


class Shape:
    """A mesh, or a point cloud where there are no faces.

    `vertices` is (n, 3). `faces` lists each polygon's vertices, counted from 0. `name` appears in
    error messages. Vertices marked in `ignored` (n,) take no part in matching. `parts` (n,) is
    the index of the object that each vertex belongs to, for a character in several objects.
    """

    vertices: Floats
    corners: Ints
    """(c,) every face's vertices in one flat list."""
    sizes: Ints
    """(f,) each face's corner count."""
    triangles: Ints
    """(t, 3); empty for a point cloud."""
    ignored: Bools
    parts: Ints
    """(n,) non-negative; all 0 for a single object."""

    def __init__(
        self,
        vertices: ArrayLike,
        faces: Faces | None = None,
        *,
        name: str = "",
        ignored: ArrayLike | None = None,
        parts: ArrayLike | None = None,
    ) -> None:
        self.name = name
        self.vertices = self._validate_vertices(vertices)
        self.corners, self.sizes = self._validate_faces([] if faces is None else faces)
        if len(self.corners) == 3 * len(self.sizes):
            self.triangles = self.corners.reshape(-1, 3)
        else:
            self.triangles = self.corners[self.triangle_corners]
        count = len(self.vertices)
        self.ignored = np.zeros(count, bool) if ignored is None else np.asarray(ignored, bool)
        if self.ignored.shape != (count,):
            raise self.create_error(f"has {count} vertices. Give `ignored` one value for each.")
        self.parts = np.zeros(count, np.int64) if parts is None else self._validate_parts(parts)

    @property
    def triangle_corners(self) -> Ints:
        """(t, 3) indices into `corners`."""
        return self._triangulation[0]

    @property
    def triangle_face(self) -> Ints:
        """(t,) the input face of each triangle."""
        return self._triangulation[1]

    def get_faces(self, triangles: Ints) -> Ints:
        """`triangle_face[triangles]`, without building that array for a triangle mesh."""
        return (
            triangles if len(self.triangles) == len(self.sizes) else self.triangle_face[triangles]
        )

    @cached_property
    def _triangulation(self) -> tuple[Ints, Ints]:
        return triangulate_polygons(self.vertices, self.corners, self.sizes)

    @property
    def is_cloud(self) -> bool:
        return len(self.triangles) == 0

    def compute_digest(self) -> str:
        """The SHA-256 of everything that matching depends on."""
        hasher = hashlib.sha256(str(self.vertices.shape).encode())
        for array in (self.vertices, self.triangles, self.ignored):
            hasher.update(array.ravel().data)
        return hasher.hexdigest()

    def create_error(self, message: str) -> InputError:
        """An error whose message starts with this shape's name."""
        return InputError(f'"{self.name}" {message}' if self.name else f"The shape {message}")

    def _validate_parts(self, parts: ArrayLike) -> Ints:
        count = len(self.vertices)
        with suppress(ValueError):  # a ragged list
            indices = np.asarray(parts)
            if indices.shape == (count,) and indices.dtype.kind in "iu" and indices.min() >= 0:
                return indices.astype(np.int64)
        raise self.create_error(
            f"has {count} vertices. Give `parts` a non-negative integer for each."
        )

    def _validate_vertices(self, values: ArrayLike) -> Floats:
        try:
            vertices = np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError):
            raise self.create_error(
                "has vertices that are not numbers. Give x, y and z rows."
            ) from None
        if vertices.size == 0:
            raise self.create_error(
                "has no vertices. Choose a mesh or a point cloud with geometry."
            )
        if vertices.ndim != 2 or vertices.shape[1] != 3:
            raise self.create_error(
                f"has vertices of shape {vertices.shape}. Give x, y and z rows."
            )
        if len(vertices) > MAX_VERTICES:
            raise self.create_error(
                f"has {len(vertices):,} vertices; the limit is {MAX_VERTICES:,}. Decimate it first."
            )
        if not np.isfinite(vertices).all():
            invalid = np.flatnonzero(~np.isfinite(vertices).all(axis=1))
            raise self.create_error(
                f"has NaN or infinite coordinates at {len(invalid):,} of its vertices, first at "
                f"vertex {invalid[0]}. Delete or move those vertices."
            )
        return vertices

    def _validate_faces(self, faces: Faces) -> tuple[Ints, Ints]:
        """Every face's vertices in one flat list, and each face's size."""
        if len(faces) > MAX_FACES:
            raise self.create_error(
                f"has {len(faces):,} faces; the limit is {MAX_FACES:,}. Decimate it first."
            )
        try:
            if isinstance(faces, Polygons):
                indices, sizes = np.asarray(faces.corners), np.asarray(faces.sizes, np.int64)
            elif isinstance(faces, np.ndarray) and faces.ndim == 2:
                indices, sizes = faces.ravel(), np.full(len(faces), faces.shape[1])
            else:
                indices = np.array(list(chain.from_iterable(faces)))
                sizes = np.fromiter(map(len, faces), np.int64, len(faces))
            with np.errstate(invalid="ignore"):
                corners = indices.astype(np.int64, copy=False)
        except (TypeError, ValueError):
            raise self.create_error(
                "has unreadable faces. Give a row of indices for each."
            ) from None
        is_whole = indices.dtype.kind == "i" or (corners == indices).all()
        if corners.shape != (sizes.sum(),) or not is_whole or (sizes < 3).any():
            raise self.create_error("has unreadable faces. Give each three or more whole indices.")
        if len(corners) and (corners.min() < 0 or corners.max() >= len(self.vertices)):
            raise self.create_error(
                f"has faces that refer to missing vertices. Number them from 0 to "
                f"{len(self.vertices) - 1}."
            )
        return corners, sizes
