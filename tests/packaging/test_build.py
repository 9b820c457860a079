"""Lock files, versions and the test runner. tests/addon/test_extension_zip.py covers the zips."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

from wheels import checks
from wheels.lock import LOCKS
from wheels.targets import TARGETS
from wheels.tools import ROOT


@pytest.mark.parametrize("name", [n for n in LOCKS if n not in TARGETS or LOCKS[n].path.exists()])
def test_lock_is_current_and_holds_only_hashed_pins(name):
    lock = LOCKS[name]
    assert lock.is_current(), "Run: python build.py lock"
    assert not lock._replace(requirements=[*lock.requirements, "six"]).is_current()
    notices = (ROOT / "NOTICES.md").read_text("utf-8").lower()
    for line in lock.path.read_text().splitlines()[1:]:
        pin = re.fullmatch(r"([\w-]+)==[\w.+]+( ;[\w =']+)?( --hash=sha256:\w{64})+", line)
        assert pin, line
        assert name not in TARGETS or f"| {pin[1]} |" in notices


def test_versions_agree():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert tomllib.loads((ROOT / "blender_manifest.toml").read_text())["version"] == version
    assert f"## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "engine", "blender"),
    [
        ("", "--ignore=tests/addon", "tests/addon"),
        ("tests -k uv", "--ignore=tests/addon -k uv", "tests/addon -k uv"),
        ("-x tests/addon/a.py::b", "", "tests/addon/a.py::b -x"),
        ("./tests/addon/ tests/engine", "tests/engine", "./tests/addon/"),
    ],
)
def test_paths_go_to_their_environment(arguments, engine, blender):
    runs = checks.split_arguments(arguments.split(), "engine", "blender")
    assert [" ".join(runs.get(key, [])) for key in ("engine", "blender")] == [engine, blender]


@pytest.mark.parametrize(
    ("names", "expected"), [("pass fail", 1), ("fail none", 1), ("none pass", 0), ("none", 5)]
)
def test_parallel_runs_give_one_status(tmp_path, capfd, names, expected):
    sources = {"pass": "def test(): pass", "fail": "def test(): 1 / 0", "none": ""}
    runs = {}
    for interpreter, name in zip(("python", "python3"), names.split(), strict=False):
        (path := tmp_path / f"test_{name}.py").write_text(sources[name])
        runs[Path(sys.executable).with_name(interpreter)] = [str(path)]
    with pytest.raises(SystemExit) as exit_info:
        checks.run_pytest(runs)
    assert exit_info.value.code == expected
    assert len(re.findall(r"= (1 passed|1 failed|no tests ran)", capfd.readouterr().out)) == len(
        runs
    )
