"""Dataclasses filled from TOML or JSON, with errors that name the key."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, Literal, TypeVar, get_args, get_origin

from .errors import InputError

Settings = TypeVar("Settings", bound=Any)


def update_settings(settings: Settings, changes: dict[str, Any], label: str) -> Settings:
    """A copy of the dataclass with `changes`. `label` prefixes error messages."""
    types = {field.name: field.type for field in fields(settings)}
    values = {}
    for key, value in changes.items():
        if key not in types:
            raise InputError(f'{label} has the unknown key "{key}". Use: {", ".join(types)}.')
        current = getattr(settings, key)
        if is_dataclass(current) and isinstance(value, dict):
            value = update_settings(current, value, f"{label} [{key}]")
        elif get_origin(types[key]) is Literal:
            if value not in get_args(types[key]):
                raise InputError(f'{label}: "{key}" must be one of {get_args(types[key])}.')
        elif isinstance(current, tuple):
            if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                raise InputError(f'{label}: "{key}" must be a list of strings, not {value!r}.')
            value = tuple(value)
        elif type(value) is not type(current) and (type(value), type(current)) != (int, float):
            raise InputError(f'{label}: "{key}" must be a {type(current).__name__}, not {value!r}.')
        values[key] = value
    return replace(settings, **values)
