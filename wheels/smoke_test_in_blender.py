"""The part of the smoke test that runs in Blender. Arguments: the zip, the meshes' directory."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import bpy
import numpy as np

TEXTURE_SIZE = 256
MODULE = "bl_ext.user_default.nfm_shape_match"


def add_fox(path: Path) -> tuple[Any, Any]:
    fox, mesh = np.load(path), bpy.data.meshes.new(path.stem)
    mesh.from_pydata(fox["vertices"], [], fox["triangles"].tolist())
    obj = bpy.data.objects.new(path.stem, mesh)
    bpy.context.collection.objects.link(obj)
    obj.select_set(True)
    bpy.context.view_layer.objects.active = obj
    return obj, (fox["rest"][fox["triangles"], 1:] + [1, 0.4]) / 2  # UVs, projected along x


def add_uv_texture(obj: Any, uv: Any) -> None:
    """Add a texture whose red and green channels encode its UV coordinates."""
    obj.data.uv_layers.new().data.foreach_set("uv", uv.ravel())
    image = bpy.data.images.new("Coordinates", TEXTURE_SIZE, TEXTURE_SIZE)
    v, u = (np.indices((TEXTURE_SIZE, TEXTURE_SIZE)) + 0.5) / TEXTURE_SIZE
    image.pixels = np.stack([u, v, 0 * u, 0 * u + 1], axis=-1).ravel()
    material = bpy.data.materials.new("Coordinates")
    material.use_nodes = True
    tree = material.node_tree
    node = tree.nodes.new("ShaderNodeTexImage")
    node.image = image
    tree.links.new(node.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Base Color"])
    obj.data.materials.append(material)


def sample_texture(obj: Any) -> Any:
    """Return the texture's red and green at each triangle's centroid."""
    material = obj.data.materials[obj.data.polygons[0].material_index]
    image = next(node.image for node in material.node_tree.nodes if node.type == "TEX_IMAGE")
    uv = np.array([corner.uv for corner in obj.data.uv_layers.active.data])
    x, y = (uv.reshape(-1, 3, 2).mean(axis=1) * image.size).astype(int).T
    return np.array(image.pixels[:]).reshape(image.size[1], image.size[0], 4)[y, x, :2]


def main(extension: str, directory: Path) -> None:
    assert not any(map(find_spec, ("torch", "scipy", "engine"))), "This Python is not bare."
    assert not bpy.app.online_access
    bpy.data.batch_remove(bpy.data.objects)
    bpy.ops.extensions.package_install_files(
        filepath=extension, repo="user_default", enable_on_install=True
    )
    try:
        add_uv_texture(*add_fox(directory / "source.npz"))
        target, expected_uv = add_fox(directory / "target.npz")
        assert bpy.ops.nfm.match_shapes() == {"FINISHED"}
        assert bpy.ops.nfm.transfer_texture() == {"FINISHED"}
        error = np.linalg.norm(sample_texture(target) - expected_uv.mean(axis=1), axis=1).mean()
        assert error < 0.03, f"The texture error is {error:.1%} of the fox's length."
        assert not {"torch", "scipy"} & set(sys.modules), "The engine ran inside Blender."
    finally:
        bpy.ops.preferences.addon_disable(module=MODULE)
    print(f"Blender {bpy.app.version_string}: matched, and the texture error is {error:.1%}.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
