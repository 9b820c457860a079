"""Build the extension's zips, run the demo or run the tests, creating environments as needed.

python build.py                  every zip that can be built, and their index, in dist/
python build.py --only TARGET    one of them, such as linux-x64-py311
python build.py demo             match and transfer in headless Blender, into out/
python build.py test [ARGS]      ruff, mypy and pytest; with ARGS, pytest alone
python build.py trial            smoke-test this platform's zip in a clean profile, offline
python build.py lock             resolve pyproject.toml into wheels/locks/
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter

from wheels import checks, lock
from wheels.environment import create_environment, install_system_libraries
from wheels.targets import BLENDERS, DEFAULT_BLENDER, TARGETS
from wheels.tools import run_command


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    tasks = "zip", "demo", "test", "trial", "lock"
    parser.add_argument("task", nargs="?", default="zip", choices=tasks)
    parser.add_argument("--only", choices=TARGETS, metavar="TARGET", help="for zip")
    parser.add_argument("--blender", choices=BLENDERS, default=DEFAULT_BLENDER)
    options, pytest_arguments = parser.parse_known_args()
    if pytest_arguments and options.task != "test":
        parser.error(f"unknown arguments: {' '.join(pytest_arguments)}")
    if options.task == "lock":
        return lock.write_locks()

    install_system_libraries()
    engine_python, blender_python = map(
        create_environment, ("engine", f"blender-{options.blender}")
    )
    if options.task == "demo":
        run_command(blender_python, "-m", "docs.demo")
    elif options.task == "trial":
        run_command(blender_python, "-m", "wheels.smoke_test", options.blender)
    elif options.task == "zip":
        run_command(blender_python, "-m", "wheels.extension", *filter(None, [options.only]))
    elif options.blender != DEFAULT_BLENDER:
        checks.run_pytest({blender_python: pytest_arguments or [checks.ADDON_TESTS]})
    else:
        for linter in [] if pytest_arguments else ["ruff check", "ruff format --check", "mypy"]:
            run_command(engine_python, "-m", *linter.split())
        checks.run_pytest(checks.split_arguments(pytest_arguments, engine_python, blender_python))


if __name__ == "__main__":
    main()
