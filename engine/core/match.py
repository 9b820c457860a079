"""A match: a point on the source for every target vertex."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from .arrays import Floats, Ints

DOUBTFUL_SCORE = 0.5
GOOD_SCORE = 0.75


def scale_confidence(confidence: Floats, score: float) -> Floats:
    """Lower the per-vertex `confidence` of a match with a low `score`."""
    return confidence * min(1.0, 0.2 + 1.2 * score)


class _LazyMatch:
    """A dataclass field that accepts a function, and calls it when the field is first read."""

    def __get__(self, match: "Match | None", _: type | None = None) -> "Match | None":
        if match is None:
            return None  # the field's default
        if callable(value := vars(match)["_reverse"]):
            value = vars(match)["_reverse"] = value()
        return value

    def __set__(self, match: "Match", value: "Match | Callable[[], Match] | None") -> None:
        vars(match)["_reverse"] = value


@dataclass(frozen=True, eq=False)
class Match:
    """One row per target vertex. Indices refer to the input shapes."""

    face: Ints
    """(n,) the source face that holds the point; -1 where the source is a point cloud."""
    corners: Ints
    """(n, 3) the source vertices that `barycentric` interpolates: for a triangle, its own three."""
    barycentric: Floats
    """(n, 3) non-negative, summing to 1."""
    confidence: Floats
    """(n,) from 0 to 1; low where the target has no counterpart."""
    source_count: int
    """The source's vertex count."""
    score: float = 1.0
    """The confidence of the match as a whole, from 0 to 1."""
    notes: tuple[str, ...] = ()
    """Sentences for the user, such as that one shape is partial."""
    reverse: _LazyMatch = _LazyMatch()
    """A point on the target for every source vertex, computed on first use."""
    mirrored: bool | None = None
    """Whether left and right are swapped; None if unknown, and transfers then estimate it."""
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """Derived data that transfers through this match reuse. It is never saved."""

    @property
    def vertex(self) -> Ints:
        """(n,) the nearest source vertex."""
        return self.corners[np.arange(len(self.corners)), self.barycentric.argmax(axis=1)]

    @property
    def matrix(self) -> csr_matrix:
        """(n, source_count): `matrix @ values` transfers per-vertex values to the target."""
        row_starts = np.arange(0, self.corners.size + 1, 3)
        entries = (self.barycentric.flatten(), self.corners.flatten(), row_starts)
        return csr_matrix(entries, shape=(len(self.corners), self.source_count))

    @property
    def doubtful(self) -> bool:
        return self.score < DOUBTFUL_SCORE

    @property
    def summary(self) -> str:
        """The quality of the match in plain words."""
        if self.doubtful:
            return "Doubtful match: compare the colours, then flip it or add pins."
        if self.score < GOOD_SCORE:
            return "Fair match: check the regions of low confidence."
        return "Good match."
