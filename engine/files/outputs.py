"""Checks that a command makes on its output paths."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from ..core.errors import InputError


def reject_existing(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if os.path.lexists(path) and not overwrite:
            raise InputError(f'"{path}" exists. Choose another output, or add --overwrite.')


def create_output_directory(directory: Path) -> None:
    """Create `directory`, and fail before any long work if it is not writable."""
    with report_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=directory) as file:
            file.write(b"\0")


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f'Cannot write to "{path}": {error.strerror or error}. Choose an output in a writable '
            "directory with free space."
        ) from None
