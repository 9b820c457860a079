"""Reads armatures and their actions, and writes fitted copies of them."""
