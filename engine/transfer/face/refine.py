"""The order of the corrections of a face."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.match import Match
from ..context import TransferContext
from . import contact, correspondence, shells
from .openings import find_moving_openings
from .pairing import FacePair, pair_faces
from .skin import KeyOffsets, find_moving_skin

MIN_SKIN_POINTS = 50


def find_face(context: TransferContext, match: Match, offsets: Floats) -> FacePair | None:
    """None if the source's `offsets` move no opening and the target has no shell."""
    if context.source_shape.is_cloud or context.target_shape.is_cloud:
        return None
    all_keys = KeyOffsets(context.source, offsets, np.arange(len(offsets)))
    skin = find_moving_skin(all_keys)
    if skin.mask.sum() < MIN_SKIN_POINTS:
        return None
    openings = find_moving_openings(skin, all_keys)
    if not (openings or context.target.component_labels.any()):
        return None
    return pair_faces(context, match.vertex, skin, openings, all_keys)


def refine_face(face: FacePair, offsets: Floats, keys: Ints, values: Floats) -> None:
    """Correct `values` (keys, n, 3), the interpolated `offsets[keys]`, at one vertex per point."""
    source = KeyOffsets(face.context.source, offsets, keys)
    result = KeyOffsets(face.context.target, values, np.arange(len(keys)))
    eyeballs, is_eyeball = shells.move_balls(face, source, result)
    if not face.openings:
        return
    interior, exterior = shells.classify_shells(
        face.target, [p.target for p in face.openings], is_eyeball
    )
    own_motion = _measure_own_motion(face, exterior, result) if len(exterior) else None
    if not face.is_exact:
        correspondence.resample_outer_skin(face, source, result)
    for pair in face.openings:
        contact.restore_closure(face, pair, source, result)
    for ball in eyeballs:
        contact.keep_lids_outside(face, ball, source, result)
    if not face.is_exact:
        correspondence.move_pockets(face, source, result)
    shells.move_interior_shells(face, interior, source, result)
    if own_motion is not None:
        result.set_rows(exterior, shells.sample_skin_beneath(face, exterior, result) + own_motion)


def _measure_own_motion(face: FacePair, indices: Ints, result: KeyOffsets) -> Floats:
    """The motion relative to the skin, if the source has the same exterior shells."""
    expected = np.zeros_like(face.source.mask)
    expected[shells.classify_shells(face.source, [pair.source for pair in face.openings])[1]] = True
    if face.is_consistent(indices, expected, face.openings[0].similarity.scale):
        return result.get_rows(indices) - shells.sample_skin_beneath(face, indices, result)
    return np.zeros(3)
