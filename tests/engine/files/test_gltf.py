import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from benchmarks.fuzz_readers import TRIANGLES, VERTICES, add_accessor, add_buffer_view, create_gltf
from engine import InputError, files
from tests.engine.files.samples import read_content

CORNERS = VERTICES[TRIANGLES]


def read_document(directory, document):
    return read_content(directory / "a.gltf", json.dumps(document))


@pytest.mark.parametrize("feature", ["draco", "meshopt"])
def test_compressed_geometry(tmp_path, feature):
    mesh = read_document(tmp_path, create_gltf(feature))
    centers = mesh.vertices[mesh.faces].mean(axis=1).round(3)
    assert sorted(centers.tolist()) == sorted(CORNERS.mean(axis=1).round(3).tolist())


def test_instances_are_parts(tmp_path):
    document = create_gltf("instances")
    document["nodes"][0]["translation"] = [0, 10, 0]
    mesh = read_document(tmp_path, document)
    mirrored = (CORNERS * [-2, 1, 1] + [5, 0, 0])[:, ::-1]
    assert np.allclose(mesh.vertices[mesh.faces], np.r_[CORNERS, mirrored] + np.array([0, 10, 0]))
    assert mesh.shape.parts.tolist() == 9 * [0] + 9 * [1]


def test_transforms_skins_and_morph_weights_pose_the_scene(tmp_path):
    document = create_gltf("skin")
    document["meshes"][0]["primitives"].append({"attributes": {}})
    document["scenes"] = [{"nodes": [0, 2, 3]}]
    document["skins"] = [{"joints": [3]}]
    document["nodes"] = [
        {"children": [1], "translation": [10, 0, 0]},
        {"mesh": 0, "scale": [-1, 1, 1], "weights": [1]},
        {"mesh": 0, "skin": 0, "translation": [99, 99, 99]},
        {"translation": [0, 5, 0]},
        {"mesh": 0},
    ]
    mesh = read_document(tmp_path, document)
    expected = np.r_[(CORNERS * [-2, 2, 2] + [10, 0, 0])[:, ::-1], CORNERS + np.array([0, 5, 0])]
    assert np.allclose(mesh.vertices[mesh.faces], expected)


def test_a_node_cycle_is_rejected(tmp_path):
    document = create_gltf()
    document["nodes"][1]["children"] = [0]
    with pytest.raises(InputError, match="cycle"):
        read_document(tmp_path, document)


def test_specular_glossiness_with_a_webp_texture(tmp_path):
    document, buffer = create_gltf(), BytesIO()
    Image.new("RGB", (2, 2), "white").save(buffer, "WEBP", lossless=True)
    model = {"diffuseFactor": [1, 0.216, 0, 1], "diffuseTexture": {"index": 0, "texCoord": 1}}
    document["materials"] = [{"extensions": {"KHR_materials_pbrSpecularGlossiness": model}}]
    document["textures"] = [{"extensions": {"EXT_texture_webp": {"source": 0}}}]
    document["images"] = [{"bufferView": add_buffer_view(document, buffer.getvalue())}]
    primitive = document["meshes"][0]["primitives"][0]
    primitive["material"] = 0
    primitive["attributes"]["TEXCOORD_1"] = add_accessor(document, [[0.5, 0.25]] * 9)
    files.write(tmp_path / "b.glb", read_document(tmp_path, document))
    mesh = files.read(tmp_path / "b.glb")
    assert mesh.materials[0].compute_pixels()[0, 0].tolist() == [255, 128, 0]
    assert (mesh.uv == [0.5, 0.75]).all()
