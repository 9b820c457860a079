"""Transfer Texture."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
from bpy.props import BoolProperty, EnumProperty, IntProperty
from bpy.types import Context

from ...client.scheduler import Task
from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene.meshes import format_names
from ...scene.references import ObjectRef, resolve_uids
from ...scene.selection import Character, Pair
from ...scene.shading import colors, images, nodes, slots, udim, uv_maps
from ...scene.transaction import Transaction
from .. import preview, requests
from ..base import JobOperator

BAKE_UV_MAP = "NFM Bake"


@dataclass
class BakeOutput:
    """One new image. It replaces the images that feed the same shader input in each material."""

    name: str
    encoding: images.Encoding
    green_sign: int
    node_paths: dict[int, nodes.NodePath] = field(default_factory=dict)  # by material index
    textures: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class BakePlan:
    color_names: list[str]
    target_uv_map: str = ""
    material_uids: list[int | None] = field(default_factory=list)
    image_uids: dict[str, int] = field(default_factory=dict)  # by array name
    outputs: list[BakeOutput] = field(default_factory=list)
    skipped_images: list[str] = field(default_factory=list)
    plain_materials: set[int] = field(default_factory=set)  # indices; not replaced by baked colors
    bakes_colors: bool = False


class TransferTexture(JobOperator):
    """Bake the source's images into the target's own UV layout, and copy its colour attributes"""

    bl_idname = "nfm.transfer_texture"
    bl_label = "Transfer Texture"
    icon = "TEXTURE"

    size: IntProperty(
        name="Size",
        description="Width and height of the new images. 0 follows the source",
        subtype="PIXEL",
        min=0,
        max=8192,
    )
    uv_layout: EnumProperty(
        name="Layout",
        description="The UV map to bake into",
        items=[
            ("AUTO", "Automatic", "The active UV map, or a new one if it is missing or overlaps"),
            ("OWN", "Active UV Map", "The active UV map, even if it overlaps, as mirrored ones do"),
            ("NEW", "New UV Map", "Unwrap the target into a new UV map"),
        ],
    )
    overwrite: BoolProperty(
        name="Replace",
        description="Replace the target's material slots, and colour attributes of the same name",
    )

    def build_request(self, context: Context, pair: Pair) -> Request:
        request = requests.create_request(context, pair, "texture")
        requests.add_surfaces(request, context, pair)
        names = colors.list_color_names(context, pair.sources)
        request.state = plan = BakePlan([name for name in names if name not in preview.ATTRIBUTES])
        request.options["per_corner"] = []
        for index, name in enumerate(plan.color_names):
            values, per_corner = colors.read_colors(context, pair.sources, name)
            request.arrays[f"colours.{index}"] = values
            request.options["per_corner"].append(per_corner)
        if len(request.arrays["source.sizes"]):
            _plan_outputs(context, pair.sources, plan, request.arrays)
        if not (plan.outputs or plan.color_names or any(plan.material_uids)):
            raise OperatorError(
                f'"{format_names(pair.sources)}" has no colour attribute and no material. Give it '
                "one, or use Transfer UVs to copy its UV maps."
            )
        used = set(np.unique(request.arrays.get("materials", 0)).tolist())
        plan.bakes_colors = bool(
            plan.color_names and not plan.outputs and used - plan.plain_materials
        )
        target_maps = getattr(pair.target.data, "uv_layers", None)
        if target_maps and self.uv_layout != "NEW":
            plan.target_uv_map = (target_maps.active or target_maps[0]).name
            request.arrays["layout"] = uv_maps.read_uv(pair.target.data, plan.target_uv_map)
        request.options |= {
            "outputs": [{"green": o.green_sign, "textures": o.textures} for o in plan.outputs],
            "bake_colors": plan.bakes_colors,
            "rec709_matrix": images.get_rec709_matrix(),
            "size": self.size,
            "any_layout": self.uv_layout == "OWN",
        }
        return request

    def stream_input(self, context: Context, request: Request, sources: list[ObjectRef]) -> Task:
        for index, (name, uid) in enumerate(request.state.image_uids.items()):
            yield "Reading images", index / len(request.state.image_uids)
            (image,) = resolve_uids("images", [uid])
            read_image = udim.read_atlas if image.source == "TILED" else images.read_pixels
            request.arrays[name] = read_image(image)

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        target, plan, arrays = pair.target, result.state, result.arrays
        mesh = txn.edit_mesh(target)
        txn.on_commit(lambda: preview.hide_preview(context))
        layer_names = {
            name: colors.write_colors(mesh, name, arrays[f"colours.{index}"], self.overwrite)
            for index, name in enumerate(plan.color_names)
        }
        if layer_names and target.type == "MESH":
            mesh.attributes.active_color_name = layer_names[plan.color_names[0]]
            mesh.attributes.default_color_name = layer_names[plan.color_names[0]]
        if "materials" not in arrays:
            return f'"{target.name}" has the source\'s colours.'

        uv_map = plan.target_uv_map
        if "layout" in arrays:
            uv_map = uv_maps.write_uv(target, BAKE_UV_MAP, arrays["layout"])
            uv_maps.activate_uv(mesh, uv_map)
            if reason := result.options["fault"]:
                txn.notes.append(f'"{plan.target_uv_map}" {reason}, so "{uv_map}" was unwrapped.')
        materials = _create_materials(target.name, plan, arrays, uv_map, layer_names)
        slots.assign_materials(target, materials, arrays["materials"], self.overwrite)
        txn.notes += [f'"{name}" was skipped: no UV mapping.' for name in plan.skipped_images]
        if "image.0" not in arrays:
            return f'"{target.name}" has the source\'s materials, which have no image to bake.'
        count, size = len(plan.outputs) or 1, result.options["size"]
        content = "a new image" if count == 1 else f"{count} new images"
        return f'"{target.name}" has {content} of {size} x {size}, packed into this file.'


def _plan_outputs(context: Context, sources: Character, plan: BakePlan, arrays: Any) -> None:
    """Group the image nodes of `sources` into `plan.outputs`, and add their UVs to `arrays`."""
    materials, arrays["materials"] = slots.read_materials(context, sources)
    plan.material_uids = [material and material.session_uid for material in materials]
    outputs: dict[Any, BakeOutput] = {}
    uv_keys: dict[str, str] = {}
    used = np.unique(arrays["materials"]).tolist()
    for index in used:
        material = materials[index]
        # A scan's only material often does not show its colors, which are baked nevertheless.
        if material and len(used) > 1 and not nodes.uses_color_attribute(material):
            plan.plain_materials.add(index)
        role_counts: Counter[Any] = Counter()
        for node, usage in nodes.iterate_image_nodes(material):
            if usage is None:
                plan.skipped_images.append(node.image.name)
                continue
            pixels_key = f"pixels.{node.image.session_uid}"
            plan.image_uids[pixels_key] = node.image.session_uid
            transform, extension = usage.transform, node.extension.lower()
            if node.image.source == "TILED":
                transform, extension = udim.compose_atlas_transform(node.image, transform), "extend"
            uv_key = uv_keys.setdefault(usage.uv_map, f"uv.{len(uv_keys)}")
            if uv_key not in arrays:
                arrays[uv_key] = uv_maps.read_evaluated_uv(context, sources, usage.uv_map)
            encoding = images.get_encoding(node.image)
            role = usage.shader_input, usage.green_sign, encoding
            role_counts[role] += 1
            output = BakeOutput(PurePath(node.image.name).stem, encoding, usage.green_sign)
            output = outputs.setdefault((role, role_counts[role]), output)
            output.node_paths[index] = usage.path
            texture = {"pixels": pixels_key, "uv": uv_key, "material": index}
            sampler = {"extension": extension, "smooth": node.interpolation != "Closest"}
            output.textures.append(texture | sampler | {"transform": transform})
    plan.outputs = list(outputs.values())


def _create_materials(
    prefix: str, plan: BakePlan, arrays: dict[str, Any], uv_map: str, layer_names: dict[str, str]
) -> list[Any]:
    """Pack the baked images in `arrays`, and return materials that show them through `uv_map`."""
    outputs = plan.outputs
    if plan.bakes_colors:
        encoding = images.Encoding(is_float=arrays["image.0"].dtype != np.uint8)
        outputs = [BakeOutput(plan.color_names[0], encoding, 0)]
    baked = [
        images.create_packed_image(f"{prefix} {output.name}", arrays[f"image.{i}"], output.encoding)
        for i, output in enumerate(outputs)
    ]
    materials = resolve_uids("materials", plan.material_uids)
    if plan.bakes_colors:
        painted = nodes.create_image_material(baked[0], uv_map)
        return [m if i in plan.plain_materials else painted for i, m in enumerate(materials or [0])]
    for index, material in enumerate(materials):
        pairs = zip(outputs, baked, strict=True)
        by_path = {out.node_paths[index]: image for out, image in pairs if index in out.node_paths}
        materials[index] = nodes.remap_material(material, prefix, layer_names, by_path, uv_map)
    return materials
