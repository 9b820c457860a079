"""Measure Wrap between different characters.

    python -m benchmarks.characters.wrap SOURCE TARGET...

Distances are percentages of the square root of the target's area.
"""

import argparse
from pathlib import Path

import bpy  # noqa: F401 (provides mathutils)
import numpy as np
from mathutils.bvhtree import BVHTree

import engine
from engine import Shape, files, transfer
from engine.core.arrays import Bools, Floats
from engine.geometry import linalg, mesh, topology
from engine.geometry.closest_point import SurfaceLocator
from engine.transfer.uv.charts import find_twins

COLUMNS = ("Target", "Outer faces flipped", "All faces flipped", "New folds", "Gap")
CANDIDATE_COUNT = 32
FOLD_COSINE = -0.5


def find_outer_faces(shape: Shape) -> Bools:
    """The triangles from which a ray along the normal leaves the shape."""
    tree = BVHTree.FromPolygons(shape.vertices.tolist(), shape.triangles.tolist())
    normals = linalg.normalize(mesh.compute_area_vectors(shape.vertices, shape.triangles))
    origins = mesh.compute_centroids(shape.vertices, shape.triangles)
    origins += 1e-5 * np.ptp(shape.vertices, axis=0).max() * normals
    rays = zip(origins.tolist(), normals.tolist(), strict=True)
    return np.array([tree.ray_cast(*ray)[0] is None for ray in rays])


def find_folds(shape: Shape, points: Floats) -> Bools:
    welded = np.unique(shape.vertices, axis=0, return_inverse=True)[1].ravel()[shape.triangles]
    first, second = find_twins(topology.get_half_edges(welded)).T // 3
    normals = linalg.normalize(mesh.compute_area_vectors(points, shape.triangles))
    return linalg.dot(normals[first], normals[second]) < FOLD_COSINE


def measure_wrap(source: Shape, target: Shape, is_outer: Bools) -> list[str]:
    wrapped = transfer.wrap(source, target, engine.match(source, target))
    normals = SurfaceLocator(target.vertices, target.triangles).find_closest_points(
        mesh.compute_centroids(wrapped, source.triangles), candidates=CANDIDATE_COUNT
    )[1]
    is_flipped = linalg.dot(mesh.compute_area_vectors(wrapped, source.triangles), normals) <= 0
    closest = SurfaceLocator(wrapped, source.triangles).find_closest_points(
        target.vertices, candidates=CANDIDATE_COUNT
    )[0]
    size = np.sqrt(mesh.compute_total_area(target.vertices, target.triangles))
    return [
        f"{is_flipped[is_outer].mean():.2%}",
        f"{is_flipped.mean():.1%}",
        f"{np.sum(find_folds(source, wrapped) & ~find_folds(source, source.vertices))}",
        f"{100 * linalg.norm(closest - target.vertices).mean() / size:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("targets", type=Path, nargs="+")
    options = parser.parse_args()
    source = files.read(options.source).shape
    is_outer = find_outer_faces(source)
    rows = [[p.stem, *measure_wrap(source, files.read(p).shape, is_outer)] for p in options.targets]
    for row in (COLUMNS, ["---"] * len(COLUMNS), *rows):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
