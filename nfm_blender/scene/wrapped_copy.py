"""Creates the copy of a source object that Wrap fits onto the target."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import bpy
import numpy as np
from bpy.types import ID, Context, Object
from mathutils import Matrix, Vector
from numpy.typing import NDArray

from . import key_animation, key_blocks, meshes, mirror_modifier
from .multi_object import find_collection
from .selection import Character
from .shading.normals import make_normals_relative
from .transaction import is_linked


@contextmanager
def create_templates(context: Context, sources: Character) -> Iterator[Character]:
    """Yield temporary objects with the meshes that the copies will have, posed as `sources` are."""
    with ExitStack() as mesh_cleanup, ExitStack() as object_cleanup:
        templates = []
        for source in sources:
            modifiers = meshes.list_modifiers(source, deforming=True)
            template = meshes.create_temporary_copy(context, source, modifiers)
            templates.append(object_cleanup.enter_context(template))
            if mirror_modifier.has_mirror(source):
                mirror_modifier.apply_mirror(context, source, templates[-1])
                mesh_cleanup.callback(bpy.data.batch_remove, [templates[-1].data])
                mirror_modifier.copy_mirrored_keys(context, source, templates[-1])
        yield tuple(templates)


def create_copy(context: Context, source: Object, target: Object, is_mirrored: bool) -> Object:
    """Copy `source` to the origin of `target`, without its parent, constraints and deformers.

    An `is_mirrored` copy has a negative scale, so that its normals point outward.
    """
    copy = _copy_as_local(source)
    copy.name = f"{source.name} on {target.name}"
    copy.constraints.clear()
    copy.parent, copy.hide_viewport = None, False
    meshes.retain_modifiers(copy, meshes.list_modifiers(copy, deforming=False))
    if mirror_modifier.has_mirror(source):
        mirror_modifier.apply_mirror(context, source, copy)
        mirror_modifier.copy_mirrored_keys(context, source, copy)
    else:
        copy.data = _copy_as_local(source.data)
    make_normals_relative(copy.data)

    _, rotation, scale = source.matrix_world.decompose()
    scale.x *= -1 if is_mirrored else 1
    if copy.animation_data:  # it may overwrite the transform, but not the delta transform
        copy.delta_location = target.matrix_world.translation - source.location
        factors = np.divide(scale, source.scale, out=np.ones(3), where=np.array(source.scale) != 0)
        copy.delta_scale = Vector(factors)
        _remove_unresolved_drivers(copy)
    else:
        copy.matrix_basis = Matrix.LocRotScale(target.matrix_world.translation, rotation, scale)
    find_collection(context, target).objects.link(copy)
    return copy


def retarget_drivers(copies: Mapping[Object, Object]) -> None:
    """Make the drivers of the values of `copies` read those, in place of the keys."""
    replacements: dict[ID, ID] = {}
    for source, copy in copies.items():
        replacements |= zip(_list_blocks(source), _list_blocks(copy), strict=False)
    for block in (block for copy in copies.values() for block in _list_blocks(copy)):
        key_animation.replace_driver_targets(block, replacements)


def write_shapes(
    context: Context, copy: Object, vertices: NDArray[Any], key_offsets: list[NDArray[Any]]
) -> None:
    """Move the current mix of shape keys to `vertices`. All arrays are in world space."""
    matrix = copy.evaluated_get(context.evaluated_depsgraph_get()).matrix_world.copy()
    positions = meshes.transform_offsets_to_local(matrix, vertices - np.array(matrix.translation))

    def write_basis(basis: NDArray[Any]) -> None:
        values = basis.astype(np.float32).ravel()
        copy.data.attributes["position"].data.foreach_set("vector", values)
        if copy.data.shape_keys:
            copy.data.shape_keys.reference_key.points.foreach_set("co", values)
        for key, offsets in zip(key_blocks.list_keys(copy), key_offsets, strict=True):
            key_blocks.write_key(copy, key, meshes.transform_offsets_to_local(matrix, offsets))
        copy.data.update()

    write_basis(positions)
    if key_offsets:  # a mix is an affine combination, so it moves with the basis
        write_basis(2 * positions - key_blocks.read_mix(context, copy))


def _copy_as_local(block: ID) -> Any:
    """The copy of a library override would be reset to the library's data on reloading."""
    copy = block.copy()
    return copy.make_local(clear_liboverride=True) if is_linked(copy) else copy


def _list_blocks(obj: Object) -> list[ID]:
    return list(filter(None, (obj, obj.data, getattr(obj.data, "shape_keys", None))))


def _remove_unresolved_drivers(obj: Object) -> None:
    """Those of removed modifiers and constraints."""
    for curve in list(obj.animation_data.drivers):
        try:
            obj.path_resolve(curve.data_path)
        except ValueError:
            obj.animation_data.drivers.remove(curve)
