"""The `rig` subcommand of `python -m engine.transfer`."""

import argparse
from pathlib import Path

from .. import files, transfer
from ..core.errors import InputError
from ..files.gltf.rigs import Y_UP, RigFile, read_rig, write_rig, write_rigged_copy
from ..files.outputs import create_output_directory, reject_existing, report_write_errors
from ..matching.matcher import Matcher
from .console import describe_omissions, show_progress
from .startup import read_meshes

GLTF_SUFFIXES = (".glb", ".gltf")


def run_rig_command(matcher: Matcher, options: argparse.Namespace) -> None:
    if options.source.suffix.lower() not in GLTF_SUFFIXES:
        raise InputError(f'"{options.source}" cannot hold a rig. Export it as .glb or .gltf.')
    outputs = _list_outputs(options)
    reject_existing(outputs.values(), options.overwrite)
    (source,) = read_meshes([options.source], import_matcher=not options.match)
    source_rig, errors = read_rig(options.source), []
    for target_path, output in outputs.items():
        try:
            _rig_target(matcher, source, source_rig, target_path, output, options)
        except InputError as error:
            errors.append(str(error))
    if options.target.is_dir():
        print(f"{len(outputs) - len(errors)} rigged, {len(errors)} failed.")
    if errors:
        raise InputError("\n".join(errors))


def _list_outputs(options: argparse.Namespace) -> dict[Path, Path]:
    """The output of each target."""
    target, output = options.target, options.output
    if not target.is_dir():
        if output.suffix.lower() != ".glb":
            raise InputError(f'"{output}" cannot hold a rig. End its name in .glb.')
        return {target: output}
    if options.match:
        raise InputError("A match belongs to one target. Leave out --match, or give a file.")
    if output.resolve() == target.resolve() or output.suffix.lower() == ".glb":
        raise InputError(f'The targets are a directory, so "{output}" must be another directory.')
    paths = [p for p in files.list_shape_files(target) if p.resolve() != options.source.resolve()]
    if not paths:
        raise InputError(f'"{target}" has no shape files. Add some, or choose another directory.')
    stems = [path.stem.lower() for path in paths]
    names = (path.name if stems.count(path.stem.lower()) > 1 else path.stem for path in paths)
    return {path: output / f"{name}.glb" for path, name in zip(paths, names, strict=True)}


def _rig_target(
    matcher: Matcher,
    source: files.Mesh,
    source_rig: RigFile,
    target_path: Path,
    output: Path,
    options: argparse.Namespace,
) -> None:
    with show_progress() as progress:
        progress("Reading", 0)
        target = files.read(target_path)
        create_output_directory(output.parent)
        shapes = source.shape, target.shape
        if options.match:
            match = files.load_match(options.match, *shapes)
        else:
            match = matcher.match(*shapes, options.quality, progress=progress)
        progress("Rigging", 0.9)
        rig = transfer.transfer_rig(*shapes, match, source_rig.skeleton, source_rig.weights, Y_UP)
        clips = [clip._replace(animation=rig.retarget(clip.animation)) for clip in source_rig.clips]
        reject_existing([output], options.overwrite)  # another run may have finished meanwhile
        with report_write_errors(output):
            target_rig = RigFile(rig.skeleton, rig.weights, clips)
            if target_path.suffix.lower() in GLTF_SUFFIXES:
                omissions = write_rigged_copy(output, target_path, target_rig)
            else:
                write_rig(output, target, target_rig)
                omissions = describe_omissions(target.materials)
    notes = [*match.notes, *target.notes, *omissions]
    if missing := rig.fit.list_missing_bones():
        notes.append(f"The target has no part for {', '.join(missing)}; these bones are inert.")
    print(f"{target.name}: {match.summary}", *notes, f"Wrote {output}", sep="\n")
