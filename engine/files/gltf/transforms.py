"""Matrices as the translation, rotation and scale of glTF nodes."""

import numpy as np

from ...core.arrays import Floats
from ...transfer.skeleton.bones import Animation
from ...transfer.skeleton.channels import convert_to_quaternions

PATHS = ("translation", "rotation", "scale")


def decompose_transforms(matrices: Floats) -> dict[str, Floats]:
    """(f, b, 3 or 4) for each of `PATHS`, from (f, b, 4, 4) `matrices`. Shear is discarded."""
    parts = Animation.from_matrices(matrices)
    quaternions = np.roll(convert_to_quaternions(parts.rotations), -1, axis=2)
    return dict(zip(PATHS, (parts.translations, quaternions, parts.scales), strict=True))
