"""Entry point of `python -m engine.evaluate`."""

from .cli.evaluate import main

if __name__ == "__main__":
    main()
