import re
import struct
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.fuzz_readers import fuzz_readers
from engine import InputError, Shape, files
from engine.files import text
from tests.engine.files.samples import FACES, OBJ_VERTICES, POINTS, ROWS, TABLE, read_content

POLYGONS = "4 3 0 1 2\n3 1 0 4\n"
OBJ = OBJ_VERTICES + "f 4 1 2 3\nf 2 1 5\n"
PLY_HEADER = (
    "ply\nformat {} 1.0\ncomment sample\nelement vertex 6\nproperty double x\nproperty double y\n"
    "property double z\nelement face 2\nproperty list uchar int vertex_indices\n{}end_header\n"
)
TEXT_PLY = PLY_HEADER.format("ascii", "")
STL_FACET = (
    "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendloop\nendfacet\n"
)


def create_binary_ply(byte_order, encoding, extra_property=""):
    suffix = b"\x07" if extra_property else b""
    faces = (struct.pack(f"{byte_order}B{len(face)}i", len(face), *face) + suffix for face in FACES)
    header = PLY_HEADER.format(encoding, extra_property).encode()
    return header + np.array(POINTS, f"{byte_order}f8").tobytes() + b"".join(faces)


def create_binary_stl(declared_count, stored_count):
    facet = struct.pack("<12fH", 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0)
    return b"solid".ljust(80) + struct.pack("<I", declared_count) + facet * stored_count


MESHES = {
    "plain.obj": OBJ.rstrip(),
    "groups.obj": OBJ_VERTICES
    + "o a\ng b\nusemtl x\ns 1\nf 4 1 2 3 # quad\n\nusemtl y\nl 1 6\n\tf\t2  1 5 \n",
    "normals.obj": OBJ_VERTICES + "vn 0 0 1\nf 4//1 1//1 2//1 3//1\nf 2// 1// 5//\n",
    "negative.obj": OBJ_VERTICES.replace("v 0.5", "f -1 -4 -3 -2\nv 0.5").replace(
        "v 7", "f -4 -5 -1\nv 7"
    ),
    "continued.obj": "mtllib missing.mtl\n" + OBJ.replace("f 4 1 ", "f 4 1 \\\n"),
    "weights.obj": OBJ_VERTICES.replace("\n", " 1.0\n") + "f 4 1 2 3\nf 2 1 5\n",
    "latin.obj": "# Modèle\n".encode("latin-1") + OBJ.encode(),
    "utf16.obj": OBJ.encode("utf-16"),
    "degenerate.obj": OBJ.replace("f 2", "f 1 2\nf\nf 2"),
    "plain.off": "OFF\n6 2 0\n" + TABLE + POLYGONS,
    "one_line_header.off": "# a comment\nOFF6 2 0\n\n"
    + TABLE
    + POLYGONS.replace("\n", " 255 0 0\n"),
    "edges.off": "OFF\n6 2 2\n" + TABLE + POLYGONS + "0 1\n1 2\n",
    "degenerate.off": "OFF\n6 3 0\n" + TABLE + "2 0 1\n" + POLYGONS,
    "text.ply": TEXT_PLY + TABLE + POLYGONS,
    "degenerate.ply": TEXT_PLY.replace("face 2", "face 3") + TABLE + "2 0 1\n" + POLYGONS,
    "attribute.ply": TEXT_PLY.replace("z\n", "z\nproperty float my weight\n")
    + TABLE.replace("\n", " -1.#IND00\n")
    + POLYGONS,
    "little.ply": create_binary_ply("<", "binary_little_endian"),
    "big.ply": create_binary_ply(">", "binary_big_endian", "property uchar flags\n"),
}
CLOUDS = {
    "plain.xyz": TABLE,
    "commas.xyz": "x,y,z\n" + TABLE.replace(" ", ", "),
    "semicolons.xyz": "Scan of 2024\n6\n" + TABLE.replace(" ", ";"),
    "normals.xyz": TABLE.replace("\n", "\t0\t0.6\t0.8\n"),
    "named.xyz": "# id X Y Z\n" + "".join(f"{index} {row}\n" for index, row in enumerate(ROWS)),
    "points.obj": OBJ_VERTICES,
    "points.off": "OFF\n6 0 0\n" + TABLE,
    "points.ply": TEXT_PLY.replace("face 2", "face 0") + TABLE,
}


@pytest.mark.parametrize("is_windows", [False, True])
@pytest.mark.parametrize("name", MESHES | CLOUDS)
def test_readers_keep_the_file_order(tmp_path, name, is_windows):
    content, faces = (MESHES | CLOUDS)[name], FACES if name in MESHES else []
    if is_windows and isinstance(content, str):
        content = "\ufeff" + content.replace("\n", "\r\n")
    mesh = read_content(tmp_path / (f"Füchse {name.upper()}" if is_windows else name), content)
    assert mesh.vertices.tolist() == POINTS
    assert [list(face) for face in mesh.faces] == faces
    assert mesh.colours is None and mesh.uv is None


@pytest.mark.parametrize(
    ("name", "header", "columns"),
    [
        ("a.obj", "", "1 0.2 0"),
        ("a.obj", "", "255 51 0"),
        ("a.off", "COFF\n6 0 0\n", "255 51 0 255"),
        ("a.off", "CNOFF\n6 0 0\n", "0 0 1 1.0 0.2 0.0"),
        ("a.off", "NCOFF\n6 0 0\n", "0 0 1 255 51 0 255"),
        ("a.off", "STCOFF\n6 0 0\n", "255 51 0 0.5 0.5"),
        ("a.xyz", "", "255 51 0"),
        ("a.xyz", "", "120 255 51 0"),
        ("a.xyz", "", "-1200 255 51 0"),
        ("a.xyz", "", "255 51 0 0.37"),
        ("a.xyz", "", "255 51 0 255"),
        ("a.xyz", "", "0.6 0 -0.8 255 51 0"),
        ("a.xyz", "", "120 255 51 0 0.6 0 0.8"),
        ("a.xyz", "//X Y Z R G B Intensity\n", "255 51 0 120"),
        ("a.xyz", "x y z blue green red\n", "0 13107 65535"),
    ],
)
def test_vertex_color_columns(tmp_path, name, header, columns):
    rows = (OBJ_VERTICES if name == "a.obj" else TABLE).replace("\n", f" {columns}\n")
    assert np.allclose(read_content(tmp_path / name, header + rows).colours, [1, 0.2, 0, 1])


@pytest.mark.parametrize("file_type", ["obj", "off", "ply", "stl", "stl_ascii", "glb"])
def test_files_written_by_trimesh(tmp_path, source, file_type):
    mesh = trimesh.Trimesh(source.vertices, source.triangles, process=False)
    shape = read_content(tmp_path / f"fox.{file_type[:3]}", mesh.export(None, file_type)).shape
    assert np.allclose(shape.vertices[shape.triangles], mesh.triangles, atol=1e-6)
    assert "stl" in file_type or (shape.triangles == source.triangles).all()


@pytest.mark.parametrize(
    "content",
    [
        *(create_binary_stl(count, 3) for count in (0, 2, 3)),
        create_binary_stl(3, 3) + bytes(120),
        "solid vertex 1\n" + 3 * STL_FACET,
        ("solid\n" + 3 * STL_FACET + "endsolid facet\n").encode("utf-16"),
    ],
    ids=range(6),
)
def test_stl_keeps_every_facet(tmp_path, content):
    mesh = read_content(tmp_path / "a.stl", content)
    assert mesh.vertices.tolist() == 3 * [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


def test_obj_objects_are_parts(tmp_path):
    triangle = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
    mesh = read_content(
        tmp_path / "a.obj", 2 * triangle + "o Hat #1\nf 4 5 6\no Body\nf 1 2 3\no Dust\nv 2 2 2\n"
    )
    names = [mesh.part_names[part] for part in mesh.shape.parts]
    assert names == 3 * ["Body"] + 3 * ["Hat #1"] + ["Dust"]


@pytest.mark.parametrize("parts", [[0, 1], [0, 1, -1], [0, 0.5, 1], [0, [1], 2]])
def test_invalid_parts_are_rejected(parts):
    with pytest.raises(InputError, match="`parts`"):
        Shape(np.eye(3), parts=parts)


@pytest.fixture(scope="module")
def textured_mesh():
    rng = np.random.default_rng(0)
    colors = np.c_[rng.random((6, 3)), np.ones(6)]
    texture = Image.fromarray(rng.integers(0, 255, (4, 4, 4), np.uint8))
    return files.Mesh.from_faces(
        POINTS, FACES, uv=rng.random((7, 2)), colours=colors, texture=texture
    )


@pytest.mark.parametrize("extension", files.WRITERS)
def test_round_trip(tmp_path, textured_mesh, extension):
    files.write(path := tmp_path / f"a fox #1{extension}", textured_mesh)
    mesh = files.read(path)
    corners = [0, 1, 2, 0, 2, 3, 4, 5, 6] if extension == ".glb" else range(7)
    assert np.allclose(mesh.vertices[:6], POINTS) and (
        extension == ".glb" or len(mesh.vertices) == 6
    )
    assert np.allclose(
        mesh.vertices[mesh.corners], np.array(POINTS)[textured_mesh.corners[corners]]
    )
    assert np.allclose(mesh.uv, textured_mesh.uv[corners], atol=1e-6)
    assert np.allclose(mesh.colours[:6], textured_mesh.colours, atol=1 / 255)
    assert mesh.texture.tobytes() == textured_mesh.texture.tobytes()
    files.write(path, files.Mesh(textured_mesh.vertices))
    assert files.read(path).shape.is_cloud


@pytest.mark.parametrize("extension", files.WRITERS)
def test_trimesh_reads_written_files(tmp_path, source, source_uv, extension):
    mesh = files.Mesh.from_faces(source.vertices, source.triangles, uv=source_uv)
    files.write(path := tmp_path / f"fox{extension}", mesh)
    loaded = trimesh.load_mesh(path, process=False)
    assert np.allclose(loaded.triangles, source.vertices[source.triangles], atol=1e-6)


def test_failed_write_keeps_the_old_files(tmp_path, textured_mesh):
    files.write(path := tmp_path / "a.obj", textured_mesh)
    contents = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError):
        files.write(path, replace(textured_mesh, texture=Image.new("L", (1, 1)), uv=np.eye(2)))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == contents


@pytest.mark.parametrize("extension", [".obj", ".ply"])
def test_only_the_sidecars_of_a_replaced_file_are_replaced(tmp_path, textured_mesh, extension):
    def write_color(color):
        files.write(path, replace(textured_mesh, texture=Image.new("L", (1, 1), color)))

    path = tmp_path / f"a{extension}"
    write_color(1)
    renamed_path = path.rename(tmp_path / f"renamed{extension}")
    write_color(2)
    names = set(tmp_path.iterdir())
    write_color(3)
    assert [files.read(p).texture.getpixel((0, 0))[0] for p in (renamed_path, path)] == [1, 3]
    assert set(tmp_path.iterdir()) == names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.obj", "", "no vertices"),
        ("a.obj", "v 0,5 1,5 2,5\n", "'0,5'"),
        ("a.obj", OBJ + "v nan 0 0\n", "NaN"),
        ("a.obj", OBJ + "v 1 2\n", "vertex 7"),
        ("a.obj", OBJ + "f 1 2 9\n", "missing vertices"),
        ("a.obj", OBJ + "f 1 2 -7\n", "missing vertices"),
        ("a.obj", OBJ + "f 1 2 3.5\n", "not an integer"),
        ("a.obj", OBJ + "vt 0 0\nf 1/1 2/2 3/-2\n", "missing UV"),
        ("a.xyz", "0,5 1,5 2,5\n1,5 1,5 2,5\n", "'0,5'"),
        ("a.xyz", "0,5;1,5;2,5\n", "'0,5'"),
        ("a.xyz", "n/a 1 2\n" + TABLE, "first point"),
        ("a.off", MESHES["plain.off"][:-8], "header says 8"),
        ("a.off", MESHES["plain.off"].replace("6 2", "6 1"), "header says 7"),
        ("a.off", "OFF\n10000001 0 0\n", "limit is 10,000,000"),
        ("a.ply", MESHES["text.ply"].replace("vertex_indices", "other"), "no vertex_indices"),
        ("a.ply", MESHES["little.ply"][:-3], "truncated"),
        ("a.ply", MESHES["little.ply"].replace(b"face 2", b"face 1"), "more data"),
        ("a.ply", TEXT_PLY.replace("6", "10000001"), "limit is"),
        ("a.stl", create_binary_stl(5, 1), "truncated"),
        ("a.stl", create_binary_stl(1, 3)[:-3], "facet count"),
        ("a.stl", "solid\n" + STL_FACET + STL_FACET[:25], "truncated"),
        ("a.gltf", '{"extensionsRequired": ["EXT_other_compression"]}', "EXT_other"),
        ("a.fbx", "", ".obj .ply"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError) as error:
        read_content(tmp_path / name, content)
    assert name in str(error.value) and message in str(error.value)


def test_mutated_files_give_a_result_or_an_input_error(tmp_path):
    outcomes = {outcome for _, outcome, _ in fuzz_readers(tmp_path, range(700))}
    assert outcomes == {"result", "InputError"}


@given(
    sizes=st.lists(st.integers(3, 200), min_size=1, max_size=6),
    extension=st.sampled_from([".obj", ".ply"]),
)
def test_round_trip_of_polygons_of_any_size(tmp_path_factory, sizes, extension):
    angles = np.concatenate([np.linspace(0, 6, size) for size in sizes])
    vertices = np.c_[np.cos(angles), np.sin(angles), np.repeat(range(len(sizes)), sizes)]
    path = tmp_path_factory.getbasetemp() / f"polygons{extension}"
    files.write(
        path, files.Mesh(vertices, np.arange(len(angles)), np.array(sizes), vertices[:, :2])
    )
    mesh = files.read(path)
    assert mesh.sizes.tolist() == sizes and (mesh.vertices == vertices).all()
    assert np.allclose(mesh.uv, vertices[:, :2], atol=1e-6)


def test_obj_round_trip_across_chunk_boundaries(tmp_path):
    rng = np.random.default_rng(0)
    vertices, faces = rng.normal(size=(20_000, 3)), rng.integers(20_000, size=(20_000, 3))
    files.write(
        tmp_path / "a.obj", files.Mesh.from_faces(vertices, faces, uv=rng.random((60_000, 2)))
    )
    mesh = files.read(tmp_path / "a.obj")
    assert (mesh.vertices == vertices).all() and (mesh.faces == faces).all()


@pytest.mark.parametrize("cell", ["#N/A", "#VALUE!", "#DIV/0!", "-1.#IND00", "1.#QNAN"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.xyz", "0 0 0\n{} 1 1\n2 2 2\n"), ("a.obj", "#INFO\nv 0 0 0\nv 1 1 {}\nv 2 2 2 #REF\n")],
)
def test_an_invalid_number_is_not_a_comment(tmp_path, name, text, cell):
    assert read_content(tmp_path / name, text.format(1)).vertices.sum() == 9
    with pytest.raises(InputError, match=re.escape(cell)):
        read_content(tmp_path / name, text.format(cell))


@given(st.integers(1, 12), st.data())
def test_unsigned_integers_parse_as_python_does(digit_count, data):
    tokens = data.draw(
        st.lists(st.text("0123456789", min_size=1, max_size=digit_count), min_size=1)
    )
    separator = data.draw(st.sampled_from([" ", "\n", " \t\r\n"]))
    assert text.parse_numbers(separator.join(tokens).encode()).tolist() == list(map(int, tokens))
