"""Corrections of shape keys at lids, lips, and the shells around them."""
