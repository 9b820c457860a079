"""The engine outside its checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from engine import files

ROOT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def test_wheel_from_git_url_is_complete_and_matches(tmp_path, source, target):
    def run_command(*command, **variables):
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)

    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "engine", clone / "engine", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "NOTICES.md", "build.py"):
        shutil.copy(ROOT / name, clone)
    shipped = {path.relative_to(clone).as_posix() for path in clone.glob("engine/**/*.*")}
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email="]
    for step in (["init", "-q"], ["add", "."], ["commit", "--no-gpg-sign", "-qm", "Everything"]):
        run_command(*git, *step)
    run_command(sys.executable, "-m", "pip", "wheel", *OFFLINE, f"git+{clone.as_uri()}")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert shipped <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")

    for name, fox in (("a.obj", source), ("b.obj", target)):
        files.write(tmp_path / name, files.Mesh.from_faces(fox.vertices, fox.triangles))
    run_command(
        sys.executable, "-m", "engine.match", "a.obj", "b.obj", "--quality=fast", PYTHONPATH="site"
    )
    assert not files.load_match(
        tmp_path / "out/match.safetensors", source.shape, target.shape
    ).doubtful
