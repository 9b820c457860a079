"""Transforms, modifiers, modes and linked data do not degrade the match."""

import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix

from engine import Match, examples
from engine.geometry import linalg, topology
from engine.geometry import mesh as geometry
from engine.worker.matching import pack_match_result
from engine.worker.messages import Message, unpack_shape
from nfm_blender.operators.matching import MatchSteps
from nfm_blender.scene import meshes, selection
from nfm_blender.storage import match_colors, match_storage
from tests.addon.scenes import (
    add_example,
    add_mesh,
    add_single_bone_rig,
    compute_error,
    compute_preview,
    load_stored_match,
    select_objects,
    take_snapshot,
)


@pytest.fixture(scope="module")
def max_error(registered, source, target):
    """The error of the unmodified pair, plus a margin."""
    bpy.ops.wm.read_homefile(use_empty=True)
    select_objects(add_example("Source", source), add_example("Target", target))
    bpy.ops.nfm.match_shapes(quality="fast")
    return compute_error(bpy.context.object, source, target) + 0.5


def set_matrix_preserving_shape(obj, matrix):
    """Give the object a transform, and its mesh the inverse."""
    obj.data.transform(matrix.inverted())
    obj.matrix_world = matrix


def test_negative_and_nonuniform_scale(max_error, foxes, source, target):
    set_matrix_preserving_shape(foxes[0], Matrix.Diagonal((1, 0.2, -3, 1)))
    set_matrix_preserving_shape(foxes[1], Matrix.Diagonal((-1, 1, 1, 1)))
    bpy.ops.nfm.match_shapes()
    assert compute_error(foxes[1], source, target) < max_error


def test_scaled_parent_far_from_origin(max_error, foxes, source, target):
    parent = bpy.data.objects.new("Parent", None)
    bpy.context.scene.collection.objects.link(parent)
    parent.matrix_world = Matrix.LocRotScale((4e5, -6e6, 300), Euler((1, 2, 3)), (0.001,) * 3)
    foxes[1].parent = parent
    foxes[0].scale = (1000,) * 3
    bpy.ops.nfm.match_shapes()
    assert compute_error(foxes[1], source, target) < max_error


def test_shape_keys_and_armature_are_evaluated(max_error, foxes, source, target):
    obj = foxes[1]
    obj.data.vertices.foreach_set("co", np.random.default_rng(0).random(4500))
    obj.shape_key_add()
    key = obj.shape_key_add()
    key.data.foreach_set("co", (target.vertices / (1, 5, 1)).ravel())
    key.value = 1
    add_single_bone_rig("Rig", obj).pose.bones["Bone"].scale.z = 5  # the bone's z is the world's y
    select_objects(*foxes)
    bpy.ops.nfm.match_shapes()
    assert compute_error(obj, source, target) < max_error


@pytest.mark.parametrize("modifier_type", ["SUBSURF", "SOLIDIFY", "DECIMATE"])
def test_generated_target_is_stored_per_base_vertex(
    max_error, foxes, source, target, modifier_type
):
    modifier = foxes[1].modifiers.new("", modifier_type)
    if modifier_type == "DECIMATE":
        modifier.ratio = 0.9
    bpy.ops.nfm.match_shapes()
    assert compute_error(foxes[1], source, target) < max_error
    for view in match_colors.VIEW_NAMES:
        colors = compute_preview(foxes[1], view)[foxes[1]]
        assert len(colors) == meshes.count_evaluated_vertices(bpy.context, foxes[1])


def test_mirror_modifier_source_matches_both_halves(max_error, foxes, source, target):
    half = foxes[0]
    select_objects(half)
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.mesh.select_all(action="SELECT")
    bpy.ops.mesh.bisect(plane_co=(0, 0, 0), plane_no=(1, 0, 0), clear_inner=True)
    bpy.ops.object.mode_set(mode="OBJECT")
    half.modifiers.new("", "MIRROR")
    select_objects(*foxes)
    bpy.ops.nfm.match_shapes()
    match, evaluated = load_stored_match(foxes[1]), meshes.evaluate_mesh(bpy.context, half)
    mean_distance = linalg.norm(
        match.matrix @ meshes.read_positions(evaluated) - target.rest
    ).mean()
    area = linalg.norm(geometry.compute_area_vectors(source.rest, source.triangles)).sum()
    assert 100 * mean_distance / np.sqrt(area) < max_error
    colors = compute_preview(foxes[1])
    assert np.abs(match.matrix @ colors[half] - colors[foxes[1]]).mean() < 0.01
    assert len(compute_preview(foxes[1], "NFM Confidence")[half]) == len(evaluated.vertices)


@pytest.mark.parametrize(
    ("types", "corner_scale"),
    [
        (["SUBSURF"], 0.5),
        (["MIRROR", "SUBSURF", "SOLIDIFY"], 0.5),
        (["BEVEL"], 0.95),
        (["BEVEL", "ARRAY"], 0.95),
        (["REMESH"], 1),
    ],
)
def test_base_vertex_maps_to_its_evaluated_vertex(addon, source, types, corner_scale):
    """A match that maps each evaluated vertex to its own index reveals the selected rows."""
    bpy.ops.mesh.primitive_cube_add()
    cube = bpy.context.object
    cube.data.transform(Matrix.Translation((3, 0, 0)))
    for modifier_type in types:
        cube.modifiers.new("", modifier_type)
    add_single_bone_rig("Rig", cube).pose.bones["Bone"].location.y = 10 * ("REMESH" not in types)
    pair = selection.Pair((add_example("Source", source),), (cube,))
    before = take_snapshot()
    request = MatchSteps().build_request(bpy.context, pair)
    assert take_snapshot() == before
    message = Message(request.arrays, request.options)
    shapes = [unpack_shape(message, role) for role in ("source", "target")]

    def create_index_match(count, source_count, reverse=None):
        rows = np.zeros((count, 3), int)
        return Match(
            np.arange(count), rows, rows + 1 / 3, np.ones(count), source_count, reverse=reverse
        )

    source_count, target_count = (len(shape.vertices) for shape in shapes)
    reverse = create_index_match(source_count, target_count)
    match = create_index_match(target_count, source_count, reverse)
    selected_rows = pack_match_result(message, *shapes, match).arrays["match.face"]
    cage = request.arrays["target.cage.vertices"]
    center = cage.mean(axis=0)
    assert np.allclose(
        shapes[1].vertices[selected_rows] - center, corner_scale * (cage - center), atol=0.11
    )


@pytest.mark.parametrize("mode", ["EDIT", "SCULPT"])
def test_object_mode_is_not_required(max_error, foxes, source, target, mode):
    bpy.ops.object.mode_set(mode=mode)
    bpy.ops.nfm.match_shapes()
    assert foxes[1].mode == mode
    bpy.ops.object.mode_set(mode="OBJECT")
    assert compute_error(foxes[1], source, target) < max_error
    assert compute_preview(foxes[1])[foxes[1]].std() > 0.1


def test_pending_edit_mode_changes_are_included(foxes):
    select_objects(foxes[1])
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.mesh.primitive_plane_add(size=0.01)
    foxes[0].select_set(True)
    bpy.ops.nfm.match_shapes()
    bpy.ops.object.mode_set(mode="OBJECT")
    assert len(load_stored_match(foxes[1]).face) == 1504


def add_instance(obj):
    copy = obj.copy()
    bpy.context.scene.collection.objects.link(copy)
    return copy


def test_instances_and_uv_layers_are_preserved(foxes):
    instances = [add_instance(obj) for obj in foxes]
    for _ in range(8):
        foxes[1].data.uv_layers.new()
    select_objects(*foxes)
    bpy.ops.nfm.match_shapes()
    assert [instance.data for instance in instances] == [obj.data for obj in foxes]
    assert not match_storage.has_match(instances[1]) and len(foxes[1].data.uv_layers) == 8


def test_target_sharing_source_mesh_keeps_it(foxes, source):
    instance = add_instance(foxes[0])
    select_objects(foxes[0], instance)
    bpy.ops.nfm.match_shapes()
    assert instance.data == foxes[0].data and compute_error(instance, source, source) < 1


def test_linked_data(max_error, foxes, source, target, tmp_path):
    path = str(tmp_path / "bibliothèque.blend")
    bpy.ops.wm.save_as_mainfile(filepath=path)
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(path, link=True) as (_, linked):
        linked.objects = ["Source", "Target"]
    for obj in linked.objects:
        bpy.context.scene.collection.objects.link(obj)
    select_objects(*linked.objects)
    with pytest.raises(RuntimeError, match=r'"Target" is linked.*Make Local'):
        bpy.ops.nfm.match_shapes()
    local = bpy.data.objects.new("Local", linked.objects[1].data)
    bpy.context.scene.collection.objects.link(local)
    linked_mesh_user = bpy.data.objects.new("Keeps link", linked.objects[0].data)
    bpy.context.scene.collection.objects.link(linked_mesh_user)
    select_objects(linked_mesh_user, local)
    bpy.ops.nfm.match_shapes(quality="fast")
    assert linked_mesh_user.data.library
    select_objects(linked.objects[0], local)
    bpy.ops.nfm.match_shapes(quality="fast")
    assert compute_error(local, source, target) < max_error and local.data.library
    assert set(compute_preview(local)) == {local, linked.objects[0]}


def add_mesh_to_points(obj):
    """Add geometry nodes that convert vertices to points, as used to display scans."""
    tree = bpy.data.node_groups.new("Points", "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    types = ("NodeGroupInput", "GeometryNodeMeshToPoints", "NodeGroupOutput")
    first, middle, last = map(tree.nodes.new, types)
    tree.links.new(first.outputs[0], middle.inputs[0])
    tree.links.new(middle.outputs[0], last.inputs[0])
    obj.modifiers.new("", "NODES").node_group = tree


@pytest.mark.parametrize("representation", ["vertices", "nodes", "object"])
def test_point_clouds(foxes, source, target, representation):
    cloud = add_mesh("Cloud", target.vertices)
    if representation == "nodes":
        add_mesh_to_points(cloud)
    if representation == "object":
        if bpy.app.version < (4, 5):
            pytest.skip("Point cloud objects are experimental before Blender 4.5")
        select_objects(cloud)
        bpy.ops.object.convert(target="POINTCLOUD")
        cloud = bpy.context.object
        assert cloud.type == "POINTCLOUD"
    select_objects(foxes[0], cloud)
    bpy.ops.nfm.match_shapes()
    assert compute_error(cloud, source, target) < 4 and compute_preview(cloud)[cloud].std() > 0.1
    assert examples.error(load_stored_match(cloud, reverse=True), target, source) < 4


def split_into_parts(name, example, count=15):
    """Slice `example` into objects on one rig. Also returns their indices into `example`."""
    order = geometry.compute_centroids(example.rest, example.triangles)[:, 1].argsort()
    parts, vertex_indices = [], []
    for index, faces in enumerate(np.array_split(order, count)):
        used, triangles = topology.remove_unreferenced(example.triangles[faces], len(example.rest))
        parts.append(add_mesh(f"{name} {index:02}", example.vertices[used], triangles))
        vertex_indices.append(used)
    return add_single_bone_rig(name, *parts), parts, vertex_indices


def test_multi_object_characters(max_error, addon, source, target):
    source_rig, sources, source_indices = split_into_parts("Source", source)
    _, targets, target_indices = split_into_parts("Target", target)
    select_objects(source_rig, *targets)
    bpy.ops.nfm.match_shapes()
    rest = source.rest[np.concatenate(source_indices)]
    actual = np.concatenate([load_stored_match(part).matrix @ rest for part in targets])
    mean_distance = linalg.norm(actual - target.rest[np.concatenate(target_indices)]).mean()
    area = linalg.norm(geometry.compute_area_vectors(source.rest, source.triangles)).sum()
    assert 100 * mean_distance / np.sqrt(area) < max_error
    assert len(load_stored_match(targets[0], reverse=True).face) == len(rest)
    assert set(compute_preview(targets[3])) == {*sources, *targets}
    assert len(match_storage.get_matched_pairs(bpy.context, per_character=False)) == 15
    assert match_storage.get_matched_pairs(bpy.context, per_character=True) == [
        selection.Pair(tuple(sources), tuple(targets))
    ]
    bpy.ops.nfm.add_pin(source_vertex=len(rest) - 1, target_vertex=len(actual) - 2)
    request = MatchSteps().build_request(bpy.context, match_storage.get_pair(targets[3]))
    assert request.options["pins"] == [(len(rest) - 1, len(actual) - 2)]
