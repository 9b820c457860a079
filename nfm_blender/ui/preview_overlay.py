"""Draws the preview's colors over all matched objects while the tab is open."""

from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import bpy
import gpu
import numpy as np
from bpy.types import Context, Object
from gpu_extras.batch import batch_for_shader
from mathutils import Matrix, Vector

from ..client.session import session
from ..errors import OperatorError
from ..scene import meshes
from ..storage import match_colors, match_storage

MAX_POINTS = 500_000
DEPTH_OFFSET = 0.003  # toward the camera, relative to the object's size
VERTEX_SOURCE = """
void main() {
    gl_Position = projection * (model_view * vec4(pos, 1.0));
    float facing = abs(normalize((model_view * vec4(normal, 0.0)).xyz).z);
    shaded_color = vec4(color.rgb * (0.25 + 0.75 * facing), 1.0);
}
"""


class Drawable(NamedTuple):
    batch: Any
    is_cloud: bool
    point_radius: float


_drawables: dict[int, Drawable] = {}  # by session_uid
_cache_key: list[Any] = []  # the view and the matches from which `_drawables` were created


def draw_preview(context: Context) -> None:
    view = context.scene.nfm.view
    is_reading_frames = session.active_job and session.active_job.input_progress
    if not view or is_reading_frames or context.screen.is_animation_playing:
        return  # each new frame would recompute the colors
    objects = [obj for obj in context.visible_objects if obj.type in meshes.SHAPE_TYPES]
    targets = list(filter(match_storage.has_match, objects))
    targets.sort(key=lambda obj: obj != context.active_object)  # it colors a shared source
    key = [view, *((obj.session_uid, obj.nfm.match.score) for obj in targets)]
    if key != _cache_key:
        invalidate_preview()
        _create_drawables(context, targets, view)
        _cache_key[:] = key
    gpu.state.depth_test_set("LESS_EQUAL")
    gpu.state.depth_mask_set(True)
    gpu.state.point_size_set(5 * context.preferences.system.ui_scale)
    for obj in objects:
        if drawable := _drawables.get(obj.session_uid):
            _draw_object(context, obj, drawable)
    gpu.state.depth_mask_set(False)
    gpu.state.depth_test_set("NONE")


@bpy.app.handlers.persistent
def invalidate_preview(*_: Any) -> None:
    _drawables.clear()
    _cache_key.clear()


@bpy.app.handlers.persistent
def invalidate_changed_geometry(_: Any, graph: Any) -> None:
    if _cache_key and any(update.is_updated_geometry for update in graph.updates):
        invalidate_preview()


HANDLERS = (
    ("depsgraph_update_post", invalidate_changed_geometry),
    *((f"{event}_post", invalidate_preview) for event in ("frame_change", "undo", "redo", "load")),
)


def _create_drawables(context: Context, targets: list[Object], view: str) -> None:
    colors: dict[Object, Any] = {}
    visited: set[Object] = set()
    for target in (obj for obj in targets if obj not in visited):
        with suppress(OperatorError):  # an outdated match has no preview
            pair = match_storage.get_pair(target)
            visited.update(pair.targets)
            for obj, rgba in match_colors.iterate_colors(context, pair, view):
                colors.setdefault(obj, rgba)
    for obj, rgba in colors.items():
        candidates = meshes.evaluate_mesh(context, obj), obj.data
        if data := next((d for d in candidates if meshes.count_vertices(d) == len(rgba)), None):
            _drawables[obj.session_uid] = _create_drawable(data, rgba)


def _create_drawable(data: Any, rgba: Any) -> Drawable:
    points = meshes.read_positions(data)
    if getattr(data, "polygons", None):
        normals = meshes.read_array(data.vertex_normals, "vector", np.float32, 3)
        triangles = meshes.read_array(data.loop_triangles, "vertices", np.int32, 3)
        content = {"pos": points, "normal": normals, "color": rgba}
        return Drawable(
            batch_for_shader(_get_shader(), "TRIS", content, indices=triangles), False, 0
        )
    stride, radii = len(points) // MAX_POINTS + 1, data.attributes.get("radius")
    content = {"pos": points[::stride].copy(), "color": rgba[::stride] ** (1 / match_colors.GAMMA)}
    batch = batch_for_shader(_get_point_shader(), "POINTS", content)
    return Drawable(batch, True, radii.data[0].value if radii else 0)


def _draw_object(context: Context, obj: Object, drawable: Drawable) -> None:
    region_data, scale = context.region_data, max(map(abs, obj.matrix_world.to_scale()))
    size = (Vector(obj.bound_box[6]) - Vector(obj.bound_box[0])).length
    offset = scale * (drawable.point_radius + DEPTH_OFFSET * size)
    model_view = Matrix.Translation((0, 0, offset)) @ region_data.view_matrix @ obj.matrix_world
    if drawable.is_cloud:
        with gpu.matrix.push_pop():
            gpu.matrix.load_matrix(model_view)
            drawable.batch.draw(_get_point_shader())
    else:
        shader = _get_shader()
        shader.bind()
        shader.uniform_float("model_view", model_view)
        shader.uniform_float("projection", gpu.matrix.get_projection_matrix())
        drawable.batch.draw(shader)


def _get_point_shader() -> Any:
    name = "POINT_FLAT_COLOR" if bpy.app.version >= (4, 5) else "FLAT_COLOR"
    return gpu.shader.from_builtin(name)


@cache
def _get_shader() -> Any:
    """Vertex colors under a headlight. No built-in shader has lighting."""
    varyings = gpu.types.GPUStageInterfaceInfo("nfm_preview")
    varyings.smooth("VEC4", "shaded_color")
    info = gpu.types.GPUShaderCreateInfo()
    for name in ("model_view", "projection"):
        info.push_constant("MAT4", name)
    info.vertex_in(0, "VEC3", "pos")
    info.vertex_in(1, "VEC3", "normal")
    info.vertex_in(2, "VEC4", "color")
    info.vertex_out(varyings)
    info.fragment_out(0, "VEC4", "output_color")
    info.vertex_source(VERTEX_SOURCE)
    info.fragment_source("void main() { output_color = shaded_color; }")
    return gpu.shader.create_from_info(info)
