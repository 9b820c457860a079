"""PLY, as text or binary in either byte order."""

import re
import struct
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from . import text
from .colors import to_rgba
from .images import quantize_pixels
from .materials import Material, load_texture
from .mesh import Mesh, check_vertex_count
from .sidecars import SidecarWriter, decode_name, read_sidecar

TYPE_NAMES = "char uchar short ushort int uint float double"
SIZED_TYPE_NAMES = "int8 uint8 int16 uint16 int32 uint32 float32 float64 int64 uint64"
TYPE_CODES = dict(
    zip(f"{TYPE_NAMES} {SIZED_TYPE_NAMES}".split(), "bBhHiIfd" * 2 + "qQ", strict=True)
)
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
CHANNELS = ("red", "green", "blue", "alpha")
UV_NAMES = [("s", "t"), ("u", "v"), ("texture_u", "texture_v")]
MIN_RECORD_BYTES = 7  # a triangle with 16-bit indices
MSVC_NAN = re.compile(rb"1\.#[A-Z]+\d*(?:e[-+]\d+)?")


@dataclass(frozen=True)
class Property:
    name: str
    type_code: str
    length_code: str | None = None
    """The type of a list's length. None for a scalar."""


class Column(NamedTuple):
    values: Floats
    lengths: Ints | None = None
    """(records,) the length of each list. None for a scalar."""


def read_ply(path: Path) -> Mesh:
    data = path.read_bytes()
    header_end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", data)
    header = data[: header_end.start() if header_end else 0].replace(b"\r", b"\n")
    encoding = re.search(rf"format\s+({'|'.join(BYTE_ORDERS)})", header.decode("latin-1"))
    if not header_end or not encoding:
        raise ValueError("it has no PLY header")
    elements = _parse_header(header)
    check_vertex_count(elements.get("vertex", (0, []))[0])
    if "tristrips" in elements:
        raise ValueError("it has triangle strips instead of faces")
    tables = _read_elements(data, header_end.end(), elements, encoding[1])
    vertex_table, face_table = tables.get("vertex", {}), tables.get("face", {})

    def stack_columns(*names: str) -> Floats | None:
        columns = [vertex_table[name] for name in names if name in vertex_table]
        arrays = [column.values for column in columns if column.lengths is None]
        if len(arrays) < min(len(names), 3):
            return None
        return np.stack(arrays, axis=1, dtype=np.float64)

    if (vertices := stack_columns("x", "y", "z")) is None:
        raise ValueError("its vertices have no x, y and z")
    faces = face_table.get("vertex_indices") or face_table.get("vertex_index")
    if faces is None or faces.lengths is None:
        if elements.get("face", (0, []))[0]:
            raise ValueError("its faces have no vertex_indices")
        corners = sizes = np.empty(0, np.int64)
    else:
        corners, sizes = text.to_integers(faces.values), faces.lengths

    uv, colors = None, None
    if "texcoord" in face_table and (lengths := face_table["texcoord"].lengths) is not None:
        has_uv = lengths == 2 * sizes if len(lengths) == len(sizes) else np.zeros(0, bool)
        if has_uv.any():
            values = face_table["texcoord"].values
            if has_uv.all():
                uv = values.reshape(-1, 2).astype(np.float64)
            else:
                uv = np.zeros((len(corners), 2))
                uv[has_uv.repeat(sizes)] = values[has_uv.repeat(lengths)].reshape(-1, 2)
    for names in UV_NAMES:
        if uv is None and len(corners) and (vertex_uv := stack_columns(*names)) is not None:
            uv = vertex_uv.take(corners, axis=0, mode="clip")
    type_codes = {prop.name: prop.type_code for prop in elements["vertex"][1]}
    for prefix in ("", "diffuse_"):
        if (channels := stack_columns(*(prefix + name for name in CHANNELS))) is not None:
            colors = to_rgba(
                channels, {"B": 255, "H": 65535}.get(type_codes.get(f"{prefix}red", ""))
            )

    if copies := tables.get("seam_copy", {}).get("original"):  # see write_ply
        count = len(vertices) - len(copies.values)
        if count <= 0 or corners.min(initial=0) < 0:
            raise ValueError("its seam_copy element does not fit its vertices")
        corners = np.r_[np.arange(count), text.to_integers(copies.values)][corners]
        vertices, colors = vertices[:count], None if colors is None else colors[:count]
    mesh = Mesh(vertices, corners, sizes, uv, colors)
    return mesh.replace_materials(uv, *_read_materials(path, header, face_table.get("texnumber")))


def _read_materials(
    path: Path, header: bytes, texture_indices: Column | None
) -> tuple[list[Material], Ints | None]:
    """MeshLab's convention: `texnumber` selects one of the `TextureFile` comments, or is -1."""
    materials = []
    for name in map(decode_name, re.findall(rb"(?i)comment\s+TextureFile\s(.+)", header)):
        texture = load_texture(partial(read_sidecar, path, name))
        materials.append(Material(texture=texture, missing_texture="" if texture else name))
    if not materials or texture_indices is None or texture_indices.lengths is not None:
        return materials[:1], None
    indices = text.to_integers(texture_indices.values)
    if (is_untextured := (indices < 0) | (indices >= len(materials))).any():
        indices[is_untextured] = len(materials)
        materials.append(Material())
    return materials, indices


def _parse_header(header: bytes) -> dict[str, tuple[int, list[Property]]]:
    elements: dict[str, tuple[int, list[Property]]] = {}
    properties: list[Property] = []
    for line in map(decode_name, header.splitlines()):
        match line.split():
            case ["element", name, count] if count.isdecimal() and name not in elements:
                elements[name] = int(count), (properties := [])
            case ["property", "list", length, kind, *words] if {length, kind} <= {*TYPE_CODES}:
                properties.append(Property(" ".join(words), TYPE_CODES[kind], TYPE_CODES[length]))
            case ["property", kind, *words] if kind in TYPE_CODES:
                properties.append(Property(" ".join(words), TYPE_CODES[kind]))
            case ["element" | "property", *_]:
                raise ValueError(f"its header has the invalid line {line[:60]!r}")
    return elements


def _read_elements(
    body: bytes, offset: int, elements: dict[str, tuple[int, list[Property]]], encoding: str
) -> dict[str, dict[str, Column]]:
    if encoding == "ascii":  # once parsed, text is a binary file of doubles
        chunks = (
            MSVC_NAN.sub(b"nan", c) if b"#" in c else c for c in text.split_chunks(body, offset)
        )
        body, offset = b"".join(text.parse_numbers(c).astype(np.float64).data for c in chunks), 0
    tables = {}
    for name, (count, properties) in elements.items():
        if encoding == "ascii":
            properties = [
                replace(prop, type_code="d", length_code=prop.length_code and "d")
                for prop in properties
            ]
        tables[name], offset = _read_records(body, offset, count, properties, BYTE_ORDERS[encoding])
    if len(body[offset:].strip(b"\0\r\n ")) >= MIN_RECORD_BYTES or (
        encoding == "ascii" and offset < len(body)
    ):
        raise ValueError("it has more data than its header declares")
    return tables


def _view_unaligned(buffer: Any, dtype: str) -> Any:
    """An array whose element i starts at byte i of `buffer`."""
    return np.ndarray(max(len(buffer) - np.dtype(dtype).itemsize + 1, 0), dtype, buffer, 0, (1,))


def _read_records(
    body: bytes, start: int, count: int, properties: list[Property], byte_order: str
) -> tuple[dict[str, Column], int]:
    """Return the columns of an element that begins at byte `start`, and the offset of its end."""
    if not properties:
        return {}, start
    if start + count > len(body):
        raise ValueError("it is truncated")

    def locate_values(offsets: Ints) -> tuple[list[tuple[Ints, Ints | None]], Ints]:
        """From the offsets of records to those of each property's values, and the records' ends."""
        spans = []
        for prop in properties:
            lengths = None
            if prop.length_code:
                stored = _view_unaligned(body, byte_order + prop.length_code)
                lengths = stored[offsets.clip(0, len(stored) - 1)].astype(np.int64)
                lengths = lengths.clip(0, len(body))
                offsets = offsets + stored.itemsize
            spans.append((offsets, lengths))
            offsets = offsets + np.dtype(prop.type_code).itemsize * (
                1 if lengths is None else lengths
            )
        return spans, offsets

    # Nearly always, every record is as long as the first, and no sequential scan is needed.
    stride = int(locate_values(np.array([start]))[1][0]) - start if count else 0
    offsets = start + stride * np.arange(count)
    spans, ends = locate_values(offsets)
    if (ends != offsets + stride).any() or start + stride * count > len(body):
        spans, ends = locate_values(_scan_records(body, start, count, properties, byte_order))
    if (end := int(ends.max(initial=start))) > len(body):
        raise ValueError("it is truncated")
    columns = {}
    for prop, (offsets, lengths) in zip(properties, spans, strict=True):
        values = _view_unaligned(body, byte_order + prop.type_code)
        if lengths is None:
            columns[prop.name] = Column(values[offsets])
        else:
            items = text.gather_ranges(values, offsets, lengths, values.itemsize)
            columns[prop.name] = Column(items, lengths)
    return columns, end


def _scan_records(
    body: bytes, offset: int, count: int, properties: list[Property], byte_order: str
) -> Ints:
    """The offset of each record, where lists differ in length."""
    lists, scalar_bytes = [], 0
    for prop in properties:
        item_size = np.dtype(prop.type_code).itemsize
        if prop.length_code:
            prefix = struct.Struct(f"{byte_order}{scalar_bytes}x{prop.length_code}")
            lists.append((prefix.unpack_from, prefix.size, item_size))
        scalar_bytes = 0 if prop.length_code else scalar_bytes + item_size
    offsets = []
    try:
        for _ in range(count):
            offsets.append(offset)
            for unpack_length, prefix_size, item_size in lists:
                if not (length := unpack_length(body, offset)[0]) >= 0:
                    raise ValueError(f"it has a list of length {length}")
                offset += prefix_size + int(length) * item_size
            offset += scalar_bytes
    except struct.error:
        raise ValueError("it is truncated") from None
    return np.array(offsets)


def write_ply(path: Path, mesh: Mesh) -> None:
    """UVs are written per corner for MeshLab, and per vertex for Blender.

    The latter needs copies of the vertices on seams. The element `seam_copy` lists their originals.
    """
    writer, header = SidecarWriter(path), ["ply", "format binary_little_endian 1.0"]
    originals, corners, vertex_uv = mesh.split_uv_seams()
    coordinates = mesh.vertices.take(originals, axis=0).T
    vertex = {f"double {axis}": Column(row) for axis, row in zip("xyz", coordinates, strict=True)}
    if mesh.colours is not None:
        channels = quantize_pixels(mesh.colours, np.uint8).take(originals, axis=0).T
        vertex |= {f"uchar {name}": Column(c) for name, c in zip(CHANNELS, channels, strict=False)}
    face = {"int vertex_indices": Column(corners, mesh.sizes)}
    elements = {"vertex": vertex, "face": face}
    if mesh.uv is not None and vertex_uv is not None:
        vertex |= {"float s": Column(vertex_uv[:, 0]), "float t": Column(vertex_uv[:, 1])}
        face["float texcoord"] = Column(mesh.uv.ravel(), 2 * mesh.sizes)
    if len(originals) > len(mesh.vertices):
        elements["seam_copy"] = {"int original": Column(originals[len(mesh.vertices) :])}
    if any(material.texture for material in mesh.materials):
        for material in mesh.materials:
            header.append(f"comment TextureFile {writer.add_sidecar('png', material.encode_png())}")
        if len(mesh.materials) > 1:
            face["int texnumber"] = Column(mesh.get_face_materials())
    bodies = [_encode_element(name, columns, header) for name, columns in elements.items()]
    writer.write(["\n".join([*header, "end_header\n"]).encode(), *bodies])


def _encode_element(name: str, columns: dict[str, Column], header: list[str]) -> memoryview:
    """Append the element's declaration to `header`, and return its records."""
    first_column = next(iter(columns.values()))
    count = len(first_column.values if first_column.lengths is None else first_column.lengths)
    header.append(f"element {name} {count}")
    fields: list[tuple[str, Floats, Ints | None]] = []
    for declaration, (values, lengths) in columns.items():
        dtype = "<" + TYPE_CODES[declaration.split()[0]]
        if lengths is not None:
            length_type = "uchar" if lengths.max(initial=0) < 256 else "int"
            declaration = f"list {length_type} {declaration}"
            fields.append(("<" + TYPE_CODES[length_type], lengths, None))
        header.append(f"property {declaration}")
        fields.append((dtype, values, lengths))
    if all(lengths is None or (lengths == lengths[:1]).all() for _, _, lengths in fields):
        tables = [
            values.astype(dtype).reshape(count, -1 if count else 0) for dtype, values, _ in fields
        ]
        return np.concatenate([table.view(np.uint8) for table in tables], axis=1).ravel().data
    widths = [
        np.dtype(d).itemsize * (1 if lengths is None else lengths) for d, _, lengths in fields
    ]
    record_sizes = np.broadcast_to(sum(widths), count)
    offsets, buffer = np.cumsum(record_sizes) - record_sizes, bytearray(int(record_sizes.sum()))
    for (dtype, values, lengths), width in zip(fields, widths, strict=True):
        view = _view_unaligned(buffer, dtype)
        if lengths is None:
            view[offsets] = values
        else:
            view[text.concatenate_ranges(offsets, lengths, view.itemsize)] = values
        offsets += width
    return memoryview(buffer)
