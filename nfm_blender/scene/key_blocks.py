"""Reads and writes an object's shape keys."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import bpy
import numpy as np
from bpy.types import Context, Object, ShapeKey
from numpy.typing import NDArray

from ..errors import OperatorError
from . import meshes
from .transaction import Transaction

STEP_SIZES = tuple(4.0**-power for power in range(7))  # smaller ones drown in float32 rounding


def list_keys(obj: Object, prefix: str | tuple[str, ...] = "") -> list[ShapeKey]:
    """Return the shape keys whose names start with `prefix`, without the basis."""
    keys = getattr(obj.data, "shape_keys", None)
    return [key for key in keys.key_blocks[1:] if key.name.startswith(prefix)] if keys else []


def read_key(key: ShapeKey) -> NDArray[np.float32]:
    return meshes.read_array(key.points, "co", np.float32, 3)


def read_basis(obj: Object) -> NDArray[np.float32]:
    keys = obj.data.shape_keys
    return read_key(keys.reference_key) if keys else meshes.read_positions(obj.data)


def read_offsets(key: ShapeKey) -> NDArray[np.float32]:
    """Return the motion of `key` at full value, without its vertex group."""
    keys = key.id_data
    return read_key(key) - read_key(key.relative_key if keys.use_relative else keys.reference_key)


def read_mix(context: Context, obj: Object) -> NDArray[np.float32]:
    """Return the base vertices as relative, absolute or pinned keys move them, before modifiers."""
    with meshes.create_temporary_copy(context, obj, ()) as copy:
        return meshes.read_positions(meshes.evaluate_mesh(context, copy))


def has_absolute_keys(obj: Object) -> bool:
    return bool(list_keys(obj)) and not obj.data.shape_keys.use_relative


def require_relative_keys(*objects: Object) -> None:
    for obj in objects:
        if obj.data.shape_keys and not obj.data.shape_keys.use_relative:
            raise OperatorError(
                f'"{obj.name}" has absolute shape keys, which cannot be mixed with new ones. '
                "Enable Relative under its shape keys."
            )


def unpin_key(obj: Object, transaction: Transaction) -> None:
    """A pinned shape key would override the new ones."""
    if obj.show_only_shape_key:
        transaction.on_rollback(lambda: setattr(obj, "show_only_shape_key", True))
        obj.show_only_shape_key = False


def add_key(obj: Object, name: str, offsets: NDArray[Any], value: float = 0) -> ShapeKey:
    """Add a key with (n, 3) `offsets` from the basis, in object space."""
    if not obj.data.shape_keys:
        obj.shape_key_add(name="Basis", from_mix=False)
    key = obj.shape_key_add(name=name, from_mix=False)
    key.value = value
    write_key(obj, key, offsets)
    return key


def write_key(obj: Object, key: ShapeKey, offsets: NDArray[Any]) -> None:
    key.points.foreach_set("co", (read_basis(obj) + offsets).astype(np.float32).ravel())
    obj.data.update()


def set_slider_range(key: ShapeKey, minimum: float, maximum: float) -> None:
    # Each bound clamps the other, so the upper one is set twice.
    key.slider_max, key.slider_min, key.slider_max = maximum, minimum, maximum


def write_keys(
    obj: Object, names: Sequence[str], offsets: Iterable[NDArray[Any]], relatives: Mapping[str, str]
) -> None:
    """Give each named key (n, 3) `offsets` from its key in `relatives`, or else from the basis.

    A key comes after its relative key in `names`. Other keys keep their motion.
    """
    blocks, keys = obj.data.shape_keys.key_blocks, list_keys(obj)
    dependents: list[ShapeKey] = []
    queue = list(names)
    for name in queue:
        found = [key for key in keys if key.relative_key.name == name and key.name not in queue]
        dependents += found
        queue += [key.name for key in found]
    preserved = [read_offsets(key) for key in dependents]
    for name in names:
        blocks[name].relative_key = blocks[relatives.get(name, 0)]
    for name, key_offsets in zip(queue, chain(offsets, preserved), strict=True):
        positions = read_key(blocks[name].relative_key) + key_offsets
        blocks[name].points.foreach_set("co", positions.astype(np.float32).ravel())
    obj.data.update()


def add_key_at_frame(obj: Object, name: str, frame: float) -> ShapeKey:
    """Add a key at `frame` from the basis. Frames are read-only, and advance by 10 for each key."""
    fillers = []
    key = add_key(obj, name, np.zeros(3))
    while key.frame - key.id_data.reference_key.frame < frame - 5:
        key.name = ""
        fillers.append(key)
        key = add_key(obj, name, np.zeros(3))
    for filler in fillers:
        obj.shape_key_remove(filler)
    return key


def evaluate_shapes(
    context: Context, obj: Object, modifiers: Container[str], count: int, shapes: list[NDArray[Any]]
) -> list[NDArray[Any]]:
    """Apply the named `modifiers` to each of the (n, 3) `shapes`. Each result is (count, 3).

    Modifiers that merge or split by position, such as Mirror or Weld, can give a shape another
    topology than the current mix has. Such a shape is extrapolated from a step toward it.
    """
    mix, data = read_mix(context, obj), obj.data.copy()
    try:
        with meshes.create_temporary_copy(context, obj, modifiers) as copy:
            copy.data = data
            pinned_key = copy.shape_key_add(from_mix=False)
            copy.show_only_shape_key, copy.active_shape_key_index = True, len(list_keys(copy))

            def evaluate_shape(shape: NDArray[Any]) -> tuple[NDArray[Any], str]:
                pinned_key.points.foreach_set("co", shape.astype(np.float32).ravel())
                data.update()
                evaluated = meshes.evaluate_mesh(context, copy)
                return meshes.read_positions(evaluated), meshes.hash_topology(evaluated)

            def extrapolate_shape(shape: NDArray[Any]) -> NDArray[Any]:
                results = []
                for step in STEP_SIZES:
                    positions, topology = evaluate_shape(mix + step * (shape - mix))
                    if len(positions) == count == len(origin):
                        results.append(origin + (positions - origin) / step)
                        if topology == origin_topology:
                            return results[-1]
                if not results:
                    raise OperatorError(
                        f'The modifiers of "{obj.name}" give it a different vertex count in one of '
                        "its shape keys. Apply or disable them, and match again."
                    )
                return results[0]  # only the faces differ, as after Triangulate

            origin, origin_topology = evaluate_shape(mix)
            return [extrapolate_shape(shape) for shape in shapes]
    finally:
        bpy.data.batch_remove([data])
