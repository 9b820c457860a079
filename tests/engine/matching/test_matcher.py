import json
import os
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from engine import InputError, Matcher, Shape, examples, files
from engine.matching import cache, pipeline
from engine.matching.affinity import PairAffinity
from engine.matching.presets import PRESETS
from engine.matching.upsample import upsample_match
from engine.network.model import Architecture
from tests.fixtures import VERSION_1_DIRECTORY

TINY_MODEL = VERSION_1_DIRECTORY / "model.safetensors"


@pytest.fixture(scope="module")
def shapes():
    return [files.read(path).shape for path in sorted(VERSION_1_DIRECTORY.glob("shapes/*.ply"))]


@pytest.fixture(scope="module")
def matcher():
    return Matcher(TINY_MODEL, "cpu")


def test_version_1_model_matches_and_second_match_skips_adaptation(matcher, shapes):
    stages = []
    first, second = (
        matcher.match(*shapes, "best", progress=lambda stage, _: stages.append(stage))
        for _ in range(2)
    )
    assert first.barycentric.sum(axis=1) == pytest.approx(np.ones(400))
    assert stages.count("Adapting") == PRESETS["best"].adaptation_steps
    np.testing.assert_array_equal(first.barycentric, second.barycentric)


def test_version_1_tensor_names_load(tmp_path):
    sizes = json.loads((VERSION_1_DIRECTORY / "default_model_keys.json").read_text())
    tensors = {name: torch.rand(size) for name, size in sizes.items()}
    architecture = json.dumps(asdict(Architecture()))
    metadata = {"format": "nfm-model", "version": "1", "architecture": architecture}
    save_file(tensors, tmp_path / "model", metadata)
    model = Matcher(tmp_path / "model", "cpu").warm_up()
    torch.testing.assert_close(dict(model.state_dict()), tensors, atol=0, rtol=0)


def test_model_is_reloaded_only_when_its_file_changes(tmp_path):
    path = shutil.copy(TINY_MODEL, tmp_path / "model")
    matcher = Matcher(path)
    model = matcher.warm_up()
    assert matcher.warm_up() is model
    os.utime(path, (1, 1))
    assert matcher.warm_up() is not model


def test_adaptation_does_not_mutate_the_affinity(matcher, shapes):
    arguments = matcher.warm_up(), *map(matcher.cache.get_shape, shapes), PRESETS["balanced"]
    affinity = PairAffinity(*arguments)
    before = affinity.get_logits(False).clone()
    assert not torch.equal(affinity.get_logits(False, adapted=True), before)
    assert torch.equal(PairAffinity(*arguments).get_logits(False), before)


def test_source_features_are_computed_once_and_the_reverse_on_demand(shapes, monkeypatch):
    matcher, batch_sizes, lifts = Matcher(TINY_MODEL), [], []
    matcher.warm_up().extractor.first.register_forward_hook(
        lambda _, __, y: batch_sizes.append(len(y))
    )
    monkeypatch.setattr(
        pipeline, "upsample_match", lambda *a: lifts.append(a) or upsample_match(*a)
    )
    source, target = shapes
    matcher.match(source, target, "fast")
    first_count = sum(batch_sizes)
    match = matcher.match(source, Shape(target.vertices * [1, 1.1, 1], target.triangles), "fast")
    assert sum(batch_sizes) == 2 * first_count - 1 and len(lifts) == 2
    assert len(match.reverse.vertex) == len(source.vertices)
    assert match.reverse is match.reverse and len(lifts) == 3


def test_shapes_are_cached_by_content_per_matcher(matcher, shapes, monkeypatch):
    shape = shapes[0]
    cached = matcher.cache.get_shape(shape)
    assert matcher.cache.get_shape(Shape(shape.vertices.copy(), shape.triangles)) is cached
    assert Matcher(TINY_MODEL).cache.get_shape(shape) is not cached
    monkeypatch.setattr(cache, "MAX_CACHED_VERTICES", 0)
    for scale in (2, 3):
        assert matcher.cache.get_shape(Shape(shape.vertices * scale, shape.triangles)) is not cached
    assert matcher.cache.get_shape(shape) is not cached


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta", "xpu", 1.5])
def test_unavailable_device_is_an_input_error(device):
    with pytest.raises(InputError, match=f'"{device}" is not available'):
        Matcher(device=device).warm_up()


def test_proxy_sizes_follow_the_preset(source, target):
    matcher, preset = Matcher(), replace(PRESETS["balanced"], proxy_sizes=(2200, 768))
    assert examples.error(matcher.match(source.shape, target.shape, preset), source, target) < 1.5
    assert len(matcher.cache.get_shape(source.shape, preset).inputs.points) == 768
