"""Zips built from empty wheels, which pip downloads from a local directory."""

import hashlib
import json
import tomllib
import zipfile

import pytest

from tests.addon.client.stub_wheels import write_wheel
from wheels import extension, lock
from wheels.targets import TARGETS

WINDOWS, MACOS = TARGETS["windows-x64-py311"], TARGETS["macos-arm64-py313"]


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def locked_wheel(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    monkeypatch.setattr(lock, "LOCK_DIRECTORY", tmp_path)
    monkeypatch.setattr(extension, "WHEEL_DIRECTORY", tmp_path / "downloads")
    monkeypatch.setattr(extension, "OUTPUT_DIRECTORY", tmp_path / "dist")
    wheel, windows = write_wheel(tmp_path, "sample", 1, "a.py"), lock.LOCKS[str(WINDOWS)]
    windows.path.write_text(f"{windows.header}sample==1 --hash=sha256:{hash_file(wheel)}\n")
    return wheel


def test_zip_is_valid_reproducible_and_indexed(locked_wheel, capsys):
    (path,) = extension.build_zips([MACOS, WINDOWS])
    assert "macos-arm64-py313: NOT BUILT" in capsys.readouterr().out
    (entry,) = json.loads((path.parent / "index.json").read_text())["data"]
    assert (entry["platforms"], entry["blender_version_max"]) == (["windows-x64"], "5.1.0")
    extension.write_zip(path, WINDOWS, [locked_wheel])
    assert entry["archive_hash"] == f"sha256:{hash_file(path)}"
    with zipfile.ZipFile(path) as archive:
        (listed,) = tomllib.loads(archive.read("blender_manifest.toml").decode())["wheels"]
        expected = {"__init__.py", "LICENSE", "engine/LICENSE", "engine/models/default.safetensors"}
        assert expected | {listed[2:]} <= set(archive.namelist())


def test_wheel_with_another_hash_is_not_shipped(locked_wheel):
    (cached,) = extension.download_wheels(WINDOWS)
    for directory in (cached.parent, locked_wheel.parent):
        write_wheel(directory, "sample", 1, "modified.py")
    with pytest.raises(SystemExit, match="No zip"):
        extension.build_zips([WINDOWS])


@pytest.mark.parametrize(
    ("name", "requirement", "member", "expected"),
    [
        ("a", "numpy>=1.24", "a.py", []),
        ("a", "numpy>=2; extra == 'test'", "a.py", []),
        ("a", "numpy>=1.26", "a.py", ["Blender's numpy 1.24.3"]),
        ("a", "numpy<1.26", "a.py", ["Blender's numpy 1.26.4"]),
        ("a", "scipy", "a/" * 80 + "a.py", ["too long"]),
        ("numpy", "scipy", "a.py", ["replace Blender's numpy"]),
    ],
)
def test_validate_wheel(tmp_path, name, requirement, member, expected):
    errors = extension.validate_wheel(
        write_wheel(tmp_path, name, 1, member, "", requirement), WINDOWS
    )
    assert all(text in error for text, error in zip(expected, errors, strict=True))
