"""Fit MakeHuman's outfit onto other bodies: `python -m benchmarks.characters.clothes DATA`."""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import engine
from engine import Shape, files, transfer
from engine.core.arrays import Floats
from engine.geometry import linalg, mesh, topology
from engine.geometry.closest_point import SurfaceLocator
from engine.render import mesh_image

TARGETS = (
    *(f"faust/off/tr_reg_{number:03}.off" for number in (0, 22, 45, 67, 81)),
    *(f"cast/{name}.glb" for name in ("Casual", "Sintel", "Farmer")),
)
TIGHT_GAP = 0.015  # of sqrt(area)
VIEW = Rotation.from_euler("y", 25, degrees=True).as_matrix()


def compute_winding_numbers(body: Shape, queries: Floats) -> Floats:
    """The exact generalized winding number, independent of the engine's approximation."""
    corners, numbers = body.vertices[body.triangles].astype(np.float32), []
    for query in queries.astype(np.float32):
        a, b, c = linalg.normalize(corners - query).transpose(1, 0, 2)
        cosines = linalg.dot(a, b) + linalg.dot(b, c) + linalg.dot(c, a)
        numbers.append(np.arctan2(linalg.dot(a, np.cross(b, c)), 1 + cosines).sum() / (2 * np.pi))
    return np.abs(numbers)


def compute_gaps(body: Shape, points: Floats) -> Floats:
    closest = SurfaceLocator(body.vertices, body.triangles).find_closest_points(points)[0]
    return linalg.norm(points - closest)


def measure_fit(source: Shape, target: Shape, clothes: Shape, fitted: Floats) -> dict[str, float]:
    """Percentages. Lengths are compared after the median scale of the garments' edges."""
    edges = topology.get_edges(clothes.triangles)
    before, after = (mesh.compute_edge_lengths(v, edges) for v in (clothes.vertices, fitted))
    ratios = after[before > 0] / before[before > 0]
    scale, size = (
        np.median(ratios),
        mesh.compute_total_area(source.vertices, source.triangles) ** 0.5,
    )
    gaps = compute_gaps(source, clothes.vertices) / size
    errors = np.abs(compute_gaps(target, fitted) / (scale * size) - gaps)
    return {
        "inside": 100 * np.mean(compute_winding_numbers(target, fitted) > 0.5),
        "gap error": 100 * errors[gaps < TIGHT_GAP].mean(),
        "stretched": 100 * np.mean(ratios > 2 * scale),
    }


def dress_shape(body: Shape, clothes: Shape, vertices: Floats) -> tuple[Shape, Floats]:
    """The joined shape, and a color for the body and for each garment."""
    triangles = np.r_[body.triangles, clothes.triangles + len(body.vertices)]
    palette = np.random.default_rng(1).uniform(0.15, 0.9, (clothes.parts.max() + 1, 3))
    colors = np.r_[np.full(body.vertices.shape, 0.95), palette[clothes.parts]]
    return Shape(np.r_[body.vertices, vertices], triangles), colors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the directories cast and faust")
    parser.add_argument("--image", type=Path, help="render the dressed bodies to this file")
    args = parser.parse_args()
    source, clothes = (
        files.read(args.data / "cast" / f"{name}.glb").shape
        for name in ("MakeHuman", "MakeHuman-clothes")
    )
    images = []
    for path in map(args.data.joinpath, TARGETS):
        target = files.read(path).shape
        fitted = transfer.fit_clothes(
            source, target, engine.match(source, target), clothes
        ).vertices
        figures = measure_fit(source, target, clothes, fitted)
        print(path.stem, *(f"{name} {value:.2f}" for name, value in figures.items()), sep="\t")
        image = mesh_image.render_shape(*dress_shape(target, clothes, fitted), VIEW, 400)
        images.append((path.stem, image))
    if args.image:
        mesh_image.save_image(mesh_image.compose_grid(images, 4), args.image)


if __name__ == "__main__":
    main()
