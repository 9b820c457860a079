"""The tasks of `build.py`. The modules that it imports use only the standard library."""
