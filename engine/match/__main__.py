"""Entry point of `python -m engine.match`."""

from . import main

main()
