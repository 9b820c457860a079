"""Transfers of poses, skin weights and shape keys."""
