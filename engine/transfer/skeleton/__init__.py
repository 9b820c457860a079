"""Fitting a skeleton into the target, and retargeting its animations."""
