"""Entry point of `python -m engine.train`."""

from .cli.train import main

if __name__ == "__main__":
    main()
