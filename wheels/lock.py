"""Which wheels go into each zip: resolving them, fetching them, and proving them complete."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging import tags
from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheels.environment import BLENDERS, ROOT, pinned

FOLDER = ROOT / "wheels"
LOCK = FOLDER / "lock.json"
VERSION = 1
ONLY_FOR_TRAINING = {"tensorboardx"}
GLIBC = [f"manylinux_2_{minor}_x86_64" for minor in range(28, 4, -1)]
# Blender's name of a platform: its wheel tags, sys_platform, platform_system and platform_machine.
PLATFORMS = {
    "linux-x64": ([*GLIBC, "manylinux2014_x86_64"], "linux", "Linux", "x86_64"),
    "macos-arm64": (list(tags.mac_platforms((14, 0), "arm64")), "darwin", "Darwin", "arm64"),
    "windows-x64": (["win_amd64"], "win32", "Windows", "AMD64"),
}
# A Python: the first Blender that has it, and the first that has not.
PYTHONS = {"3.11": ("4.2.0", "5.1.0"), "3.13": ("5.1.0", None)}
WINDOWS_SITE = (
    r"C:\Users\twelve_chars\AppData\Roaming\Blender Foundation\Blender\4.5"
    r"\extensions\.local\lib\python3.11\site-packages"
)


class Unavailable(Exception):
    """Names the wheels that cannot be had."""


@dataclass(frozen=True)
class Target:
    platform: str
    python: str

    def __str__(self) -> str:
        return f"{self.platform}-py{self.python.replace('.', '')}"

    def needs(self, requirement: Requirement) -> bool:
        _, sys_platform, system, machine = PLATFORMS[self.platform]
        return not requirement.marker or requirement.marker.evaluate(
            {
                "sys_platform": sys_platform,
                "platform_system": system,
                "platform_machine": machine,
                "os_name": "nt" if system == "Windows" else "posix",
                "python_version": self.python,
                "python_full_version": f"{self.python}.0",
                "extra": "",
            }
        )

    def runs(self, wheel: str) -> bool:
        version, platforms = tuple(map(int, self.python.split("."))), PLATFORMS[self.platform][0]
        abi = f"cp{version[0]}{version[1]}"
        supported = {
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, abi, platforms),
        }
        return not supported.isdisjoint(parse_wheel_filename(wheel)[3])

    def pins(self) -> dict[str, str]:
        pins = {r.name: str(r.specifier) for r in map(Requirement, pinned()) if self.needs(r)}
        if self.platform == "linux-x64":
            pins["torch"] += "+cpu"  # the plain one is a CUDA build of 3 GB
        return {name: name + version for name, version in pins.items()}


TARGETS = [Target(platform, python) for platform in PLATFORMS for python in PYTHONS]


def pin_of(wheel: str) -> str:
    return "{}=={}".format(*parse_wheel_filename(wheel)[:2])


def read() -> dict[str, dict[str, str | None]]:
    """For each target, its wheels' names and hashes. A wheel not to be had is a pin without one."""
    lock = json.loads(LOCK.read_text())
    if lock["version"] != VERSION:
        sys.exit(f"{LOCK} has another format. Run: python build.py lock")
    return lock["targets"]


def write() -> None:
    """Lock what the engine needs at the pinned versions.

    pip cannot resolve for another platform, as it reads markers for the one that it runs on.
    """
    before, targets = read() if LOCK.exists() else {}, {}
    for target in TARGETS:
        found: dict[str, Path | None] = {}
        pins = target.pins()
        while names := {
            canonicalize_name(need.name) for need in unmet([*filter(None, found.values())], target)
        } - {canonicalize_name(Requirement(pin).name) for pin in found}:
            if unpinned := names - set(pins):
                sys.exit(f"{target} needs {', '.join(unpinned)}. Pin them in wheels/versions.txt.")
            found |= _download([pins[name] for name in sorted(names)], target)
        lacking = [pin for pin, path in found.items() if not path]
        locked = {path.name: _sha256(path) for path in found.values() if path}
        earlier = before.get(str(target), {"": None})
        if lacking and all(earlier.values()) and set(map(pin_of, earlier)) <= set(pins.values()):
            targets[str(target)] = earlier  # locked where more could be had, and still current
        else:
            targets[str(target)] = dict(sorted((locked | dict.fromkeys(lacking)).items()))
        print(f"{target}: {len(locked)} wheels", *(f"no {pin}" for pin in lacking), sep="; ")
    LOCK.write_text(json.dumps({"version": VERSION, "targets": targets}, indent=1) + "\n")


def fetch(target: Target) -> list[Path]:
    locked = read()[str(target)]
    if unlocked := [pin for pin, sha in locked.items() if not sha]:
        raise Unavailable(f"{', '.join(unlocked)} could not be had when the lock was made")
    _download([pin_of(name) for name in locked if not (FOLDER / name).exists()], target)
    if lacking := [name for name in locked if not (FOLDER / name).exists()]:
        raise Unavailable(f"pip cannot get {', '.join(lacking)}")
    for name, sha in locked.items():
        if _sha256(FOLDER / name) != sha:
            sys.exit(f"{FOLDER / name} differs from the lock's hash. Delete it and build again.")
    return [FOLDER / name for name in locked]


def unmet(wheels: list[Path], target: Target) -> list[Requirement]:
    """What the engine and the wheels need on the target that neither they nor Blender provide."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = [line for wheel in wheels for line in _metadata(wheel).get("requires_dist", [])]
    provided = {
        name: [str(version)] for name, version, *_ in (parse_wheel_filename(w.name) for w in wheels)
    }
    provided[canonicalize_name("numpy")] = [
        b.numpy for b in BLENDERS.values() if b.python == target.python
    ]
    return [
        need
        for need in map(Requirement, project["dependencies"] + needs)
        if target.needs(need)
        and (name := canonicalize_name(need.name)) not in ONLY_FOR_TRAINING
        and not (name in provided and all(map(need.specifier.contains, provided[name])))
    ]


def faults(wheels: list[Path], target: Target) -> list[str]:
    """Why these wheels would not work in the target's Blender. Empty if they would."""
    found = [f"{need} is missing" for need in unmet(wheels, target)]
    for wheel in wheels:
        pythons = SpecifierSet(_metadata(wheel).get("requires_python", ""))
        if not target.runs(wheel.name) or target.python not in pythons:
            found.append(f"{wheel.name} does not run there")
        if parse_wheel_filename(wheel.name)[0] == "numpy":
            found.append(f"{wheel.name} would replace Blender's numpy for every add-on")
        with zipfile.ZipFile(wheel) as archive:
            longest = max(archive.namelist(), key=len)
        if target.platform == "windows-x64" and len(f"{WINDOWS_SITE}/{longest}") >= 260:
            found.append(f"{wheel.name} has a path too long for Windows: {longest}")
    return found


def _metadata(wheel: Path) -> RawMetadata:
    with zipfile.ZipFile(wheel) as archive:
        name = next(n for n in archive.namelist() if n.partition("/")[2] == "METADATA")
        return parse_email(archive.read(name))[0]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(pins: list[str], target: Target) -> dict[str, Path | None]:
    """The wheel for each pin, from this folder or else through pip; None if it cannot be had."""

    def present() -> dict[str, Path | None]:
        held = {pin_of(w.name): w for w in sorted(FOLDER.glob("*.whl")) if target.runs(w.name)}
        return {pin: held.get(pin) for pin in pins}

    def pip(*wanted: str) -> bool:
        with tempfile.TemporaryDirectory(dir=FOLDER) as draft:
            command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
            command += [f"--platform={tag}" for tag in PLATFORMS[target.platform][0]]
            command += [f"--python-version={target.python}", f"--dest={draft}", *wanted]
            if subprocess.run(command, capture_output=True).returncode:
                return False
            for wheel in Path(draft).iterdir():
                shutil.move(wheel, FOLDER / wheel.name)
            return True

    wanted = [pin for pin, wheel in present().items() if not wheel]
    if wanted:
        print(f"{target}: downloading {' '.join(wanted)}", flush=True)
        if not pip(*wanted) and len(wanted) > 1:
            for pin in wanted:
                pip(pin)
    return present()
