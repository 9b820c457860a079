"""PCK curves, and per-vertex error maps."""

from itertools import cycle
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial import KDTree

from ..render import mesh_image
from . import metrics
from .protocol import PairScore

CURVE_COLORS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
    "#8c6d31",
    "#6a3d9a",
    "#999999",
)
MAX_PLOTTED_ERROR = 10
ERROR_SAMPLE_COUNT = 3000


def plot_pck_curves(summaries: list[dict[str, Any]]) -> Image.Image:
    left, top, width, height = 130, 70, 1000, 760
    image = Image.new("RGB", (1640, 960), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(28)

    def to_pixel(x: float, y: float) -> tuple[float, float]:
        return left + x * width, top + (1 - y) * height

    for tick in np.linspace(0, 1, 6):
        draw.line([to_pixel(0, tick), to_pixel(1, tick)], "#dddddd", 2)
        draw.line([to_pixel(tick, 0), to_pixel(tick, 1)], "#dddddd", 2)
        draw.text(to_pixel(-0.015, tick), f"{tick:.0%}", "black", font, "rm")
        draw.text(
            to_pixel(tick, -0.02), f"{tick * metrics.PCK_THRESHOLDS[-1]:.0f}", "black", font, "ma"
        )
    draw.text(to_pixel(0.5, -0.09), "Geodesic error x100", "black", font, "ma")
    draw.text(to_pixel(0, 1.03), "Points within that error", "black", font, "ld")
    for row, (summary, color) in enumerate(zip(summaries, cycle(CURVE_COLORS))):
        fractions = summary["pck"]
        draw.line(
            list(map(to_pixel, np.linspace(0, 1, len(fractions)), fractions)), color, 5, "curve"
        )
        label = f"{summary['set']}, AUC {summary['auc']:.3f}"
        draw.text(to_pixel(1.04, 1 - 0.06 * row), label, color, font)
    return image.reduce(2)


def render_error_maps(scores: list[PairScore]) -> Image.Image:
    """Render the targets of the best, the median and the worst pair."""
    ranked = sorted(scores, key=lambda score: score.error)
    labels = {0: "best", len(ranked) // 2: "median", len(ranked) - 1: "worst"}
    panels, views = [], []
    for index, label in labels.items():
        score = ranked[index]
        source, target, truth = score.pair.load_shapes()
        source_indices, target_indices = (
            np.random.default_rng(0).permutation(truth)[:ERROR_SAMPLE_COUNT].T
        )
        errors = metrics.compute_geodesic_errors(
            source, source_indices, score.vertex[target_indices], MAX_PLOTTED_ERROR
        )
        nearest = KDTree(target.vertices[target_indices]).query(target.vertices)[1]
        caption = (
            f"{label}: {score.pair.source.stem} to {score.pair.target.stem}, {score.error:.2f}"
        )
        panels.append(
            (caption, target, mesh_image.compute_heat_colors(errors[nearest] / MAX_PLOTTED_ERROR))
        )
        views.append(mesh_image.compute_view(target.vertices, y_up=True))
    return mesh_image.render_panels(panels, views)
