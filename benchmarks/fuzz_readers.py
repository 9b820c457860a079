"""Read seeded mutations of small files. Each must give a result or an InputError, in time."""

import argparse
import base64
import json
import re
import struct
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import DracoPy
import meshopt
import numpy as np
from PIL import Image

from engine import InputError, Match, Shape, files
from engine.files.gltf.document import DRACO, Json
from engine.files.stl import FACET

MEMORY_LIMIT_BYTES, TIME_LIMIT_SECONDS = 2 << 30, 1.0
NUMBERS = [0, -1, 1, 2, 3, 255, 65536, 9_999_999, 2**31, 2**63, 10**30, 0.5, 1e308, float("nan")]
JSON_VALUES = [*NUMBERS, None, True, "", "x", [], {}, [0], [[0]], {"0": 0}]
VERTICES = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, -2.5, 1.0]])
TRIANGLES = np.array([[0, 1, 2], [0, 2, 3], [1, 0, 4]])
ROWS = "".join(f"{x} {y} {z}{{0}}\n" for x, y, z in VERTICES)
POLYGON_ROWS = "4 0 1 2 3\n3 1 0 4\n"


def add_buffer_view(document: Json, data: bytes) -> int:
    """Append `data` as a buffer of its own, and return the index of its view."""
    uri = "data:;base64," + base64.b64encode(data).decode()
    document.setdefault("buffers", []).append({"uri": uri, "byteLength": len(data)})
    view = {"buffer": len(document["buffers"]) - 1, "byteLength": len(data)}
    document.setdefault("bufferViews", []).append(view)
    return len(document["bufferViews"]) - 1


def add_accessor(document: Json, values: Any) -> int:
    values = np.asarray(values, "<f4")
    accessor = {"componentType": 5126, "count": len(values), "type": f"VEC{values.shape[1]}"}
    accessor["bufferView"] = add_buffer_view(document, values.tobytes())
    document.setdefault("accessors", []).append(accessor)
    return len(document["accessors"]) - 1


def create_gltf(feature: str = "") -> Json:
    """A document that shows `TRIANGLES` with "draco", "meshopt", "skin" or "instances"."""
    corners = VERTICES[TRIANGLES.ravel()].astype("<f4")
    document: Json = {"scenes": [{"nodes": [0]}], "nodes": [{"children": [1]}, {"mesh": 0}]}
    primitive: Json = {"attributes": {"POSITION": add_accessor(document, corners)}}
    document["meshes"], node = [{"primitives": [primitive]}], document["nodes"][1]
    if feature == "draco":
        data = DracoPy.encode(VERTICES, TRIANGLES, quantization_bits=20)
        extension = {"bufferView": add_buffer_view(document, data), "attributes": {"POSITION": 0}}
        primitive["extensions"] = {DRACO: extension}
        document["accessors"][0] = {"componentType": 5126, "count": len(VERTICES), "type": "VEC3"}
    elif feature == "meshopt":
        view = add_buffer_view(document, meshopt.encode_gltf_buffer(corners, "ATTRIBUTES"))
        layout = {"count": len(corners), "byteStride": 12, "mode": "ATTRIBUTES"}
        extension = document["bufferViews"][view] | layout
        document["bufferViews"][0]["extensions"] = {"EXT_meshopt_compression": extension}
        document["buffers"][0] = {"byteLength": corners.nbytes}
    elif feature == "skin":
        joints = np.zeros((len(corners), 4))
        primitive["attributes"]["JOINTS_0"] = add_accessor(document, joints)
        primitive["attributes"]["WEIGHTS_0"] = add_accessor(document, joints + 0.25)
        primitive["targets"] = [{"POSITION": 0}]
        document["skins"] = [{"joints": [0]}]
        node |= {"skin": 0, "weights": [1]}
    elif feature == "instances":
        attributes = {"TRANSLATION": add_accessor(document, [[0, 0, 0], [5, 0, 0]])}
        attributes["SCALE"] = add_accessor(document, [[1, 1, 1], [-2, 1, 1]])
        node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    return document


def write_samples(directory: Path) -> dict[Path, Callable[[Path], object]]:
    """Write a few valid files of every format. Returns each with the function that reads it."""
    rng = np.random.default_rng(0)
    materials = [
        files.Material("a", texture=Image.new("RGB", (2, 2))),
        files.Material("b", (1, 0, 0, 1)),
    ]
    mesh = files.Mesh.from_faces(
        VERTICES, [[0, 1, 2, 3], [1, 0, 4]], colours=rng.random((5, 4)), parts=np.arange(5) // 4
    ).replace_materials(rng.random((7, 2)), materials, np.array([0, 1]))
    for extension in files.WRITERS:
        files.write(directory / f"written{extension}", mesh)
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    facet = "facet\nouter loop\n" + "vertex {} {} {}\n" * 3 + "endloop\nendfacet\n"
    texts = {
        "a.off": "COFF\n5 2 0\n" + ROWS.format(" 255 0 0") + POLYGON_ROWS,
        "a.xyz": "x y z r g b\n" + ROWS.format(" 255 0 0"),
        "b.xyz": ROWS.format(" 7 255 0 0 0 0 1"),
        "a.stl": "solid\n" + (facet * 3).format(*VERTICES[TRIANGLES].ravel()) + "endsolid\n",
        "a.ply": f"ply\nformat ascii 1.0\nelement vertex 5\n{properties}element face 2\n"
        f"property list uchar int vertex_indices\nend_header\n{ROWS.format('')}{POLYGON_ROWS}",
    }
    for feature in ("draco", "meshopt", "skin", "instances"):
        texts[f"{feature}.gltf"] = json.dumps(create_gltf(feature))
    for name, text in texts.items():
        (directory / name).write_text(text)
    facets = np.zeros(3, FACET)
    facets["corners"] = VERTICES[TRIANGLES]
    (directory / "b.stl").write_bytes(bytes(80) + struct.pack("<I", 3) + facets.tobytes())
    readers: dict[Path, Callable[[Path], object]] = dict.fromkeys(
        files.list_shape_files(directory), read_mesh
    )

    source, target = Shape(VERTICES, TRIANGLES), Shape(VERTICES)
    match = Match(np.zeros(5, int), TRIANGLES[[0] * 5], np.full((5, 3), 1 / 3), np.ones(5), 5)
    files.save_match(path := directory / "match.safetensors", match, source, target)
    return readers | {path: partial(files.load_match, source=source, target=target)}


def read_mesh(path: Path) -> None:
    """Read a mesh, and check the invariants that its users rely on."""
    mesh = files.read(path)
    assert mesh.uv is None or mesh.uv.shape == (len(mesh.corners), 2)
    assert mesh.colours is None or mesh.colours.shape == (len(mesh.vertices), 4)
    assert mesh.get_face_materials().shape == mesh.sizes.shape
    assert not mesh.materials or mesh.get_face_materials().max(initial=0) < len(mesh.materials)


def mutate_bytes(data: bytes, rng: np.random.Generator) -> bytes:
    start = int(rng.integers(len(data) + 1))
    end = start + int(rng.choice([0, 1, 1, 1, 4, 30, len(data)]))
    match rng.integers(4):
        case 0 if numbers := list(re.finditer(rb"-?\d[\d.]*", data)):
            start, end = numbers[rng.integers(len(numbers))].span()
            replacement = str(NUMBERS[rng.integers(len(NUMBERS))]).encode()
        case 1:
            replacement = data[start:end] * int(rng.integers(3))
        case 2:
            replacement = rng.bytes(min(end - start, 4))
        case _:
            replacement = bytes([rng.choice(list(b"09-. \n/e#\\\0\xff"))])
    return data[:start] + replacement + data[end:]


def mutate_json(data: bytes, rng: np.random.Generator) -> bytes:
    """Replace or delete one value, or mutate the bytes of a data URI."""

    def list_entries(node: Any) -> Iterator[tuple[Any, Any]]:
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from list_entries(node[key])

    document = json.loads(data)
    entries = list(list_entries(document))
    node, key = entries[rng.integers(len(entries))]
    if (uris := [entry for entry in entries if entry[1] == "uri"]) and rng.random() < 0.3:
        node, key = uris[-1]
    if str(node[key]).startswith("data:"):
        content = mutate_bytes(base64.b64decode(node[key].partition(",")[2]), rng)
        node[key] = "data:;base64," + base64.b64encode(content).decode()
    elif rng.random() < 0.25:
        del node[key]
    else:
        node[key] = JSON_VALUES[rng.integers(len(JSON_VALUES))]
    return json.dumps(document).encode()


def mutate_file(path: Path, rng: np.random.Generator) -> bytes:
    """Most mutations of a JSON header keep it valid JSON, so that they reach the reader's logic."""
    data, mutation_count = path.read_bytes(), rng.integers(1, 4)
    layout = {".gltf": (0, 0), ".glb": (12, 20), ".safetensors": (0, 8)}.get(path.suffix)
    if layout is None or rng.random() < 0.3:
        for _ in range(mutation_count):
            data = mutate_bytes(data, rng)
        return data
    size_offset, start = layout
    size = struct.unpack_from("<I", data, size_offset)[0] if start else len(data)
    header, prefix = data[start : start + size], bytearray(data[:start])
    for _ in range(mutation_count):
        header = mutate_json(header, rng)
    if start:
        struct.pack_into("<I", prefix, size_offset, len(header))
    return bytes(prefix) + header + data[start + size :]


def fuzz_readers(directory: Path, seeds: range) -> Iterator[tuple[int, str, float]]:
    """Yield each seed, its outcome ("result", "InputError" or a traceback) and its CPU time."""
    readers = list(write_samples(directory).items())
    for seed in seeds:
        sample_path, read_file = readers[seed % len(readers)]
        path = directory / f"mutated{sample_path.suffix}"
        path.write_bytes(mutate_file(sample_path, np.random.default_rng(seed)))
        start, outcome = time.process_time(), "result"
        try:
            read_file(path)
        except InputError:
            outcome = "InputError"
        except Exception:
            outcome = traceback.format_exc()
        yield seed, outcome, time.process_time() - start


def main() -> None:
    import resource  # POSIX only

    parser = argparse.ArgumentParser("python -m benchmarks.fuzz_readers", description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    counts, max_seconds = Counter[str](), 0.0
    with tempfile.TemporaryDirectory() as directory:
        seeds = range(options.first_seed, options.first_seed + options.count)
        for seed, outcome, seconds in fuzz_readers(Path(directory), seeds):
            if outcome not in ("result", "InputError") or seconds > TIME_LIMIT_SECONDS:
                print(f"Seed {seed}, {seconds:.2f} s: {outcome}", flush=True)
                outcome = "failure"
            counts[outcome] += 1
            max_seconds = max(max_seconds, seconds)
    print(dict(counts), f"slowest: {max_seconds:.2f} s")
    sys.exit(counts["failure"] > 0)


if __name__ == "__main__":
    main()
