"""A reverse match that is stored before its projection, which most large matches never need.

It holds the target's vertices as they were matched, so the result does not depend on later poses.
"""

import os
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.match import Match
from ..core.shape import Polygons, Shape
from ..geometry.closest_point import LOCATOR_NORMAL_WEIGHT, SurfaceLocator
from ..geometry.welded_mesh import clean_shape
from ..matching.projection import MappedPoints, project_points
from .messages import DAMAGED_MATCH, UINT16_MAX, Message, quantize_fractions, unpack_match

INT8_MAX = np.iinfo(np.int8).max


def pack_deferred_match(mapped: MappedPoints, target: Shape) -> dict[str, Any]:
    """17 bytes for each of the `mapped` source vertices, and 13 for each vertex of `target`."""
    origin = mapped.points.mean(axis=0)  # float32 is too coarse far from the origin
    return {
        "reverse.points": (mapped.points - origin).astype(np.float32),
        "reverse.normals": np.rint(mapped.normals * INT8_MAX).astype(np.int8),
        "reverse.confidence": quantize_fractions(mapped.confidence),
        "reverse.target_vertices": (target.vertices - origin).astype(np.float32),
        "reverse.target_ignored": target.ignored,
    }


def unpack_stored_match(request: Message) -> Match:
    """The match in `match.*`, which is projected onto the shape "target" if it was deferred."""
    if "match.points" not in request.arrays:
        return unpack_match(request)
    arrays, count = request.arrays, request.options["match.source_count"]
    points, vertices = arrays["match.points"], arrays["match.target_vertices"]
    if len(vertices) != count or not (np.isfinite(points).all() and np.isfinite(vertices).all()):
        raise InputError(DAMAGED_MATCH)
    faces = Polygons(arrays["target.corners"], arrays["target.sizes"])
    name, ignored = request.options["target.name"], arrays["match.target_ignored"]
    target = Shape(vertices, faces, name=name, ignored=ignored)
    surface = clean_shape(target)
    mapped = MappedPoints(
        surface.normalize_positions(points),
        arrays["match.normals"] / INT8_MAX,
        arrays["match.confidence"] / UINT16_MAX,
    )
    locator = SurfaceLocator(surface.points, surface.triangles, LOCATOR_NORMAL_WEIGHT)
    face, corners, weights = project_points(mapped, target, surface, locator, os.cpu_count())
    return Match(face, corners, weights, mapped.confidence, count)
