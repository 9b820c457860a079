"""The test pairs of a data set, in the standard directory layouts. Indices are 1-based."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import files
from ..core.arrays import Ints
from ..core.errors import InputError
from ..core.shape import Shape
from ..files import text

SHREC19_PARTIAL_SHAPE = "40"


@dataclass(frozen=True)
class Pair:
    source: Path
    target: Path
    source_truth: Path | None
    target_truth: Path | None
    """Line t of one file matches line t of the other. None is the identity."""

    def load_shapes(self) -> tuple[Shape, Shape, Ints]:
        """Return both shapes and (t, 2) corresponding source and target vertex indices."""
        source, target = files.read(self.source).shape, files.read(self.target).shape
        if source.is_cloud:
            raise source.create_error(
                "has no faces to measure along. Give a mesh, and use --clouds."
            )
        source_indices, target_indices = (
            _read_vertex_indices(self.source_truth, source),
            _read_vertex_indices(self.target_truth, target),
        )
        if len(source_indices) != len(target_indices):
            raise InputError(
                f'"{self.source_truth or self.source}" lists {len(source_indices)} points and '
                f'"{self.target_truth or self.target}" {len(target_indices)}. '
                "Give both the same number."
            )
        return source, target, np.c_[source_indices, target_indices]


def read_pairs(directory: Path) -> list[Pair]:
    for read_layout in (_read_pair_list, _read_shrec19_pairs, _read_shrec16_pairs):
        if pairs := read_layout(directory):
            for path in (path for pair in pairs for path in vars(pair).values()):
                if path and not path.is_file():
                    raise InputError(f'"{directory}" lacks "{path}". Add it, or remove its pair.')
            return pairs
    raise InputError(
        f"\"{directory}\" has no test pairs. Give a directory with pairs.tsv, SHREC'19's with "
        "corres/*.map, or the cuts or holes of SHREC'16 with null beside it."
    )


def _index_shapes(directory: Path) -> dict[str, Path]:
    return (
        {path.stem: path for path in files.list_shape_files(directory)}
        if directory.is_dir()
        else {}
    )


def _resolve_names(directory: Path, shapes: dict[str, Path], *names: str) -> list[Path]:
    return [shapes.get(name, directory / "off" / f"{name}.off") for name in names]


def _read_pair_list(directory: Path) -> list[Pair]:
    list_path, shapes, pairs = directory / "pairs.tsv", _index_shapes(directory), []
    lines = list_path.read_text("utf-8-sig", "replace").splitlines() if list_path.is_file() else []
    for line_number, line in enumerate(lines, start=1):
        row = [cell.strip() for cell in line.strip().split("\t")]
        if len(row) == 4:
            source, target = _resolve_names(directory, shapes, *row[:2])
            pairs.append(
                Pair(source, target, directory / "corres" / row[2], directory / "corres" / row[3])
            )
        elif line.strip():
            raise InputError(
                f'Line {line_number} of "{list_path}" is "{line}". '
                "Give the source, the target and the .vts of each, with tabs between."
            )
    return pairs


def _read_shrec19_pairs(directory: Path) -> list[Pair]:
    """corres/I_J.map has a vertex of J for each vertex of I."""
    shapes, pairs = _index_shapes(directory), []
    for path in sorted(directory.glob("corres/*_*.map")):
        first, second = names = path.stem.split("_", 1)
        if SHREC19_PARTIAL_SHAPE not in names:
            source, target = _resolve_names(directory, shapes, first, second)
            pairs.append(Pair(source, target, None, path))
    return pairs


def _read_shrec16_pairs(directory: Path) -> list[Pair]:
    """cuts_cat_shape_1 is a partial ../null/cat; its ground truth has a row per vertex."""
    null_shapes, pairs = _index_shapes(directory.resolve().parent / "null"), []
    for name, partial_path in _index_shapes(directory).items():
        barycentric_path = partial_path.with_suffix(".baryc_gt")
        truth = (
            barycentric_path if barycentric_path.exists() else directory / "corres" / f"{name}.vts"
        )
        pairs += [
            Pair(null_shapes[token], partial_path, truth, None)
            for token in name.split("_")
            if token in null_shapes
        ]
    return pairs


def _read_vertex_indices(path: Path | None, shape: Shape) -> Ints:
    if path is None:
        return np.arange(len(shape.vertices))
    is_barycentric = path.suffix == ".baryc_gt"
    limit = len(shape.triangles if is_barycentric else shape.vertices)
    try:
        rows = text.parse_rows([text.strip_comments(text.read_text(path))])
        table = rows.get_columns(4 if is_barycentric else 1, "line")
        index = text.to_integers(table[:, 0]) - 1
        if not len(index) or index.min() < 0 or index.max() >= limit:
            raise ValueError(f'its indices must run from 1 to {limit}, to fit "{shape.name}"')
    except ValueError as error:
        raise InputError(f'"{path}" cannot be read: {error}. Correct it.') from None
    return shape.triangles[index, table[:, 1:].argmax(axis=1)] if is_barycentric else index
