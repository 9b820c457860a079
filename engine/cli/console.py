"""Error reporting and the progress bar that all commands use."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from ..core.errors import InputError
from ..core.progress import ProgressCallback
from ..files import Material

tqdm.set_lock(threading.RLock())  # the default, a multiprocessing lock, starts a helper process


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Cancelled.", file=sys.stderr)
        sys.exit(130)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a `progress(stage, fraction)` that draws on standard error."""
    with tqdm(total=1, bar_format="{percentage:3.0f}% |{bar:24}| {desc}", leave=False) as bar:

        def update_progress(stage: str, fraction: float) -> None:
            bar.set_description_str(stage, refresh=stage != bar.desc)
            bar.update(min(fraction, 1) - bar.n)

        yield update_progress


def describe_omissions(materials: Sequence[Material]) -> list[str]:
    names = dict.fromkeys(m.missing_texture for m in materials if m.missing_texture)
    notes = [
        f'The output lacks the texture in "{name}": it is missing or unreadable.' for name in names
    ]
    if any(material.has_other_maps for material in materials):
        notes.append(
            "Only base color textures are written. Use the add-on for normal and other maps."
        )
    return notes
