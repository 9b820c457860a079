"""Pack 2D charts into the unit square, with padding between them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...core.arrays import Floats, Ints
from ...geometry import linalg

SKYLINE_CHART_COUNT = 250
COLUMN_COUNT = 300
EXPECTED_COVERAGE = 0.5  # converts the padding to a length before the final scale is known


def pack_charts(points: Floats, labels: Ints, triangles: Ints, padding: float) -> Floats:
    """UVs for `points` (c, 2) with chart `labels` (c,); `triangles` (t, 3) index both.

    The largest charts are placed by skyline packing, and the others by shelf packing.
    """
    order = np.argsort(labels)
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    points = points - np.minimum.reduceat(points[order], starts)[labels]
    boxes = np.maximum.reduceat(points[order], starts)
    scale = max(np.sqrt(boxes.prod(axis=1).sum() * 0.6 / EXPECTED_COVERAGE), boxes.max())
    points, boxes = points / scale, boxes / scale

    by_area = np.argsort(-boxes.prod(axis=1) - padding * boxes.sum(axis=1))
    large, small = by_area[:SKYLINE_CHART_COUNT], by_area[SKYLINE_CHART_COUNT:]
    small = small[np.argsort(-boxes[small, 1])]
    horizons = _compute_horizons(points[triangles], labels[triangles[:, 0]], boxes, large, padding)

    def compute_offsets(width: float) -> Floats:
        offsets = np.empty_like(boxes)
        offsets[small] = _pack_shelves(boxes[small] + padding, width)
        base = (offsets[small, 1] + boxes[small, 1] + padding).max(initial=0)
        skyline = np.full(max(int(width * COLUMN_COUNT), *(len(top) for _, top in horizons)), base)
        for chart, (bottom, top) in zip(large, horizons, strict=True):
            heights = (sliding_window_view(skyline, len(top)) - bottom).max(axis=1)
            column = int(heights.argmin())
            skyline[column : column + len(top)] = heights[column] + top
            offsets[chart] = column / COLUMN_COUNT, heights[column]
        return offsets

    candidates, width = [], 1.0
    for _ in range(4):
        candidates.append(compute_offsets(max(width, boxes[:, 0].max() + 2 * padding)))
        width = np.sqrt((candidates[-1] + boxes).max(axis=0).prod()) + padding
    offsets = min(candidates, key=lambda offsets: (offsets + boxes).max())
    return (points + offsets[labels] + padding / 2) / ((offsets + boxes).max() + padding)


def _compute_horizons(
    triangles: Floats, labels: Ints, boxes: Floats, charts: Ints, padding: float
) -> list[tuple[Floats, Floats]]:
    """The bottom and top of each of `charts` in every column, padded above and to the right."""
    extra_columns = int(np.ceil(padding * COLUMN_COUNT))
    widths = (boxes[:, 0] * COLUMN_COUNT).astype(np.int64) + 1 + extra_columns
    starts = linalg.get_segment_starts(widths)
    low, high = triangles.min(axis=1), triangles.max(axis=1)
    first, last = ((bound[:, 0] * COLUMN_COUNT).astype(np.int64) for bound in (low, high))
    triangle, offset = linalg.enumerate_segments(last - first + 1 + extra_columns)
    column = (starts[labels] + first)[triangle] + offset
    bottom, top = np.full(widths.sum(), np.inf), np.full(widths.sum(), -np.inf)
    np.minimum.at(bottom, column, low[triangle, 1])
    np.maximum.at(top, column, high[triangle, 1] + padding)
    ranges = (slice(starts[chart], starts[chart] + widths[chart]) for chart in charts)
    return [(bottom[columns], top[columns]) for columns in ranges]


def _pack_shelves(boxes: Floats, width: float) -> Floats:
    lefts = np.r_[0, np.cumsum(boxes[:, 0])]
    offsets, start, height = np.empty_like(boxes), 0, 0.0
    while start < len(boxes):
        end = int(np.searchsorted(lefts, lefts[start] + width, side="right")) - 1
        offsets[start:end, 0], offsets[start:end, 1] = lefts[start:end] - lefts[start], height
        start, height = end, height + boxes[start, 1]
    return offsets
