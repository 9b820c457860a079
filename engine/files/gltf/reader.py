"""A glTF scene as one mesh, posed by its transforms, skins and morph weights.

Vertices are ordered by node, instance and primitive. Each node or instance is a part.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

from ...core.arrays import Floats, Ints
from ...core.shape import MAX_FACES
from ...geometry.linalg import transform_vectors
from ..colors import to_srgb
from ..materials import WHITE, Material, load_texture
from ..mesh import Mesh, check_vertex_count
from .document import (
    DRACO,
    TRIANGLE_FAN,
    TRIANGLE_STRIP,
    TRIANGLES,
    Document,
    Json,
    compose_transforms,
    translate_schema_errors,
)
from .writer import NEAREST_FILTER, WRAP_MODES

OTHER_MAPS = ("normalTexture", "emissiveTexture", "occlusionTexture", "metallicRoughnessTexture")


@dataclass(frozen=True, eq=False)
class Geometry:
    """One or more primitives."""

    vertices: Floats
    triangles: Ints
    face_materials: Ints
    """(t,) indices into the file's materials, plus 1. The default material is 0."""
    uv: Floats | None
    """(n, 2) per vertex."""
    colors: Floats | None


def read_gltf(path: Path) -> Mesh:
    with translate_schema_errors():
        return read_scene(Document(path))


def read_scene(document: Document) -> Mesh:
    instances, part_names, vertex_count, face_count = [], [], 0, 0
    for node_index in document.list_mesh_nodes():
        node = document.nodes[node_index]
        if not (primitives := list_primitives(document, node_index)):
            continue
        matrices = compute_instance_matrices(document, node_index)
        accessors = [document.json["accessors"][p["attributes"]["POSITION"]] for p in primitives]
        vertex_count += len(matrices) * sum(accessor["count"] for accessor in accessors)
        check_vertex_count(vertex_count)
        geometry = _join_geometries([_read_primitive(document, node_index, p) for p in primitives])
        if (face_count := face_count + len(matrices) * len(geometry.triangles)) > MAX_FACES:
            raise ValueError(f"it has more than the limit of {MAX_FACES:,} faces")
        instances += [_transform_geometry(geometry, matrix) for matrix in matrices]
        part_names += [str(node.get("name", f"node_{node_index}"))] * len(matrices)
    if not instances:
        raise ValueError("its scene has no mesh")
    scene = _join_geometries(instances)
    is_used = np.bincount(scene.face_materials) > 0
    return Mesh.from_faces(
        scene.vertices,
        scene.triangles,
        uv=None if scene.uv is None else scene.uv.take(scene.triangles.ravel(), axis=0),
        colours=None if scene.colors is None else to_srgb(scene.colors),
        materials=_read_materials(document, np.flatnonzero(is_used)) if is_used[1:].any() else (),
        face_materials=(np.cumsum(is_used) - 1)[scene.face_materials],
        multiplies_colors=True,
        parts=np.repeat(range(len(instances)), [len(part.vertices) for part in instances]),
        part_names=part_names,
    )


def list_primitives(document: Document, node_index: int) -> list[Json]:
    """The node's primitives. The specification says to skip those without positions."""
    primitives = document.json["meshes"][document.nodes[node_index]["mesh"]]["primitives"]
    return [primitive for primitive in primitives if "POSITION" in primitive["attributes"]]


def read_morphed_positions(document: Document, node_index: int, primitive: Json) -> Floats:
    """(n, 3) in the mesh's own space, with the node's morph weights applied."""
    node, positions = document.nodes[node_index], document.read_attribute(primitive, "POSITION")
    if positions is None or positions.shape[1] != 3:
        raise ValueError("a primitive's POSITION is not a VEC3")
    weights = node.get("weights", document.json["meshes"][node["mesh"]].get("weights", []))
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and "POSITION" in target:
            positions += weight * document.read_accessor(target["POSITION"])
    return positions


def read_skin_weights(document: Document, primitive: Json, joint_count: int) -> csr_matrix:
    """(n, joint_count) as stored, not normalized."""
    suffixes = [name[6:] for name in primitive["attributes"] if name.startswith("JOINTS_")]
    joints, weights = (
        np.c_[tuple(document.read_attribute(primitive, kind + suffix) for suffix in suffixes)]
        for kind in ("JOINTS", "WEIGHTS")
    )
    if joints.shape != weights.shape or weights.dtype != float:
        raise ValueError("a primitive's JOINTS and WEIGHTS do not correspond")
    joints = np.where(weights > 0, joints, 0).astype(np.int64)
    if joints.min() < 0 or joints.max() >= joint_count:
        raise ValueError("a vertex refers to a missing joint")
    entries = weights.ravel(), joints.ravel(), np.arange(0, joints.size + 1, joints.shape[1])
    return csr_matrix(entries, shape=(len(joints), joint_count))


def _read_primitive(document: Document, node_index: int, primitive: Json) -> Geometry:
    """A skinned primitive is returned in world space, and any other in the node's space."""
    vertices, node = (
        read_morphed_positions(document, node_index, primitive),
        document.nodes[node_index],
    )
    if "skin" in node:
        matrices = compute_skin_matrices(document, node_index, primitive)
        vertices = transform_vectors(matrices[:, :3, :3], vertices) + matrices[:, :3, 3]
    triangles = read_triangles(document, primitive, len(vertices))
    material_index = primitive.get("material")
    material = {} if material_index is None else document.json["materials"][material_index]
    uv = _read_uv(document, primitive, _get_base_color(material)[1])
    colors = document.read_attribute(primitive, "COLOR_0")
    if any(len(values) != len(vertices) for values in (uv, colors) if values is not None):
        raise ValueError("a primitive's attributes differ in count")
    face_materials = np.full(len(triangles), 0 if material_index is None else material_index + 1)
    return Geometry(vertices, triangles, face_materials, uv, colors)


def compute_skin_matrices(document: Document, node_index: int, primitive: Json) -> Floats:
    """(n or 1, 4, 4) from the mesh's space to that of the result of `_read_primitive`."""
    if "skin" not in document.nodes[node_index]:
        return np.eye(4)[None]
    if "JOINTS_0" not in primitive["attributes"]:
        return document.compute_world_matrix(node_index)[None]
    skin = document.json["skins"][document.nodes[node_index]["skin"]]
    matrices = np.array([document.compute_world_matrix(joint) for joint in skin["joints"]])
    matrices = matrices @ document.read_inverse_bind_matrices(skin)
    blended = read_skin_weights(document, primitive, len(matrices)) @ matrices.reshape(-1, 16)
    blended[blended[:, 15] <= 0] = matrices[0].ravel()  # vertices without weights
    return (blended / blended[:, 15:]).reshape(-1, 4, 4)


def compute_instance_matrices(document: Document, node_index: int) -> Floats:
    """(instances, 4, 4) what moves the result of `_read_primitive` to world space."""
    node = document.nodes[node_index]
    matrix = np.eye(4) if "skin" in node else document.compute_world_matrix(node_index)
    accessors = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
    defaults = {"TRANSLATION": [(0, 0, 0)], "ROTATION": [(0, 0, 0, 1)], "SCALE": [(1, 1, 1)]}
    components = (
        document.read_accessor(accessors[name]) if name in accessors else default
        for name, default in defaults.items()
    )
    return matrix @ compose_transforms(*components)


def _transform_geometry(geometry: Geometry, matrix: Floats) -> Geometry:
    vertices = geometry.vertices @ matrix[:3, :3].T + matrix[:3, 3]
    triangles = geometry.triangles[:, :: -1 if np.linalg.det(matrix) < 0 else 1]
    return Geometry(vertices, triangles, geometry.face_materials, geometry.uv, geometry.colors)


def _join_geometries(geometries: list[Geometry]) -> Geometry:
    if len(geometries) == 1 and geometries[0].colors is None:
        return geometries[0]
    starts = np.cumsum([0, *(len(geometry.vertices) for geometry in geometries)])

    def join_attribute(arrays: list[Floats | None], default: float, width: int) -> Floats | None:
        if all(array is None for array in arrays):
            return None
        values = np.full((starts[-1], width), default)
        for array, start in zip(arrays, starts, strict=False):
            if array is not None:
                values[start : start + len(array), : array.shape[1]] = array
        return values

    return Geometry(
        np.concatenate([geometry.vertices for geometry in geometries]),
        np.concatenate([g.triangles + start for g, start in zip(geometries, starts, strict=False)]),
        np.concatenate([geometry.face_materials for geometry in geometries]),
        join_attribute([geometry.uv for geometry in geometries], 0.0, 2),
        join_attribute([geometry.colors for geometry in geometries], 1.0, 4),
    )


def read_triangles(document: Document, primitive: Json, vertex_count: int) -> Ints:
    indices, mode = document.read_indices(primitive), primitive.get("mode", TRIANGLES)
    if indices is None:
        indices = np.arange(vertex_count)
    elif DRACO in primitive.get("extensions", {}):
        mode = TRIANGLES
    if mode not in (TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN):
        return np.empty((0, 3), np.int64)
    if len(indices) and not 0 <= indices.min() <= indices.max() < vertex_count:
        raise ValueError("a face refers to a missing vertex")
    if mode == TRIANGLES:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    first = np.arange(len(indices) - 2)
    if mode == TRIANGLE_FAN:
        return indices[np.c_[first + 1, first + 2, 0 * first]]
    return indices[np.c_[first, first + 1 + first % 2, first + 2 - first % 2]]


def _get_base_color(material: Json) -> tuple[list[float], Json]:
    """The factor and the texture reference, in either of glTF's two material models."""
    if model := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
        return model.get("diffuseFactor", WHITE), model.get("diffuseTexture", {})
    model = material.get("pbrMetallicRoughness", {})
    return model.get("baseColorFactor", WHITE), model.get("baseColorTexture", {})


def _read_uv(document: Document, primitive: Json, texture_reference: Json) -> Floats | None:
    """The UV set that the texture uses, with its transform applied and v pointing up."""
    transform = texture_reference.get("extensions", {}).get("KHR_texture_transform", {})
    uv_set = transform.get("texCoord", texture_reference.get("texCoord", 0))
    if (uv := document.read_attribute(primitive, f"TEXCOORD_{uv_set}")) is None:
        return None
    angle = float(transform.get("rotation", 0))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    scale, offset = np.array(
        [transform.get("scale", (1, 1)), transform.get("offset", (0, 0))], float
    )
    return uv @ (scale[:, None] * rotation * [1, -1]) + (offset * [1, -1] + [0, 1])


def _read_materials(document: Document, indices: Ints) -> list[Material]:
    """`indices` are numbered as in `Geometry.face_materials`."""
    images = document.json.get("images", [])
    open_image = cache(lambda i: load_texture(lambda: bytes(document.read_resource(images[i]))))
    extensions = {code: name for name, code in WRAP_MODES.items()}

    def create_material(material: Json) -> Material:
        factor, reference = _get_base_color(material)
        texture = document.json["textures"][reference["index"]] if reference else {}
        sampler = document.json["samplers"][texture["sampler"]] if "sampler" in texture else {}
        # An extension's image, such as WebP, has an optional fallback in the texture itself.
        candidates = (*texture.get("extensions", {}).values(), texture)
        sources = [candidate["source"] for candidate in candidates if "source" in candidate]
        image = next(filter(None, map(open_image, sources)), None)
        missing_name = ""
        if sources and image is None:
            uri = images[sources[0]].get("uri", "data:")
            missing_name = f"image {sources[0]}" if uri.startswith("data:") else uri
        properties = material | material.get("pbrMetallicRoughness", {})
        return Material(
            str(material.get("name", "")),
            tuple(np.nan_to_num(np.array(factor, float).reshape(4)).clip(0, 1).tolist()),
            image,
            extensions.get(sampler.get("wrapS", 0), "repeat"),
            sampler.get("magFilter") != NEAREST_FILTER,
            str(material.get("alphaMode", "OPAQUE")),
            float(material.get("alphaCutoff", 0.5)),
            missing_name,
            any(name in properties for name in OTHER_MAPS),
        )

    return [create_material(document.json["materials"][i - 1] if i else {}) for i in indices]
