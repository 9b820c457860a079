"""Reads and writes UV maps, materials, shader nodes, images and color attributes."""
