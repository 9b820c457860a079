import numpy as np

from engine.worker.cache import MAX_PAIR_COUNT, WorkerCache
from engine.worker.messages import Message, pack_match
from tests.engine.transfer.fixtures import create_grid, match_closest_points


def create_request(offset=0, **arrays):
    grid = create_grid(2)[0]
    arrays |= pack_match(match_closest_points(grid, grid.vertices))
    for role in ("source", "target"):
        arrays[f"{role}.vertices"] = grid.vertices + offset
        arrays[f"{role}.corners"], arrays[f"{role}.sizes"] = grid.corners, grid.sizes
    return Message(arrays, {"source.name": "A", "target.name": "B", "match.source_count": 9})


def test_pair_is_shared_between_jobs_with_different_data():
    cache = WorkerCache()
    pair = cache.get_pair(create_request(uv=np.zeros(3)))
    assert cache.get_pair(create_request(weights=np.ones(2))) is pair
    assert cache.get_pair(create_request(offset=1)) is not pair


def test_least_recently_used_pair_is_evicted():
    cache = WorkerCache()
    pairs = [cache.get_pair(create_request(offset)) for offset in range(MAX_PAIR_COUNT)]
    cache.get_pair(create_request(0))
    cache.get_pair(create_request(MAX_PAIR_COUNT))
    assert cache.get_pair(create_request(0)) is pairs[0]
    assert cache.get_pair(create_request(1)) is not pairs[1]


def test_matcher_is_replaced_only_when_model_or_device_changes():
    cache = WorkerCache()
    matcher = cache.get_matcher()
    assert cache.get_matcher("") is matcher
    assert cache.get_matcher("other.safetensors") is not matcher
    assert cache.get_matcher(device="cpu") is not cache.get_matcher()
