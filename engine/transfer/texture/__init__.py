"""Baking images and vertex colors into the target's UV map."""
