import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine.cli import train
from engine.corpus import __main__ as command
from engine.corpus import degradation
from engine.corpus.assets.library import ASSET_FILE, AssetLibrary
from engine.corpus.characters.shells import create_superellipsoid
from engine.corpus.examples import KINDS, generate_examples
from engine.geometry import linalg, mesh, topology
from engine.network.model import load_model
from engine.proxy.remesh import CROP_SIZES, ProxySizes
from engine.training.labeled import Corpus
from engine.training.report import compute_label_error, match_by_features
from tests.engine.corpus.capsule_assets import write_assets


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    write_assets(directory / ASSET_FILE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "sample_kind", lambda _: "quadruped")
        command.main(["unused", str(directory), "--count", "5"])
    return directory


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"humanoid"}))
def test_every_kind_is_reproducible_and_labeled(kind, directory):
    library = AssetLibrary(directory / ASSET_FILE)
    first, second = (next(generate_examples(kind, library, np.random.default_rng(1))) for _ in "12")
    assert np.array_equal(first.shape.vertices, second.shape.vertices)
    subject = first.subject
    assert subject.labels.shape == (len(subject.points), 12) and np.isfinite(subject.labels).all()
    edges = topology.get_edges(subject.triangles)
    extent = np.ptp(subject.labels[:, :3], axis=0).max()
    assert np.median(mesh.compute_edge_lengths(subject.labels[:, :3], edges)) < 0.15 * extent
    assert extent > 0.25


@given(st.integers(0, 10**6))
def test_fusing_two_spheres_leaves_one_closed_outer_surface(seed):
    offset = 0.2 * linalg.normalize(np.random.default_rng(seed).normal(size=3))
    (first, triangles), (second, _) = (create_superellipsoid(center, 0.2) for center in (0, offset))
    shells = np.r_[first, second], np.r_[triangles, triangles + len(first)]
    points, triangles = degradation.fuse_surface(*shells, 0.025)
    assert not topology.find_boundary_vertices(triangles, len(points)).any()
    assert mesh.compute_total_area(points, triangles) == pytest.approx(6 * np.pi * 0.04, rel=0.1)


def test_labels_agree_with_the_shipped_features(directory):
    batch = Corpus(directory, (), torch.device("cpu")).get_validation_batch()
    assert compute_label_error(batch.labels, match_by_features(load_model(), batch)) < 8


def test_a_batch_has_one_sample_count_and_close_ups_are_parts_of_bodies(directory, tmp_path):
    library = AssetLibrary(directory / ASSET_FILE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "EXAMPLES_PER_JOB", 2)
        for job, (kind, sizes) in enumerate(
            [("dressed", CROP_SIZES), ("head", CROP_SIZES), ("head", ProxySizes(1024, 256))]
        ):
            patch.setattr(command, "sample_kind", lambda _, kind=kind: kind)
            patch.setattr(command, "sample_sizes", lambda *_, sizes=sizes: sizes)
            command.write_examples(library, 0, job, tmp_path)
    corpus, rng = Corpus(tmp_path, (), torch.device("cpu")), np.random.default_rng(0)
    batches = [corpus.sample_batch(2, rng) for _ in range(12)]
    assert {batch.labels.shape[2] for batch in batches} == {256, 512}
    pairs = [corpus.training[512].sample_pair(rng) for _ in range(100)]
    groups = {(source.group, target.group) for source, target in pairs}
    assert groups == {("person", "person"), ("head", "head"), ("person", "head")}


def test_the_shipped_recipe_learns_from_labels(directory, tmp_path, capsys):
    settings = ["steps=30", "checkpoint_every=15", "warm_up=0", "pairs=1", "compile=false"]
    settings += ["model.width=32", "model.blocks=2", "model.map_size=32", "learning_rate=5e-3"]
    options = [word for line in settings for word in ("--set", line)]
    train.main([str(directory), "--recipe", "shipped", "--output", str(tmp_path), *options])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("step")]
    first, last = (float(line.split("labels ")[1].split(",")[0]) for line in lines)
    assert last < first - 0.2 and "neural map" in lines[0]
