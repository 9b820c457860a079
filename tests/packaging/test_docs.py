"""The manual's examples run and its links work. tests/addon runs those that need Blender."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_api_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, namespace = (ROOT / "docs/api.md").read_text("utf-8"), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "python":
            exec(code, namespace)
        else:
            _, _, module, *arguments = shlex.split(code)
            import_module(module).main(arguments)
    assert (tmp_path / "fox.safetensors").exists() and (tmp_path / "out/match.png").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
