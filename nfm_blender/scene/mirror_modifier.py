"""Objects with a Mirror modifier. Their base mesh is one half, so it only deforms symmetrically."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import bpy
from bpy.types import Context, Object

from . import key_animation, key_blocks, meshes
from .selection import Character


def list_mirror_stack(obj: Object) -> list[str]:
    """Return the names of the modifiers up to and including the last enabled Mirror."""
    indices = [i for i, m in enumerate(obj.modifiers) if m.type == "MIRROR" and m.show_viewport]
    return obj.modifiers.keys()[: max(indices, default=-1) + 1]


def has_mirror(*objects: Object) -> bool:
    return any(map(list_mirror_stack, objects))


@contextmanager
def create_mirrored_cages(context: Context, objects: Character) -> Iterator[Character]:
    """Yield temporary copies with only the mirror stack and the deform modifiers."""
    with ExitStack() as stack:
        cages = []
        for obj in objects:
            modifiers = list_mirror_stack(obj) + meshes.list_modifiers(obj, deforming=True)
            cages.append(stack.enter_context(meshes.create_temporary_copy(context, obj, modifiers)))
        yield tuple(cages)


def apply_mirror(context: Context, obj: Object, copy: Object) -> None:
    """Give `copy` a new mesh with the mirror stack of `obj` applied, and without shape keys."""
    applied = list_mirror_stack(obj)
    with meshes.create_temporary_copy(context, obj, applied) as mirrored:
        depsgraph = context.evaluated_depsgraph_get()
        copy.data = bpy.data.meshes.new_from_object(
            mirrored.evaluated_get(depsgraph), preserve_all_data_layers=True, depsgraph=depsgraph
        )
    meshes.retain_modifiers(copy, set(copy.modifiers.keys()) - set(applied))


def copy_mirrored_keys(context: Context, obj: Object, copy: Object) -> None:
    """After `apply_mirror`, give `copy` the shape keys of `obj` on both halves."""
    if not (keys := key_blocks.list_keys(obj)):
        return
    shapes = [key_blocks.read_basis(obj), *map(key_blocks.read_key, keys)]
    count = meshes.count_vertices(copy.data)
    basis, *shapes = key_blocks.evaluate_shapes(context, obj, list_mirror_stack(obj), count, shapes)
    copy.data.attributes["position"].data.foreach_set("vector", basis.ravel())
    copy.shape_key_add(name=obj.data.shape_keys.reference_key.name, from_mix=False)
    old_keys, new_keys = obj.data.shape_keys, copy.data.shape_keys
    for key, shape in zip(keys, shapes, strict=True):
        frame = 0 if old_keys.use_relative else key.frame - old_keys.reference_key.frame
        key_blocks.write_key(
            copy, key_blocks.add_key_at_frame(copy, key.name, frame), shape - basis
        )
    for key, new_key in zip(keys, key_blocks.list_keys(copy), strict=True):
        new_key.relative_key = new_keys.key_blocks[key.relative_key.name]
        key_blocks.set_slider_range(new_key, key.slider_min, key.slider_max)
    for key, new_key in zip(old_keys.key_blocks, new_keys.key_blocks, strict=True):
        for name in ("value", "mute", "vertex_group", "interpolation", "lock_shape"):
            setattr(new_key, name, getattr(key, name))
    new_keys.use_relative, new_keys.eval_time = old_keys.use_relative, old_keys.eval_time
    paths = {path: path for path in key_animation.find_animated_paths(old_keys)}
    drivers = key_animation.copy_animation(old_keys, new_keys, paths)
    paths |= {key.path_from_id(): key.path_from_id() for key in keys}
    replacements = {obj: copy, obj.data: copy.data, old_keys: new_keys}
    key_animation.retarget_drivers(drivers, replacements, paths)
