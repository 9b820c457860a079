"""Entry point of `python -m engine.transfer`."""

from ..cli.transfer import main

if __name__ == "__main__":
    main()
