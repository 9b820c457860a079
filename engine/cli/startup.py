"""The options that all commands share, and reading their input while torch is imported."""

import argparse
import gc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from .. import files

EARLY_ERROR_TIMEOUT = 0.05  # seconds


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, help="a trained model instead of the shipped one")
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or mps (default: a GPU if there is one)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing outputs")


def read_meshes(
    paths: Sequence[Path], uv_paths: Sequence[Path] = (), import_matcher: bool = True
) -> list[files.Mesh]:
    """Read files in threads, with UVs for `uv_paths`. `import_matcher` imports torch meanwhile."""
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(files.read, path, needs_uv=path in uv_paths) for path in paths]
        # The glTF reader calls scipy, which fails on a partially imported torch.
        wait([future for future, path in zip(futures, paths, strict=True) if _is_gltf(path)])
        # A missing file or an oversized header need not wait for the import.
        finished = wait(futures, EARLY_ERROR_TIMEOUT).done
        if import_matcher and not any(future.exception() for future in finished):
            _import_pipeline()
        return [future.result() for future in futures]


def _is_gltf(path: Path) -> bool:
    return files.READERS.get(path.suffix.lower()) is files.gltf.read_gltf


def _import_pipeline() -> None:
    """torch creates many permanent objects, which each collection would traverse, also at exit."""
    gc.disable()
    try:
        from ..matching import pipeline  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
