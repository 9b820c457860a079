"""Writing GLB files."""

import json
import struct
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.atomic_write import write_atomically
from ...core.triangulation import triangulate_polygons
from ..colors import to_linear
from ..images import encode_image
from ..materials import WHITE, Material
from ..mesh import Mesh
from .document import COMPONENT_TYPES, ELEMENT_WIDTHS, POINTS, TRIANGLES, Json

FLOAT, UNSIGNED_INT = 5126, 5125
NEAREST_FILTER, LINEAR_FILTER = 9728, 9729
WRAP_MODES: dict[Literal["repeat", "extend", "mirror"], int] = {
    "repeat": 10497,
    "extend": 33071,
    "mirror": 33648,
}


class GlbBuilder:
    """Accumulates the JSON and the binary chunk of a file with one scene."""

    def __init__(self) -> None:
        self.json: Json = {
            "asset": {"version": "2.0", "generator": "NFM Shape Match"},
            "scene": 0,
            "scenes": [{"nodes": []}],
        }
        self._binary = bytearray()
        self._image_indices: dict[int, int] = {}

    def add_item(self, collection: str, item: Json) -> int:
        """Append to a top-level array such as "nodes", and return the index."""
        self.json.setdefault(collection, []).append(item)
        return len(self.json[collection]) - 1

    def add_view(self, data: bytes) -> int:
        view = {"buffer": 0, "byteOffset": len(self._binary), "byteLength": len(data)}
        self._binary += data
        self._binary += bytes(-len(data) % 4)
        return self.add_item("bufferViews", view)

    def add_accessor(self, values: Floats, component_type: int = FLOAT) -> int:
        """Add (count, width) values."""
        values = values.astype(COMPONENT_TYPES[component_type])
        view = {"bufferView": self.add_view(values.tobytes())}
        return self.add_item("accessors", view | _describe_values(values, component_type))

    def add_sparse_accessor(self, values: Floats) -> int:
        """Add (count, width) values, storing only the nonzero rows if that is smaller."""
        values = values.astype(COMPONENT_TYPES[FLOAT])
        rows = np.union1d(np.flatnonzero(values.any(axis=1)), [0])  # glTF requires a row
        if 2 * len(rows) > len(values):
            return self.add_accessor(values)
        indices = self.add_view(rows.astype(COMPONENT_TYPES[UNSIGNED_INT]).tobytes())
        sparse = {
            "count": len(rows),
            "indices": {"bufferView": indices, "componentType": UNSIGNED_INT},
            "values": {"bufferView": self.add_view(values[rows].tobytes())},
        }
        return self.add_item("accessors", {"sparse": sparse} | _describe_values(values, FLOAT))

    def add_material(self, material: Material, has_uv: bool) -> int:
        model: Json = {"metallicFactor": 0}
        if material.color != WHITE:
            model["baseColorFactor"] = list(material.color)
        if material.texture is not None and has_uv:
            if (key := id(material.texture)) not in self._image_indices:
                data = encode_image(material.texture, ("PNG", "JPEG"))
                mime_type = "image/png" if data.startswith(b"\x89PNG") else "image/jpeg"
                image = {"bufferView": self.add_view(data), "mimeType": mime_type}
                self._image_indices[key] = self.add_item("images", image)
            sampler = dict.fromkeys(("wrapS", "wrapT"), WRAP_MODES[material.extension])
            sampler["magFilter"] = LINEAR_FILTER if material.smooth else NEAREST_FILTER
            texture = {
                "source": self._image_indices[key],
                "sampler": self.add_item("samplers", sampler),
            }
            model["baseColorTexture"] = {"index": self.add_item("textures", texture)}
        item = {
            "pbrMetallicRoughness": model,
            "doubleSided": True,
            "alphaMode": material.alpha_mode,
        }
        if material.alpha_mode == "MASK":
            item["alphaCutoff"] = material.alpha_cutoff
        return self.add_item("materials", item | {"name": material.name or "surface"})

    def add_mesh(self, mesh: Mesh, name: str) -> list[tuple[Json, Ints]]:
        """Add a root node per part, with a primitive per material. `name` is for a single part.

        Returns each primitive with the indices of its vertices in `mesh`, to add attributes to.
        """
        originals, corners, uv = mesh.split_uv_seams()
        attributes = {"POSITION": mesh.vertices.astype(np.float32).take(originals, axis=0)}
        if uv is not None:
            attributes["TEXCOORD_0"] = np.c_[uv[:, 0], 1 - uv[:, 1]]
        if mesh.colours is not None:
            attributes["COLOR_0"] = to_linear(mesh.colours.astype(np.float32)).take(
                originals, axis=0
            )
        replaces_color = mesh.colours is not None and not mesh.multiplies_colors
        materials = [
            self.add_material(
                replace(m, color=WHITE) if replaces_color and not m.texture else m, uv is not None
            )
            for m in mesh.materials or [Material()]
        ]
        primitives = []
        part_primitives: dict[int, list[Json]] = {}
        for part, material, vertices, triangles in _split_primitives(mesh, originals, corners):
            primitive: Json = {"attributes": {}, "material": materials[material], "mode": POINTS}
            for attribute, values in attributes.items():
                primitive["attributes"][attribute] = self.add_accessor(
                    values.take(vertices, axis=0)
                )
            if len(triangles):
                indices = self.add_accessor(triangles.reshape(-1, 1), UNSIGNED_INT)
                primitive |= {"mode": TRIANGLES, "indices": indices}
            part_primitives.setdefault(part, []).append(primitive)
            primitives.append((primitive, originals[vertices]))
        for part, items in part_primitives.items():
            node = {
                "mesh": self.add_item("meshes", {"primitives": items}),
                "name": mesh.get_part_name(part) if len(part_primitives) > 1 else name,
            }
            self.json["scenes"][0]["nodes"].append(self.add_item("nodes", node))
        return primitives

    def write(self, path: Path) -> None:
        header = json.dumps(self.json | {"buffers": [{"byteLength": len(self._binary)}]}).encode()
        header += b" " * (-len(header) % 4)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.write(struct.pack("<4sII", b"glTF", 2, 28 + len(header) + len(self._binary)))
            file.write(struct.pack("<I4s", len(header), b"JSON") + header)
            file.write(struct.pack("<I4s", len(self._binary), b"BIN"))
            file.write(self._binary)


def write_glb(path: Path, mesh: Mesh) -> None:
    builder = GlbBuilder()
    builder.add_mesh(mesh, path.stem)
    builder.write(path)


def _describe_values(values: Floats, component_type: int) -> Json:
    return {
        "componentType": component_type,
        "count": len(values),
        "type": next(name for name, width in ELEMENT_WIDTHS.items() if width == values.shape[1]),
        "min": [column.min().item() for column in values.T],
        "max": [column.max().item() for column in values.T],
    }


def _split_primitives(
    mesh: Mesh, originals: Ints, corners: Ints
) -> list[tuple[int, int, Ints, Ints]]:
    """Return each primitive's part, material, ascending vertex indices, and local triangles.

    Primitives are sorted by part and first vertex, so that a mesh from glTF keeps its order.
    """
    triangle_corners, triangle_faces = triangulate_polygons(mesh.vertices, mesh.corners, mesh.sizes)
    triangles, stride = corners[triangle_corners], len(mesh.materials) or 1
    face_keys = mesh.get_face_parts() * stride + mesh.get_face_materials()
    vertex_parts = np.zeros_like(originals) if mesh.parts is None else mesh.parts[originals]
    vertex_keys = vertex_parts * stride
    keys = face_keys[triangle_faces]
    if not (keys.any() or vertex_keys.any()):
        return [(0, 0, np.arange(len(originals)), triangles)]
    # A loose vertex joins the primitive of the last referenced vertex of its part.
    vertex_keys[triangles] = keys[:, None]
    is_anchor = np.diff(vertex_parts, prepend=-1) != 0
    is_anchor[triangles] = True
    vertex_keys = vertex_keys[np.maximum.accumulate(np.arange(len(originals)) * is_anchor)]
    triangle_order, vertex_order = (
        np.argsort(keys, kind="stable"),
        np.argsort(vertex_keys, kind="stable"),
    )
    keys, vertex_keys = keys[triangle_order], vertex_keys[vertex_order]
    local_indices, primitives = np.empty_like(originals), []
    for key in np.union1d(keys, vertex_keys).tolist():
        selected = triangles[triangle_order[slice(*np.searchsorted(keys, [key, key + 1]))]]
        vertices = vertex_order[slice(*np.searchsorted(vertex_keys, [key, key + 1]))]
        local_indices[selected], local_indices[vertices] = -1, 0
        vertices = np.sort(np.r_[vertices, np.unique(selected[local_indices[selected] < 0])])
        local_indices[vertices] = np.arange(len(vertices))
        primitives.append((key // stride, key % stride, vertices, local_indices[selected]))
    return sorted(primitives, key=lambda primitive: (primitive[0], primitive[2][0]))
