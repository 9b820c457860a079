"""Build the zips and their repository index. Arguments: target names; the default is all."""

import hashlib
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement

from engine.core.atomic_write import write_atomically
from wheels.lock import LOCKS
from wheels.targets import BLENDER_RANGES, PLATFORMS, TARGETS, Target
from wheels.tools import ROOT, run_command

OUTPUT_DIRECTORY = ROOT / "dist"
WHEEL_DIRECTORY = ROOT / "wheels" / "downloads"
MANIFEST = ROOT / "blender_manifest.toml"
SHIPPED_PATTERNS = ("*.py", "*.toml", "*.safetensors", "LICENSE")
WINDOWS_PROFILE = "C:/Users/twelve_chars/AppData/Roaming/Blender Foundation/Blender/4.5"
WINDOWS_SITE_PACKAGES = f"{WINDOWS_PROFILE}/extensions/.local/lib/python3.11/site-packages"


def build_zips(targets: list[Target]) -> list[Path]:
    """Build and validate the zip of every target whose wheels are available."""
    manifest = tomllib.loads(MANIFEST.read_text("utf-8"))
    built = []
    for target in targets:
        try:
            wheels = download_wheels(target)
        except LookupError as error:
            print(f"{target}: NOT BUILT, {error}. See docs/install.md.", flush=True)
            continue
        if errors := [error for wheel in wheels for error in validate_wheel(wheel, target)]:
            sys.exit(f"{target}: {'; '.join(errors)}. Add a bound to wheels/constraints.txt.")
        path = OUTPUT_DIRECTORY / f"{manifest['id']}-{manifest['version']}-{target}.zip"
        with write_atomically(path) as temporary_path:
            write_zip(temporary_path, target, wheels)
            run_extension_tool("validate", temporary_path)
        for outdated in set(OUTPUT_DIRECTORY.glob(f"{manifest['id']}-*-{target}.zip")) - {path}:
            outdated.unlink()  # an index takes one version for each platform
        print(f"{target}: {path} ({path.stat().st_size / 1e6:.0f} MB)", flush=True)
        built.append(path)
    if not built:
        sys.exit("No zip could be built.")
    run_extension_tool("server-generate", "--repo-dir", OUTPUT_DIRECTORY)
    return built


def download_wheels(target: Target) -> list[Path]:
    """Return one wheel with a locked hash for each pin, or raise LookupError."""
    lock, directory = LOCKS[str(target)], WHEEL_DIRECTORY / str(target)
    if not lock.is_current():
        raise LookupError("its lock file is missing or outdated")
    locked = lock.path.read_text()

    def find_wheels() -> list[Path]:
        paths = sorted(directory.glob("*.whl"))
        return [path for path in paths if hashlib.sha256(path.read_bytes()).hexdigest() in locked]

    if len(find_wheels()) != locked.count("=="):
        print(f"{target}: downloading", flush=True)
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        command += [f"--platform={tag}" for tag in PLATFORMS[target.platform].wheel_tags]
        command += [f"--python-version={target.python}", f"--dest={directory}", f"-r{lock.path}"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise LookupError(f"pip failed: {result.stderr.strip().splitlines()[-1]}")
    return find_wheels()


def validate_wheel(wheel: Path, target: Target) -> list[str]:
    """Return the errors that the resolver cannot see: it knows one numpy, and no file paths."""
    errors = []
    if wheel.name.startswith("numpy-"):
        errors.append(f"{wheel.name} would replace Blender's numpy for every add-on")
    with zipfile.ZipFile(wheel) as archive:
        longest = max(archive.namelist(), key=len)
        info = next(name for name in archive.namelist() if name.partition("/")[2] == "METADATA")
        requires = parse_email(archive.read(info))[0].get("requires_dist", [])
    for requirement in map(Requirement, requires):
        marker = requirement.marker
        applies = not marker or marker.evaluate({"python_version": target.python})
        if requirement.name == "numpy" and applies:
            rejected = [v for v in target.numpy_versions if v not in requirement.specifier]
            errors += [f"{wheel.name} does not support Blender's numpy {v}" for v in rejected]
    if target.platform == "windows-x64" and len(f"{WINDOWS_SITE_PACKAGES}/{longest}") >= 260:
        errors.append(f"{wheel.name} has a path too long for Windows: {longest}")
    return errors


def write_zip(path: Path, target: Target, wheels: list[Path]) -> None:
    """Write reproducibly: entries are sorted, undated and uncompressed."""
    files = {f"wheels/{w.name}": w for w in wheels} | {"NOTICES.md": ROOT / "NOTICES.md"}
    for package, base in ((ROOT / "nfm_blender", ROOT / "nfm_blender"), (ROOT / "engine", ROOT)):
        for pattern in SHIPPED_PATTERNS:
            files |= {file.relative_to(base).as_posix(): file for file in package.rglob(pattern)}
    with zipfile.ZipFile(path, "w") as archive:
        for name in [MANIFEST.name, *sorted(files)]:
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            content = files[name].read_bytes() if name in files else format_manifest(target, wheels)
            archive.writestr(entry, content)


def format_manifest(target: Target, wheels: list[Path]) -> str:
    fields = {
        "blender_version_min": BLENDER_RANGES[target.python][0],
        "blender_version_max": BLENDER_RANGES[target.python][1],
        "platforms": [target.platform],
        "wheels": [f"./wheels/{wheel.name}" for wheel in wheels],
    }
    lines = "\n".join(f"{key} = {json.dumps(value, indent=2)}" for key, value in fields.items())
    return re.sub("(?m)^blender_version_min.*", lines, MANIFEST.read_text("utf-8"))


def run_extension_tool(*arguments: str | Path) -> None:
    """Run Blender's validator and indexer, a script in the bpy wheel."""
    tool = next(file for file in metadata.files("bpy") or [] if file.name == "blender_ext.py")
    run_command(sys.executable, str(tool.locate()), *arguments)


if __name__ == "__main__":
    build_zips([TARGETS[name] for name in sys.argv[1:] or TARGETS])
