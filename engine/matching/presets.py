"""The parameters of each quality."""

from dataclasses import dataclass


@dataclass(frozen=True)
class QualityPreset:
    adaptation_steps: int
    coarse_iterations: int
    fine_iterations: int
    proxy_sizes: tuple[int, int] = (3000, 1024)  # vertices and samples
    reflection_ensemble: bool = False  # average the similarity with that of the reflected pair
    refine: bool = False
    zoom_depth: int = 0  # levels of regions that are matched again at their own scale
    exhaustive: bool = False  # test every hypothesis, even if the first one scores well
    spectral_weight: float = 15.0  # of the neural map's similarity, beside the features' logits


PRESETS = {
    "fast": QualityPreset(0, 3, 2, proxy_sizes=(1600, 704)),
    "balanced": QualityPreset(4, 8, 3, refine=True, zoom_depth=1),
    "best": QualityPreset(
        12, 12, 12, reflection_ensemble=True, refine=True, zoom_depth=2, exhaustive=True
    ),
}
