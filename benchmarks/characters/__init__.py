"""The quality of each transfer on real characters."""
