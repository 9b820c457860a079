"""STL, text or binary. It shares no vertices: facet i has vertices 3i, 3i + 1 and 3i + 2."""

import codecs
import re
from pathlib import Path

import numpy as np

from ..core.arrays import Floats
from . import text
from .mesh import Mesh, check_vertex_count

HEADER_BYTES = 84
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path: Path) -> Mesh:
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    # A binary file may start with "solid" too, but its facet count has a byte that text lacks.
    is_utf16 = header.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if min(header[80:], default=255) < ord("\t") and not is_utf16:
        vertices = _read_binary_vertices(path, int.from_bytes(header[80:], "little"))
    else:
        vertices = _read_text_vertices(path)
    return Mesh.from_faces(vertices, np.arange(len(vertices)).reshape(-1, 3))


def _read_binary_vertices(path: Path, declared_count: int) -> Floats:
    """Streaming exporters leave the count too low, so the file size decides."""
    stored_count, remainder = divmod(path.stat().st_size - HEADER_BYTES, FACET.itemsize)
    check_vertex_count(3 * max(declared_count, stored_count))
    if stored_count < declared_count:
        raise ValueError(f"it is truncated after {stored_count} of {declared_count} facets")
    corners = np.fromfile(path, FACET, stored_count, offset=HEADER_BYTES)["corners"]
    surplus = corners[declared_count:]
    surplus = surplus[(surplus != surplus[:, :1]).any(axis=(1, 2))]  # constant bytes are padding
    if len(surplus) and remainder:
        raise ValueError(f"its size does not fit its facet count of {declared_count}")
    return np.concatenate([corners[:declared_count], surplus]).reshape(-1, 3)


def _read_text_vertices(path: Path) -> Floats:
    content = text.strip_comments(text.read_text(path)).lower()
    content = re.sub(rb"solid.*", b"", content)  # a solid's name may contain any keyword
    lines = re.findall(rb"vertex[ \t](.*)", content)
    check_vertex_count(len(lines))
    if len(lines) % 3 or re.search(rb"facet|loop|vertex", content.rpartition(b"endfacet")[2]):
        raise ValueError("it is truncated")
    return text.parse_rows(text.split_chunks(b"\n".join(lines))).get_columns(3, "vertex")
