import sys
import time
from types import ModuleType

import pytest

from engine import files
from engine.cli import startup


@pytest.mark.parametrize("extension", ["glb", "obj", "ply"])
def test_reading_does_not_see_a_partially_imported_torch(tmp_path, source, monkeypatch, extension):
    path, read, overlaps = tmp_path / f"fox.{extension}", files.read, []
    files.write(path, files.Mesh.from_faces(source.vertices, source.triangles))

    def read_late(*arguments, **options):
        time.sleep(4 * startup.EARLY_ERROR_TIMEOUT)
        overlaps.append("torch" in sys.modules)
        return read(*arguments, **options)

    def start_import():
        monkeypatch.setitem(sys.modules, "torch", ModuleType("torch"))

    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr(files, "read", read_late)
    monkeypatch.setattr(startup, "_import_pipeline", start_import)
    assert len(startup.read_meshes([path])[0].vertices) == len(source.vertices)
    assert extension != "glb" or overlaps == [False]
