"""Match every shape of a directory to one template. Under torchrun, each rank takes a shard."""

import hashlib
import json
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from .. import files
from ..core import distributed
from ..core.atomic_write import write_atomically
from ..core.errors import InputError
from ..core.match import Match
from ..core.shape import Shape
from ..files.match_file import read_metadata
from ..files.outputs import create_output_directory, reject_existing, report_write_errors
from .cache import MAX_CACHED_SHAPES, MAX_CACHED_VERTICES
from .matcher import Matcher
from .presets import PRESETS

SUMMARY_NAME, SUMMARY_VERSION = "summary.json", 1
MAX_WORKER_COUNT = MAX_CACHED_SHAPES - 2  # more would evict the template from the cache
MAX_CONCURRENT_VERTICES = MAX_CACHED_VERTICES // MAX_WORKER_COUNT  # larger pairs run one at a time

Row = dict[str, Any]
"""An entry of the summary: `shape`, and either `problem` or `match` with its scores."""

logger = logging.getLogger(__name__)


@dataclass
class BatchJob:
    """A job is a template, a target directory, a model and options. It owns the files it wrote."""

    matcher: Matcher
    template: Shape
    target_directory: Path
    output_directory: Path
    quality: str
    flip: bool
    _large_pair_lock: Lock = field(default_factory=Lock, init=False, repr=False)

    def run(self, overwrite: bool = False) -> list[Row]:
        """Write a match file per shape, then the summary. Only rank 0 returns rows."""
        if not (paths := files.list_shape_files(self.target_directory)):
            extensions = " ".join(files.READERS)
            raise InputError(
                f'"{self.target_directory}" has no shapes. Give it {extensions} files.'
            )
        rank, world_size = distributed.init_rank()
        # An invalid model, template or output is reported once, and not for every shape.
        self.matcher.cache.get_shape(self.template, PRESETS[self.quality])
        reject_existing(() if overwrite else self._find_foreign_outputs(paths), overwrite)
        create_output_directory(self.output_directory)

        shard = paths[rank::world_size]
        with _create_pool() as pool:
            results = pool.map(self._process_target, shard)
            bar = tqdm(results, "Matching", len(shard), unit="shape", leave=False, position=rank)
            rows = [{"shape": path.name} | row for row, path in zip(bar, shard, strict=True)]
        shards = distributed.gather_strings(json.dumps(rows))
        rows = sorted((row for s in shards for row in json.loads(s)), key=lambda row: row["shape"])
        if rank == 0:
            summary = {"version": SUMMARY_VERSION, "template": self.template.name}
            path = self.output_directory / SUMMARY_NAME
            with report_write_errors(path), write_atomically(path) as temporary_path:
                summary |= {"job": self._job_id, "shapes": rows}
                temporary_path.write_text(json.dumps(summary, indent=1))
        return rows

    @cached_property
    def _settings(self) -> str:
        model_hash = hashlib.sha256(self.matcher.cache.model_path.read_bytes()).hexdigest()
        return f"{self.template.compute_digest()} {model_hash} {self.quality} {self.flip}"

    @cached_property
    def _job_id(self) -> str:
        return self._hash_with_settings(ascii(self.target_directory.resolve().as_posix()))

    def _hash_with_settings(self, text: str) -> str:
        return hashlib.sha256(f"{self._settings} {text}".encode()).hexdigest()

    def _get_match_path(self, name: str) -> Path:
        return self.output_directory / f"{name}.safetensors"

    def _find_foreign_outputs(self, paths: list[Path]) -> Iterator[Path]:
        """Yield the output paths whose contents, if there are any, this job would destroy."""
        for path in paths:
            if not (match_path := self._get_match_path(path.name)).exists():
                continue
            with suppress(InputError):
                metadata = read_metadata(match_path)
                if metadata.get("job") == self._job_id:
                    continue
                if metadata.get("origin") == self._hash_with_settings(
                    files.read(path).shape.compute_digest()
                ):
                    continue
            yield match_path
        summary_path = self.output_directory / SUMMARY_NAME
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            summary = json.loads(summary_path.read_bytes())
            names = {row["shape"] for row in summary["shapes"]}
            is_superseded = summary["template"] == self.template.name and names <= {
                p.name for p in paths
            }
            if is_superseded or summary.get("job") == self._job_id:
                return
        yield summary_path

    def _match_target(self, target: Shape) -> Match:
        is_large = len(self.template.vertices) + len(target.vertices) > MAX_CONCURRENT_VERTICES
        with self._large_pair_lock if is_large else nullcontext():
            return self.matcher.match(self.template, target, self.quality, flip=self.flip)

    def _process_target(self, path: Path) -> Row:
        match_path, stored_match = self._get_match_path(path.name), None
        try:
            target = files.read(path, needs_uv=False).shape
            origin = self._hash_with_settings(target.compute_digest())
            with suppress(InputError):
                stored_match = files.load_match(match_path, self.template, target, origin)
            match = stored_match or self._match_target(target)
        except InputError as error:
            return {"problem": str(error)}
        except Exception as error:  # a failure on one shape must not discard the others
            logger.exception("Matching %s failed", path.name)
            return {"problem": f'"{path}" failed: {error!r}'}
        if stored_match is None:
            with report_write_errors(match_path):
                files.save_match(match_path, match, self.template, target, origin, self._job_id)
        return {
            "match": match_path.name,
            "score": float(match.score),
            "doubtful": bool(match.doubtful),
            "summary": match.summary,
            "notes": list(match.notes),
            "reused": stored_match is not None,
        }


@contextmanager
def _create_pool() -> Iterator[ThreadPoolExecutor]:
    """Workers that share torch's threads. Most of a match is serial, so whole matches overlap."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, MAX_WORKER_COUNT)
    pool = ThreadPoolExecutor(worker_count)
    # Overlapping matches would restore each other's BLAS limits in the wrong order.
    with threadpool_limits(1, "blas"):
        torch.set_num_threads(thread_count // worker_count)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(thread_count)
