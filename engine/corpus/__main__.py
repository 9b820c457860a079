"""Generate the labeled corpus that the shipped model trains on. Run it again to continue."""

import argparse
import logging
from itertools import islice
from pathlib import Path

import numpy as np
from safetensors.torch import save_file
from tqdm import tqdm

from ..core.atomic_write import write_atomically
from ..training.labeled import EXAMPLE_SUFFIX, EXAMPLE_VERSION
from .assets.library import ASSET_FILE, AssetLibrary
from .examples import generate_examples, sample_kind, sample_sizes
from .subjects import CLOSE_UPS

EXAMPLES_PER_JOB = 5  # poses of one procedural creature

log = logging.getLogger(__name__)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m engine.corpus", description=__doc__)
    parser.add_argument("creatures", type=Path, help="a directory of rigged FBX or glTF files")
    parser.add_argument("output", type=Path)
    parser.add_argument("--count", type=int, default=5000, help="examples, of 1.2 MB each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--shard", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="do part I of N"
    )
    options = parser.parse_args(arguments)

    asset_path = options.output / ASSET_FILE
    if not asset_path.exists():
        from .assets.export import export_assets  # needs bpy and anny

        export_assets(options.creatures, asset_path)
    library = AssetLibrary(asset_path)
    shard, shard_count = options.shard
    for job in tqdm(range(shard, options.count // EXAMPLES_PER_JOB, shard_count), unit="job"):
        try:
            write_examples(library, options.seed, job, options.output)
        except (ValueError, RuntimeError, IndexError):  # a random shape can be degenerate
            log.exception("Skipped job %d", job)


def write_examples(library: AssetLibrary, seed: int, job: int, output_directory: Path) -> None:
    """The examples depend on `seed` and `job` alone."""
    rng = np.random.default_rng([seed, job])
    kind = sample_kind(rng)
    sizes = sample_sizes(kind, rng)
    names = (f"{seed}-{job:06}-{index}{EXAMPLE_SUFFIX}" for index in range(EXAMPLES_PER_JOB))
    paths = [output_directory / name for name in names]
    if paths[-1].exists():
        return
    examples = islice(generate_examples(kind, library, rng), len(paths))
    for path, example in zip(paths, examples, strict=True):
        tensors = example.to_tensors(sizes)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError(f"An example of kind {kind} has non-finite values.")
        metadata = {
            "version": str(EXAMPLE_VERSION),
            "kind": kind,
            "group": example.subject.group,
            "family": example.subject.family,
            "partial": str(int(example.is_partial)),
            "close_up": str(int(kind in CLOSE_UPS)),
        }
        with write_atomically(path) as temporary_path:
            save_file(tensors, temporary_path, metadata)


if __name__ == "__main__":
    main()
