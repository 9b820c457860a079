import zipfile
from pathlib import Path


def write_wheel(directory, name, version, member, content="", requirement=None):
    """Write a wheel with one executable file, and return its path."""
    path, info = (
        Path(directory, f"{name}-{version}-py3-none-any.whl"),
        f"{name}-{version}.dist-info",
    )
    fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(path, "w") as wheel:
        entry = zipfile.ZipInfo(member)
        entry.external_attr = 0o100755 << 16
        wheel.writestr(entry, content)
        wheel.writestr(
            f"{info}/METADATA", fields + (f"Requires-Dist: {requirement}" if requirement else "")
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path
