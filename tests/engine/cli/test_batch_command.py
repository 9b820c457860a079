import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

from engine import Matcher, examples, files
from engine.match import main
from engine.matching.cache import MatchCache


def write_fox(path, fox, scale=1):
    files.write(path, files.Mesh.from_faces(scale * fox.vertices, fox.triangles))


@pytest.fixture
def arguments(tmp_path, source, target):
    """A template, and a directory with two shapes of the same stem and other files."""
    write_fox(tmp_path / "template.obj", source)
    write_fox(tmp_path / "scans/füchsin.OBJ", target)
    write_fox(tmp_path / "scans/füchsin.ply", target, scale=100)
    for name in ("notes.txt", "._füchsin.ply"):
        (tmp_path / "scans" / name).write_text("no shape")
    paths = (tmp_path / name for name in ("template.obj", "scans"))
    return [*map(str, paths), "--output", str(tmp_path / "out"), "--quality", "fast"]


def read_summary(tmp_path):
    return json.loads((tmp_path / "out/summary.json").read_text())["shapes"]


def test_two_ranks_share_a_directory_and_report_unreadable_files(
    tmp_path, arguments, source, target
):
    (tmp_path / "scans/broken.ply").write_text("ply")
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    process = subprocess.run(
        [sys.executable, "-m", *torchrun, "--nproc-per-node=2", "-m", "engine.match", *arguments],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 1 and 'broken.ply" cannot be read' in process.stderr
    assert process.stdout.count("2 matched, 0 up to date, 1 failed") == 1
    broken, *matched = read_summary(tmp_path)
    assert "no PLY header" in broken["problem"]
    assert [row["shape"] for row in matched] == ["füchsin.OBJ", "füchsin.ply"]
    for row in matched:
        match = files.load_match(tmp_path / "out" / row["match"], source.shape, target.shape)
        assert examples.error(match, source, target) < 4 and row["score"] == match.score


@pytest.fixture
def run_job(tmp_path, arguments, truth, monkeypatch):
    def run_job(*options):
        """Return for each shape whether its match was reused."""
        main([*arguments, *options])
        return [row["reused"] for row in read_summary(tmp_path)]

    monkeypatch.setattr(Matcher, "match", lambda *_, **__: truth)
    monkeypatch.setattr(MatchCache, "get_shape", lambda *_: None)
    return run_job


def test_only_changed_targets_are_matched_again(tmp_path, arguments, run_job, target):
    assert run_job() == [False, False]
    assert run_job() == [True, True]
    write_fox(tmp_path / "scans/füchsin.ply", target, scale=2)
    assert run_job() == [True, False]
    arguments[1] = str((tmp_path / "scans").rename(tmp_path / "moved"))
    assert run_job() == [True, True]


@pytest.mark.parametrize(
    "change",
    [
        "--flip",
        "--quality=best",
        "template",
        "directory",
        "summary.json",
        "füchsin.ply.safetensors",
    ],
)
def test_other_results_are_replaced_only_on_request(
    tmp_path, arguments, run_job, source, target, change
):
    def read_outputs():
        return {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    run_job()
    options = [change] if change.startswith("--") else []
    if change == "template":
        write_fox(tmp_path / "template.obj", source, scale=2)
    elif change == "directory":
        write_fox(tmp_path / "other/füchsin.ply", target, scale=2)
        arguments[1] = str(tmp_path / "other")
    elif not options:
        (tmp_path / "out" / change).write_text("mine")
    outputs = read_outputs()
    with pytest.raises(SystemExit, match="--overwrite"):
        run_job(*options)
    assert read_outputs() == outputs
    run_job(*options, "--overwrite")
    assert read_outputs() != outputs


def test_targets_are_matched_concurrently(arguments, truth, monkeypatch):
    def match_together(*_, **__):
        barrier.wait(timeout=60)
        assert torch.get_num_threads() == 1
        return truth

    barrier, thread_count = threading.Barrier(2), torch.get_num_threads()
    monkeypatch.setattr(Matcher, "match", match_together)
    monkeypatch.setattr(MatchCache, "get_shape", lambda *_: None)
    torch.set_num_threads(2)
    try:
        main(arguments)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(thread_count)


def test_a_failure_on_one_shape_keeps_the_other_results(tmp_path, arguments, truth, monkeypatch):
    matches = {"füchsin.ply": truth}
    monkeypatch.setattr(Matcher, "match", lambda *args, **_: matches[args[2].name])
    with pytest.raises(SystemExit, match=r'füchsin\.OBJ" failed: KeyError'):
        main(arguments)
    assert ["match" in row for row in read_summary(tmp_path)] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--pin", "0", "0"], "one target"), (["--model", "missing"], "missing")],
)
def test_invalid_options_are_rejected_before_any_output(tmp_path, arguments, options, message):
    with pytest.raises(SystemExit, match=message):
        main([*arguments, *options])
    assert not (tmp_path / "out").exists()
