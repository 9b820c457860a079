"""Wavefront material libraries."""

import os
import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..core.arrays import Floats
from . import text
from .materials import WHITE, Material, load_texture
from .sidecars import SidecarWriter, decode_name, find_sidecar

IDENTITY = np.array([[1.0, 1.0], [0.0, 0.0]])
"""The UV scale and offset of a texture without options."""
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\S)"
TEXTURE_OPTION = re.compile(
    rf"-(?:([ost]|mm)((?:\s+{NUMBER}){{1,3}})|"
    r"(blendu|blendv|bm|boost|cc|clamp|imfchan|texres|type|colorspace)\s+(\S+))\s+"
)

Definition = dict[str, str]
"""A material's statements by lower-case keyword."""


def read_materials(
    obj_path: Path, library_lines: Sequence[str], names: Sequence[str | None]
) -> list[tuple[Material, Floats]]:
    """Return each named material with its UV scale and offset. None stands for no `usemtl`."""
    library_paths = [path for line in library_lines for path in _find_libraries(obj_path, line)]
    missing_name = next((path.name for path in library_paths if not os.path.isfile(path)), "")
    if missing_name:  # an OBJ and its library are often renamed together
        library_paths.append(obj_path.with_suffix(".mtl"))
    definitions = {
        name: (path, definition)
        for path in dict.fromkeys(filter(os.path.isfile, library_paths))
        for name, definition in _parse_library(path).items()
    }
    textured = [entry for entry in definitions.values() if "map_kd" in entry[1]]
    open_texture = cache(
        lambda path: load_texture(path.read_bytes) if os.path.isfile(path) else None
    )

    def create_material(name: str | None) -> tuple[Material, Floats]:
        entry = definitions.get(name or "") or definitions.get(_strip_comment(name or ""))
        if entry is None and len(names) == len(textured) == 1:
            entry = textured[0]
        if entry is None:
            return Material(name or "", missing_texture=missing_name), IDENTITY
        library_path, definition = entry
        file_name, options = _parse_texture_options(definition.get("map_kd", ""))
        texture = None
        for candidate in dict.fromkeys(filter(None, (file_name, _strip_comment(file_name)))):
            for directory_member in (library_path, obj_path):
                texture = texture or open_texture(find_sidecar(directory_member, candidate))
        color = _parse_color(definition)
        material = Material(
            name or "",
            color,
            texture,
            "extend" if options.get("clamp") == "on" else "repeat",
            alpha_mode="BLEND" if color[3] < 1 or "map_d" in definition else "OPAQUE",
            missing_texture="" if texture else file_name,
            has_other_maps=any(map(partial(re.match, "map_(?!kd$|ka$|d$)|bump|norm"), definition)),
        )
        scale, offset = (_parse_floats(options.get(key, "")) for key in "so")
        return material, np.array([[*scale, 1, 1][:2], [*offset, 0, 0][:2]], float)

    return [create_material(name) for name in names]


def _find_libraries(obj_path: Path, line: str) -> list[Path]:
    """A `mtllib` line has one name that may contain spaces and `#`, or several names."""
    if os.path.isfile(path := find_sidecar(obj_path, line)):
        return [path]
    names = re.findall(r'(?i)\S.*?\.mtl"?(?!\S)', line) or [_strip_comment(line)]
    return [find_sidecar(obj_path, name) for name in names if not name.startswith("# ")]


def _parse_library(path: Path) -> dict[str, Definition]:
    definitions: dict[str, Definition] = {}
    definition: Definition = {}
    for raw_keyword, raw_value in re.findall(rb"(?m)^[ \t]*(\w+)(.*)", text.read_text(path)):
        keyword, value = raw_keyword.decode().lower(), decode_name(raw_value)
        if keyword == "newmtl":
            definitions[value] = definition = {}
            definitions.setdefault(_strip_comment(value), definition)
        else:
            definition[keyword] = value
    return definitions


def _parse_texture_options(value: str) -> tuple[str, dict[str, str]]:
    options = {}
    while option := TEXTURE_OPTION.match(value):
        options[option[1] or option[3]], value = option[2] or option[4], value[option.end() :]
    return value, options


def _parse_color(definition: Definition) -> tuple[float, ...]:
    rgb = _parse_floats(definition.get("kd", ""))[:3]
    # Beside a texture, a gray Kd is the exporter's default: 0 in Maya, 0.8 in Blender.
    if not rgb or (len(set(rgb)) == 1 and definition.get("map_kd")):
        rgb = list(WHITE[:3])
    alpha = [*_parse_floats(definition.get("d", "")), 1][0]
    return tuple(np.clip([*(rgb * 3)[:3], alpha], 0, 1).tolist())


def _parse_floats(value: str) -> list[float]:
    return [float(token) for token in _strip_comment(value).split() if re.fullmatch(NUMBER, token)]


def _strip_comment(value: str) -> str:
    return value.partition(" #")[0].rstrip()


def add_library(writer: SidecarWriter, materials: Sequence[Material]) -> tuple[str, list[str]]:
    """Add a library and its textures to `writer`. Returns its name and each material's name."""
    lines: list[str] = []
    names: list[str] = []
    for material in materials:
        name = re.sub(r"[\s#\\]", "_", material.name) or "surface"
        while name in names:
            name += f"_{len(names)}"
        names.append(name)
        lines.append(f"newmtl {name}")
        if material.texture is None:
            lines.append("Kd {:.6g} {:.6g} {:.6g}".format(*material.color))
            lines += [f"d {material.color[3]:.6g}"] * (material.alpha_mode != "OPAQUE")
        else:
            image_name = writer.add_sidecar("png", material.encode_png())
            options = "-clamp on " * (material.extension == "extend")
            lines += ["Kd 1 1 1", f"map_Kd {options}{image_name}"]
            lines += [f"map_d {image_name}"] * (material.alpha_mode != "OPAQUE")
    return writer.add_sidecar("mtl", "\n".join([*lines, ""]).encode()), names
