"""Dense correspondence between two shapes, in any pose and with any topology."""

# ruff: noqa: E402
from importlib import import_module

# The first import of a submodule binds its name, so load the command before the function.
import_module(".match", __name__)

from .api import match
from .core.errors import InputError
from .core.match import Match
from .core.shape import Shape
from .matching.matcher import Matcher

__all__ = ["InputError", "Match", "Matcher", "Shape", "match"]
