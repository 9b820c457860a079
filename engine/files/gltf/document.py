"""Access to the buffers, accessors and nodes of a glTF file, with compression decoded."""

import base64
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.arrays import Floats, Ints
from ..sidecars import read_sidecar

Json = dict[str, Any]
COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
ELEMENT_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 0, 4, 5, 6
DRACO = "KHR_draco_mesh_compression"
MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
MAX_COMPRESSION_RATIO = 1024  # bounds what a damaged count can allocate


@contextmanager
def translate_schema_errors() -> Iterator[None]:
    """Turn the errors that JSON of the wrong structure causes into a ValueError."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, RecursionError, struct.error) as error:
        raise ValueError("a required property is missing or has the wrong type") from error


def compose_transforms(translation: Any, rotation: Any, scale: Any) -> Floats:
    """(..., 4, 4) matrices from translations, xyzw quaternions and scales, which broadcast."""
    linear = Rotation.from_quat(rotation).as_matrix() * np.asarray(scale, float)[..., None, :]
    translation = np.asarray(translation, float)
    matrices = np.zeros((*np.broadcast_shapes(linear.shape[:-2], translation.shape[:-1]), 4, 4))
    matrices[..., :3, :3], matrices[..., :3, 3], matrices[..., 3, 3] = linear, translation, 1
    return matrices


class Document:
    """A parsed file. Use it inside `translate_schema_errors`."""

    def __init__(self, path: Path) -> None:
        self.path, data = path, path.read_bytes()
        self._file_size, self._binary_chunk = len(data), memoryview(b"")
        if data.startswith(b"glTF"):
            (size,) = struct.unpack_from("<I", data, 12)
            data, self._binary_chunk = data[20 : 20 + size], memoryview(data)[28 + size :]
        self.json: Json = json.loads(data)
        for extension in self.json.get("extensionsRequired", []):
            if "compression" in extension and extension not in (DRACO, *MESHOPT_EXTENSIONS):
                raise ValueError(f"it requires the unsupported extension {extension}")
        self.nodes: list[Json] = self.json.get("nodes", [])
        self.parents: dict[int, int] = {
            child: index
            for index, node in enumerate(self.nodes)
            for child in node.get("children", [])
        }
        self.read_view = cache(self._read_view)
        self._read_buffer = cache(lambda index: self.read_resource(self.json["buffers"][index]))
        self._decode_draco = cache(self._decode_draco_view)
        self._world_matrices: dict[int, Floats] = {}

    def get_ancestors(self, node_index: int) -> list[int]:
        """The node, its parent and so on up to its root."""
        chain = [node_index]
        while chain[-1] in self.parents:
            chain.append(self.parents[chain[-1]])
            if len(chain) > len(self.nodes):
                raise ValueError("its node hierarchy has a cycle")
        return chain

    def list_scene_nodes(self) -> list[int]:
        """The nodes of the default scene."""
        scenes = self.json.get("scenes") or [{"nodes": range(len(self.nodes))}]
        roots = set(scenes[self.json.get("scene", 0)].get("nodes", []))
        return [i for i in range(len(self.nodes)) if roots.intersection(self.get_ancestors(i))]

    def list_mesh_nodes(self) -> list[int]:
        return [index for index in self.list_scene_nodes() if "mesh" in self.nodes[index]]

    def compute_local_matrix(self, node_index: int) -> Floats:
        node = self.nodes[node_index]
        if "matrix" in node:
            return np.array(node["matrix"], float).reshape(4, 4).T
        return compose_transforms(
            node.get("translation", (0, 0, 0)),
            node.get("rotation", (0, 0, 0, 1)),
            node.get("scale", (1, 1, 1)),
        ).reshape(4, 4)

    def compute_world_matrix(self, node_index: int) -> Floats:
        matrix = np.eye(4)
        for index in reversed(self.get_ancestors(node_index)):
            if index not in self._world_matrices:
                self._world_matrices[index] = matrix @ self.compute_local_matrix(index)
            matrix = self._world_matrices[index]
        return matrix

    def read_inverse_bind_matrices(self, skin: Json) -> Floats:
        """(joints, 4, 4)."""
        if "inverseBindMatrices" not in skin:
            return np.tile(np.eye(4), (len(skin["joints"]), 1, 1))
        matrices = self.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4)
        return matrices[: len(skin["joints"])].transpose(0, 2, 1)

    def read_attribute(self, primitive: Json, name: str) -> Floats | None:
        """(vertices, width) one of the primitive's attributes, or None if it has no such one."""
        if (index := primitive["attributes"].get(name)) is None:
            return None
        draco = primitive.get("extensions", {}).get(DRACO)
        if not draco or name not in draco["attributes"]:
            return self.read_accessor(index)
        values = self._decode_draco(draco["bufferView"])[1][draco["attributes"][name]]
        return _normalize_values(values, self.json["accessors"][index])

    def read_indices(self, primitive: Json) -> Ints | None:
        if draco := primitive.get("extensions", {}).get(DRACO):
            return self._decode_draco(draco["bufferView"])[0]
        if "indices" not in primitive:
            return None
        return self._read_stored_values(primitive["indices"]).ravel().astype(np.int64)

    def read_accessor(self, index: int) -> Floats:
        """(count, width) float64."""
        return _normalize_values(self._read_stored_values(index), self.json["accessors"][index])

    def read_resource(self, resource: Json) -> memoryview:
        """The bytes of a buffer or an image."""
        if "bufferView" in resource:
            return self.read_view(resource["bufferView"])
        if "uri" not in resource:
            return self._binary_chunk
        if resource["uri"].startswith("data:"):
            return memoryview(base64.b64decode(resource["uri"].partition(",")[2]))
        try:
            data = read_sidecar(self.path, unquote(resource["uri"]))
        except FileNotFoundError:  # some exporters do not escape a percent sign
            data = read_sidecar(self.path, resource["uri"])
        self._file_size += len(data)
        return memoryview(data)

    def _read_stored_values(self, index: int) -> Floats:
        accessor = self.json["accessors"][index]
        count, width = accessor["count"], ELEMENT_WIDTHS[accessor["type"]]
        component_type = accessor["componentType"]
        if "bufferView" in accessor:
            values = self._view_array(accessor, component_type, count, width)
        else:
            self._check_decoded_size(4 * count * width)
            values = np.zeros((count, width), COMPONENT_TYPES[component_type])
        if sparse := accessor.get("sparse"):
            indices, values = sparse["indices"], values.copy()
            rows = self._view_array(indices, indices["componentType"], sparse["count"], 1).ravel()
            values[rows] = self._view_array(sparse["values"], component_type, len(rows), width)
        return values

    def _view_array(self, reference: Json, component_type: int, count: int, width: int) -> Floats:
        dtype, index = np.dtype(COMPONENT_TYPES[component_type]), reference["bufferView"]
        data, offset = self.read_view(index), reference.get("byteOffset", 0)
        element_size = width * dtype.itemsize
        stride = self.json["bufferViews"][index].get("byteStride") or element_size
        end = offset + (count - 1) * stride + element_size
        if offset < 0 or stride < element_size or end > len(data):
            raise ValueError(f"an accessor exceeds buffer view {index}")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))

    def _read_view(self, index: int) -> memoryview:
        view = self.json["bufferViews"][index]
        extensions = view.get("extensions", {})
        compressed = next((extensions[e] for e in MESHOPT_EXTENSIONS if e in extensions), None)
        view = compressed or view
        start = view.get("byteOffset", 0)
        data = self._read_buffer(view["buffer"])[start : start + view["byteLength"]]
        if not compressed:
            return data
        import meshopt

        self._check_decoded_size(view["count"] * view["byteStride"])
        layout = view["count"], view["byteStride"], view["mode"], view.get("filter", "NONE")
        try:
            return memoryview(meshopt.decode_gltf_buffer(bytes(data), *layout).tobytes())
        except RuntimeError as error:
            raise ValueError(f"the meshopt data of buffer view {index} is damaged") from error

    def _decode_draco_view(self, index: int) -> tuple[Ints | None, dict[int, Floats]]:
        """Return the triangle indices, and the attributes by their Draco ID."""
        import DracoPy

        try:
            mesh = DracoPy.decode(bytes(self.read_view(index)))
        except (DracoPy.FileTypeException, RuntimeError, MemoryError) as error:
            raise ValueError(f"the Draco data of buffer view {index} is damaged") from error
        indices = np.asarray(mesh.faces, np.int64).ravel() if hasattr(mesh, "faces") else None
        return indices, {attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes}

    def _check_decoded_size(self, byte_count: int) -> None:
        if byte_count > MAX_COMPRESSION_RATIO * self._file_size:
            raise ValueError(f"it declares {byte_count:,} bytes of data that it cannot contain")


def _normalize_values(values: Floats, accessor: Json) -> Floats:
    if accessor.get("normalized") and values.dtype.kind in "iu":
        return np.maximum(values / np.iinfo(COMPONENT_TYPES[accessor["componentType"]]).max, -1)
    return values.astype(np.float64)
