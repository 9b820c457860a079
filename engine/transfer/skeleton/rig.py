"""A skeleton, weights and animations for the target."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix

from ...core.arrays import Floats
from ...core.match import Match
from ...core.shape import Shape
from ..rig.weights import transfer_weights
from .bones import Animation, Skeleton
from .fit import Z_UP, SkeletonFit, fit_skeleton, normalize_weights
from .retarget import Retargeter


class Rig:
    """The fitted `skeleton` of the target, and its (n, b) `weights`."""

    def __init__(
        self,
        source: Shape,
        target: Shape,
        fit: SkeletonFit,
        source_weights: Floats | csr_matrix,
        weights: Floats | csr_matrix,
    ) -> None:
        self.fit, self.skeleton, self.vertices = fit, fit.skeleton, target.vertices
        self.weights = normalize_weights(target, fit.skeleton, weights)
        source_skin = source.vertices, normalize_weights(source, fit.skeleton, source_weights)
        self._retargeter = Retargeter(fit, source_skin, (target.vertices, self.weights))

    def retarget(self, animation: Animation, is_additive: bool = False) -> Animation:
        """The source's `animation` for `skeleton`. An additive one omits the rest difference."""
        return self._retargeter.retarget_animation(animation, is_additive)

    def compute_vertices(self, animation: Animation) -> Floats:
        """(f, n, 3) the target under an `animation` of `skeleton`."""
        poses = self.skeleton.compute_poses(animation)
        return self.skeleton.skin_vertices(self.vertices, self.weights, poses)


def transfer_rig(
    source: Shape,
    target: Shape,
    match: Match,
    skeleton: Skeleton,
    weights: Floats | csr_matrix,
    up: ArrayLike = Z_UP,
) -> Rig:
    """Give the target the source's `skeleton` and (m, b) `weights`. The source is at rest."""
    fit = fit_skeleton(source, target, match, skeleton, weights, up)
    is_bone = np.ones(len(skeleton.names), bool)
    return Rig(
        source, target, fit, weights, transfer_weights(source, target, match, weights, is_bone)
    )
