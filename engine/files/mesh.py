"""The contents of a shape file, in the file's own order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..core.arrays import Floats, Ints
from ..core.shape import MAX_VERTICES, Polygons, Shape
from .materials import Material


@dataclass(frozen=True, eq=False)
class Mesh:
    """Polygons with their appearance, or a point cloud if there are no polygons."""

    vertices: Floats
    corners: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """(c,) the vertex indices of all polygons, concatenated."""
    sizes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """(f,) the corner count of each polygon."""
    uv: Floats | None = None
    """(c, 2) with v pointing up. The transform of each material's texture is applied."""
    colours: Floats | None = None
    """(n, 4) sRGB and alpha, from 0 to 1."""
    texture: Image.Image | None = None
    """The texture of `materials`, if they have exactly one. Any other image replaces them."""
    name: str = ""
    materials: Sequence[Material] = ()
    face_materials: Ints | None = None
    """(f,) indices into `materials`. None gives every face the first."""
    multiplies_colors: bool = False
    """Whether `colours` multiply the materials, as in glTF, or are an alternative to them."""
    parts: Ints | None = None
    """(n,) the index of the object that each vertex belongs to."""
    part_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    """Sentences about assumptions that the reader made."""

    def __post_init__(self) -> None:
        textures = {id(m.texture): m.texture for m in self.materials if m.texture is not None}
        if self.texture is not None and id(self.texture) not in textures:
            vars(self).update(materials=[Material(texture=self.texture)], face_materials=None)
        else:
            vars(self).update(texture=textures.popitem()[1] if len(textures) == 1 else None)

    @classmethod
    def from_faces(
        cls, vertices: ArrayLike, faces: Ints | Sequence[Sequence[int]], **attributes: Any
    ) -> "Mesh":
        if isinstance(faces, np.ndarray):
            corners, sizes = faces.ravel(), np.full(len(faces), faces.shape[-1])
        else:
            corners = np.array([vertex for face in faces for vertex in face], np.int64)
            sizes = np.fromiter(map(len, faces), np.int64)
        return cls(np.asarray(vertices, np.float64), corners, sizes, **attributes)

    @property
    def faces(self) -> Ints | list[Any]:
        if len(self.sizes) == 0 or (self.sizes == self.sizes[0]).all():
            return self.corners.reshape(len(self.sizes), self.sizes.max(initial=0))
        return np.split(self.corners, np.cumsum(self.sizes)[:-1])

    @cached_property
    def shape(self) -> Shape:
        polygons = Polygons(self.corners, self.sizes)
        return Shape(self.vertices, polygons, name=self.name, parts=self.parts)

    def get_face_materials(self) -> Ints:
        if self.face_materials is None:
            return np.zeros(len(self.sizes), np.int64)
        return self.face_materials

    def get_face_parts(self) -> Ints:
        if self.parts is None:
            return np.zeros(len(self.sizes), np.int64)
        return self.parts[self.corners[np.cumsum(self.sizes) - self.sizes]]

    def get_part_name(self, part: int) -> str:
        return self.part_names[part] if part < len(self.part_names) else f"part_{part}"

    def replace_materials(
        self, uv: Floats | None, materials: Sequence[Material], face_materials: Ints | None = None
    ) -> "Mesh":
        return replace(
            self, uv=uv, texture=None, materials=materials, face_materials=face_materials
        )

    def remove_invalid_data(self) -> "Mesh":
        """Drop faces with fewer than three corners, and zero non-finite UVs and colors."""
        uv, colors = (
            values
            if values is None or np.isfinite(values).all()
            else np.nan_to_num(values, posinf=0, neginf=0)
            for values in (self.uv, self.colours)
        )
        if (is_face := self.sizes >= 3).all():
            return replace(self, uv=uv, colours=colors)
        is_corner = is_face.repeat(self.sizes)
        return replace(
            self,
            corners=self.corners[is_corner],
            sizes=self.sizes[is_face],
            uv=None if uv is None else uv[is_corner],
            colours=colors,
            face_materials=self.get_face_materials()[is_face],
        )

    def split_uv_seams(self) -> tuple[Ints, Ints, Floats | None]:
        """Append copies of the vertices on UV seams, so that every vertex has one UV.

        Returns the original of each vertex, the new corners, and the float32 UV of each vertex.
        """
        originals = np.arange(len(self.vertices))
        if self.uv is None:
            return originals, self.corners, None
        corner_keys = self.uv.astype("<f4", order="C").view(np.uint64).ravel()
        vertex_keys = np.zeros(len(originals), np.uint64)
        vertex_keys[self.corners] = corner_keys
        seam = np.flatnonzero(vertex_keys[self.corners] != corner_keys)
        seam = seam[np.lexsort((corner_keys[seam], self.corners[seam]))]
        vertices, keys, is_new = self.corners[seam], corner_keys[seam], np.ones(len(seam), bool)
        is_new[1:] = (vertices[1:] != vertices[:-1]) | (keys[1:] != keys[:-1])
        corners = self.corners.astype(np.int64)
        corners[seam] = len(originals) + np.cumsum(is_new) - 1
        vertex_uv = np.r_[vertex_keys, keys[is_new]].view("<f4").reshape(-1, 2)
        return np.r_[originals, vertices[is_new]], corners, vertex_uv


def check_vertex_count(vertex_count: int) -> None:
    """Reject an oversized file before parsing it."""
    if vertex_count > MAX_VERTICES:
        raise ValueError(f"it has {vertex_count:,} vertices and the limit is {MAX_VERTICES:,}")
