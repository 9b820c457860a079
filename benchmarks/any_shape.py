"""Match each shape file to a bent, remeshed and rotated copy of itself. See docs/model.md."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

import engine
from engine import files
from engine.corpus.assets.blender import voxel_remesh
from engine.evaluation.metrics import compute_sqrt_area
from engine.geometry import linalg, subdivision
from engine.geometry.closest_point import SurfaceLocator, interpolate_barycentric
from engine.render import mesh_image

PANEL_SIZE = 240


def create_bent_copy(shape: engine.Shape, remesh: bool) -> tuple[engine.Shape, np.ndarray]:
    """Return a copy twisted and bent by 40 degrees, and each vertex's position on `shape`."""
    centered = shape.vertices - shape.vertices.mean(axis=0)
    _, second_axis, main_axis = np.linalg.eigh(centered.T @ centered)[1].T
    axial_position = (centered @ main_axis / np.ptp(centered @ main_axis))[:, None]
    bent = Rotation.from_rotvec(
        0.7 * axial_position * main_axis + 0.35 * axial_position * second_axis
    ).apply(centered)
    if remesh:
        points, triangles = voxel_remesh(bent, shape.triangles, 0.007 * compute_sqrt_area(shape))
    else:
        points, triangles, _ = subdivision.split_long_edges(
            bent, shape.triangles, 0.012 * compute_sqrt_area(shape)
        )
    triangle, barycentric = SurfaceLocator(bent, shape.triangles).locate(points)
    true_positions = interpolate_barycentric(shape.vertices, shape.triangles[triangle], barycentric)
    return engine.Shape(Rotation.random(random_state=0).apply(points), triangles), true_positions


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.any_shape", description=__doc__)
    parser.add_argument("shapes", nargs="+", type=Path)
    parser.add_argument("--open", nargs="*", default=[], type=Path, help="subdivided, not remeshed")
    parser.add_argument("--picture", type=Path, default=Path("out/any-shape.png"))
    options = parser.parse_args()
    paths = options.shapes + options.open
    contact_sheet = Image.new(
        "RGB", (6 * PANEL_SIZE, (PANEL_SIZE + 34) * -(-len(paths) // 3)), "white"
    )
    for index, path in enumerate(paths):
        source = files.read(path).shape
        target, true_positions = create_bent_copy(source, path not in options.open)
        match = engine.match(source, target)
        matched_positions = match.matrix @ source.vertices
        error = (
            100 * linalg.norm(matched_positions - true_positions).mean() / compute_sqrt_area(source)
        )
        print(f"{path.name:28} {error:5.2f}  {match.summary}", *match.notes, flush=True)
        source_colors, target_colors = (
            0.55 + 0.4 * np.sin(22 * x / compute_sqrt_area(source))
            for x in (source.vertices, matched_positions)
        )
        view = mesh_image.compute_view(source.vertices, y_up=True)
        panels = [(path.stem, source, source_colors), (f"{error:.2f}", target, target_colors)]
        image = mesh_image.render_panels(
            panels, [view, mesh_image.align_view(view, true_positions, target.vertices)], PANEL_SIZE
        )
        contact_sheet.paste(image, (index % 3 * image.width, index // 3 * image.height))
    mesh_image.save_image(contact_sheet, options.picture)


if __name__ == "__main__":
    main()
