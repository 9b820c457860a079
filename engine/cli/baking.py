"""Baking a file's materials and vertex colors into one texture on the target."""

from dataclasses import replace

import numpy as np

from .. import transfer
from ..core.match import Match
from ..files import Material, Mesh, images
from ..files.colors import to_linear, to_srgb
from ..files.materials import WHITE, add_alpha_channel
from ..transfer.texture.bake import choose_image_size


def bake_appearance(source: Mesh, target: Mesh, match: Match, size: int | None) -> Mesh:
    """Return the target with one material. Its UVs are kept if they are valid for baking."""
    materials = _select_materials(source)
    textures = _create_textures(source, materials)
    size, uv = size or choose_image_size(source.shape, textures), target.uv
    if uv is None or transfer.layout_fault(target.shape, uv):
        uv = transfer.unwrap(target.shape, size)
    pair, pixels = (source.shape, target.shape, match), None
    if textures:
        pixels = transfer.Baker(*pair, uv, size, source.get_face_materials()).bake(textures)
    is_8_bit = pixels is None or pixels.dtype == np.uint8
    colors = source.colours
    if colors is not None and pixels is None:
        pixels = transfer.bake_colours(*pair, colors, uv, size)
    elif (
        colors is not None
        and pixels is not None
        and source.multiplies_colors
        and colors.min() < 0.999
    ):
        tint = transfer.bake_colours(*pair, colors[:, : pixels.shape[2]], uv, size)
        pixels = to_srgb(to_linear(images.to_unit_range(pixels)) * to_linear(tint))
    if pixels is None:
        raise source.shape.create_error(
            "has no texture, material color or vertex colors. Export it with one."
        )
    if is_8_bit and pixels.dtype != np.uint8:
        pixels = images.quantize_pixels(pixels, np.uint8)

    # BLEND covers MASK, which covers OPAQUE.
    template = min(materials, key=lambda material: material.alpha_mode, default=Material())
    material = Material(
        texture=images.create_image(pixels[::-1]),
        alpha_mode=template.alpha_mode,
        alpha_cutoff=template.alpha_cutoff,
    )
    return replace(target, colours=None).replace_materials(uv, [material])


def _select_materials(source: Mesh) -> list[Material]:
    """The materials to bake, or none if the vertex colors alone give the appearance."""
    materials = list(source.materials) if len(source.sizes) else []
    if source.uv is None:
        materials = [replace(material, texture=None) for material in materials]
    elif name := next((m.missing_texture for m in materials if m.missing_texture), ""):
        raise source.shape.create_error(
            f'needs "{name}", which is missing or unreadable. Put it beside the file, or export '
            "the textures as PNG."
        )
    if any(material.texture for material in materials):
        return materials
    is_replaced = source.colours is not None and not source.multiplies_colors
    return [] if is_replaced or all(m.color == WHITE for m in materials) else materials


def _create_textures(source: Mesh, materials: list[Material]) -> list[transfer.Texture]:
    arrays = [material.compute_pixels() for material in materials]
    if any(material.alpha_mode != "OPAQUE" for material in materials):
        arrays = [
            add_alpha_channel(pixels[..., :3] if material.alpha_mode == "OPAQUE" else pixels)
            for material, pixels in zip(materials, arrays, strict=True)
        ]
    elif any(pixels.shape[2] == 4 for pixels in arrays):
        arrays = list(map(add_alpha_channel, arrays))
    uv = np.zeros((len(source.corners), 2)) if source.uv is None else source.uv
    return [
        transfer.Texture(pixels[::-1], uv, index, material.extension, material.smooth)
        for index, (material, pixels) in enumerate(zip(materials, arrays, strict=True))
    ]
