"""Cases that run a command on files, in a new process: start-up, reading and writing included."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.sparse import csr_matrix

from benchmarks.timing.measure import MeshPair, Metrics, parse_peak_gigabytes, time_call
from engine import examples, files
from engine.api import QUALITIES
from engine.files.gltf.rigs import RigFile, write_rig
from engine.files.stl import FACET
from tests.engine.transfer.skeleton.fox_rigs import create_skeleton

FORMATS = ("obj", "ply", "glb", "off", "stl", "xyz")


def time_command(directory: Path, *arguments: str | Path) -> Metrics:
    """The stage "Overhead" is everything but the calls of the API."""
    report_path = directory / "report.json"
    command = [sys.executable, "-m", "benchmarks.timing.instrumented_command"]
    metrics = time_call(lambda _: subprocess.check_output([*command, report_path, *arguments]))[0]
    report = json.loads(report_path.read_text())
    stages = {"API": report["api"], "Overhead": metrics["seconds"] - report["api"]}
    return metrics | {"stages": stages, "gigabytes": parse_peak_gigabytes(report["status"])}


def write_mesh(path: Path, mesh: files.Mesh) -> None:
    """`files.write`, extended to the formats that the engine only reads."""
    if path.suffix in files.WRITERS:
        return files.write(path, mesh)
    triangles = mesh.shape.triangles
    with path.open("wb") as file:
        if path.suffix == ".stl":
            facets = np.zeros(len(triangles), FACET)
            facets["corners"] = mesh.vertices[triangles]
            file.write(bytes(80) + len(facets).to_bytes(4, "little") + facets.tobytes())
            return
        if path.suffix == ".off":
            file.write(b"OFF\n%d %d 0\n" % (len(mesh.vertices), len(triangles)))
        file.write(b"%.8f %.8f %.8f\n" * len(mesh.vertices) % tuple(mesh.vertices.ravel().tolist()))
        if path.suffix == ".off":
            file.write(b"3 %d %d %d\n" * len(triangles) % tuple(triangles.ravel().tolist()))


def write_meshes(pair: MeshPair, directory: Path, extension: str) -> list[Path]:
    """A textured source and a plain target, which all cases share."""
    size = len(pair.source.vertices)
    paths = [directory.parent / f"{size}-{role}.{extension}" for role in ("source", "target")]
    if not all(map(Path.exists, paths)):
        appearance = {"uv": pair.uv, "texture": Image.fromarray(pair.pixels)}
        for path, fox, attributes in zip(paths, vars(pair).values(), (appearance, {}), strict=True):
            write_mesh(path, files.Mesh.from_faces(fox.vertices, fox.triangles, **attributes))
    return paths


def time_match(pair: MeshPair, directory: Path, extension: str, quality: str) -> Metrics:
    paths = write_meshes(pair, directory, extension)
    output = directory.parent / f"{len(pair.source.vertices)}-{extension}-{quality}"
    options: list[str | Path] = ["--quality", quality, "--overwrite", "-o", output]
    return time_command(directory, "engine.match", *paths, *options)


def time_transfer(pair: MeshPair, directory: Path, extension: str, feature: str) -> Metrics:
    """The output has the input's format if that can be written. A rig is always glTF."""
    extension = "glb" if feature == "rig" else extension
    paths = write_meshes(pair, directory, extension)
    match = directory.parent / f"{len(pair.source.vertices)}-{extension}-balanced/match.safetensors"
    options: list[str | Path] = ["--match", match]
    if feature == "rig":  # without UVs, the source has other vertices, so it is matched anew
        paths[0], options = directory / "rigged.glb", []
        mesh = files.Mesh.from_faces(pair.source.vertices, pair.source.triangles)
        write_rig(paths[0], mesh, RigFile(create_skeleton(), csr_matrix(pair.weights), []))
    elif not match.exists():
        time_match(pair, directory, extension, "balanced")
    if feature == "morph":
        source, morphed = files.read(paths[0]), directory / "morphed.ply"
        vertices = examples.posed(source.vertices, "look")
        files.write(morphed, files.Mesh(vertices, source.corners, source.sizes))
        options += ["--morphed", morphed]
    output = directory / f"result.{extension if f'.{extension}' in files.WRITERS else 'ply'}"
    return time_command(directory, "engine.transfer", feature, *paths, output, *options)


CASES: dict[str, Callable[..., Metrics]] = {
    **{quality: partial(time_match, quality=quality) for quality in QUALITIES},
    **{f: partial(time_transfer, feature=f) for f in ("uv", "texture", "pose", "wrap", "rig")},
    "shape_keys": partial(time_transfer, feature="morph"),
}
