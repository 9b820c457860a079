"""The one error that callers are meant to catch and show."""


class InputError(ValueError):
    """The input cannot be used. The message names the object and the remedy."""
