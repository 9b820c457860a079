"""Pairs from a user's own directory of shapes, with no known correspondence."""

from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tqdm import tqdm

from .. import files
from ..core.atomic_write import write_atomically
from ..core.errors import InputError
from ..core.shape import Shape
from ..matching.preprocess import preprocess_shape
from ..network.inputs import InputRequirements, Inputs, stack_tuples
from .batch import Batch
from .clouds import CloudView

CACHE_VERSION = 3


class ShapeCollection:
    """Any two shapes are a pair, unless `train.txt` lists pairs of a full and a partial one."""

    def __init__(
        self,
        directory: Path,
        cache_directory: Path,
        requirements: InputRequirements,
        with_clouds: bool,
    ) -> None:
        self.rows, self.with_clouds = _read_split(directory), with_clouds
        paths = sorted({path for row in self.rows for path in row})
        if len(paths) < 2:
            raise InputError(
                f'"{directory}" has fewer than two shapes. '
                f"Fill it with {' '.join(files.READERS)} files."
            )
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            jobs = {
                path: pool.submit(_cache_inputs, path, cache_directory, requirements, with_clouds)
                for path in paths
            }
            try:
                errors = [job.exception() for job in tqdm(jobs.values(), "Preparing")]
            finally:
                pool.shutdown(cancel_futures=True)
        if messages := [str(error) for error in errors if isinstance(error, InputError)]:
            raise InputError("\n".join(dict.fromkeys(messages)))
        self.cache_paths = {path: job.result()[0] for path, job in jobs.items()}
        digests = [[jobs[path].result()[1] for path in row] for row in self.rows]
        self.digest = sha256(repr(digests).encode()).hexdigest()
        for stale in set(cache_directory.glob("[!.]*.inputs")) - set(self.cache_paths.values()):
            stale.unlink(missing_ok=True)

    def sample_batch(self, pair_count: int, rng: np.random.Generator) -> Batch:
        shapes, ratios = [], []
        for _ in range(pair_count):
            index = rng.integers(len(self.rows))
            paths = self.rows[index]
            if not (is_partial := len(paths) == 2):
                paths = [
                    *paths,
                    self.rows[(index + rng.integers(1, len(self.rows))) % len(self.rows)][0],
                ]
            source, target = (load_file(self.cache_paths[path]) for path in paths)
            shapes += [source, target]
            ratio = float(target["unit_length"] / source["unit_length"]) ** 2
            ratios.append(min(ratio, 1.0) if is_partial else 1.0)
        clouds = tuple(map(CloudView.from_dict, shapes)) if self.with_clouds else ()
        return Batch(
            stack_tuples(list(map(Inputs.from_dict, shapes))), torch.tensor(ratios), None, clouds
        )

    def get_validation_batch(self) -> Batch:
        """Without labels nothing can be scored, so one pair for the preview is enough."""
        return self.sample_batch(1, np.random.default_rng(0))


def _read_split(directory: Path) -> list[list[Path]]:
    paths, split_path = files.list_shape_files(directory), directory / "train.txt"
    if not split_path.exists():
        return [[path] for path in paths]
    by_name = {name: path for path in paths for name in (path.stem, path.name)}
    rows = []
    for number, line in enumerate(
        split_path.read_text("utf-8-sig", "replace").splitlines(), start=1
    ):
        names = [line] if line.strip() in by_name else line.split("\t" if "\t" in line else None)
        names = [name.strip() for name in names if name.strip()]
        if len(names) > 2 or not by_name.keys() >= set(names):
            raise InputError(
                f'Line {number} of "{split_path}" is "{line}". Name one shape in "{directory}" '
                "there, or a full and a partial one."
            )
        rows += [[by_name[name] for name in names]] if names else []
    return rows


def _cache_inputs(
    path: Path, cache_directory: Path, requirements: InputRequirements, with_cloud: bool
) -> tuple[Path, str]:
    """The file of the shape's inputs, and the shape's digest."""
    shape = files.read(path).shape
    digest = shape.compute_digest()
    key = repr((digest, requirements, with_cloud, CACHE_VERSION))
    cache_path = cache_directory / f"{sha256(key.encode()).hexdigest()[:32]}.inputs"
    try:
        load_file(cache_path)
    except (OSError, SafetensorError):
        mesh = preprocess_shape(shape, requirements)
        tensors = mesh.inputs._asdict() | {"unit_length": torch.tensor(mesh.host.unit_length)}
        if with_cloud:
            cloud = preprocess_shape(Shape(shape.vertices, name=shape.name), requirements)
            tensors |= CloudView.from_shapes(mesh, cloud).to_dict()
        with write_atomically(cache_path) as temporary_path:
            save_file(
                {name: rows.contiguous().clone() for name, rows in tensors.items()}, temporary_path
            )
    return cache_path, digest
