import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.spatial.transform import Rotation

from engine import InputError, Matcher, examples
from engine.matching.adapt import adapt_model
from engine.matching.features import get_features
from engine.network import functional_map, inference, losses
from engine.network.hyper import apply_neural_map
from engine.network.inputs import stack_tuples
from engine.network.model import DEFAULT_MODEL_PATH, Architecture, Model, load_model, save_model
from engine.network.residual_fit import compute_hidden_units, fit_residual

MATCHER = Matcher(device="cpu")


@pytest.fixture
def model():
    return MATCHER.warm_up()


def encode_shape(model, example):
    return get_features(model, MATCHER.cache.get_shape(example.shape))[0]


def apply_soft_map(features, other_features, values, temperature):
    return functional_map.apply_soft_map(
        functional_map.compute_similarity(features, other_features) / temperature, values
    )


def solve_dense_least_squares(start, end, mask):
    """Eq. 1 as one system in all of C's entries."""
    identity = torch.eye(len(mask), dtype=start.dtype)
    system = torch.cat(
        [torch.kron(identity, start.T.contiguous()), (100 * mask).sqrt().flatten().diag()]
    )
    rhs = torch.cat([end.flatten(), torch.zeros_like(mask).flatten()])
    return (torch.linalg.pinv(system) @ rhs).view_as(mask)


@given(st.integers(0, 10**6))
def test_solver_and_gradient_agree_with_dense_least_squares(seed):
    torch.manual_seed(seed)
    start, end = (torch.randn(2, 6, 14, dtype=torch.float64, requires_grad=True) for _ in range(2))
    masks = functional_map.compute_resolvent_mask(
        *torch.rand(2, 2, 6, dtype=torch.float64).sort().values
    )
    actual = functional_map.solve_functional_map(start, end, masks)
    expected = torch.stack(list(map(solve_dense_least_squares, start, end, masks)))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(c.square().sum(), (start, end)) for c in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_soft_map_is_softmax_of_feature_similarity():
    torch.manual_seed(0)
    features, other_features, values = torch.randn(50, 32), torch.randn(70, 32), torch.randn(70, 5)
    similarity = torch.cosine_similarity(features[:, None], other_features[None], dim=-1)
    expected = (similarity / 0.07).softmax(dim=1) @ values
    torch.testing.assert_close(
        apply_soft_map(features, other_features, values, 0.07), expected, atol=0.05, rtol=0
    )


def test_losses_vanish_for_isometry_under_rotated_basis(source):
    torch.manual_seed(0)
    model, shape = (
        Model(Architecture(temperature=0.01)),
        MATCHER.cache.get_shape(source.shape).inputs,
    )
    rotation, order = torch.linalg.qr(torch.randn(128, 128)).Q, torch.randperm(len(shape.points))
    # With all eigenvalues equal, any rotation of an eigenbasis is one too.
    m = inference.SpectralShape.from_inputs(shape, torch.randn(len(order), 256), 128)._replace(
        eigenvalues=torch.ones(128)
    )
    n = m._replace(
        features=m.features[order],
        basis=m.basis[order] @ rotation,
        analysis=rotation.T @ m.analysis[:, order],
        areas=m.areas[order],
    )
    with torch.no_grad():
        terms = losses.compute_unsupervised_losses(model, m, n, inference.solve_maps(model, m, n))
        untransposed = apply_neural_map(n.basis, inference.solve_maps(model, m, n)[0], None)
    assert terms.keys() == {"bijectivity", "orthogonality", "coupling", "alignment"}
    assert max(terms.values()) < 0.01
    assert losses.compute_alignment_loss(m.basis[order], untransposed, n.areas) > 100


def test_partial_losses_are_limited_to_estimated_rank(model, source):
    full = encode_shape(model, source).to_spectral_shape(model)
    part = full._replace(eigenvalues=full.eigenvalues * 2, features=full.features * 1e-6)
    rank = int((part.eigenvalues < full.eigenvalues[-1]).sum()) + 1
    terms = losses.compute_unsupervised_losses(
        model, full, part, inference.solve_maps(model, full, part), True
    )
    assert 50 < rank < 80
    assert terms["orthogonality"] == pytest.approx(rank, abs=0.01)  # C is zero, so this is |J|²


@pytest.mark.parametrize("pose", ["walk", "leap", "look"])
def test_neural_map_is_equivariant_to_eigenvector_signs(model, source, pose):
    m, n = (
        encode_shape(model, fox).to_spectral_shape(model)
        for fox in (source, examples.fox(pose, 1500, seed=1))
    )

    def compute_scores(m, n):
        maps = inference.solve_maps(model, m, n, both_ways=False)
        aligned = inference.align_basis(model, n.basis[None], maps)
        assert (aligned - n.basis @ maps).abs().mean() > 0.01
        aligned = aligned + compute_hidden_units(n.basis) @ fit_residual(m, n, aligned[0])
        return aligned @ m.basis.T

    rng = np.random.default_rng(0)
    flipped = compute_scores(m.randomize_signs(rng), n.randomize_signs(rng))
    torch.testing.assert_close(flipped, compute_scores(m, n), atol=0.5, rtol=0)


def test_the_fitted_layer_repairs_a_noisy_map(model, source):
    m = encode_shape(model, source).to_spectral_shape(model)
    noise = torch.randn(m.basis.shape[1], m.basis.shape[1], generator=torch.manual_seed(0))
    aligned = m.basis + 0.1 * m.basis @ noise
    repaired = aligned + compute_hidden_units(m.basis) @ fit_residual(m, m, aligned)
    before, after = (torch.cosine_similarity(x, m.basis).mean() for x in (aligned, repaired))
    assert before < 0.7 and after > 0.9


def test_adaptation_lowers_loss_and_preserves_base_weights(model, source, target):
    on_disk = DEFAULT_MODEL_PATH.read_bytes()
    adapted, history = adapt_model(
        model, encode_shape(model, source), encode_shape(model, target), 1.0, 4, lambda _: None
    )
    assert history[-1] < 0.95 * history[0]
    assert not torch.equal(adapted.extractor.head[1].weight, model.extractor.head[1].weight)
    torch.testing.assert_close(model.state_dict(), load_model().state_dict(), atol=0, rtol=0)
    assert DEFAULT_MODEL_PATH.read_bytes() == on_disk


def test_features_are_invariant_to_rotation_but_not_reflection(model, source):
    shape = MATCHER.cache.get_shape(source.shape).inputs
    rotation = torch.tensor(Rotation.random(random_state=0).as_matrix(), dtype=torch.float32)
    x, y = shape.gradients
    transformed = shape._replace(
        points=shape.points @ rotation,
        normals=shape.normals @ rotation,
        gradients=torch.stack([-y, x]),
    )
    original, *others = model.extract_features(stack_tuples([shape, transformed, shape.reflect()]))
    rotated, mirrored = (torch.cosine_similarity(original, other).mean() for other in others)
    assert rotated > 0.995
    assert mirrored < 0.8


@pytest.mark.parametrize(
    "changes", [{}, {"backbone": "mlp", "hidden_layers": 1}, {"backbone": "cnn", "map_size": 32}]
)
def test_neural_map_is_initially_linear_and_trainable(changes, tmp_path):
    save_model(Model(Architecture(**changes)), tmp_path / "model", {})
    model = load_model(tmp_path / "model")
    size = model.architecture.map_size
    basis, maps = torch.randn(1, 40, size), torch.randn(1, size, size) / size**0.5
    aligned = inference.align_basis(model, basis, maps)
    torch.testing.assert_close(aligned, basis @ maps)
    aligned.square().sum().backward()
    assert model.architecture == Architecture(**changes)
    assert model.hyper.head.weight.grad.abs().max() > 0


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "missing or damaged"),
        (
            lambda path: path.write_bytes(DEFAULT_MODEL_PATH.read_bytes()[:-999]),
            "missing or damaged",
        ),
        (lambda path: torch.save({"a": np.zeros(1)}, path), "missing or damaged"),
        (lambda path: save_file({"a": torch.zeros(1)}, path), "not an NFM Shape Match model"),
        (lambda path: save_file({}, path, {"format": "nfm-model", "version": "99"}), "newer"),
    ],
)
def test_invalid_model_file_is_input_error(write, message, tmp_path):
    write(tmp_path / "bad.safetensors")
    with pytest.raises(InputError, match=message) as caught:
        Matcher(tmp_path / "bad.safetensors").warm_up()
    assert "bad.safetensors" in str(caught.value)


def test_shipped_model_is_at_most_15_mb():
    assert DEFAULT_MODEL_PATH.stat().st_size <= 15e6
