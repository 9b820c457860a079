"""python -m engine.transfer rig, and rigs in glTF files."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from engine import examples, files
from engine.cli.transfer import main
from engine.files.gltf import rigs
from engine.files.gltf.document import Document
from engine.files.gltf.writer import GlbBuilder
from engine.transfer import Skeleton
from tests.engine.transfer.skeleton.fox_rigs import create_animation, create_skeleton

TO_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def create_mesh(vertices, triangles):
    return files.Mesh.from_faces(vertices @ TO_Y_UP[:3, :3].T, triangles)


@pytest.fixture
def source_path(tmp_path, source):
    rest, path = create_skeleton(), tmp_path / "source.glb"
    skeleton = Skeleton(rest.names, rest.parents, TO_Y_UP @ rest.matrices, rest.lengths)
    weights = examples.weights(source.rest).round(2)
    weights = csr_matrix(weights / weights.sum(axis=1, keepdims=True))
    clip = rigs.Clip("Look", np.array([0, 0.1]), create_animation("stand", "look"))
    mesh = create_mesh(source.vertices, source.triangles)
    rigs.write_rig(path, mesh, rigs.RigFile(skeleton, weights, [clip]))
    return path


def test_output_has_skin_and_animations(tmp_path, source_path, target, truth):
    target_path, match_path, output = (tmp_path / n for n in ("t.ply", "m.safetensors", "o.glb"))
    files.write(target_path, create_mesh(target.vertices, target.triangles))
    shapes = [files.read(path).shape for path in (source_path, target_path)]
    files.save_match(match_path, truth, *shapes)
    arguments = ["rig", *map(str, (source_path, target_path, output, "--match", match_path))]
    main(arguments)
    mesh, rig = files.read(output), rigs.read_rig(output)
    assert mesh.vertices == pytest.approx(shapes[1].vertices, abs=1e-5)
    assert set(rig.skeleton.names) > set(examples.BONES)
    (clip,) = rig.clips
    assert clip.name == "Look" and clip.times == pytest.approx(np.linspace(0, 0.1, 4))
    poses = rig.skeleton.compute_poses(clip.animation)
    last = rig.skeleton.skin_vertices(mesh.vertices, rig.weights, poses)[-1]
    errors = last @ TO_Y_UP[:3, :3] - examples.posed(target.rest, "look")
    assert np.linalg.norm(errors - errors.mean(axis=0), axis=1).mean() < 0.015
    with pytest.raises(SystemExit, match="exists"):
        main(arguments)


def test_gltf_target_keeps_its_morph_targets(tmp_path, source_path, target, truth):
    target_path, match_path, output = (tmp_path / n for n in ("t.glb", "m.safetensors", "o.glb"))
    builder, offsets = GlbBuilder(), 0.01 * np.sin(9 * target.vertices)
    ((primitive, _),) = builder.add_mesh(create_mesh(target.vertices, target.triangles), "Fox")
    primitive["targets"] = [{"POSITION": builder.add_accessor(offsets)}]
    builder.json["meshes"][0] |= {"weights": [0.5], "extras": {"targetNames": ["Smile"]}}
    builder.write(target_path)
    shapes = [files.read(path).shape for path in (source_path, target_path)]
    files.save_match(match_path, truth, *shapes)
    main(["rig", *map(str, (source_path, target_path, output, "--match", match_path))])
    document = Document(output)
    (mesh,) = document.json["meshes"]
    assert mesh["weights"] == [0.5] and mesh["extras"] == {"targetNames": ["Smile"]}
    ((morph_target,),) = (primitive["targets"] for primitive in mesh["primitives"])
    assert document.read_accessor(morph_target["POSITION"]) == pytest.approx(offsets, abs=1e-7)
    assert files.read(output).vertices == pytest.approx(shapes[1].vertices, abs=1e-5)
    assert [clip.name for clip in rigs.read_rig(output).clips] == ["Look"]


def test_one_failure_in_a_directory_keeps_the_others(tmp_path, source_path, target, capsys):
    (directory := tmp_path / "targets").mkdir()
    (directory / "a.obj").write_text("no geometry")
    files.write(directory / "b.ply", create_mesh(target.vertices, target.triangles))
    with pytest.raises(SystemExit, match=r"a\.obj"):
        main(["rig", *map(str, (source_path, directory, tmp_path / "out")), "--quality", "fast"])
    assert "1 rigged, 1 failed" in capsys.readouterr().out
    assert len(rigs.read_rig(tmp_path / "out" / "b.glb").clips) == 1


def test_source_without_skin_is_rejected(tmp_path, source):
    files.write(path := tmp_path / "bare.glb", create_mesh(source.vertices, source.triangles))
    with pytest.raises(SystemExit, match="has no skin"):
        main(["rig", str(path), str(path), str(tmp_path / "o.glb")])


@pytest.mark.parametrize(
    ("mode", "values", "expected"),
    [
        ("STEP", [0, 2, 4], [0, 2, 4]),
        ("LINEAR", [0, 2, 4], [1, 3, 4]),
        ("CUBICSPLINE", [9, 0, 8, 0, 2, 4, -4, 4, 9], [2, 4, 4]),
    ],
)
def test_interpolation_modes(tmp_path, mode, values, expected):
    builder = GlbBuilder()
    sampler = {
        "input": builder.add_accessor(np.array([[0], [1], [2]])),
        "output": builder.add_accessor(np.outer(values, np.ones(3))),
        "interpolation": mode,
    }
    builder.write(path := tmp_path / "curve.glb")
    samples = rigs._sample_channel(Document(path), sampler, np.array([0.5, 1.5, 3]))
    assert samples[:, 0] == pytest.approx(expected)
