"""The GPU's code path, as far as it can be checked without one."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks.launches import count_operations
from engine import InputError, Matcher, examples
from engine.core import device as devices
from engine.matching import pipeline
from engine.matching.affinity import compute_spectral_similarity
from engine.matching.confidence import compute_vertex_confidence, measure_registration
from engine.matching.features import get_features
from engine.matching.hypotheses.relation import measure_pair
from engine.matching.preprocess import preprocess_shape
from engine.network.model import Architecture, Model
from engine.registration import arap
from engine.registration.coarse import CoarseRegistration
from engine.registration.constraints import PinConstraints, restore_pins
from engine.registration.deformation import Deformation
from engine.registration.fine import register_fine
from engine.registration.proxy_map import compose_deformations
from engine.registration.refine import refine_smooth

CUDA = torch.device("cuda", 0)


def test_dense_algebra_gives_the_same_match_within_the_operation_budget(source, target):
    matcher = Matcher(device="cpu")
    matcher.warm_up()
    with count_operations() as counts:
        match = matcher.match(source.shape, target.shape, "fast")
    sparse = Matcher(device="cpu").match(source.shape, target.shape, "fast")
    assert examples.error(match, source, target) == pytest.approx(
        examples.error(sparse, source, target), abs=0.05
    )
    assert 0 < counts["synchronizations"] < 30 and 1000 < counts["launches"] < 5000


def test_no_stage_mixes_devices(source, request):
    request.addfinalizer(arap._get_perturbation.cache_clear)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        with CUDA:
            model = Model(Architecture(width=16, blocks=2, gated=True))
        moving = preprocess_shape(source.shape, device=CUDA)
        fixed = moving.reflected
        m, n = get_features(model, moving, fixed)
        logits = compute_spectral_similarity(model, [m], [n])
        flexibility = measure_pair(moving, fixed, logits[0])[:1, None, None]
        pins = (moving.host.locate_landmarks([0]),) * 2
        coarse_pins, fine_pins = (
            PinConstraints.create(moving, pins, flag, [True]) for flag in (False, True)
        )
        coarse = CoarseRegistration(
            moving.coarse, fixed.coarse.rest, True, flexibility, coarse_pins
        ).register(logits, 1)
        fine = register_fine(coarse, (moving, fixed), True, fine_pins, 1)
        fine = restore_pins(refine_smooth(fine, moving, fixed), moving.fine, fine_pins)
        results = [
            *measure_registration(coarse, moving.coarse, fixed.coarse.rest, logits, 1, flexibility),
            *compute_vertex_confidence(fine, moving.fine, fixed.fine),
            compose_deformations(
                fine, Deformation.from_rest(fixed.fine.rest), moving.fine, fixed.fine
            ),
        ]
    assert {tensor.device for tensor in results} == {CUDA}


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (torch.OutOfMemoryError(), "ran out of memory"),
        (RuntimeError("MPS backend out of memory"), "ran out of memory"),
        (NotImplementedError("aten::sort is not implemented"), "failed (aten::sort"),
        (FloatingPointError("non-finite"), "failed"),
    ],
)
def test_any_gpu_failure_ends_on_the_cpu(error, words, source, monkeypatch):
    matcher, run_pipeline = Matcher(), pipeline.run_pipeline
    matcher.cache.device = CUDA

    def fail_on_gpu(cache, *arguments):
        if cache.device == CUDA:
            raise error
        return run_pipeline(cache, *arguments)

    monkeypatch.setattr(pipeline, "run_pipeline", fail_on_gpu)
    note = matcher.match(source.shape, source.shape, "fast").notes[-1]
    assert words in note and "ran on the CPU" in note


def test_a_gpu_without_kernels_is_not_selected(source, monkeypatch):
    monkeypatch.setattr(devices, "_find_gpu", lambda: CUDA)
    monkeypatch.setattr(devices, "_probe_device", lambda _: "failed (no kernel image)")
    assert devices.select_device() == devices.CPU
    assert "no kernel image" in Matcher().match(source.shape, source.shape).notes[-1]
    with pytest.raises(InputError, match="no kernel image"):
        devices.select_device("cpu")


def test_exhausted_host_memory_is_a_memory_error(source, monkeypatch):
    monkeypatch.setattr(pipeline, "run_pipeline", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(MemoryError, match="not enough memory"):
        Matcher(device="cpu").match(source.shape, source.shape)
