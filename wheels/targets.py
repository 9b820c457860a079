"""The Blender releases and platforms that are supported."""

from typing import NamedTuple


class Blender(NamedTuple):
    bpy: str
    python: str
    numpy: str


class Platform(NamedTuple):
    sys_platform: str
    uv_platform: str
    wheel_tags: list[str]


class Target(NamedTuple):  # of one zip
    platform: str
    python: str

    def __str__(self) -> str:
        return f"{self.platform}-py{self.python.replace('.', '')}"

    @property
    def numpy_versions(self) -> list[str]:
        """Oldest first."""
        return [blender.numpy for blender in BLENDERS.values() if blender.python == self.python]


BLENDERS = {
    "4.2": Blender("4.2.23", "3.11", "1.24.3"),
    "4.5": Blender("4.5.18", "3.11", "1.26.4"),
    "5.2": Blender("5.2.6", "3.13", "2.3.4"),
    "5.3": Blender("5.3.1", "3.13", "2.6.0"),  # the newest numpy that this bpy accepts
}
DEFAULT_BLENDER = "5.3"
# Half-open ranges. A later Blender may have a Python or numpy that the wheels do not support.
BLENDER_RANGES = {"3.11": ("4.2.0", "5.1.0"), "3.13": ("5.1.0", "5.4.0")}
GLIBC_TAGS = [f"manylinux{glibc}_x86_64" for glibc in [*(f"_2_{n}" for n in range(5, 29)), 2014]]
PLATFORMS = {
    "linux-x64": Platform("linux", "x86_64-manylinux_2_28", GLIBC_TAGS),
    "macos-arm64": Platform("darwin", "aarch64-apple-darwin", ["macosx_14_0_arm64"]),
    "windows-x64": Platform("win32", "x86_64-pc-windows-msvc", ["win_amd64"]),
}
TARGETS = {str(t := Target(name, python)): t for name in PLATFORMS for python in BLENDER_RANGES}
