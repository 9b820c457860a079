"""All state that outlives a match: the model, the last shapes and the last pair's affinity."""

from collections import OrderedDict
from pathlib import Path
from threading import Lock

import torch

from ..core.shape import Shape
from ..geometry.welded_mesh import WeldedMesh
from ..network.model import DEFAULT_MODEL_PATH, Model, load_model
from ..proxy.remesh import ProxySizes
from .affinity import PairAffinity
from .preprocess import PreprocessedShape, preprocess_shape
from .presets import PRESETS, QualityPreset

MAX_CACHED_SHAPES = 6
MAX_CACHED_VERTICES = 3_000_000


class MatchCache:
    def __init__(self, model_path: Path | None, device: torch.device) -> None:
        self.model_path, self.device = model_path or DEFAULT_MODEL_PATH, device
        self._model: tuple[int, Model] | None = None
        self._shapes: OrderedDict[tuple[str, ProxySizes], PreprocessedShape] = OrderedDict()
        self._shapes_lock, self._model_lock = Lock(), Lock()
        self._affinities: dict[tuple[object, ...], PairAffinity] = {}

    def get_model(self) -> Model:
        """The frozen model, reloaded whenever its file's modification time changes."""
        modified = self.model_path.stat().st_mtime_ns if self.model_path.exists() else 0
        with self._model_lock:
            if self._model is None or self._model[0] != modified:
                self._model = (
                    modified,
                    load_model(self.model_path).to(self.device).requires_grad_(False),
                )
                with self._shapes_lock:
                    self._shapes.clear()  # they hold the old model's features
            return self._model[1]

    def get_shape(
        self, shape: Shape, quality: QualityPreset = PRESETS["balanced"]
    ) -> PreprocessedShape:
        """The cleaned surface, proxy and network inputs, from an LRU cache keyed by content."""
        requirements = self.get_model().architecture.input_requirements
        key = shape.compute_digest(), ProxySizes(*quality.proxy_sizes)
        preprocessed = self._shapes.get(key) or preprocess_shape(
            shape, requirements, self.device, key[1]
        )
        with self._shapes_lock:
            self._shapes[key] = preprocessed
            self._shapes.move_to_end(key)
            while len(self._shapes) > 2 and self._is_over_capacity():
                self._shapes.popitem(last=False)
        return preprocessed

    def get_surfaces(self) -> dict[str, WeldedMesh]:
        with self._shapes_lock:
            return {digest: shape.host.surface for (digest, _), shape in self._shapes.items()}

    def get_affinity(
        self,
        model: Model,
        source: PreprocessedShape,
        target: PreprocessedShape,
        preset: QualityPreset,
    ) -> PairAffinity:
        """The last one is kept for a new match with pins or a flip."""
        key = model, source, target, preset
        if (affinity := self._affinities.get(key)) is None:
            affinity = PairAffinity(*key)
            self._affinities = {key: affinity}
        return affinity

    def _is_over_capacity(self) -> bool:
        vertex_count = sum(len(shape.host.surface.points) for shape in self._shapes.values())
        return len(self._shapes) > MAX_CACHED_SHAPES or vertex_count > MAX_CACHED_VERTICES
