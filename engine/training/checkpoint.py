"""The state of a run on disk, and the guard against resuming another run from it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from ..core.atomic_write import write_atomically
from ..core.errors import InputError
from ..network.model import Architecture
from .recipe import Recipe

VERSION = 2
MUTABLE_KEYS = ("steps", "checkpoint_every", "compile")  # these may change when a run resumes
REMEDY = "Delete it to start again, or choose another --output."
LOAD_ERRORS = (EOFError, LookupError, TypeError, RuntimeError, UnpicklingError, ValueError)


@dataclass(frozen=True)
class SavedState:
    step_count: int
    states: list[dict[str, Any]]
    """Of the model, its moving average and the optimizers."""
    settings: dict[str, Any]
    architecture: Architecture


def save_checkpoint(
    path: Path, step_count: int, stateful: list[Any], settings: dict[str, Any]
) -> None:
    """`stateful` begins with the model."""
    content = {
        "version": VERSION,
        "step": step_count,
        "states": [item.state_dict() for item in stateful],
        "run": settings,
        "architecture": asdict(stateful[0].architecture),
    }
    with write_atomically(path) as temporary_path:
        torch.save(content, temporary_path)


def describe_run(recipe: Recipe, dataset_digest: str) -> dict[str, Any]:
    """The settings that a resumed run must share with its checkpoint."""
    fixed = {key: value for key, value in asdict(recipe).items() if key not in MUTABLE_KEYS}
    return fixed | {"shapes": dataset_digest}


def read_checkpoint(path: Path) -> SavedState | None:
    if not path.exists():
        return None
    try:
        content = torch.load(path, "cpu", weights_only=True)
        if content["version"] > VERSION:
            raise ValueError(f"version {content['version']}")
        settings = content["run"]
        settings["model"] = asdict(Architecture(**settings["model"]))
        # Version 1 has the architecture only in its recipe, whose defaults describe its model.
        architecture = Architecture(**content.get("architecture", settings["model"]))
        return SavedState(int(content["step"]), content["states"], settings, architecture)
    except LOAD_ERRORS as error:
        raise InputError(f'"{path}" is damaged, or from a newer release. {REMEDY}') from error


def restore_checkpoint(
    path: Path, saved: SavedState, stateful: list[Any], settings: dict[str, Any]
) -> None:
    if changed := [key for key, value in saved.settings.items() if value != settings.get(key)]:
        raise InputError(f'"{path}" is from a run that differs in: {", ".join(changed)}. {REMEDY}')
    try:
        for item, state in zip(stateful, saved.states, strict=True):
            item.load_state_dict(state)
    except LOAD_ERRORS as error:
        raise InputError(f'"{path}" is damaged, or of another model. {REMEDY}') from error
