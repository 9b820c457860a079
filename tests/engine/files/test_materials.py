from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from engine import InputError, files
from engine.files import images
from tests.engine.files.samples import OBJ_VERTICES, read_content

FACES = "vt 0.5 0.25 0\nvt 1 1\nusemtl Material #25\nf 4/1 1/2 2/-1 3/-2\nusemtl plain\nf 2 1 5\n"


def read_textured_obj(directory, library_line="a.mtl", library_name="a.mtl", statements=b""):
    library = b"newmtl unused\nmap_Kd other.png\nnewmtl plain\nKd 1 0 0\nnewmtl Material #25\n"
    (directory / library_name).write_bytes(library + statements + b"\n")
    return read_content(directory / "a.obj", f"mtllib {library_line}\n{OBJ_VERTICES}{FACES}")


@pytest.mark.parametrize(
    ("library_line", "library_name", "reference", "image_name"),
    [
        ("a.mtl", "a.mtl", b"-bm 1 C:\\art\\my skin.png", "my skin.png"),
        ("Scan #2.mtl", "Scan #2.mtl", b"Material #25.png", "Material #25.png"),
        ("first.mtl my b.mtl # two", "my b.mtl", b"skin.png # comment", "skin.png"),
        ("B.MTL", "b.mtl", b"/home/TEXTURES/Skin.PNG", "Textures/skin.png"),
        ("old name.mtl", "a.mtl", "Füchsin.png".encode("cp1252"), "Fu\u0308chsin.png"),
        ("a.mtl", "a.mtl", b'-clamp on "1 a.png"', "1 a.png"),
    ],
)
def test_obj_finds_its_texture(tmp_path, library_line, library_name, reference, image_name):
    (tmp_path / image_name).parent.mkdir(exist_ok=True)
    Image.new("RGB", (2, 2), "blue").save(tmp_path / image_name)
    mesh = read_textured_obj(tmp_path, library_line, library_name, b"map_Kd " + reference)
    assert mesh.uv.tolist() == [[0.5, 0.25], [1, 1], [1, 1], [0.5, 0.25]] + [[0, 0]] * 3
    colors = [mesh.materials[i].compute_pixels()[0, 0].tolist() for i in mesh.face_materials]
    assert colors == [[0, 0, 255], [255, 0, 0]]
    assert mesh.texture.getpixel((0, 0)) == (0, 0, 255)


@pytest.mark.parametrize(
    ("diffuse", "expected"), [(b"0 0 0", [255, 255, 255]), (b"1 0.216 0", [255, 128, 0])]
)
def test_obj_texture_options_and_tint(tmp_path, diffuse, expected):
    Image.new("RGB", (2, 2), "white").save(tmp_path / "a.png")
    mesh = read_textured_obj(tmp_path, statements=b"Kd %b\nmap_Kd -o 0.5 -s 2 4 1 a.png" % diffuse)
    assert mesh.uv[[0, 1, 4]].tolist() == [[1.5, 1], [2.5, 4], [0, 0]]
    assert mesh.materials[0].compute_pixels()[0, 0].tolist() == expected


def test_a_missing_texture_is_recorded(tmp_path):
    mesh = read_textured_obj(tmp_path, statements=b"map_Kd missing.png")
    assert [material.missing_texture for material in mesh.materials] == ["missing.png", ""]


@pytest.mark.parametrize("extension", files.WRITERS)
@pytest.mark.parametrize(
    ("codec", "pixels", "expected"),
    [
        ("png", np.uint16([1000, 2000, 3000]), [1000, 2000, 3000]),
        ("png", np.uint16(1000), [1000] * 3),
        ("png", np.uint16([1000, 2000]), [1000, 1000, 1000, 2000]),
        ("tiff", np.uint16([1000, 2000, 3000]), [1000, 2000, 3000]),
        ("tiff", np.float32([0.2, 0.4, 1]), [13107, 26214, 65535]),
        ("tiff", np.uint8([1, 2, 3]), [257, 514, 771]),
        ("exr", np.float32([0.21404114, 0, 1]), [32767.5, 0, 65535]),
    ],
)
def test_images_keep_their_depth(tmp_path, extension, codec, pixels, expected):
    options = {"photometric": "rgb"} if codec == "tiff" else {}
    data = getattr(imagecodecs, f"{codec}_encode")(np.tile(pixels, (8, 8, 1)), **options)
    (tmp_path / "image").write_bytes(data)
    files.write(tmp_path / f"b{extension}", read_textured_obj(tmp_path, statements=b"map_Kd image"))
    decoded = files.read(tmp_path / f"b{extension}").materials[0].compute_pixels()
    assert np.allclose(65535 * images.to_unit_range(decoded), expected, rtol=0, atol=0.6)


def test_an_edited_texture_is_written_as_edited(tmp_path):
    Image.new("RGB", (2, 2), "blue").save(tmp_path / "a.png")
    mesh = read_textured_obj(tmp_path, statements=b"map_Kd a.png")
    mesh.texture.putpixel((0, 0), (1, 2, 3))
    for name, edited in (("b.glb", mesh), ("c.glb", replace(mesh, texture=mesh.texture.copy()))):
        files.write(tmp_path / name, edited)
        assert files.read(tmp_path / name).texture.getpixel((0, 0)) == (1, 2, 3)


@given(seed=st.integers(0, 2**32), extension=st.sampled_from(list(files.WRITERS)))
def test_every_face_keeps_its_material_uvs_and_part(tmp_path_factory, seed, extension):
    def describe_faces(mesh):
        colors = [material.compute_pixels()[0, 0, :3] for material in mesh.materials]
        rows = np.c_[
            mesh.vertices[mesh.corners].reshape(-1, 9),
            mesh.uv.reshape(-1, 6),
            np.array(colors)[mesh.get_face_materials()],
            [extension != ".ply" and int(mesh.get_part_name(p)[-1]) for p in mesh.get_face_parts()],
        ]
        return sorted(rows.tolist())

    rng = np.random.default_rng(seed)
    materials = [
        files.Material("same name", texture=Image.new("RGB", (2, 2), "blue")),
        files.Material("same name", (0.5, 1, 0, 1), Image.new("RGB", (2, 2), "gray")),
        files.Material(color=(0.25, 0, 1, 1)),
    ]
    faces = rng.integers(6, size=(9, 3)) + 6 * rng.permutation(np.arange(9) % 3)[:, None]
    mesh = files.Mesh.from_faces(rng.integers(9, size=(18, 3)), faces, parts=np.arange(18) // 6)
    mesh = mesh.replace_materials(
        rng.integers(3, size=(27, 2)) / 2, materials, rng.integers(3, size=9)
    )
    files.write(path := tmp_path_factory.getbasetemp() / f"materials{extension}", mesh)
    assert describe_faces(files.read(path)) == describe_faces(mesh)


def test_a_truncated_texture_is_reported_when_it_is_decoded(tmp_path):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    mesh = read_textured_obj(tmp_path, statements=b"map_Kd a.jpg")
    with pytest.raises(InputError, match="JPEG texture of 64 x 64"):
        files.write(tmp_path / "b.obj", mesh)
