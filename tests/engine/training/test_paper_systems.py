"""The paper's variants: other inputs, point clouds, and the ablations."""

import sys
from itertools import chain

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import engine
from engine import InputError, Shape, files
from engine.cli import evaluate, train
from engine.geometry import linalg
from engine.matching.preprocess import preprocess_shape
from engine.matching.spectral import SpectralMatcher
from engine.network import functional_map
from engine.network.channels import compute_wave_kernel_signature
from engine.network.inputs import DESCRIPTOR_COUNT, InputRequirements, stack_tuples
from engine.network.model import Architecture, Model, load_model, save_model
from engine.training.batch import Batch
from engine.training.clouds import CloudView
from engine.training.objective import Objective
from engine.training.recipe import RECIPES, Recipe, read_recipe

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(
    scope="module",
    params=[
        transformers.Dinov2Config(**TINY, patch_size=14),
        transformers.DINOv3ViTConfig(**TINY, num_register_tokens=4),
    ],
    ids=["v2", "v3"],
)
def backbone(request, tmp_path_factory):
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("backbone")
    transformers.AutoModel.from_config(request.param).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def clouds_of_foxes(source, target):
    return tuple(
        CloudView.from_shapes(preprocess_shape(fox.shape), preprocess_shape(Shape(fox.vertices)))
        for fox in (source, target)
    )


def train_on_foxes(directory, foxes, recipe, *settings):
    for index, fox in enumerate(foxes):
        files.write(directory / f"{index}.ply", files.Mesh.from_faces(fox.vertices, fox.triangles))
    lines = ("steps=2", "model.blocks=2", "model.width=16", *settings)
    options = [word for line in lines for word in ("--set", line)]
    train.main([str(directory), "-o", str(directory / "run"), "--recipe", recipe, *options])
    return directory / "run" / "model.safetensors"


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_every_shipped_recipe_differs_from_the_defaults(name):
    assert read_recipe(name, []) != Recipe()


def test_wks_follows_its_formula(source):
    shape = preprocess_shape(source.shape).inputs
    logs, squares = np.log(shape.eigenvalues[1:].numpy()), shape.basis[:, 1:].numpy() ** 2
    width = 7 * (logs[-1] - logs[0]) / 128
    energy = np.linspace(logs[0] + 2 * width, logs[-1] - 2 * width, 128)[40]
    column = squares @ np.exp(-((energy - logs) ** 2) / (2 * width**2))
    expected = column / np.sqrt(shape.areas.numpy() @ column**2)
    assert compute_wave_kernel_signature(stack_tuples([shape]))[0, :, 40] == pytest.approx(
        expected, rel=1e-3
    )


@given(st.integers(0, 10**6))
def test_sinkhorn_normalizes_columns(seed):
    torch.manual_seed(seed)
    logits = torch.randn(2, 30, 30) + 20 * torch.randn(2, 1, 30).clamp(-0.9, 0.9)
    probabilities = functional_map.normalize_sinkhorn(logits).softmax(dim=-1)
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(2, 30), atol=0.01, rtol=0)


def test_cloud_values_are_interpolated_at_the_mesh_samples(source, clouds_of_foxes):
    interpolated = clouds_of_foxes[0].interpolate(clouds_of_foxes[0].inputs.points)
    assert (interpolated - preprocess_shape(source.shape).inputs.points).norm(
        dim=1
    ).median() < 0.015


def test_a_batch_of_full_and_partial_pairs_has_their_mean_loss(source, target, clouds_of_foxes):
    torch.manual_seed(0)
    objective = Objective(Model(Architecture(blocks=2, map_size=32)), Recipe())
    a, b = (preprocess_shape(fox.shape).inputs for fox in (source, target))
    pairs = [
        ([a, b], 1.0, clouds_of_foxes),
        ([b, a], 0.6, clouds_of_foxes[::-1]),
        ([b, a], 1.0, clouds_of_foxes[::-1]),
    ]

    def collate(subset):
        shapes, ratios, clouds = zip(*subset, strict=True)
        return Batch(
            stack_tuples([*chain(*shapes)]), torch.tensor(ratios), None, (*chain(*clouds),)
        )

    with torch.no_grad():
        batch, *singles = (
            objective(collate(subset), 0, np.random.default_rng(0))
            for subset in (pairs, *zip(pairs))
        )
    assert batch.keys() >= {"coupling", "contrastive", "sinkhorn"}
    for name, loss in batch.items():
        assert loss == pytest.approx(np.mean([losses[name] for losses in singles]), rel=0.02)


def test_a_model_on_dino_features_trains_and_matches(backbone, tmp_path, source, target):
    path = train_on_foxes(tmp_path, (source, target), "dino", f"model.image_backbone='{backbone}'")
    assert load_model(path).architecture.input_requirements == InputRequirements(128, backbone)
    assert len(engine.match(source.shape, target.shape, "fast", path).vertex) == len(target.rest)


def test_image_features_vary_over_a_shape_and_ignore_its_rotation(backbone, source):
    rotated = Shape(Rotation.random(random_state=0).apply(source.vertices), source.triangles)
    vertex_features = []
    for shape in (source.shape, rotated):
        preprocessed = preprocess_shape(shape, InputRequirements(image_backbone=backbone))
        samples = preprocessed.proxy.vertex_to_sample[
            preprocessed.host.point_to_proxy[preprocessed.host.vertex_to_point]
        ]
        features = preprocessed.inputs.descriptors[:, DESCRIPTOR_COUNT:]
        vertex_features.append((features - features.mean(dim=0))[samples])
    assert torch.cosine_similarity(*vertex_features).median() > 0.8


@pytest.mark.parametrize(("installed", "message"), [(False, "extra"), (True, "cannot be loaded")])
def test_a_missing_extra_or_backbone_is_named(installed, message, tmp_path, monkeypatch, source):
    if not installed:
        monkeypatch.setitem(sys.modules, "transformers", None)
    model = Model(Architecture(inputs=("dino",), image_backbone=str(tmp_path)))
    save_model(model, tmp_path / "model", {})
    with pytest.raises(InputError, match=message):
        engine.match(source.shape, source.shape, model=tmp_path / "model")


def test_meshes_with_clouds_train_a_map_larger_than_the_default(tmp_path, source, target):
    settings = "model.map_size=160", "model.inputs=['wks', 'xyz']"
    path = train_on_foxes(tmp_path, (source, target), "clouds", *settings)
    assert b"loss/contrastive" in next(tmp_path.glob("run/log/events*")).read_bytes()
    assert len(SpectralMatcher(path, 1)(source.shape, target.shape)) == len(target.rest)


def test_each_ablation_changes_the_match_and_noise_harms_it_most(source, target):
    matches = {
        ablation: SpectralMatcher(ablation=ablation)(source.shape, target.shape)
        for ablation in (None, *evaluate.ABLATIONS)
    }
    errors = {}
    for ablation, vertex in matches.items():
        baseline = matches[None if ablation in (None, "flip-signs", "no-fit") else "no-fit"]
        # The shipped hyper-network is equivariant to the eigenvectors' signs.
        assert (np.mean(vertex != baseline) > 0.005) == (ablation not in (None, "flip-signs"))
        errors[ablation] = linalg.norm(source.rest[vertex] - target.rest).mean()
    assert max(errors["flip-signs"], errors["linear"], errors[None]) < errors["noisy-c"]
