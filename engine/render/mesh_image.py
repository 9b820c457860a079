"""Software rendering of shapes with vertex colors."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..core.arrays import Bools, Floats, Ints
from ..core.atomic_write import write_atomically
from ..core.shape import Shape
from ..geometry import linalg, mesh
from ..geometry.raster import compute_signed_areas, render_mesh

OVERSAMPLING = 2
CAPTION_HEIGHT = 34
MAX_RENDERED_VERTICES = 40_000
CELL_PIXELS = 5
STATISTICS_SAMPLE_COUNT = 50_000
LIGHT_DIRECTION = linalg.normalize(np.array([-0.35, 0.55, 0.75]))


def render_panels(
    panels: Sequence[tuple[str, Shape, Floats]], views: Sequence[Floats], size: int = 560
) -> Image.Image:
    """Render a square per caption, shape and (n, 3) colors from 0 to 1, each with its view."""
    rendered: list[tuple[str, Image.Image]] = []
    pairs = zip(panels, views, strict=True)
    # Consecutive panels of one shape and view are rasterized once, with their channels stacked.
    for _, group in groupby(pairs, lambda pair: (id(pair[0][1]), id(pair[1]))):
        group_panels, group_views = zip(*group, strict=True)
        captions, shapes, colors = zip(*group_panels, strict=True)
        rendered += zip(
            captions, _render_layers(shapes[0], colors, group_views[0], size), strict=True
        )
    return compose_grid(rendered, len(rendered))


def compose_grid(
    captioned_images: Sequence[tuple[str, Image.Image]], column_count: int
) -> Image.Image:
    """Images of one size in a grid, each above its caption."""
    width, height = captioned_images[0][1].size
    row_height = height + CAPTION_HEIGHT
    grid = Image.new(
        "RGB",
        (width * column_count, row_height * -(-len(captioned_images) // column_count)),
        "white",
    )
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(18)
    for index, (caption, image) in enumerate(captioned_images):
        left, top = index % column_count * width, index // column_count * row_height
        grid.paste(image, (left, top))
        draw.text((left + width / 2, top + height), caption, "#333333", font, anchor="ma")
    return grid


def save_image(image: Image.Image, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, compress_level=3)


def compute_view(points: Floats, y_up: bool) -> Floats:
    """(3, 3) a view along the shape's thinnest axis. Its rows point right, up and at the viewer."""
    points = _subsample_points(points)
    offsets = points - points.mean(axis=0)
    thinnest_axis = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
    up, other = np.eye(3)[[1, 2] if y_up else [2, 1]]
    if abs(thinnest_axis @ up) > 0.8:  # this up axis would show the shape edge-on
        up = other
    front = linalg.normalize(thinnest_axis - (thinnest_axis @ up) * up)
    front = linalg.normalize(front * np.sign(front @ [1, -1, 1] or 1) + 0.3 * np.cross(up, front))
    return np.array([np.cross(up, front), up, front])


def compute_position_colors(points: Floats) -> Floats:
    low, high = np.percentile(_subsample_points(points), [1, 99], axis=0)
    return ((points - low) / np.maximum(high - low, 1e-30)).clip(0, 1)


def compute_heat_colors(values: Floats) -> Floats:
    """(n, 3) pale for 0, through yellow and red, to dark for 1."""
    ramp = np.array([[0.93, 0.93, 0.93], [1, 0.85, 0.2], [0.9, 0.2, 0.1], [0.25, 0, 0.15]])
    return np.stack([np.interp(values, [0, 0.3, 0.65, 1], channel) for channel in ramp.T], axis=1)


def align_view(view: Floats, reference_points: Floats, points: Floats) -> Floats:
    """The view in which `points` appear as their `reference_points` do in `view`."""
    reference_points, points = map(_subsample_points, (reference_points, points))
    left, _, right = np.linalg.svd(
        (reference_points - reference_points.mean(axis=0)).T @ (points - points.mean(axis=0))
    )
    left[:, 2] *= np.sign(np.linalg.det(left @ right))
    return view @ left @ right


def render_shape(shape: Shape, colors: Floats, view: Floats, size: int) -> Image.Image:
    return _render_layers(shape, [colors], view, size)[0]


def _render_layers(
    shape: Shape, layers: Sequence[Floats], view: Floats, size: int
) -> list[Image.Image]:
    side, colors = size * OVERSAMPLING, np.concatenate([layer.T for layer in layers]).T
    coordinates = view @ shape.vertices.T  # (3, n) rows are faster to reduce than (n, 3) columns
    is_visible = np.full(len(shape.vertices), shape.is_cloud)
    is_visible[shape.corners] = True
    coordinates[:, ~is_visible] = coordinates[:, [is_visible.argmax()]]
    low, high = coordinates.min(axis=1, keepdims=True), coordinates.max(axis=1, keepdims=True)
    scale = 0.92 * side / ((high - low)[:2].max() or 1)
    points, triangles = ((coordinates - (low + high) / 2) * scale + side / 2).T, shape.triangles
    if len(points) > MAX_RENDERED_VERTICES:
        points, triangles, colors = _cluster_vertices(points, triangles, colors, side, is_visible)
    if shape.is_cloud:
        proximity = (points[:, 2] - points[:, 2].min()) / (np.ptp(points[:, 2]) or 1)
        radius = np.clip(
            0.7 * side / np.sqrt(len(points)), CELL_PIXELS, max(side / 80, CELL_PIXELS)
        )
        splat = radius * np.array([[0, 1, 0], [-0.87, -0.5, 0], [0.87, -0.5, 0]])
        triangles = np.arange(3 * len(points)).reshape(-1, 3)
        points = (points[:, None] + splat).reshape(-1, 3)
        shaded = np.repeat(colors * (0.6 + 0.4 * proximity[:, None]), 3, axis=0)
    else:
        normals = mesh.compute_normals_and_areas(points, triangles)[0]
        brightness = 0.35 + 0.3 * np.abs(normals[:, 2]) + 0.38 * np.abs(normals @ LIGHT_DIRECTION)
        shaded = colors * brightness[:, None]
    pixels = render_mesh(points, triangles, shaded.clip(0, 1), side)[0]
    pixels = np.multiply(pixels, 255, out=pixels).astype(np.uint8)[::-1]
    return [Image.fromarray(rgb).reduce(OVERSAMPLING) for rgb in np.dsplit(pixels, len(layers))]


def _subsample_points(points: Floats) -> Floats:
    return points[:: 1 + len(points) // STATISTICS_SAMPLE_COUNT]


def _cluster_vertices(
    points: Floats, triangles: Ints, colors: Floats, side: int, is_visible: Bools
) -> tuple[Floats, Ints, Floats]:
    """Merge the vertices in each cell of a pixel-space grid, and drop collapsed triangles."""
    x, y, z = (points.T / CELL_PIXELS).astype(np.int64)
    labels = np.unique((z * side + y) * side + x, return_inverse=True)[1]
    weights = is_visible.astype(np.float64)
    totals = np.bincount(labels, weights)
    points, colors = (
        np.stack([np.bincount(labels, weights * row) / totals for row in values.T], axis=1)
        for values in (points, colors)
    )
    a, b, c = labels.astype(np.int32)[triangles.T]
    kept = np.flatnonzero((a != b) & (b != c) & (c != a))
    triangles = np.c_[a[kept], b[kept], c[kept]].astype(np.int64)
    # The two sides of a thin sheet merge, and their normals would cancel.
    is_back_facing = compute_signed_areas(points[:, :2][triangles]) < 0
    triangles[is_back_facing] = triangles[is_back_facing, ::-1]
    return points, triangles, colors
