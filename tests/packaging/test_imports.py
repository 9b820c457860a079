"""Import rules between and within the add-on and the engine."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLENDER = {"bpy", "bpy_extras", "bmesh", "mathutils", "gpu", "gpu_extras", "blf"}


def list_imports(package):
    """Yield (file, top-level name) for each import. The name is ".." if it leaves `package`."""
    for path in (ROOT / package).rglob("*.py"):
        name = path.relative_to(ROOT)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((name.as_posix(), alias.name.split(".")[0]) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield name.as_posix(), node.module.split(".")[0]
            elif isinstance(node, ast.ImportFrom):
                if node.level >= len(name.parts):
                    yield name.as_posix(), ".."
                elif node.level == len(name.parts) - 1:  # from the top of its own package
                    modules = [node.module] if node.module else [alias.name for alias in node.names]
                    yield from ((name.as_posix(), "." + m.split(".")[0]) for m in modules)


def test_addon_imports_only_blender_modules():
    allowed = BLENDER | sys.stdlib_module_names | {"numpy"}
    found = {(file, name) for file, name in list_imports("nfm_blender") if name not in allowed}
    assert any(name == ".client" for _, name in found)
    assert {(f, name) for f, name in found if name in ("..", ".engine") or name[0] != "."} == set()


def test_only_the_corpus_generator_imports_blender():
    users = {
        file for file, name in list_imports("engine") if name in BLENDER | {"nfm_blender", ".."}
    }
    users |= {file for file, name in list_imports("engine") if name == ".corpus"}
    assert {file for file in users if not file.startswith("engine/corpus/")} == set()


@pytest.mark.parametrize(
    ("package", "low", "high"),
    [("engine", "geometry", "worker"), ("nfm_blender", "scene", "ui")],
)
def test_imports_are_acyclic(package, low, high):
    dependencies = defaultdict(set)
    for file, name in list_imports(package):
        if name.startswith(".") and not file.endswith("__main__.py"):  # never imported
            dependencies[Path(file).parts[1].removesuffix(".py")].add(name[1:])
    order = list(TopologicalSorter({k: v - {k} for k, v in dependencies.items()}).static_order())
    assert order.index(low) < order.index(high)


def test_no_sockets_and_no_pickle():
    found = {pair for package in ("engine", "nfm_blender") for pair in list_imports(package)}
    used = {file for file, name in found if name in ("socket", "pickle", "multiprocessing")}
    assert used <= {"engine/training/checkpoint.py"}  # for the error of torch's safe loader


def test_importing_the_engine_loads_neither_torch_nor_blender():
    script = "import sys, engine, engine.cli.transfer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "engine.api" in loaded and not {"torch", "bpy"} & set(loaded)


def test_transfer_command_starts_without_the_slowest_imports():
    code = "import sys, engine.cli.transfer; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"torch", "scipy.signal", "scipy.stats", "scipy.interpolate"}.isdisjoint(modules)
