"""The state that the worker keeps between calls."""

from ..core.match import Match
from ..core.shape import Shape
from ..matching.matcher import Matcher
from ..transfer.context import hash_arrays
from .deferred_match import unpack_stored_match
from .messages import Message, unpack_shape

MAX_PAIR_COUNT, MAX_VERTEX_COUNT = 3, 1_000_000  # the latest pair is kept at any size


class WorkerCache:
    def __init__(self) -> None:
        self._settings: tuple[str, str | None] = "", None
        self.matcher = Matcher()
        self._source: tuple[object, Shape] | None = None
        self._pairs: dict[tuple[object, ...], tuple[Shape, Shape, Match]] = {}

    def get_matcher(self, model: str = "", device: str | None = None) -> Matcher:
        if (model, device) != self._settings:
            self._settings, self.matcher = (model, device), Matcher(model or None, device=device)
        return self.matcher

    def get_source(self, request: Message) -> Shape:
        """The source. The last one is cached by content, since the next target has the same."""
        names = sorted(name for name in request.arrays if name.startswith("source."))
        key = hash_arrays(request.arrays[n] for n in names), names, request.options["source.name"]
        if not self._source or self._source[0] != key:
            self._source = key, unpack_shape(request, "source")
        return self._source[1]

    def get_pair(self, request: Message) -> tuple[Shape, Shape, Match]:
        """The source, target and match, cached by content. The match holds its transfer context."""
        names = sorted(n for n in request.arrays if n.startswith(("source.", "target.", "match.")))
        options = (request.options[n] for n in ("source.name", "target.name", "match.source_count"))
        key = hash_arrays(request.arrays[name] for name in names), *names, *options
        if (pair := self._pairs.pop(key, None)) is None:
            match = unpack_stored_match(request)
            match.cache["surfaces"] = self.matcher.get_surfaces()
            pair = self.get_source(request), unpack_shape(request, "target"), match
        self._pairs[key] = pair
        while len(self._pairs) > 1 and self._is_over_capacity():
            del self._pairs[next(iter(self._pairs))]
        return pair

    def _is_over_capacity(self) -> bool:
        count = sum(len(shape.vertices) for pair in self._pairs.values() for shape in pair[:2])
        return len(self._pairs) > MAX_PAIR_COUNT or count > MAX_VERTEX_COUNT
