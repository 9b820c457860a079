"""The bones and body segments of the human rig, by MakeHuman's names."""

import numpy as np

from ...core.arrays import Bools
from ..rig import Rig

# Any other bone belongs to the head.
SEGMENT_PREFIXES = {
    "neck": ("neck",),
    "chest": ("spine01", "spine02", "clavicle", "shoulder", "breast"),
    "abdomen": ("spine03", "spine04"),
    "pelvis": ("root", "spine05", "pelvis"),
    "upperarm": ("upperarm",),
    "lowerarm": ("lowerarm",),
    "palm": ("wrist", "metacarpal", "finger1-1"),
    **{f"finger{number}": (f"finger{number}",) for number in range(1, 6)},
    "upperleg": ("upperleg",),
    "lowerleg": ("lowerleg",),
    "foot": ("foot", "toe"),
}
TRUNK = ("chest", "abdomen", "pelvis")
ARM = ("upperarm", "lowerarm")
LEG = ("upperleg", "lowerleg")
FINGERS = tuple(f"finger{number}" for number in range(1, 6))
HAND = ("palm", *FINGERS)


class HumanSkeleton:
    """Every human body has the same bones, weights and vertex order as `reference`."""

    def __init__(self, bone_names: list[str], reference: Rig) -> None:
        self.index = {name: index for index, name in enumerate(bone_names)}
        self._bone_segments = np.array(
            [
                next(
                    (key for key, start in SEGMENT_PREFIXES.items() if name.startswith(start)),
                    "head",
                )
                for name in bone_names
            ]
        )
        self._vertex_segments = self._bone_segments[reference.weights.toarray().argmax(axis=1)]

    def select_bones(self, *segments: str) -> Bools:
        return np.isin(self._bone_segments, segments)

    def select_vertices(self, *segments: str) -> Bools:
        return np.isin(self._vertex_segments, segments)
