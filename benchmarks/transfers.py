"""Measure the transfers on real characters, with Blender's Data Transfer beside them.

    python -m benchmarks.transfers DATA [--true-match]

DATA holds the directories `artist` and `creatures`. The target is a voxel-remeshed, rotated copy of
the source in another pose. Distances are percentages of the square root of the surface area.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial import cKDTree

import engine
from benchmarks.characters import transfer_blender as blender
from benchmarks.characters.transfer_cases import (
    Case,
    align_rigidly,
    load_case,
    match_closest_points,
)
from engine import Match, Shape, transfer
from engine.core.arrays import Bools, Floats, Ints
from engine.core.shape import Polygons
from engine.geometry import linalg, mesh
from engine.geometry.closest_point import SurfaceLocator, project_to_triangles
from engine.geometry.raster import rasterize_triangles

SPOT = "artist/spot/spot_quadrangulated.obj"
CHARACTERS = (
    SPOT,
    "artist/Fox.glb",
    "artist/Knight.glb",
    "artist/human-sintel.glb",
    "creatures/mesh2motion/human-male.glb",
    "creatures/mesh2motion/horse-animations.glb",
    "creatures/quaternius/Animated_Human.fbx",
    "creatures/quaternius/Trex.fbx",
)
COLUMNS = (
    "Character",
    "Match",
    "Stretched faces (Blender)",
    "Misplaced faces (Blender)",
    "Texture dB",
    "Pose (before)",
    "Thinnest limb",
    "Weights (Blender; aligned)",
    "Wrap: flipped, of outer faces",
    "Flipped, of all (true)",
    "Distance (true)",
)
CANDIDATE_COUNT = 32  # triangles tried for each closest point
SAMPLE_COUNT = 50_000
MAX_UV_DISTANCE = 0.01  # of the texture's width
BAKE_SIZE = 1024


def count_stretched_faces(case: Case, match: Match, uv: Floats) -> int:
    """Faces with an edge over twice as long in the texture as the source there makes it.

    `match` gives the points on the source that the target's vertices took their UVs from.
    """
    source, target = case.source, case.target
    edges = np.diff(source.vertices[source.triangles], axis=1)
    gradients = np.linalg.pinv(edges, 1e-4) @ np.diff(case.uv[source.triangle_corners], axis=1)
    densities = np.linalg.norm(gradients, 2, axis=(1, 2))
    max_density = np.zeros(len(source.vertices))
    np.maximum.at(max_density, source.triangles, densities[:, None])

    def compute_longest_edges(points: Floats, triangles: Ints) -> Floats:
        return mesh.compute_side_lengths(points, triangles).max(axis=1)

    lengths = compute_longest_edges(match.matrix @ source.vertices, target.triangles)
    lengths = np.maximum(
        compute_longest_edges(target.vertices, target.triangles), lengths.clip(max=0.03)
    )
    density = max_density[match.corners].max(axis=1)[target.triangles].max(axis=1)
    stretched = compute_longest_edges(uv, target.triangle_corners) > 2 * density * lengths + 1e-3
    return len(np.unique(target.triangle_face[stretched]))


def count_misplaced_faces(case: Case, match: Match, uv: Floats) -> int:
    """Faces whose centroid samples a part of the texture that the source has nowhere near them.

    Transfer UVs itself limits stretch, so this count is independent of stretch.
    """
    source, target = case.source, case.target
    triangle, interpolation = mesh.sample_surface(source.vertices, source.triangles, SAMPLE_COUNT)
    triangle = np.r_[triangle, np.arange(len(source.triangles))]
    samples = np.r_[
        interpolation @ source.vertices, mesh.compute_centroids(source.vertices, source.triangles)
    ]
    candidates = triangle[
        cKDTree(samples).query(match.matrix @ source.vertices, CANDIDATE_COUNT)[1]
    ]
    source_uv, target_uv = (np.c_[values, np.zeros(len(values))] for values in (case.uv, uv))
    centroids = mesh.compute_centroids(target_uv, target.triangle_corners)
    misplaced = np.arange(len(centroids))
    for triangles in candidates[target.triangles].reshape(len(centroids), -1).T:
        squared_distances = project_to_triangles(
            centroids[misplaced], source_uv[source.triangle_corners[triangles[misplaced]]]
        )[1]
        misplaced = misplaced[squared_distances > MAX_UV_DISTANCE**2]
    return len(np.unique(target.triangle_face[misplaced]))


def measure_texture_psnr(case: Case, match: Match, path: Path) -> float:
    """Against Cycles' bake from the source while it lies exactly under the target."""
    layout = transfer.unwrap(case.target, BAKE_SIZE)
    texture = transfer.Texture(np.asarray(Image.open(path).convert("RGB"))[::-1], case.uv)
    baked = transfer.bake_texture(case.source, case.target, match, texture, layout, BAKE_SIZE)
    errors = baked / 255 - blender.bake_reference(case, path, layout, BAKE_SIZE)
    used = rasterize_triangles(layout[case.target.triangle_corners] * BAKE_SIZE - 0.5, BAKE_SIZE)[1]
    return float(-10 * np.log10(np.mean(errors.reshape(-1, 3)[used] ** 2)))


def measure_pose(case: Case, match: Match) -> list[str]:
    """The error after rigid alignment, and the smallest relative thickness of any bone's region."""
    resting = Shape(case.rest, Polygons(case.source.corners, case.source.sizes))
    posed = transfer.transfer_animation(resting, case.target, match, case.source.vertices[None])[0]
    expected = case.truth.matrix @ case.source.vertices
    after, before = (
        linalg.norm(align_rigidly(p, expected) - expected).mean()
        for p in (posed, case.target.vertices)
    )
    if not case.weights.size:
        return [f"{100 * after:.2f} ({100 * before:.1f})", ""]
    bone = (case.truth.matrix @ case.weights).argmax(axis=1)
    limbs = [bone == b for b in np.flatnonzero(np.bincount(bone) > 0.01 * len(bone))]
    thickness = min(
        _compute_thickness(posed[limb]) / _compute_thickness(expected[limb]) for limb in limbs
    )
    return [f"{100 * after:.2f} ({100 * before:.1f})", f"{thickness:.0%}"]


def measure_weights(case: Case, match: Match) -> str:
    """The mean sum of absolute differences. Blender also gets a rigidly aligned target."""
    expected = case.truth.matrix @ case.weights
    result = transfer.transfer_weights(case.source, case.target, match, case.weights).toarray()
    baseline = [
        blender.run_data_transfer_weights(case, v)
        for v in (case.target.vertices, case.aligned_target)
    ]
    return "{:.3f} ({:.3f}; {:.3f})".format(
        *(np.abs(w - expected).sum(1).mean() for w in (result, *baseline))
    )


def measure_wrap(case: Case, match: Match) -> list[str]:
    """Faces that oppose the nearest surface of the target, and the mean distance from it.

    The true wrap has both too, since a remesh encloses or removes parts. Its other faces are outer.
    """
    triangles, locator = (
        case.source.triangles,
        SurfaceLocator(case.target.vertices, case.target.triangles),
    )

    def find_flipped_faces(points: Floats) -> Bools:
        normals = locator.find_closest_points(
            mesh.compute_centroids(points, triangles), candidates=CANDIDATE_COUNT
        )[1]
        return linalg.dot(mesh.compute_area_vectors(points, triangles), normals) <= 0

    def compute_distance(points: Floats) -> float:
        return (
            100
            * linalg.norm(
                locator.find_closest_points(points, candidates=CANDIDATE_COUNT)[0] - points
            ).mean()
        )

    wrapped = transfer.wrap(case.source, case.target, match)
    result, expected = find_flipped_faces(wrapped), find_flipped_faces(case.posed_like_target)
    assert case.truth.reverse
    outer = ~expected & case.truth.reverse.confidence[triangles].all(axis=1)
    return [
        f"{result[outer].mean():.2%}",
        f"{result.mean():.2%} ({expected.mean():.1%})",
        f"{compute_distance(wrapped):.3f} ({compute_distance(case.posed_like_target):.3f})",
    ]


def measure_character(
    data: Path, name: str, true_match: bool, head_only: bool = False
) -> list[str]:
    case = load_case(data / name, head_only)
    match = case.truth if true_match else engine.match(case.source, case.target)
    error = linalg.norm((match.matrix - case.truth.matrix) @ case.rest).mean()
    seams, psnr = ["", ""], ""
    if case.uv.size:
        result = transfer.transfer_uv(case.source, case.target, match, case.uv)
        baseline = blender.run_data_transfer_uv(case)
        nearest = match_closest_points(case.source, Shape(case.aligned_target))
        seams = [
            f"{count(case, match, result)} ({count(case, nearest, baseline)})"
            for count in (count_stretched_faces, count_misplaced_faces)
        ]
    if name == SPOT:
        psnr = f"{measure_texture_psnr(case, match, data / 'artist/spot/spot_texture.png'):.1f}"
    weights = measure_weights(case, match) if case.weights.size else ""
    cells = [*seams, psnr, *measure_pose(case, match), weights, *measure_wrap(case, match)]
    return [
        Path(name).stem + ", head turned" * head_only,
        "true" if true_match else f"{100 * error:.2f}",
        *cells,
    ]


def _compute_thickness(points: Floats) -> float:
    return float(np.sqrt(np.linalg.eigvalsh(np.cov(points.T))[0]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--true-match", action="store_true", help="leave out the matcher's error")
    parser.add_argument("--only", default="", help="a part of the characters' file names")
    options = parser.parse_args()
    names = [name for name in CHARACTERS if options.only in name]
    rows = [measure_character(options.data, name, options.true_match) for name in names]
    if SPOT in names:
        rows.insert(1, measure_character(options.data, SPOT, options.true_match, head_only=True))
    for row in (COLUMNS, ["---"] * len(COLUMNS), *rows):
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
