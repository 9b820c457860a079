"""XYZ point clouds: one point per line, below an optional title, count or column names."""

import re
from pathlib import Path

import numpy as np

from ..core.arrays import Floats
from . import text
from .colors import to_rgba
from .mesh import Mesh, check_vertex_count

NUMBER = rb"[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf)"
COLOR_NAMES = [(b"r", b"g", b"b"), (b"red", b"green", b"blue"), (b"rf", b"gf", b"bf")]
INTENSITY_NOTE = (
    "Columns 4 to 7 are read as intensity, red, green and blue. For another order, name the "
    "columns in the first line."
)


def read_xyz(path: Path) -> Mesh:
    raw_content = text.read_text(path).replace(b'"', b"")
    content = text.strip_comments(raw_content)
    first_row = re.search(rb"(?im)^[ \t]*%b(?:[ \t,;]+%b){2}.*" % (NUMBER, NUMBER), content)
    if not first_row:
        raise ValueError("no line starts with three numbers")
    preamble = content[: first_row.start()]
    last_line = preamble.rstrip().rpartition(b"\n")[2]
    if len(re.findall(rb"(?<![^\s,;])%b(?![^\s,;])" % NUMBER, last_line)) > 1:
        shown = last_line[:60].decode(errors="replace")
        raise ValueError(f"its first point, {shown!r}, is not three numbers")
    check_vertex_count(content.count(b"\n", first_row.start()) - 1)
    # With semicolons or spaces as separators, a comma is a decimal mark, which is rejected.
    is_comma_separated = b";" not in first_row[0] and not re.search(
        rb"\d[ \t]+[-+\d]", first_row[0]
    )
    separator = b"," if is_comma_separated else b";"
    chunks = text.split_chunks(content, first_row.start())
    rows = text.parse_rows(chunk.replace(separator, b" ") for chunk in chunks)
    table = rows.get_columns(max(rows.lengths.max(), 3), "point")

    for line in raw_content.split(b"\n", preamble.count(b"\n"))[:-1]:  # names may be a comment
        names = re.findall(rb"\w+", re.sub(rb"\(.*?\)|\[.*?\]", b"", line.lower()))
        if len(names) == table.shape[1] and {b"x", b"y", b"z"} <= set(names):
            channels = next((c for c in COLOR_NAMES if set(c) <= set(names)), ())
            table = table[:, [names.index(name) for name in (b"x", b"y", b"z", *channels)]]
            return Mesh(table[:, :3], colours=to_rgba(table[:, 3:]) if channels else None)
    colors, is_ambiguous = _infer_colors(table[:, 3:])
    return Mesh(table[:, :3], colours=colors, notes=[INTENSITY_NOTE] * is_ambiguous)


def _infer_colors(columns: Floats) -> tuple[Floats | None, bool]:
    """Find RGB among unnamed columns, and return whether another choice was plausible too."""
    sample = columns[:: 1 + len(columns) // 10_000]
    indices = list(range(columns.shape[1]))
    for start in reversed(indices[:-2]):
        lengths = np.linalg.norm(sample[:, start : start + 3], axis=1)
        if np.mean(np.abs(lengths - 1) < 0.02) > 0.9 and (lengths[lengths > 0] > 0.9).all():
            del indices[start : start + 3]  # normals
            break
    is_byte = (columns == columns.round().clip(0, 255)).all(axis=0)
    is_fraction = (columns == columns.clip(0, 1)).all(axis=0)
    triples = [indices[start : start + 3] for start in range(len(indices) - 2)]
    triples = [t for t in triples if is_byte[t].all() and not is_fraction[t].all()] or [
        t for t in triples if is_fraction[t].all() and not is_byte[t].all()
    ]
    if not triples:
        return None, False
    # Scanners write intensity before the colors. A constant 255 or 1 after them is alpha.
    is_ambiguous = len(triples) > 1 and triples[0][0] + 1 == triples[1][0]
    if is_ambiguous:
        last_column = sample[:, triples[1][2]]
        is_ambiguous = not (last_column == (255 if is_byte[triples[1]].all() else 1)).all()
    return to_rgba(columns[:, triples[is_ambiguous]]), is_ambiguous
