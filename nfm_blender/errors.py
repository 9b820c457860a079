"""Errors that are reported to the user. Each message names the object and the remedy."""


class OperatorError(Exception):
    """The operator cannot run, and the scene is unchanged."""


class OutdatedMatchError(OperatorError):
    """The stored match is no longer valid for the meshes, and must be recomputed."""
