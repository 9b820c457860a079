"""What survives of a glTF file that gets a new rig."""

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import csr_matrix
from scipy.spatial.transform import Rotation

from engine import InputError, files
from engine.files.gltf import reader, rigs
from engine.files.gltf.document import Document
from engine.files.gltf.writer import GlbBuilder
from engine.files.images import encode_image
from engine.geometry import linalg, mesh
from engine.transfer import Animation, Skeleton

POSITIONS = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0], [2, 1, 0], [2, 0, 0]])
TRIANGLES = np.array([[0, 1, 2], [1, 3, 2], [1, 4, 3], [1, 5, 4]])
UV = POSITIONS[:, :2] / 2
IMAGE = encode_image(Image.new("RGB", (2, 2)), ("PNG",))
MATERIAL = {
    "normalTexture": {"index": 0, "texCoord": 1},
    "extensions": {"KHR_materials_ior": {"ior": 1.4}},
}


def create_scene(seed=0, is_skinned=False):
    """A sheet with a sparse and a dense morph target, under a transform that may reflect."""
    builder, rng = GlbBuilder(), np.random.default_rng(seed)
    attributes = {
        "POSITION": POSITIONS,
        "NORMAL": np.tile([0.0, 0, 1], (6, 1)),
        "TANGENT": np.tile([1.0, 0, 0, 1], (6, 1)),
        "TEXCOORD_0": UV,
        "TEXCOORD_1": 1 - UV,
    }
    primitive = {
        "attributes": {name: builder.add_accessor(values) for name, values in attributes.items()},
        "indices": builder.add_accessor(TRIANGLES.reshape(-1, 1), 5125),
        "targets": [
            {"POSITION": builder.add_accessor(rng.normal(size=(6, 3)) * mask[:, None])}
            for mask in (np.arange(6) == 4, np.ones(6))
        ],
        "material": builder.add_item("materials", MATERIAL),
    }
    image = builder.add_item("images", {"bufferView": builder.add_view(IMAGE)})
    builder.add_item("textures", {"source": image})
    builder.add_item("meshes", {"primitives": [primitive]})
    parent = {
        "translation": rng.normal(size=3).tolist(),
        "rotation": Rotation.random(rng=rng).as_quat().tolist(),
        "scale": (rng.uniform(0.5, 2, 3) * (1 if is_skinned else (-1) ** seed)).tolist(),
    }
    builder.json["nodes"] = [parent | {"children": [1]}, {"name": "Sheet", "mesh": 0}]
    builder.json["scenes"][0]["nodes"] = [0]
    if is_skinned:
        builder.json["nodes"][1]["skin"] = builder.add_item("skins", {"joints": [0]})
        primitive["attributes"] |= {
            "JOINTS_0": builder.add_accessor(np.zeros((6, 4)), 5123),
            "WEIGHTS_0": builder.add_accessor(np.tile([1, 0, 0, 0], (6, 1))),
        }
    return builder


def copy_scene(builder, directory):
    builder.write(original := directory / "original.glb")
    weights = csr_matrix(np.ones((len(files.read(original).vertices), 1)))
    clip = rigs.Clip("Idle", np.zeros(1), Animation.create_rest(1))
    rig = rigs.RigFile(Skeleton(("Root",), [-1], [np.eye(4)], [1]), weights, [clip])
    notes = rigs.write_rigged_copy(output := directory / "copy.glb", original, rig)
    return Document(original), Document(output), notes


@pytest.mark.parametrize("is_skinned", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_every_blend_of_morph_targets_is_unchanged(tmp_path, seed, is_skinned):
    original, copy, _ = copy_scene(create_scene(seed, is_skinned), tmp_path)
    for weights in ([1, 0], [0.3, -0.8], [0, 0]):
        for document in (original, copy):
            document.json["meshes"][0]["weights"] = weights
        expected, actual = reader.read_scene(original), reader.read_scene(copy)
        assert actual.vertices == pytest.approx(expected.vertices, abs=1e-5)
        assert (actual.corners == expected.corners).all()
    (primitive,) = copy.json["meshes"][0]["primitives"]
    normals, tangents = (copy.read_attribute(primitive, name) for name in ("NORMAL", "TANGENT"))
    face_normal = mesh.compute_area_vectors(actual.vertices, actual.corners.reshape(-1, 3))[0]
    first, second = actual.vertices[1:3] - actual.vertices[0]
    assert normals[0] == pytest.approx(linalg.normalize(face_normal), abs=1e-5)
    assert tangents[0, :3] == pytest.approx(linalg.normalize(first), abs=1e-5)
    assert np.cross(normals[0], tangents[0, :3]) @ second * tangents[0, 3] > 0


def test_materials_attributes_and_cameras_are_kept(tmp_path):
    builder = create_scene()
    builder.json["asset"]["copyright"] = "CC0"
    builder.json["cameras"] = [{"type": "perspective", "perspective": {"yfov": 1, "znear": 1}}]
    builder.json["nodes"][0]["children"].append(builder.add_item("nodes", {"camera": 0}))
    original, copy, notes = copy_scene(builder, tmp_path)
    assert not notes and copy.json["asset"]["copyright"] == "CC0"
    assert copy.json["materials"] == [MATERIAL]
    assert copy.json["extensionsUsed"] == ["KHR_materials_ior"]
    assert copy.read_resource(copy.json["images"][0]) == IMAGE
    (primitive,) = copy.json["meshes"][0]["primitives"]
    assert copy.read_attribute(primitive, "TEXCOORD_1") == pytest.approx(1 - UV)
    assert copy.nodes[0]["name"] == "Sheet" and copy.nodes[1]["camera"] == 0
    position = original.compute_world_matrix(2)[:3, 3]
    assert copy.compute_world_matrix(1)[:3, 3] == pytest.approx(position)


def test_morph_animation_follows_each_instance(tmp_path):
    builder, values = create_scene(), np.array([[0.0], [1], [1], [0]])
    instancing = {"attributes": {"TRANSLATION": builder.add_accessor(np.eye(3)[:2])}}
    builder.json["nodes"][1]["extensions"] = {"EXT_mesh_gpu_instancing": instancing}
    sampler = {"input": builder.add_accessor(values[:2]), "output": builder.add_accessor(values)}
    channel = {"sampler": 0, "target": {"node": 1, "path": "weights"}}
    builder.add_item("animations", {"name": "Idle", "channels": [channel], "samplers": [sampler]})
    original, copy, notes = copy_scene(builder, tmp_path)
    assert not notes and [a["name"] for a in copy.json["animations"]] == ["Idle (target)", "Idle"]
    animation = copy.json["animations"][0]
    assert [channel["target"]["node"] for channel in animation["channels"]] == [0, 1]
    assert copy.read_accessor(animation["samplers"][0]["output"]) == pytest.approx(values)
    expected = reader.read_scene(original).vertices
    assert reader.read_scene(copy).vertices == pytest.approx(expected, abs=1e-5)


def test_omissions_are_reported(tmp_path):
    builder = create_scene(is_skinned=True)
    builder.json["images"] = [{"uri": "missing.png"}]
    builder.json["nodes"][1]["extensions"] = {"MSFT_lod": {"ids": [0]}}
    builder.add_item("scenes", {"nodes": [1]})
    _, copy, notes = copy_scene(builder, tmp_path)
    for phrase in ("missing.png", "MSFT_lod", "default scene", "rig replaces"):
        assert sum(phrase in note for note in notes) == 1
    assert [node["name"] for node in copy.nodes] == ["Sheet", "Root", "copy Rig"]


def test_damaged_morph_target_is_rejected(tmp_path):
    builder = create_scene()
    builder.json["meshes"][0]["primitives"][0]["targets"][0]["POSITION"] = 99
    with pytest.raises(InputError, match=r"original\.glb"):
        copy_scene(builder, tmp_path)
    assert not (tmp_path / "copy.glb").exists()
