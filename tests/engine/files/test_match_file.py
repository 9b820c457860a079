import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from engine import InputError, Match, Shape, examples, files
from engine.files import fingerprint
from tests.fixtures import VERSION_1_DIRECTORY


@pytest.fixture(scope="module")
def match_path(tmp_path_factory, source, target, truth):
    path = tmp_path_factory.mktemp("match") / "match.safetensors"
    files.save_match(path, replace(truth, score=0.6, notes=("Füchse",)), source.shape, target.shape)
    return path


def test_match_loads_for_the_same_meshes_in_another_pose(match_path, target, truth):
    match = files.load_match(match_path, examples.fox("leap").shape, target.shape)
    assert (match.score, match.notes) == (0.6, ("Füchse",))
    for loaded, original in ((match, truth), (match.reverse, truth.reverse)):
        assert (loaded.face == original.face).all()
        assert abs(loaded.matrix - original.matrix).max() < 1e-6


def test_other_shapes_are_rejected(match_path, source, target):
    with pytest.raises(InputError, match="not the source"):
        files.load_match(match_path, target.shape, source.shape)
    with pytest.raises(InputError, match='"other" is not the target'):
        files.load_match(
            match_path, source.shape, Shape(target.vertices, target.triangles[::-1], name="other")
        )


def test_foreign_files_are_rejected_and_never_executed(tmp_path, source, target):
    class PicklePayload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "pickle").write_bytes(pickle.dumps(PicklePayload()))
    (tmp_path / "empty").touch()
    save_file({"weight": np.zeros(3)}, tmp_path / "model")
    save_file({"face": np.zeros(3)}, tmp_path / "newer", {"format": "nfm-match", "version": "3"})
    for name in ("pickle", "empty", "model", "missing", "newer"):
        with pytest.raises(InputError, match="format 3" if name == "newer" else "no match file"):
            files.load_match(tmp_path / name, source.shape, target.shape)
    assert not (tmp_path / "ran").exists()


def test_out_of_range_indices_are_rejected(tmp_path, source, target, truth):
    invalid = replace(truth, corners=truth.corners + 1)
    files.save_match(tmp_path / "match", invalid, source.shape, target.shape)
    with pytest.raises(InputError, match="damaged"):
        files.load_match(tmp_path / "match", source.shape, target.shape)


@given(fraction=st.floats(0.02, 0.999), is_truncated=st.booleans())
def test_corrupt_arrays_are_detected(match_path, source, target, fraction, is_truncated):
    data = bytearray(match_path.read_bytes())
    offset = int(fraction * len(data))
    data[offset] ^= 1
    match_path.with_name("damaged").write_bytes(data[:offset] if is_truncated else data)
    with pytest.raises(InputError, match="damaged"):
        files.load_match(match_path.with_name("damaged"), source.shape, target.shape)


@pytest.mark.parametrize("name", ["match", "mirrored"])
def test_version_1_loads_unchanged_and_migrates_mirrored(name):
    shapes = [files.read(path).shape for path in sorted(VERSION_1_DIRECTORY.glob("shapes/*.ply"))]
    match = files.load_match(VERSION_1_DIRECTORY / f"{name}.safetensors", *shapes)
    expected = np.load(VERSION_1_DIRECTORY / "expected.npz")
    for prefix, loaded in ((name, match), (f"{name}_reverse", match.reverse)):
        assert loaded.mirrored is (name == "mirrored")
        assert loaded.score == expected[f"{name}.score"]
        for field in ("face", "corners", "barycentric", "confidence"):
            np.testing.assert_array_equal(getattr(loaded, field), expected[f"{prefix}.{field}"])


@pytest.mark.parametrize("mirrored", [False, True])
def test_mirrored_round_trips_independently_of_notes(mirrored, tmp_path, source, target, truth):
    notes = () if mirrored else ("One shape is matched to the other's mirror image.",)
    match = replace(truth, mirrored=mirrored, notes=notes)
    files.save_match(tmp_path / "match", match, source.shape, target.shape)
    loaded = files.load_match(tmp_path / "match", source.shape, target.shape)
    assert loaded.mirrored is loaded.reverse.mirrored is mirrored


@pytest.mark.parametrize("is_soup", [False, True])
def test_shapes_without_connectivity_are_identified_by_their_points(tmp_path, source, is_soup):
    def create_shape(vertices, triangles=source.triangles):
        if not is_soup:
            return Shape(vertices)
        return Shape(vertices[triangles.ravel()], np.arange(triangles.size).reshape(-1, 3))

    shape, path = create_shape(source.vertices), tmp_path / "match"
    count = len(shape.vertices)
    corners = np.arange(count).repeat(3).reshape(-1, 3)
    match = Match(np.full(count, -1), corners, np.full((count, 3), 1 / 3), np.ones(count), count)
    files.save_match(path, match, shape, shape)
    moved = 100 * examples.posed(source.rest, "leap")[:, [1, 2, 0]] + 5
    assert (files.load_match(path, shape, create_shape(moved)).corners == corners).all()

    other = examples.fox(seed=5)
    swapped = Shape(shape.vertices[[1, 0, *range(2, count)]], shape.triangles)
    shuffled = Shape(np.random.default_rng(0).permutation(2 * shape.vertices), shape.triangles)
    for invalid in (swapped, shuffled, create_shape(other.vertices, other.triangles)):
        with pytest.raises(InputError, match="not the target"):
            files.load_match(path, shape, invalid)


def test_large_cloud_is_recognized_in_another_pose_but_not_reordered(monkeypatch):
    monkeypatch.setattr(fingerprint, "MAX_TREE_SIZE", 1000)
    monkeypatch.setattr(fingerprint, "VOXEL_RESOLUTION", 30)
    rest = examples.fox("stand", 5000).vertices
    description, posed = fingerprint.describe_points(Shape(rest)), examples.posed(rest, "walk")
    assert fingerprint.has_same_points(Shape(posed), description)
    shuffled = np.random.default_rng(0).permutation(posed)
    assert not fingerprint.has_same_points(Shape(shuffled), description)
