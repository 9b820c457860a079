"""A recipe: every setting of a training run, from a TOML file."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import InputError
from ..core.settings import update_settings
from ..network.channels import INPUT_KINDS
from ..network.hyper import PATCH_SIZE
from ..network.model import Architecture

MAX_MAP_SIZE = 256
RECIPES = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class Recipe:
    """docs/training.md explains each key."""

    start: str = "shipped"
    steps: int = 2000
    pairs: int = 1
    learning_rate: float = 2e-4
    warm_up: int = 100
    cool_down: float = 0.5
    weight_decay: float = 0.02
    paper_weight: float = 1.0
    paper_every: int = 1
    clouds: bool = False
    held_out: tuple[str, ...] = ()
    checkpoint_every: int = 250
    compile: bool = False
    seed: int = 0
    model: Architecture = field(default_factory=Architecture)


def read_recipe(name: str, overrides: list[str]) -> Recipe:
    """`name` is a file or a recipe that ships. Each override is a line of TOML."""
    shipped = {path.stem: path for path in RECIPES.glob("*.toml")}
    path, recipe = shipped.get(name, Path(name)), Recipe()
    try:
        sources = [(f'The recipe "{name}"', path.read_text("utf-8-sig"))]
    except (OSError, UnicodeError):
        raise InputError(
            f'The recipe "{name}" cannot be read. Give a UTF-8 TOML file, or one of: '
            f"{', '.join(sorted(shipped))}."
        ) from None
    for origin, text in sources + [(f"--set {line}", line) for line in overrides]:
        try:
            recipe = update_settings(recipe, tomllib.loads(text), origin)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{origin} is not valid TOML: {error}.") from None
    for key in ("steps", "pairs", "learning_rate", "paper_every", "checkpoint_every"):
        if not getattr(recipe, key) > 0:
            raise InputError(f'The recipe has "{key}" = {getattr(recipe, key)}. Make it positive.')
    if recipe.model.map_size not in range(PATCH_SIZE, MAX_MAP_SIZE + 1, PATCH_SIZE):
        raise InputError(f'"map_size" must be a multiple of {PATCH_SIZE}, up to {MAX_MAP_SIZE}.')
    if recipe.model.gated and recipe.model.hidden_layers != 2:
        raise InputError('"gated" needs "hidden_layers" = 2. Change one of them.')
    if not recipe.model.inputs or not INPUT_KINDS.keys() >= set(recipe.model.inputs):
        raise InputError(f'"inputs" must list one or more of: {", ".join(INPUT_KINDS)}.')
    return recipe
