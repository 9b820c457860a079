"""`python -m engine.match`. A package, because runpy warns about a module imported in advance."""


def main(arguments: list[str] | None = None) -> None:
    from ..cli import match  # `import engine` loads this package, and needs no command

    match.main(arguments)
