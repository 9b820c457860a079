"""A match on disk: plain arrays in a safetensors file, so that loading one never runs code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ..core.arrays import Floats
from ..core.atomic_write import write_atomically
from ..core.errors import InputError
from ..core.match import Match
from ..core.shape import Shape
from .fingerprint import compute_checksum, describe_points, describe_topology, has_same_points

FORMAT, VERSION = "nfm-match", "2"
VERSION_1_MIRRORED_NOTE = "One shape is matched to the other's mirror image."
DTYPES: dict[str, np.dtype | type] = {
    "face": np.int32,
    "corners": np.int32,
    "barycentric": np.float32,
    "confidence": np.float32,
}


def save_match(
    path: str | Path, match: Match, source: Shape, target: Shape, origin: str = "", job: str = ""
) -> None:
    """`origin` and `job` are free text that identifies the inputs and the run."""
    arrays = {"vertex": match.vertex.astype(np.int32)}
    for prefix, direction in (("", match), ("reverse.", match.reverse)):
        if direction is not None:
            for name, dtype in DTYPES.items():
                arrays[prefix + name] = np.ascontiguousarray(getattr(direction, name), dtype)
    for role, shape in (("source", source), ("target", target)):
        arrays |= {f"{role}.{name}": array for name, array in describe_points(shape).items()}
    metadata = {
        "format": FORMAT,
        "version": VERSION,
        "source": describe_topology(source),
        "target": describe_topology(target),
        "score": repr(float(match.score)),
        "notes": json.dumps(match.notes),
        "mirrored": json.dumps(None if match.mirrored is None else bool(match.mirrored)),
        "origin": origin,
        "job": job,
        "checksum": compute_checksum(arrays[name] for name in sorted(arrays)),
    }
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(save(arrays, metadata))


def read_metadata(path: str | Path) -> dict[str, str]:
    """The metadata of a match file, migrated to the current version."""
    if not Path(path).is_file():
        raise InputError(f'There is no match file "{path}". Check the path.')
    with _report_damage(path), safe_open(path, "numpy") as file:
        metadata = file.metadata()
        if metadata["format"] != FORMAT:
            raise ValueError
        if metadata["version"] == "1":  # it recorded mirroring only as a note
            is_mirrored = VERSION_1_MIRRORED_NOTE in json.loads(metadata["notes"])
            metadata |= {"version": VERSION, "mirrored": json.dumps(is_mirrored)}
    if metadata["version"] != VERSION:
        raise InputError(
            f'"{path}" has match format {metadata["version"]}, and this program reads up to '
            f"{VERSION}. Match the shapes again."
        )
    return metadata


def load_match(path: str | Path, source: Shape, target: Shape, origin: str = "") -> Match:
    """The shapes may have moved or changed pose, but not their vertex order or faces.

    A non-empty `origin` must equal the one that the match was saved with.
    """
    metadata = read_metadata(path)
    if origin and metadata.get("origin") != origin:
        raise InputError(f'"{path}" was made from other input. Match the shapes again.')
    with _report_damage(path):
        arrays = load_file(path)
        if metadata["checksum"] != compute_checksum(arrays[name] for name in sorted(arrays)):
            raise ValueError
        for role, shape in (("source", source), ("target", target)):
            points = _select_arrays(arrays, f"{role}.")
            if metadata[role] != describe_topology(shape) or not has_same_points(shape, points):
                raise shape.create_error(
                    f'is not the {role} of "{path}": its vertices or faces differ. '
                    "Check which shape comes first, or match the shapes again."
                )
        score, notes = float(metadata["score"]), tuple(map(str, json.loads(metadata["notes"])))
        mirrored = {"true": True, "false": False, "null": None}[metadata["mirrored"]]
        reverse = None
        if reverse_arrays := _select_arrays(arrays, "reverse."):
            reverse = _create_match(reverse_arrays, target, source)
            reverse = replace(reverse, score=score, mirrored=mirrored)
        match = _create_match(arrays, source, target)
        return replace(match, score=score, mirrored=mirrored, notes=notes, reverse=reverse)


@contextmanager
def _report_damage(path: str | Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, AttributeError, LookupError, TypeError, ValueError):
        raise InputError(
            f'"{path}" is damaged or is no match file. Match the shapes again.'
        ) from None


def _select_arrays(arrays: dict[str, Floats], prefix: str) -> dict[str, Floats]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _create_match(arrays: dict[str, Floats], source: Shape, target: Shape) -> Match:
    face, corners, barycentric, confidence = (
        arrays[name].astype(dtype, casting="no", copy=False) for name, dtype in DTYPES.items()
    )
    row_count, source_count = len(target.vertices), len(source.vertices)
    if not (
        face.shape == confidence.shape == (row_count,)
        and corners.shape == barycentric.shape == (row_count, 3)
        and -1 <= face.min() <= face.max() < len(source.sizes)
        and 0 <= corners.min() <= corners.max() < source_count
        and np.abs(barycentric @ np.ones(3, np.float32) - 1).max() < 1e-3
        and np.isfinite(confidence).all()
    ):
        raise ValueError
    return Match(
        face.astype(np.int64),
        corners.astype(np.int64),
        barycentric.astype(np.float64),
        confidence.astype(np.float64),
        source_count,
    )
