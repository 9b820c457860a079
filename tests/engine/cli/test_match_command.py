import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from engine import Matcher, examples, files
from engine.cli.match import OUTPUT_NAMES, main


@pytest.fixture
def input_paths(tmp_path, source, target):
    paths = tmp_path / "Füchsin.OBJ", tmp_path / "a fox.ply"
    for path, fox in zip(paths, (source, target), strict=True):
        files.write(path, files.Mesh.from_faces(fox.vertices, fox.triangles))
    return [str(path) for path in paths]


def test_command_writes_a_match_colored_meshes_and_an_image(
    tmp_path, input_paths, source, target, capsys
):
    main([*input_paths, "-o", str(tmp_path / "new"), "--quality", "fast"])
    match_path, source_path, target_path, image_path = (
        tmp_path / "new" / name for name in OUTPUT_NAMES
    )
    match = files.load_match(match_path, source.shape, target.shape)
    assert examples.error(match, source, target) < 4
    colored = files.read(target_path)
    assert (colored.vertices == target.vertices).all()
    assert np.allclose(colored.colours, match.matrix @ files.read(source_path).colours, atol=0.01)
    for panel in np.split(np.asarray(Image.open(image_path)), 3, axis=1):
        assert 0.1 < (panel < 250).any(axis=2).mean() < 0.6
    printed = capsys.readouterr()
    assert match.summary in printed.out and "Writing" in printed.err


def test_flip_mirrors_the_match(tmp_path, input_paths, source, target):
    main([*input_paths, "-o", str(tmp_path), "--quality", "fast", "--flip"])
    match = files.load_match(tmp_path / OUTPUT_NAMES[0], source.shape, target.shape)
    mirrored = examples.Example(target.vertices, target.triangles, target.rest * [-1, 1, 1])
    assert examples.error(match, source, mirrored) < 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "missing.safetensors"], "missing.safetensors"),
        (["--device", "abacus"], "abacus"),
        (["--pin", "0", "99999"], "(?i)pin"),
    ],
)
def test_invalid_options_give_a_message_and_no_files(tmp_path, input_paths, options, message):
    with pytest.raises(SystemExit, match=message):
        main([*input_paths, "-o", str(tmp_path / "new"), *options])
    assert not list((tmp_path / "new").iterdir())


def test_an_input_is_never_overwritten(tmp_path, input_paths):
    path = Path(input_paths[1]).rename(tmp_path / "target-colours.ply")
    with pytest.raises(SystemExit, match="overwritten"):
        main([input_paths[0], str(path), "-o", str(tmp_path), "--overwrite"])


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_outputs_are_replaced_only_on_request(tmp_path, input_paths, truth, monkeypatch, name):
    monkeypatch.setattr(Matcher, "match", lambda *_, **__: truth)
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match=f"{name}.*--overwrite"):
        main([*input_paths, "-o", str(tmp_path)])
    assert (tmp_path / name).read_bytes() == b"mine"
    main([*input_paths, "-o", str(tmp_path), "--overwrite"])
    assert (tmp_path / name).read_bytes() != b"mine"


def test_write_errors_give_a_sentence(tmp_path, input_paths, truth, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(SystemExit, match=r"Cannot write to .*writable directory"):
        main([*input_paths, "-o", f"{input_paths[0]}/out"])
    monkeypatch.setattr(Matcher, "match", lambda *_, **__: truth)
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(SystemExit, match=r"Cannot write to .*new.*No space left"):
        main([*input_paths, "-o", str(tmp_path / "new")])
    assert not list((tmp_path / "new").iterdir())


def run_python(*arguments):
    root = Path(__file__).parents[3]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)


def test_missing_file_gives_one_line_and_exit_status_1():
    process = run_python("-W", "error", "-m", "engine.match", "missing.obj", "missing.obj")
    assert process.returncode == 1
    assert process.stderr.strip().endswith('error: There is no file "missing.obj". Check the path.')
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("statement", ["import engine.match", "from engine.match import main"])
def test_importing_the_command_keeps_the_function(statement):
    check = "import engine, inspect; print(*inspect.signature(engine.match).parameters)"
    assert run_python("-c", f"{statement}; {check}").stdout.startswith(
        "source target quality model"
    )
