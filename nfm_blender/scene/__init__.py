"""Reads and writes Blender data as arrays. No module here knows of a match."""
