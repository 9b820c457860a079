"""A copy of a glTF file's default scene that is ready for a new skin.

Transforms and skins are baked into the meshes, so their vertices are those of `read_gltf`. Vertex
attributes, morph targets and materials are copied as they are, because `Mesh` holds only a part.
"""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ...core.arrays import Floats, Ints
from ...geometry import linalg
from . import reader
from .document import DRACO, MESHOPT_EXTENSIONS, POINTS, TRIANGLES, Document, Json
from .transforms import decompose_transforms
from .writer import UNSIGNED_INT, GlbBuilder

INSTANCING = "EXT_mesh_gpu_instancing"
DECODED_EXTENSIONS = (DRACO, *MESHOPT_EXTENSIONS, INSTANCING)
COPIED_EXTENSIONS = (  # any other may refer to nodes or accessors, whose indices change
    "KHR_lights_punctual",
    "KHR_materials_variants",
    "KHR_node_visibility",
    "KHR_xmp_json_ld",
)
COPIED_COLLECTIONS = ("cameras", "materials", "samplers", "textures")
MIME_TYPES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8": "image/jpeg",
    b"RIFF": "image/webp",
    b"\xabKTX": "image/ktx2",
}


class SceneCopy:
    """Adds `document` to an empty `builder`. Use it inside `translate_schema_errors`."""

    def __init__(self, document: Document, builder: GlbBuilder, clip_names: Collection[str]):
        self.primitives: list[tuple[Json, Ints]] = []
        """As `GlbBuilder.add_mesh` returns them."""
        self.notes: list[str] = []
        """Sentences about what the copy lacks."""
        self._document, self._builder, self._vertex_count = document, builder, 0
        self._copies: dict[int, list[int]] = {}
        original, output = document.json, builder.json
        output |= {name: original[name] for name in COPIED_COLLECTIONS if original.get(name)}
        output |= self._select_properties(original)
        output["asset"] |= self._select_properties(original.get("asset", {}), "copyright")
        scenes = original.get("scenes") or [{}]
        output["scenes"][0] |= self._select_properties(scenes[original.get("scene", 0)])
        if len(scenes) > 1:
            self.notes.append("The output has only the target's default scene.")
        for image in original.get("images", []):
            self._copy_image(image)
        self._copy_nodes()
        for animation in original.get("animations", []):
            self._copy_animation(animation, clip_names)
        used = set(_iterate_extensions(output))
        required = used.intersection(original.get("extensionsRequired", []))
        for key, names in (("extensionsUsed", used), ("extensionsRequired", required)):
            output |= {key: sorted(names)} if names else {}

    def _select_properties(self, item: Json, *keys: str) -> Json:
        """The name, the extras, the extensions that stay valid, and `keys`."""
        selected = {key: item[key] for key in ("name", "extras", *keys) if key in item}
        for name, extension in item.get("extensions", {}).items():
            if name in COPIED_EXTENSIONS:
                selected.setdefault("extensions", {})[name] = extension
            elif name not in DECODED_EXTENSIONS:
                self.notes.append(f"The output lacks the target's extension {name}.")
        return selected

    def _copy_image(self, image: Json) -> None:
        try:
            data = bytes(self._document.read_resource(image))
        except OSError:
            self.notes.append(f'The output refers to "{image["uri"]}", which cannot be read.')
            self._builder.add_item("images", image)
            return
        types = (name for prefix, name in MIME_TYPES.items() if data.startswith(prefix))
        copy = self._select_properties(image) | {"bufferView": self._builder.add_view(data)}
        copy["mimeType"] = next(types, image.get("mimeType", "image/png"))
        self._builder.add_item("images", copy)

    def _copy_nodes(self) -> None:
        """All copies are roots. Joints, and nodes that only group others, are omitted."""
        document = self._document
        joints = {joint for skin in document.json.get("skins", []) for joint in skin["joints"]}
        if joints:
            self.notes.append("The source's rig replaces the target's own.")
        for index in document.list_scene_nodes():
            node, copies = document.nodes[index], []
            is_marker = "children" not in node and joints.isdisjoint(document.get_ancestors(index))
            if "mesh" in node and reader.list_primitives(document, index):
                for matrix in reader.compute_instance_matrices(document, index):
                    mesh = self._copy_mesh(index, matrix)
                    copies.append(self._select_properties(node, "weights") | {"mesh": mesh})
            elif index not in joints and (
                is_marker or {"camera", "extensions", "extras"} & {*node}
            ):
                parts = decompose_transforms(document.compute_world_matrix(index)[None, None])
                transform = {path: values.ravel().tolist() for path, values in parts.items()}
                copies.append(self._select_properties(node, "camera") | transform)
            self._copies[index] = [self._builder.add_item("nodes", copy) for copy in copies]
            self._builder.json["scenes"][0]["nodes"] += self._copies[index]

    def _copy_mesh(self, node_index: int, matrix: Floats) -> int:
        document = self._document
        mesh = document.json["meshes"][document.nodes[node_index]["mesh"]]
        primitives = [
            self._copy_primitive(node_index, primitive, matrix)
            for primitive in reader.list_primitives(document, node_index)
        ]
        copy = self._select_properties(mesh, "weights") | {"primitives": primitives}
        return self._builder.add_item("meshes", copy)

    def _copy_primitive(self, node_index: int, primitive: Json, matrix: Floats) -> Json:
        document, builder = self._document, self._builder
        attributes: dict[str, Any] = {
            name: document.read_attribute(primitive, name)
            for name in primitive["attributes"]
            if not name.startswith(("JOINTS_", "WEIGHTS_"))
        }
        targets = [
            {name: document.read_accessor(index) for name, index in target.items()}
            for target in primitive.get("targets", [])
        ]
        count = len(attributes["POSITION"])
        matrices = matrix @ reader.compute_skin_matrices(document, node_index, primitive)
        _transform_attributes(attributes, targets, matrices)
        copy = self._select_properties(primitive, "material")
        copy["attributes"] = {
            name: builder.add_accessor(np.nan_to_num(values)) for name, values in attributes.items()
        }
        for target in targets:
            accessors = {
                n: builder.add_sparse_accessor(np.nan_to_num(v)) for n, v in target.items()
            }
            copy.setdefault("targets", []).append(accessors)
        triangles = reader.read_triangles(document, primitive, count)
        mode, indices = primitive.get("mode", TRIANGLES), document.read_indices(primitive)
        if len(triangles):
            mode, indices = TRIANGLES, triangles[:, :: -1 if np.linalg.det(matrix) < 0 else 1]
        elif mode >= TRIANGLES:
            mode, indices = POINTS, None
        copy["mode"] = mode
        if indices is not None:
            copy["indices"] = builder.add_accessor(indices.reshape(-1, 1), UNSIGNED_INT)
        self.primitives.append((copy, self._vertex_count + np.arange(count)))
        self._vertex_count += count
        return copy

    def _copy_animation(self, animation: Json, clip_names: Collection[str]) -> None:
        """Copy the channels of morph weights and of materials."""
        samplers: list[Json] = []
        channels = []
        for channel in animation["channels"]:
            target = channel["target"]
            pointer = target.get("extensions", {}).get("KHR_animation_pointer", {}).get("pointer")
            if target["path"] == "weights":
                targets = [target | {"node": n} for n in self._copies.get(target.get("node"), [])]
            elif pointer and pointer.startswith("/materials/"):
                targets = [target]
            else:
                self.notes.append("The output lacks the target's own animations of nodes.")
                continue
            if targets:
                channels += [{"sampler": len(samplers), "target": item} for item in targets]
                sampler = animation["samplers"][channel["sampler"]]
                values = {k: self._document.read_accessor(sampler[k]) for k in ("input", "output")}
                samplers.append(
                    sampler | {k: self._builder.add_accessor(values[k]) for k in values}
                )
        if channels:
            copy = self._select_properties(animation)
            if copy.get("name") in clip_names:
                copy["name"] += " (target)"
            self._builder.add_item(
                "animations", copy | {"channels": channels, "samplers": samplers}
            )


def _transform_attributes(
    attributes: dict[str, Floats], targets: list[dict[str, Floats]], matrices: Floats
) -> None:
    """Apply (n or 1, 4, 4) `matrices` in place, so that every blend of `targets` follows them."""
    linear = matrices[:, :3, :3]
    signs = np.where(np.linalg.det(linear) < 0, -1, 1)[:, None]
    cofactors = np.cross(linear[:, [1, 2, 0]], linear[:, [2, 0, 1]]) * signs[..., None]
    for name, transforms in (("POSITION", linear), ("NORMAL", cofactors), ("TANGENT", linear)):
        if name not in attributes:
            continue
        arrays = [values[name][:, :3] for values in (attributes, *targets) if name in values]
        if name != "POSITION":
            lengths = linalg.norm(linalg.transform_vectors(transforms, arrays[0]))
            transforms = transforms / np.where(lengths > 0, lengths, 1)[:, None, None]
        for array in arrays:
            array[:] = linalg.transform_vectors(transforms, array)
    attributes["POSITION"] += matrices[:, :3, 3]
    if "TANGENT" in attributes:
        attributes["TANGENT"][:, 3:] *= signs


def _iterate_extensions(value: Any) -> Iterator[str]:
    """The names of the extensions anywhere in a JSON `value`, except in extras."""
    if isinstance(value, dict):
        yield from value.get("extensions", ())
        value = [child for key, child in value.items() if key != "extras"]
    if isinstance(value, list):
        for child in value:
            yield from _iterate_extensions(child)
