"""Files that a shape file refers to by name: material libraries, textures and buffers."""

import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from ..core.atomic_write import write_atomically

HEADER_BYTES = 1 << 20


def decode_name(name: bytes) -> str:
    """OBJ and PLY declare no encoding. Exporters on Windows write its code page."""
    try:
        return name.strip().decode()
    except UnicodeDecodeError:
        return name.strip().decode("cp1252", "replace")


def find_sidecar(path: Path, name: str) -> Path:
    """Resolve a `name` that occurs in `path`, in any letter case. The result may not exist.

    A name from another computer is resolved by its longest suffix that exists beside `path`.
    """
    name = name.strip('"').replace("\\", "/")
    if os.path.isfile(exact_path := path.parent / name):
        return exact_path
    components = [component for component in name.split("/") if component not in ("", ".")][-16:]
    for start in range(len(components)):
        candidate = path.parent
        for component in components[start:]:
            candidate = _find_child(candidate, component)
        if os.path.isfile(candidate):
            return candidate
    return exact_path


def read_sidecar(path: Path, name: str) -> bytes:
    if not os.path.isfile(sidecar_path := find_sidecar(path, name)):
        raise FileNotFoundError(2, "No such file", str(sidecar_path))
    return sidecar_path.read_bytes()


def _find_child(directory: Path, name: str) -> Path:
    def normalize_name(text: str) -> str:
        return unicodedata.normalize("NFC", decode_name(os.fsencode(text))).casefold()

    if os.path.exists(directory / name) or not os.path.isdir(directory):
        return directory / name
    key = normalize_name(name)
    children = (child for child in sorted(os.listdir(directory)) if normalize_name(child) == key)
    return directory / next(children, name)


class SidecarWriter:
    """Writes a shape file with its sidecars, all or none.

    An existing file is replaced only if the previous version of `path` refers to it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._contents: dict[Path, bytes] = {}
        self._replaceable_names = _read_references(path)
        for name in [name for name in self._replaceable_names if name.endswith(".mtl")]:
            self._replaceable_names |= _read_references(path.parent / name)

    def add_sidecar(self, extension: str, content: bytes) -> str:
        """Return the first available name of `a_b.obj.png`, `a_b.obj.2.png`, ... for `a b.obj`."""
        for path, added_content in self._contents.items():
            if added_content == content:
                return path.name
        stem = re.sub(r"[\s#]", "_", self._path.name)  # many readers split names at these
        names = (f"{stem}{f'.{index}' * (index > 1)}.{extension}" for index in count(1))
        path = next(path for path in map(self._path.with_name, names) if self._is_available(path))
        self._contents[path] = content
        return path.name

    def write(self, chunks: Iterable[bytes | memoryview]) -> None:
        with ExitStack() as stack:
            with stack.enter_context(write_atomically(self._path)).open("wb") as file:
                file.writelines(chunks)
            for path, content in self._contents.items():
                stack.enter_context(write_atomically(path)).write_bytes(content)

    def _is_available(self, path: Path) -> bool:
        is_replaceable = path.name in self._replaceable_names or not os.path.lexists(path)
        return is_replaceable and path not in self._contents


def _read_references(path: Path) -> set[str]:
    if not os.path.isfile(path):
        return set()
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    return set(map(decode_name, re.findall(rb"(?:mtllib|map_Kd|TextureFile).* (\S+)", header)))
