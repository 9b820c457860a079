"""Object File Format: polygons, with optional vertex colors."""

import re
from pathlib import Path

from . import text
from .colors import to_rgba
from .mesh import Mesh, check_vertex_count

HEADER = re.compile(rb"\s*(?:([STCN]*)OFF\s*)?(\d+)[ \t]+(\d+)(?:[ \t]+(\d+))?\s", re.I)


def read_off(path: Path) -> Mesh:
    content = text.strip_comments(text.read_text(path))
    if not (header := HEADER.match(content)):
        raise ValueError("it does not start with OFF, a vertex count and a face count")
    flags = (header[1] or b"").upper()
    vertex_count, face_count, edge_count = (int(count or 0) for count in header.groups()[1:])
    check_vertex_count(vertex_count)
    rows, face_end = (
        text.parse_rows(text.split_chunks(content, header.end())),
        vertex_count + face_count,
    )
    surplus = rows.lengths[face_end:]
    is_edge_list = (surplus <= 3).all() or len(surplus) == edge_count
    if len(rows.starts) < face_end or not is_edge_list:
        raise ValueError(f"it has {len(rows.starts)} rows where its header says {face_end}")

    vertex_rows, colors = rows.select_rows(slice(vertex_count)), None
    if b"C" in flags and vertex_count:
        start = 6 if b"N" in flags else 3
        has_alpha = vertex_rows.lengths.min() - 2 * (b"ST" in flags) > start + 3
        colors = to_rgba(vertex_rows.get_columns(start + 3 + has_alpha, "vertex")[:, start:])
    face_rows = rows.select_rows(slice(vertex_count, face_end))
    sizes = text.to_integers(rows.values[face_rows.starts])
    if ((sizes < 0) | (sizes >= face_rows.lengths)).any():
        raise ValueError("a face has fewer indices than its count says")
    corners = text.to_integers(text.gather_ranges(rows.values, face_rows.starts + 1, sizes))
    return Mesh(vertex_rows.get_columns(3, "vertex"), corners, sizes, colours=colors)
