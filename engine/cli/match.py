"""Match two shape files, and write the match, colored meshes and a preview image.

With a directory as the target, every shape in it is matched to the source, also under torchrun.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from .. import files
from ..api import QUALITIES
from ..core.arrays import Floats
from ..core.errors import InputError
from ..core.match import Match
from ..files.colors import to_rgba
from ..files.outputs import create_output_directory, reject_existing, report_write_errors
from ..matching.matcher import Matcher
from ..render import mesh_image
from .console import exit_on_error, show_progress
from .startup import add_common_arguments, read_meshes

OUTPUT_NAMES = ("match.safetensors", "source-colours.ply", "target-colours.ply", "match.png")


def main(arguments: list[str] | None = None) -> None:
    options = _build_parser().parse_args(arguments)
    with exit_on_error():
        run = _match_directory if options.target.is_dir() else _match_pair
        run(Matcher(options.model, options.device), options)


def _match_pair(matcher: Matcher, options: argparse.Namespace) -> None:
    inputs, outputs = [options.source, options.target], [options.output / n for n in OUTPUT_NAMES]
    for output in filter(Path.exists, outputs):
        if any(path.exists() and output.samefile(path) for path in inputs):
            raise InputError(f'The input "{output}" would be overwritten. Choose another --output.')
    reject_existing(outputs, options.overwrite)
    with show_progress() as progress:
        progress("Reading", 0)
        source, target = read_meshes(inputs)
        create_output_directory(options.output)
        match = matcher.match(
            source.shape,
            target.shape,
            options.quality,
            pins=options.pin,
            flip=options.flip,
            progress=progress,
        )
        progress("Writing", 1)
        reject_existing(outputs, options.overwrite)  # another run may have finished meanwhile
        with report_write_errors(options.output):
            write_results(outputs, match, source, target)
    print(match.summary, *match.notes, *(f"Wrote {path}" for path in outputs), sep="\n")


def _match_directory(matcher: Matcher, options: argparse.Namespace) -> None:
    if options.pin:
        raise InputError("A pin belongs to one target. Leave out --pin, or give a file.")
    template = read_meshes([options.source])[0].shape

    from ..matching.batch import SUMMARY_NAME, BatchJob

    job = BatchJob(matcher, template, options.target, options.output, options.quality, options.flip)
    if not (rows := job.run(options.overwrite)):
        return
    errors = [row["problem"] for row in rows if "problem" in row]
    for row in (row for row in rows if "match" in row):
        print(f"{row['score']:.2f}  {row['shape']}: {row['summary']}", *row["notes"])
    reused_count = sum(row.get("reused", False) for row in rows)
    print(
        f"{len(rows) - len(errors) - reused_count} matched, {reused_count} up to date, "
        f"{len(errors)} failed. Wrote {options.output / SUMMARY_NAME}"
    )
    if errors:
        raise InputError("\n".join(errors))


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m engine.match", description=__doc__)
    add = parser.add_argument
    add("source", type=Path, help=f"the shape that has the data: {' '.join(files.READERS)}")
    add("target", type=Path, help="the shape that receives it, or a directory of them")
    add("-o", "--output", type=Path, default=Path("out"), help="directory (default: out)")
    add("--quality", choices=QUALITIES, default="balanced")
    add("--flip", action="store_true", help="swap left and right")
    add(
        "--pin",
        type=int,
        nargs=2,
        action="append",
        metavar=("SOURCE_VERTEX", "TARGET_VERTEX"),
        help="the 0-based indices of two corresponding vertices; may be repeated",
    )
    add_common_arguments(parser)
    return parser


def write_results(paths: list[Path], match: Match, source: files.Mesh, target: files.Mesh) -> None:
    match_path, source_path, target_path, image_path = paths
    with ThreadPoolExecutor(1) as pool:
        # Saving computes the reverse match, which takes about as long as the picture.
        saved = pool.submit(files.save_match, match_path, match, source.shape, target.shape)
        source_colors = mesh_image.compute_position_colors(source.vertices)
        colors = source_colors, match.matrix @ source_colors
        image = _render_match(match, source, target, *colors)
        saved.result()

    def write_colored(path: Path, mesh: files.Mesh, rgb: Floats) -> None:
        files.write(
            path, files.Mesh(mesh.vertices, mesh.corners, mesh.sizes, None, to_rgba(rgb, 1))
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_colored, (source_path, target_path), (source, target), colors))
    mesh_image.save_image(image, image_path)


def _render_match(
    match: Match,
    source: files.Mesh,
    target: files.Mesh,
    source_colors: Floats,
    target_colors: Floats,
) -> Image.Image:
    is_y_up = source.name.lower().endswith((".obj", ".glb", ".gltf"))
    view = mesh_image.compute_view(source.vertices, is_y_up)
    target_view = mesh_image.align_view(view, match.matrix @ source.vertices, target.vertices)
    uncertainty_colors = mesh_image.compute_heat_colors(1 - match.confidence)
    panels = [
        ("Source", source.shape, source_colors),
        ("Target", target.shape, target_colors),
        ("Confidence: darker is lower", target.shape, uncertainty_colors),
    ]
    return mesh_image.render_panels(panels, [view, target_view, target_view])
