"""Wavefront OBJ. All objects of a file are parts of one mesh."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from . import mtl, text
from .colors import to_rgba
from .mesh import Mesh, check_vertex_count
from .sidecars import SidecarWriter, decode_name

LINES_PER_CHUNK = 1 << 13  # temporary arrays stay in the CPU cache
SPACE, NEWLINE, SLASH = b" \n/"


class _Statements:
    """The lines of a file, selected by keyword without a Python loop over them."""

    def __init__(self, content: bytes) -> None:
        if b"\\" in content:
            content = content.replace(b"\\\n", b" ")
        content = content if content.endswith(b"\n") else content + b"\n"
        self._index_lines(content)
        if np.isin(self._first_bytes, list(b" \t")).any():
            self._index_lines(re.sub(rb"\n[ \t]+", b"\n", content).lstrip(b" \t"))

    def _index_lines(self, content: bytes) -> None:
        self._codes = codes = np.frombuffer(content, np.uint8)
        line_ends = [
            np.flatnonzero(codes[start : start + text.CHUNK_BYTES] == NEWLINE) + (start + 1)
            for start in range(0, len(codes), text.CHUNK_BYTES)
        ]
        self._starts = np.concatenate([[0], *line_ends])
        self._first_bytes = codes[self._starts[:-1]]

    def find_lines(self, keyword: bytes) -> Ints:
        lines = np.flatnonzero(self._first_bytes == keyword[0])
        for offset, code in enumerate(keyword[1:], start=1):
            lines = lines[self._codes[self._starts[lines] + offset] == code]
        return lines[self._codes[self._starts[lines] + len(keyword)] <= SPACE]

    def get_chunks(self, lines: Ints, keyword: bytes) -> Iterator[bytes]:
        """Yield the text of `lines`, without their keyword and comments."""
        for chunk in np.split(lines, range(LINES_PER_CHUNK, len(lines), LINES_PER_CHUNK)):
            starts, ends = self._starts[chunk], self._starts[chunk + 1]
            run_starts = starts[np.diff(chunk, prepend=-2) > 1].tolist()
            run_ends = ends[np.diff(chunk, append=-1) != 1].tolist()
            runs = map(self._codes.data.__getitem__, map(slice, run_starts, run_ends))
            codes = np.frombuffer(bytearray().join(runs), np.uint8)
            offsets = np.cumsum(ends - starts) - (ends - starts)
            codes[offsets[:, None] + np.arange(len(keyword))] = SPACE
            yield text.strip_comments(codes.tobytes())

    def get_names(self, lines: Ints, keyword: bytes) -> list[str]:
        starts, ends = (
            (self._starts[lines] + len(keyword)).tolist(),
            self._starts[lines + 1].tolist(),
        )
        spans = zip(starts, ends, strict=True)
        return [decode_name(self._codes[start:end].tobytes()) for start, end in spans]


def read_obj(path: Path, read_uv: bool = True) -> Mesh:
    statements = _Statements(text.read_text(path))
    vertex_lines, uv_lines, face_lines = map(statements.find_lines, (b"v", b"vt", b"f"))
    check_vertex_count(len(vertex_lines))
    rows, colors = text.parse_rows(statements.get_chunks(vertex_lines, b"v")), None
    if len(rows.starts) < len(vertex_lines):
        raise ValueError("a vertex has no coordinates")
    vertices = rows.get_columns(3, "vertex")
    if (has_color := rows.lengths >= 6).any():
        colors = np.ones((len(vertices), 4))
        colors[has_color] = to_rgba(rows.values[rows.starts[has_color, None] + [3, 4, 5]])

    read_uv = read_uv and len(uv_lines) > 0
    parsed_chunks = (_parse_faces(c, read_uv) for c in statements.get_chunks(face_lines, b"f"))
    sizes, vertex_indices, uv_indices = map(np.concatenate, zip(*parsed_chunks, strict=True))

    def resolve_indices(indices: Ints, element_lines: Ints) -> Ints:
        """Make indices 0-based. A negative one counts back from the face's line."""
        if indices.min(initial=0) >= 0:
            return np.subtract(indices, 1, out=indices)
        preceding_counts = np.searchsorted(element_lines, face_lines).repeat(sizes)
        return np.where(indices < 0, indices + preceding_counts, indices - 1)

    corners, uv = resolve_indices(vertex_indices, vertex_lines), None
    if (has_uv := uv_indices != 0).any():
        rows = text.parse_rows(statements.get_chunks(uv_lines, b"vt"))
        table = np.zeros((len(rows.starts) + 1, 2))  # the last row is for corners without a UV
        table[:-1, 0] = rows.values[rows.starts]
        table[:-1, 1] = np.where(
            rows.lengths > 1, rows.values.take(rows.starts + 1, mode="clip"), 0
        )
        uv_rows = resolve_indices(uv_indices, uv_lines)
        is_invalid = ((uv_rows < 0) & has_uv) | (uv_rows >= len(table) - 1)
        if is_invalid.any() or len(rows.starts) < len(uv_lines):
            raise ValueError("a face refers to a missing UV")
        uv = table.take(uv_rows, axis=0)

    names, face_materials = _label_lines(statements, b"usemtl", face_lines)
    libraries = statements.get_names(statements.find_lines(b"mtllib"), b"mtllib")
    entries = mtl.read_materials(path, libraries, names) if libraries or any(names) else []
    transforms = np.array([transform for _, transform in entries]).reshape(-1, 2, 2)
    if uv is not None and (transforms != mtl.IDENTITY).any():
        scales, offsets = transforms[face_materials.repeat(sizes)].transpose(1, 0, 2)
        uv = uv * scales + offsets

    parts, part_names = None, []
    if len(statements.find_lines(b"o")):
        lines = np.r_[vertex_lines, face_lines]
        object_names, labels = _label_lines(statements, b"o", lines)
        parts = labels[: len(vertices)]
        parts.put(corners, labels[len(vertices) :].repeat(sizes), mode="clip")
        is_used = np.bincount(parts) > 0
        parts = (np.cumsum(is_used) - 1)[parts]
        part_names = [object_names[index] or "" for index in np.flatnonzero(is_used)]
    return Mesh(
        vertices,
        corners,
        sizes,
        uv,
        colors,
        materials=[material for material, _ in entries],
        face_materials=face_materials,
        parts=parts,
        part_names=part_names,
    )


def _parse_faces(block: bytes, read_uv: bool) -> tuple[Ints, Ints, Ints]:
    """Return each line's corner count, and each corner's vertex and, if read, UV index or 0."""
    codes = np.frombuffer(b"\n\n" + block, np.uint8)
    is_token = (codes > SPACE) & (codes != SLASH)
    separators = np.flatnonzero(is_token[1:] > is_token[:-1])  # the byte before each index
    indices = text.to_integers(text.parse_numbers(block.replace(b"/", b" ")))
    follows_slash, uv_indices = codes[separators] == SLASH, np.empty(0, np.int64)
    first_tokens = np.flatnonzero(~follows_slash)
    if read_uv:
        is_uv: Bools = np.append(follows_slash & (codes[separators - 1] != SLASH), False)
        uv_indices = np.append(indices, 0)[first_tokens + 1] * is_uv[first_tokens + 1]
    line_ends = np.flatnonzero(codes == NEWLINE)[1:]
    return (
        np.diff(np.searchsorted(separators[first_tokens], line_ends)),
        indices[first_tokens],
        uv_indices,
    )


def _label_lines(
    statements: _Statements, keyword: bytes, lines: Ints
) -> tuple[list[str | None], Ints]:
    """Return the names that are in effect at `lines`, and an index into them for each line."""
    name_lines = statements.find_lines(keyword)
    names = [None, *statements.get_names(name_lines, keyword)]
    sections = np.searchsorted(name_lines, lines)
    labels: dict[str | None, int] = {}
    section_labels = np.zeros(len(names), np.int64)
    for section in np.flatnonzero(np.bincount(sections)).tolist():
        section_labels[section] = labels.setdefault(names[section], len(labels))
    return list(labels), section_labels[sections]


def write_obj(path: Path, mesh: Mesh) -> None:
    writer = SidecarWriter(path)
    library_name, material_names = "", list[str]()
    if mesh.materials:
        library_name, material_names = mtl.add_library(writer, mesh.materials)
    writer.write(_format_mesh(mesh, library_name, material_names))


def _format_mesh(mesh: Mesh, library_name: str, material_names: list[str]) -> Iterator[bytes]:
    if library_name:
        yield f"mtllib {library_name}\n".encode()
    table = mesh.vertices.astype(np.float64)
    if mesh.colours is not None:
        table = np.c_[table, mesh.colours[:, :3].astype(np.float64).round(5)]
    yield from _format_rows(b"v", table.ravel(), np.full(len(table), table.shape[1]))
    _, uv_indices, uv = mesh.split_uv_seams()
    indices, width = mesh.corners + 1, 1
    if uv is not None:
        yield from _format_rows(b"vt", uv.ravel(), np.full(len(uv), 2))
        indices, width = np.stack([indices, uv_indices + 1], axis=1).ravel(), 2

    statements = _create_statements(mesh, material_names)
    chunks = _format_rows(b"f", indices, width * mesh.sizes, join_pairs=uv is not None)
    for chunk, chunk_statements in zip(chunks, statements, strict=True):
        lines = chunk.splitlines(keepends=True) if chunk_statements else [chunk]
        for line_index, statement in chunk_statements:
            lines[line_index] = statement + lines[line_index]
        yield b"".join(lines)


def _create_statements(mesh: Mesh, material_names: list[str]) -> list[list[tuple[int, bytes]]]:
    """For each chunk of faces, the `usemtl` and `o` lines with the face that each precedes."""
    chunks: list[list[tuple[int, bytes]]] = [[] for _ in range(0, len(mesh.sizes), LINES_PER_CHUNK)]

    def add_statements(labels: Ints, statements: list[bytes]) -> None:
        faces = np.flatnonzero(np.diff(labels, prepend=-1))
        for face, label in zip(faces.tolist(), labels[faces].tolist(), strict=True):
            chunks[face // LINES_PER_CHUNK].append((face % LINES_PER_CHUNK, statements[label]))

    if material_names:
        add_statements(
            mesh.get_face_materials(), [f"usemtl {n}\n".encode() for n in material_names]
        )
    if mesh.parts is not None:
        names = [
            re.sub(r"[\r\n\\]", "_", mesh.get_part_name(p)) for p in range(mesh.parts.max() + 1)
        ]
        if len(set(names)) < len(names):
            names = [f"{name}.{part}" for part, name in enumerate(names)]
        add_statements(mesh.get_face_parts(), [f"o {name}\n".encode() for name in names])
    return chunks


def _format_rows(
    keyword: bytes, values: Floats, lengths: Ints, join_pairs: bool = False
) -> Iterator[bytes]:
    """Format `values` as lines of these `lengths`, by editing the commas of a JSON array."""
    import orjson

    offsets = np.r_[0, np.cumsum(lengths)]
    for start in range(0, len(lengths), LINES_PER_CHUNK):
        bounds = offsets[start : start + LINES_PER_CHUNK + 1]
        chunk = np.ascontiguousarray(values[bounds[0] : bounds[-1]])
        encoded = orjson.dumps(chunk, option=orjson.OPT_SERIALIZE_NUMPY)
        codes = np.frombuffer(bytearray(encoded[1:-1]), np.uint8)
        commas = np.flatnonzero(codes == ord(","))
        codes[commas] = SPACE
        if join_pairs:
            codes[commas[::2]] = SLASH
        codes[commas[bounds[1:-1] - bounds[0] - 1]] = NEWLINE
        yield b"%b %b\n" % (keyword, codes.tobytes().replace(b"\n", b"\n%b " % keyword))
