import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from engine import examples, files, transfer
from engine.cli.baking import bake_appearance
from engine.cli.transfer import main
from engine.files import images
from engine.files.colors import to_rgba
from tests.engine.transfer.fixtures import (
    compute_aligned_error,
    match_closest_points,
    sample_texels,
)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, source, target, truth, source_uv):
    directory, shape = tmp_path_factory.mktemp("transfer"), source.shape
    coat = examples.coat(source.rest)
    image = transfer.bake_colours(
        shape, shape, match_closest_points(shape, shape.vertices), coat, source_uv, 128
    )
    texture = Image.fromarray((image[::-1] * 255).astype(np.uint8))
    mesh = files.Mesh.from_faces(source.vertices, source.triangles)
    files.write(directory / "old.obj", replace(mesh, uv=source_uv, texture=texture))
    files.write(directory / "scan.ply", replace(mesh, colours=to_rgba(coat, 1)))
    files.write(directory / "leap.obj", replace(mesh, vertices=examples.posed(source.rest, "leap")))
    files.write(directory / "large.obj", replace(mesh, vertices=source.vertices * 1.1))
    files.write(directory / "new.obj", files.Mesh.from_faces(target.vertices, target.triangles))
    files.save_match(directory / "match", truth, shape, target.shape)
    return directory


@pytest.fixture
def run_command(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(input_directory)

    def run_command(command, source, *options):
        output = tmp_path / "out.obj"
        main([command, source, "new.obj", str(output), "--match", "match", *options])
        return files.read(output)

    return run_command


@pytest.mark.parametrize(
    "arguments",
    [
        ("uv", "old.obj"),
        ("texture", "old.obj", "--size=128"),
        ("texture", "scan.ply", "--size=128"),
    ],
)
def test_output_texture_shows_the_source_colors(run_command, target, arguments):
    result = run_command(*arguments)
    assert result.vertices == pytest.approx(target.vertices, abs=1e-5)
    sampled = sample_texels(
        np.asarray(result.texture)[::-1], result.uv.reshape(-1, 3, 2).mean(axis=1)
    )
    expected = examples.coat(target.rest[target.triangles].mean(axis=1))
    assert np.abs(sampled[:, :3] / 255 - expected).mean() < 0.03


def test_seam_cut_and_vertex_colors(run_command, target):
    assert len(run_command("uv", "old.obj", "--cut").vertices) > len(target.vertices)
    colors = run_command("colours", "scan.ply", "--overwrite").colours
    assert np.abs(colors[:, :3] - examples.coat(target.rest)).mean() < 0.02


def test_pose_morph_and_wrap(run_command, source, target):
    posed = run_command("pose", "old.obj", "--posed", "leap.obj")
    assert compute_aligned_error(posed.vertices, examples.posed(target.rest, "leap")) < 0.015
    morphed = run_command("morph", "old.obj", "--morphed", "large.obj", "--overwrite")
    assert np.ptp(morphed.vertices[:, 1]) / np.ptp(target.vertices[:, 1]) == pytest.approx(
        1.1, abs=0.03
    )
    wrapped = run_command("wrap", "old.obj", "--overwrite")
    assert (
        wrapped.texture
        and compute_aligned_error(wrapped.vertices, examples.posed(source.rest, "walk")) < 0.01
    )


def test_invalid_input_is_reported_and_outputs_are_kept(run_command, tmp_path):
    with pytest.raises(SystemExit, match="has no UVs"):
        run_command("uv", "scan.ply")
    with pytest.raises(SystemExit, match="other vertices or faces"):
        run_command("pose", "old.obj", "--posed", "new.obj")
    (tmp_path / "out.obj").write_text("mine")
    with pytest.raises(SystemExit, match="--overwrite"):
        run_command("wrap", "old.obj")
    assert (tmp_path / "out.obj").read_text() == "mine"


def test_documentation_example(target):
    page = (Path(__file__).parents[3] / "docs/transfers.md").read_text("utf-8")
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert compute_aligned_error(names["standing"], target.rest) < 0.03
    assert names["image"].shape == (256, 256, 3)


@pytest.mark.parametrize("extension", files.WRITERS)
@pytest.mark.parametrize("arguments", [["uv"], ["uv", "--cut"], ["texture", "--size=128"]])
def test_each_material_reaches_its_faces(
    input_directory, tmp_path, source, source_uv, target, extension, arguments
):
    materials = [
        files.Material(texture=Image.new("RGB", (4, 4), "blue")),
        files.Material(color=(1, 0.216, 0, 1), texture=Image.new("RGB", (2, 2), "white")),
        files.Material(color=(1, 0, 0, 1)),
    ]
    thresholds, colors = [-0.3, 0.3], np.array([[0, 0, 255], [255, 128, 0], [255, 0, 0]])
    face_materials = np.digitize(source.rest[source.triangles, 1].mean(axis=1), thresholds)
    mesh = files.Mesh.from_faces(source.vertices, source.triangles)
    source_path, output = tmp_path / "source.obj", tmp_path / f"out{extension}"
    files.write(source_path, mesh.replace_materials(source_uv, materials, face_materials))
    paths = source_path, input_directory / "new.obj", output, "--match", input_directory / "match"
    main([*arguments, *map(str, paths)])

    result = files.read(output)
    corners = result.shape.triangle_corners
    nearest = KDTree(target.vertices).query(result.vertices[result.corners[corners]].mean(axis=1))[
        1
    ]
    expected = colors[np.digitize(target.rest[nearest, 1], thresholds)]
    uv = result.uv[corners].mean(axis=1)
    sampled = np.array([sample_texels(m.compute_pixels()[::-1], uv) for m in result.materials])
    sampled = sampled[result.get_face_materials()[result.shape.triangle_face], np.arange(len(uv))]
    assert (np.abs(sampled[:, :3] - expected).max(axis=1) < 8).mean() > 0.9


@pytest.mark.parametrize(
    ("material", "vertex_color", "expected"),
    [
        (files.Material(texture=Image.new("I;16", (2, 2), 1000)), None, [1000 / 65535] * 3),
        (files.Material(color=(1, 0, 1, 1)), None, [1, 0, 1]),
        (files.Material(color=(1, 0, 1, 1)), (0.2, 1, 0, 1), [0.2, 0, 0]),
        (files.Material(texture=Image.new("RGB", (2, 2), "cyan")), (1, 0.2, 1, 1), [0, 0.2, 1]),
    ],
)
def test_baked_values(tmp_path, source, material, vertex_color, expected):
    mesh = files.Mesh.from_faces(
        source.vertices,
        source.triangles,
        uv=material.texture and source.vertices[source.triangles.ravel(), 1:],
        colours=vertex_color and np.tile(vertex_color, (len(source.vertices), 1)),
        materials=[material],
        multiplies_colors=True,
    )
    baked = bake_appearance(mesh, mesh, match_closest_points(mesh.shape, mesh.vertices), 64)
    files.write(tmp_path / "a.glb", baked)
    pixels = images.to_unit_range(files.read(tmp_path / "a.glb").materials[0].compute_pixels())
    assert np.allclose(sample_texels(pixels[::-1], baked.uv), expected, atol=1e-4)


def test_a_missing_texture_is_reported(run_command, input_directory, tmp_path, capsys):
    path = shutil.copy(input_directory / "old.obj", tmp_path)
    with pytest.raises(SystemExit, match=r"old\.obj\.mtl"):
        run_command("texture", path)
    run_command("uv", path)
    assert 'lacks the texture in "old.obj.mtl"' in capsys.readouterr().out
