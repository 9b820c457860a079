"""Install this platform's zip into a bare Blender and use it offline. Argument: its version."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from engine import examples
from wheels.environment import create_bare_environment
from wheels.extension import build_zips
from wheels.targets import BLENDERS, PLATFORMS, Target
from wheels.tools import run_command

UNSHARE_NETWORK = ["unshare", "--map-root-user", "--net"]


def main(blender: str) -> None:
    platform = next(name for name in PLATFORMS if PLATFORMS[name].sys_platform == sys.platform)
    (extension,) = build_zips([Target(platform, BLENDERS[blender].python)])
    python = create_bare_environment(blender)
    isolated = shutil.which("unshare") and not subprocess.run([*UNSHARE_NETWORK, "true"]).returncode
    print("The network is disabled." if isolated else "The network CANNOT be disabled here.")
    foxes = {"source": examples.fox("stand", 3000), "target": examples.fox("walk", 2000, seed=1)}
    with tempfile.TemporaryDirectory() as directory:
        for role, fox in foxes.items():
            np.savez(Path(directory, role), **vars(fox))
        variables = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
        variables["BLENDER_USER_RESOURCES"] = tempfile.mkdtemp(dir=directory)
        script = Path(__file__).with_name("smoke_test_in_blender.py")
        command: list[str | Path] = [python, "-P", script, extension, directory]
        run_command(*(UNSHARE_NETWORK if isolated else []), *command, env=variables, timeout=900)


if __name__ == "__main__":
    main(sys.argv[1])
