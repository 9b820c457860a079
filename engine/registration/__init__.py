"""Rigid and non-rigid registration of one surface onto another."""
