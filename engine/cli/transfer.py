"""Transfer UVs, a texture, colors, a pose, a morph or a rig between shape files, or wrap one."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import files, transfer
from ..api import QUALITIES
from ..core.arrays import Floats
from ..core.errors import InputError
from ..core.match import Match
from ..files import Mesh
from ..files.outputs import create_output_directory, reject_existing, report_write_errors
from ..matching.matcher import Matcher
from .baking import bake_appearance
from .console import describe_omissions, exit_on_error, show_progress
from .rig import run_rig_command
from .startup import add_common_arguments, read_meshes

Options = argparse.Namespace
MeshTransfer = Callable[[Mesh, Mesh, Match, Options], Mesh]


def main(arguments: list[str] | None = None) -> None:
    options = _build_parser().parse_args(arguments)
    with exit_on_error():
        options.run(Matcher(options.model, options.device), options)


def _run_mesh_transfer(matcher: Matcher, options: Options) -> None:
    output = options.output
    if output.suffix.lower() not in files.WRITERS:
        raise InputError(f'"{output}" cannot be written. Use {" or ".join(files.WRITERS)}.')
    reject_existing([output], options.overwrite)
    with show_progress() as progress:
        progress("Reading", 0)
        needs_torch = not options.match or options.transfer is _transfer_texture
        source, target = read_meshes(
            [options.source, options.target],
            [getattr(options, role) for role in options.uv_roles],
            needs_torch,
        )
        create_output_directory(output.parent)
        if options.match:
            match = files.load_match(options.match, source.shape, target.shape)
        else:
            match = matcher.match(source.shape, target.shape, options.quality, progress=progress)
        progress("Transferring", 0.9)
        result = options.transfer(source, target, match, options)
        reject_existing([output], options.overwrite)  # another run may have finished meanwhile
        with report_write_errors(output):
            files.write(output, result)
    materials = source.materials if options.transfer is _transfer_texture else result.materials
    notes = [*match.notes, *source.notes, *describe_omissions(materials)]
    print(match.summary, *notes, f"Wrote {output}", sep="\n")


def _transfer_uv(source: Mesh, target: Mesh, match: Match, options: Options) -> Mesh:
    if source.uv is None:
        raise source.shape.create_error("has no UVs. Export it with them.")
    face_materials = source.get_face_materials()
    if options.cut:
        cut = transfer.cut_along_seams(source.shape, target.shape, match, source.uv, face_materials)
        match, parts = cut.match, target.parts
        target = replace(
            target,
            vertices=cut.shape.vertices,
            corners=cut.shape.corners,
            sizes=cut.shape.sizes,
            colours=None if target.colours is None else cut.extend_vertex_values(target.colours),
            parts=None if parts is None else np.r_[parts, parts[cut.edges[:, 0]]],
        )
    layouts = transfer.transfer_layouts(
        source.shape, target.shape, match, [source.uv], face_materials
    )
    return target.replace_materials(layouts.uv[0], source.materials, layouts.materials)


def _transfer_texture(source: Mesh, target: Mesh, match: Match, options: Options) -> Mesh:
    return bake_appearance(source, target, match, options.size)


def _transfer_colors(source: Mesh, target: Mesh, match: Match, options: Options) -> Mesh:
    if source.colours is None:
        raise source.shape.create_error("has no vertex colors. Export it with them.")
    colors = transfer.transfer_colours(source.shape, target.shape, match, source.colours)
    return replace(target, colours=colors, multiplies_colors=False)


def _transfer_pose(source: Mesh, target: Mesh, match: Match, options: Options) -> Mesh:
    vertices = _read_deformed_vertices(source, options.posed) if options.posed else source.vertices
    frames = transfer.transfer_animation(source.shape, target.shape, match, vertices[None])
    return replace(target, vertices=frames[0])


def _transfer_morph(source: Mesh, target: Mesh, match: Match, options: Options) -> Mesh:
    offsets = _read_deformed_vertices(source, options.morphed) - source.vertices
    offsets = transfer.transfer_shape_keys(source.shape, target.shape, match, offsets[None])[0]
    return replace(target, vertices=target.vertices + offsets)


def _wrap_source(source: Mesh, target: Mesh, match: Match, options: Options) -> Mesh:
    return replace(source, vertices=transfer.wrap(source.shape, target.shape, match))


def _read_deformed_vertices(source: Mesh, path: Path) -> Floats:
    mesh = files.read(path, needs_uv=False)
    if len(mesh.vertices) != len(source.vertices) or not np.array_equal(
        mesh.corners, source.corners
    ):
        raise InputError(
            f'"{path}" has other vertices or faces than "{source.name}". Export both alike.'
        )
    return mesh.vertices


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m engine.transfer", description=__doc__)
    subparsers = parser.add_subparsers(required=True, title="what to write")

    def add_command(
        name: str, summary: str, function: MeshTransfer | None
    ) -> argparse.ArgumentParser:
        command = subparsers.add_parser(name, help=summary, description=f"Write {summary}.")
        add = command.add_argument
        add("source", type=Path, help="the shape that has the data")
        add("target", type=Path, help="the shape that receives it")
        add("output", type=Path, help=f"the new file: {' '.join(files.WRITERS)}")
        add("--match", type=Path, help="from python -m engine.match (default: match now)")
        add("--quality", choices=QUALITIES, default="balanced")
        add_common_arguments(command)
        command.set_defaults(run=_run_mesh_transfer, transfer=function, uv_roles=["target"])
        return command

    command = add_command("uv", "the target with the source's UVs and materials", _transfer_uv)
    command.set_defaults(uv_roles=["source"])
    command.add_argument("--cut", action="store_true", help="add edges along the seams")
    command = add_command("texture", "the target with the source's colors baked", _transfer_texture)
    command.set_defaults(uv_roles=["source", "target"])
    command.add_argument("--size", type=int, help="width in texels (default: as the source)")
    add_command("colours", "the target with the source's vertex colors", _transfer_colors)
    command = add_command("pose", "the target in the source's pose", _transfer_pose)
    command.add_argument("--posed", type=Path, help="the source in the pose to transfer")
    command = add_command("morph", "the target with a shape key applied", _transfer_morph)
    command.add_argument("--morphed", type=Path, required=True, help="the source with that key on")
    command = add_command("wrap", "the source, fitted onto the target", _wrap_source)
    command.set_defaults(uv_roles=["source"])
    summary = "the target, or each in a directory, as .glb with the source's rig and animations"
    add_command("rig", summary, None).set_defaults(run=run_rig_command)
    return parser
