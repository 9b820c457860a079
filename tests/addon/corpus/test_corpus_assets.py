import bpy
import numpy as np
from scipy.spatial import cKDTree

from engine import examples
from engine.corpus.assets.creatures import load_creatures
from engine.corpus.assets.cross_species import compute_cross_species_tables
from engine.geometry import linalg


def export_rigged_fox(path, stretch):
    fox = examples.fox("stand", 2000)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.ops.object.armature_add(enter_editmode=True)
    rig = bpy.context.object
    for index, (head, tail) in enumerate(zip(examples.HEADS, examples.TAILS, strict=True)):
        bone = rig.data.edit_bones.new(str(index))
        bone.head, bone.tail = head * stretch, tail * stretch
    bpy.ops.object.mode_set(mode="OBJECT")
    skin = bpy.data.objects.new("Skin", bpy.data.meshes.new("Skin"))
    skin.data.from_pydata(fox.rest * stretch, [], fox.triangles.tolist())
    bpy.context.scene.collection.objects.link(skin)
    skin.parent = skin.modifiers.new("Rig", "ARMATURE").object = rig
    dominant_bones = examples.weights(fox.rest).argmax(axis=1)
    for index in np.unique(dominant_bones):
        members = np.flatnonzero(dominant_bones == index).tolist()
        skin.vertex_groups.new(name=str(index)).add(members, 1, "REPLACE")
    bpy.ops.export_scene.gltf(filepath=str(path))


def test_two_species_from_files_get_corresponding_labels(tmp_path):
    export_rigged_fox(tmp_path / "fox.glb", np.ones(3))
    export_rigged_fox(tmp_path / "tall.glb", np.array([1, 0.8, 1.3]))
    rigs = load_creatures(tmp_path)
    table, fox, tall = (
        compute_cross_species_tables(rigs)["tall"],
        rigs["fox"].points,
        rigs["tall"].points,
    )
    expected = table[:, :3] * np.ptp(fox, axis=0) / np.ptp(tall, axis=0)
    assert linalg.norm(table[:, 6:9] - expected).mean() < 0.015
    assert cKDTree(fox).query(table[:, 6:9])[0].mean() < 0.006
