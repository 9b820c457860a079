import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engine import Matcher, Shape, examples
from engine.geometry import linalg, topology
from engine.matching.hypotheses.placement import compute_placement_priors

MATCHER = Matcher(device="cpu")


@pytest.mark.parametrize("seed", range(3))
def test_a_part_is_placed_without_features(source, seed):
    rng, fox = np.random.default_rng(seed), examples.fox("stand", 3000, seed=1)
    distances = linalg.norm(fox.vertices - rng.choice(fox.vertices))
    is_kept = (distances < np.quantile(distances, 0.35))[fox.triangles].all(axis=1)
    used, triangles = topology.remove_unreferenced(fox.triangles[is_kept], len(distances))
    rotation = Rotation.random(random_state=seed)
    whole = MATCHER.cache.get_shape(source.shape)
    part = MATCHER.cache.get_shape(Shape(rotation.apply(fox.vertices[used]), triangles))

    area_ratio = (part.host.unit_length / whole.host.unit_length) ** 2
    (logits, log_prior), *others = compute_placement_priors(whole, part, area_ratio)
    expected = rotation.inv().apply(part.host.to_input(part.proxy.oriented_samples[0]))
    found = whole.proxy.points[logits.argmax(dim=0).numpy()]
    assert np.quantile(linalg.norm(found - whole.host.to_proxy(expected)), 0.9) < 0.04
    assert all(log_prior > other for _, other in others)
