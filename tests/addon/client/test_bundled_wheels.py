import subprocess
import sys
import zipfile

import pytest

from nfm_blender.client.bundled_wheels import resolve_package_paths
from nfm_blender.errors import OperatorError
from tests.addon.client.stub_wheels import write_wheel


@pytest.fixture
def resolve_paths(tmp_path):
    """Resolve our wheels `a` and `b`, version 1, after the given ones were installed as shared."""

    def write_module(name, version):
        return write_wheel(tmp_path, name, version, f"{name}.py", f"version = {version}")

    def resolve(**shared_versions):
        for name, version in shared_versions.items():
            with zipfile.ZipFile(write_module(name, version)) as archive:
                archive.extractall(tmp_path / "shared")
        wheels = [write_module("a", 1), write_module("b", 1)]
        return resolve_package_paths(wheels, [tmp_path / "shared"], lambda: tmp_path / "private")

    return resolve


@pytest.mark.parametrize(
    ("shared_versions", "expected_private"),
    [({"a": 1, "b": 1}, []), ({"a": 2, "b": 1}, ["a"]), ({"a": 1, "b": 1, "numpy": 9}, ["a", "b"])],
)
def test_worker_imports_bundled_versions(
    tmp_path, resolve_paths, shared_versions, expected_private
):
    paths = [*map(str, resolve_paths(**shared_versions))]
    script = f"import sys; sys.path[:0] = {paths}; import a, b, numpy; "
    script += "print(a.version, b.version, numpy.ones(1).size)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1"] * 3
    assert sorted(path.name for path in tmp_path.glob("private/*")) == expected_private


def test_unwritable_private_directory_names_the_conflict(tmp_path, resolve_paths):
    (tmp_path / "private").touch()
    with pytest.raises(OperatorError, match="conflicts with a 1"):
        resolve_paths(a=2, b=1)
