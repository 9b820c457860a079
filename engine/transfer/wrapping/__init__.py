"""Fitting a mesh onto another shape's surface."""
