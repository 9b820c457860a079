"""One small mesh as text, for the tests of all formats."""

from engine import files

# A quad and a triangle whose corners are not in vertex order, and a loose last vertex.
POINTS = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, -2.5, 1e-3], [7, 7, 7]]
FACES = [[3, 0, 1, 2], [1, 0, 4]]
ROWS = [" ".join(map(str, point)) for point in POINTS]
OBJ_VERTICES = "".join(f"v {row}\n" for row in ROWS)
TABLE = "".join(f"{row}\n" for row in ROWS)


def read_content(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return files.read(path)
