"""Small random characters with the kinds of data that artists keep on them."""

import bmesh
import bpy
import numpy as np
from mathutils import Matrix

from nfm_blender.scene import key_blocks, meshes
from nfm_blender.scene.shading import colors, uv_maps
from tests.addon.scenes import add_mesh, select_objects
from tests.addon.transfer_scenes import PIXELS, create_textured_material, store_closest_point_match

FRAMES = (1, 3)
BONES = ("Root", "Tip")
# The same names are on both characters, so that they clash.
MASKS = ("Mask", "M" * 63)


def create_scene(rng):
    """Return the parts of a source and of a matched target, each with random features."""
    bpy.context.scene.frame_start, bpy.context.scene.frame_end = FRAMES
    control = add_object("Control")
    animate_property(control, "location", (0, 0, 0), (0.7, 0.2, 0))
    sources, targets = add_parts("Source", 8, rng), add_parts("Target", 10, rng)
    for obj in sources:
        for feature in (add_groups, add_material, add_keys):
            feature(obj, rng)
    garments = add_parts("Garment", 6, rng)
    for obj in garments:
        obj.data.transform(Matrix.Scale(1.1, 4))
    add_rig("Source rig", sources + garments)
    for obj in (*sources, *garments, *targets):
        for feature in FEATURES:
            if rng.random() < 0.5:
                feature(obj, rng)
    if rng.random() < 0.3:
        root = add_rig("Target rig", targets)
    else:
        root = add_object("Target root")
        for obj in targets:
            obj.parent = root
    store_closest_point_match(sources, targets)
    root.location, root.rotation_euler.z = (3, 1, 0), rng.uniform(-1, 1)
    root.scale = [rng.uniform(0.5, 2)] * 3
    if rng.random() < 0.5:
        add_object("Instance", targets[0].data)
    if rng.random() < 0.5:
        add_object("Child").parent = targets[0]
    return sources, targets


def add_object(name, data=None):
    obj = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(obj)
    return obj


def animate_property(owner, name, *values):
    for frame, value in reversed(list(zip(FRAMES, values, strict=True))):
        setattr(owner, name, value)
        owner.keyframe_insert(name, frame=frame)


def add_parts(name, segment_count, rng):
    """Add an ellipsoid in one to three slices along z, which may be halved and mirrored."""
    bm = bmesh.new()
    bmesh.ops.create_uvsphere(bm, u_segments=2 * segment_count, v_segments=6, radius=1)
    vertices = np.array([vertex.co for vertex in bm.verts]).round(5) * (0.5, 0.3, 1)
    faces = [[vertex.index for vertex in face.verts] for face in bm.faces]
    bm.free()
    is_mirrored = rng.random() < 0.25
    faces = [face for face in faces if not is_mirrored or vertices[face, 0].mean() > 0]
    faces.sort(key=lambda face: vertices[face, 2].mean())
    parts = []
    for index, rows in enumerate(np.array_split(range(len(faces)), rng.integers(1, 4))):
        used = np.unique(np.concatenate([faces[row] for row in rows]))
        part_faces = [np.searchsorted(used, faces[row]) for row in rows]
        parts.append(add_mesh(f"{name} {index}", vertices[used], part_faces))
        if is_mirrored:
            parts[-1].modifiers.new("Mirror", "MIRROR")
    return tuple(parts)


def add_rig(name, parts):
    rig = add_object(name, bpy.data.armatures.new(name))
    select_objects(rig)
    bpy.ops.object.mode_set(mode="EDIT")
    for height, bone_name in zip((-0.8, 0), BONES, strict=True):
        bone = rig.data.edit_bones.new(bone_name)
        bone.head, bone.tail = (0, 0, height), (0, 0, height + 0.8)
    bone.parent = rig.data.edit_bones[0]
    bpy.ops.object.mode_set(mode="OBJECT")
    rig.pose.bones["Tip"].rotation_mode = "XYZ"
    animate_property(rig.pose.bones["Tip"], "rotation_euler", (0, 0, 0), (0.5, 0, 0))
    for obj in parts:
        tip_weights = (meshes.read_positions(obj.data)[:, 2] + 0.5).clip(0, 1)
        for bone_name, weights in zip(BONES, (1 - tip_weights, tip_weights), strict=True):
            paint_group(obj, bone_name, weights)
        obj.parent = obj.modifiers.new("Armature", "ARMATURE").object = rig
    return rig


def paint_group(obj, name, weights):
    group = obj.vertex_groups.get(name) or obj.vertex_groups.new(name=name)
    for index in np.flatnonzero(weights):
        group.add([int(index)], weights[index], "REPLACE")


def choose_group(obj, rng):
    """Return a mask's name, or a bone's name that this object uses as a mask."""
    name = str(rng.choice([*MASKS, "Tip"]))
    paint_group(obj, name, rng.random(len(obj.data.vertices)))
    return name


def add_groups(obj, rng):
    choose_group(obj, rng)
    obj.vertex_groups.new(name="Empty")


def add_ignored_group(obj, rng):
    paint_group(obj, "Ignored", np.arange(len(obj.data.vertices)) == rng.integers(5))
    obj.nfm.mask = "Ignored"


def add_keys(obj, rng):
    """Add an animated key, a driven key with a mask, and a key that is relative to the first."""
    if obj.data.shape_keys:
        return
    points = meshes.read_positions(obj.data)
    for name in ("Smile", "Driven", "Relative"):
        key_blocks.add_key(obj, name, points * rng.uniform(-0.1, 0.1, 3))
    animated, driven, relative = key_blocks.list_keys(obj)
    animate_property(animated, "value", 0, 1)
    driven.vertex_group, relative.relative_key, relative.value = (
        choose_group(obj, rng),
        animated,
        0.3,
    )
    add_driver(driven, "value")


def add_driver(owner, name):
    driver = owner.driver_add(name).driver
    driver.type, target = "SUM", driver.variables.new().targets[0]
    target.id, target.data_path = bpy.data.objects["Control"], "location.x"


def add_deform_modifier(obj, rng):
    modifier = obj.modifiers.new("Cast", "CAST")
    modifier.vertex_group = choose_group(obj, rng)
    add_driver(modifier, "factor")


def add_generating_modifier(obj, rng):
    obj.modifiers.new("Generator", str(rng.choice(["SUBSURF", "SOLIDIFY", "TRIANGULATE"])))


def add_constraint(obj, rng):
    constraint = obj.constraints.new("COPY_LOCATION")
    constraint.target, constraint.use_offset = bpy.data.objects["Control"], True
    constraint.influence = rng.random()


def add_custom_normals(obj, rng):
    obj.data.shade_smooth()
    normals = meshes.read_positions(obj.data) + rng.normal(0, 0.1, (len(obj.data.vertices), 3))
    obj.data.normals_split_custom_set_from_vertices(
        normals / np.linalg.norm(normals, axis=1)[:, None]
    )


def add_material(obj, rng):
    if not obj.data.uv_layers:
        corners = meshes.read_positions(obj.data)[meshes.read_polygons(obj.data)[0]]
        uv_maps.write_uv(obj, "UVMap", corners[:, [0, 2]] * rng.uniform(0.3, 0.5) + 0.5)
    obj.data.materials.append(create_textured_material("Paint", PIXELS))


def add_colors(obj, rng):
    colors.write_colors(obj.data, "Color", rng.random((len(obj.data.vertices), 4)), False)


FEATURES = (
    *(add_groups, add_ignored_group, add_keys, add_deform_modifier, add_generating_modifier),
    *(add_constraint, add_custom_normals, add_material, add_colors),
)
