"""The job of Wrap."""

from typing import Any

import numpy as np

from .. import transfer
from ..core.arrays import Floats
from ..core.match import Match
from ..core.progress import ProgressCallback
from ..core.shape import Polygons, Shape
from ..transfer.wrapping.wrap import build_vertex_match, invert_match, wrap_mesh
from .cache import WorkerCache
from .messages import Message, unpack_shape
from .rigs import fit_rig

KEY_BATCH_SIZE = 128  # enough for all keys of a face, which are analyzed together


def run_wrap(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    """The match is the reverse one, unless the shape `template` is wrapped for the source."""
    template, target, reverse = pair = cache.get_pair(request)
    progress("Wrapping", 0.1)
    if "template.vertices" in request.arrays:
        template = unpack_shape(request, "template")
        reverse = invert_match(*pair, template)
    vertices, is_mirrored = wrap_mesh(template, target, reverse)

    # Shape keys are relative to the rest pose, so they are transferred from there.
    faces, count = Polygons(template.corners, template.sizes), len(vertices)
    rest, wrapped = (
        Shape(positions, faces, name=template.name, parts=template.parts)
        for positions in (request.arrays["rest"], vertices)
    )
    pair = rest, wrapped, build_vertex_match(np.arange(count), np.ones(count), count)
    progress("Transferring shape keys", 0.6)
    offsets = _transfer_keys(pair, request.arrays["offsets"], request.options["keys"])
    arrays = {"vertices": vertices, "offsets": offsets}
    if "skeleton" in request.options:

        def report_rig_progress(stage: str, fraction: float) -> None:
            progress(stage, 0.7 + 0.3 * fraction)

        arrays = fit_rig(request, pair, report_rig_progress, is_copy=True).arrays | arrays
    return Message(arrays, {"is_mirrored": is_mirrored})


def _transfer_keys(pair: tuple[Shape, Shape, Match], offsets: Floats, keys: list[Any]) -> Floats:
    """`keys` has the name, first vertex and end vertex of each consecutive block of `offsets`.

    The blocks of one name, from different objects, are transferred as one key.
    """
    blocks: dict[str, list[tuple[slice, slice]]] = {}
    row = 0
    for name, start, stop in keys:
        blocks.setdefault(name, []).append((slice(row, row + stop - start), slice(start, stop)))
        row += stop - start
    result, groups = np.empty_like(offsets), list(blocks.values())
    for first in range(0, len(groups), KEY_BATCH_SIZE):
        batch = groups[first : first + KEY_BATCH_SIZE]
        entries = [(index, *block) for index, group in enumerate(batch) for block in group]
        dense = np.zeros((len(batch), *pair[0].vertices.shape), np.float32)
        for index, rows, vertices in entries:
            dense[index, vertices] = offsets[rows]
        dense = transfer.transfer_shape_keys(*pair, dense)
        for index, rows, vertices in entries:
            result[rows] = dense[index, vertices]
    return result
