"""Transfer Shape Keys."""

from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from bpy.props import BoolProperty, StringProperty
from bpy.types import ID, Context, Object, ShapeKey
from numpy.typing import NDArray

from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene import key_animation, key_blocks, meshes, multi_object, vertex_groups
from ...scene.selection import Character, Pair, find_rig
from ...scene.transaction import Transaction
from ..base import JobOperator
from ..requests import create_request
from .replacement import replace_mirrored_targets, simulate_replacement


def _suggest_keys(_: Any, context: Context, text: str) -> list[str]:
    """Complete the last name of the comma-separated `text`."""
    try:
        names = _index_keys(TransferShapeKeys.get_pairs(context)[0].sources)
    except OperatorError:
        return []
    prefix = text[: text.rfind(",") + 1]
    return [f"{prefix} {name}".lstrip() for name in names]


class TransferShapeKeys(JobOperator):
    """Give the target the source's shape keys, fitted to its own surface, lids, lips and teeth"""

    bl_idname = "nfm.transfer_shape_keys"
    bl_label = "Transfer Shape Keys"
    icon = "SHAPEKEY_DATA"
    per_character = True

    key_names: StringProperty(
        name="Keys",
        description="The keys to transfer, separated by commas. * matches any text. Empty for all",
        search=_suggest_keys,
    )
    animation: BoolProperty(
        name="Drivers and Animation",
        description="Copy the drivers, actions and NLA tracks of the keys",
        default=True,
    )
    overwrite: BoolProperty(
        name="Replace Same Names",
        description="Overwrite the target's shape keys of the same name instead of adding new ones",
    )

    def build_request(self, context: Context, pair: Pair) -> Request:
        multi_object.require_meshes(pair.sources + pair.targets, "shape keys")
        keys = _index_keys(pair.sources)
        names = _select_names(list(keys), self.key_names, meshes.format_names(pair.sources))
        for target in pair.targets:
            if not (self.overwrite and _takes_absolute_keys(target, [keys[n] for n in names])):
                key_blocks.require_relative_keys(target)
        request = create_request(context, pair, "shape_keys")
        # The engine finds lids, lips and teeth by the motion of all keys, selected or not.
        parts = [_read_world_keys(context, source, list(keys)) for source in pair.sources]
        request.add_surface("source", meshes.read_evaluated_surface(context, pair.sources))
        request.arrays["source.vertices"] = np.concatenate([basis for basis, _ in parts])
        request.arrays["offsets"] = np.concatenate([offsets for _, offsets in parts], axis=1)
        request.options["keys"] = [list(keys).index(name) for name in names]
        with simulate_replacement(context, pair, request) as targets:
            request.add_surface("target", meshes.read_base_surface(context, targets))
            bases = [meshes.transform_to_world(obj, key_blocks.read_basis(obj)) for obj in targets]
        request.arrays["target.vertices"], request.state = np.concatenate(bases), names
        return request

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        targets, available = replace_mirrored_targets(context, pair, txn), _index_keys(pair.sources)
        if missing := [name for name in result.state if name not in available]:
            raise OperatorError(f'The source\'s key "{missing[0]}" is gone. Transfer again.')
        keys = [available[name] for name in result.state]
        replacements = _pair_data_blocks(pair.sources, targets, result.arrays["parts"])
        for target, rows in multi_object.iterate_parts(targets):
            txn.edit_mesh(target)
            animated = key_animation.find_animated_paths(target.data.shape_keys)
            new_keys = _create_keys(target, keys, self.overwrite)
            _write_offsets(target, keys, new_keys, result.arrays["offsets"][:, rows])
            paths = {
                k.path_from_id(): new.path_from_id() for k, new in zip(keys, new_keys, strict=True)
            }
            if not target.data.shape_keys.use_relative:
                paths["eval_time"] = "eval_time"
            if self.animation:
                retained = _copy_animation(
                    pair.sources, target, keys, paths, animated, replacements
                )
                txn.notes += [f'Some drivers still read "{block.name}".' for block in retained]
        return f'"{meshes.format_names(targets)}" has {len(keys)} shape keys of the source.'


def _index_keys(sources: Character) -> dict[str, ShapeKey]:
    """Return a key for each name. Of several, that of the largest part that no other one drives."""
    keys = [key for source in sources for key in key_blocks.list_keys(source)]
    followers = set()
    for block in {key.id_data for key in keys if key.id_data.animation_data}:
        for curve in block.animation_data.drivers:
            targets = key_animation.iterate_driver_targets(curve)
            if any(target.data_path.endswith(curve.data_path) for target in targets):
                followers.add((block, curve.data_path))

    def rank_key(key: ShapeKey) -> tuple[bool, int]:
        return (key.id_data, key.path_from_id("value")) not in followers, len(key.points)

    return {key.name: key for key in keys + sorted(keys, key=rank_key)}


def _select_names(names: list[str], text: str, source_name: str) -> list[str]:
    if not names:
        raise OperatorError(f'"{source_name}" has no shape keys. Choose a source that has some.')
    patterns = [text] if text in names else [part.strip() for part in text.split(",")]
    selected = set()
    for pattern in filter(None, patterns):
        found = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not found:
            raise OperatorError(f'"{source_name}" has no shape key "{pattern}". Correct Keys.')
        selected.update(found)
    return [name for name in names if name in selected or not selected]


def _takes_absolute_keys(target: Object, keys: list[ShapeKey]) -> bool:
    """Whether `keys` are one absolute sequence, and `target` has no other keys."""
    existing = [key.name for key in key_blocks.list_keys(target)]
    is_sequence = len({key.id_data for key in keys}) == 1 and not keys[0].id_data.use_relative
    if not existing:
        return is_sequence
    return (
        is_sequence and key_blocks.has_absolute_keys(target) and existing == [k.name for k in keys]
    )


def _create_keys(target: Object, keys: list[ShapeKey], overwrite: bool) -> list[ShapeKey]:
    """Return the target's key for each of `keys`. A replaced key keeps its value and mute."""
    is_absolute, new_keys = _takes_absolute_keys(target, keys), []
    existing = {key.name: key for key in key_blocks.list_keys(target) if overwrite}
    for key in keys:
        if not (new_key := existing.get(key.name)):
            frame = key.frame - key.id_data.reference_key.frame if is_absolute else 0
            new_key = key_blocks.add_key_at_frame(target, key.name, frame)
            new_key.mute = key.mute
        new_key.vertex_group, new_key.interpolation = "", key.interpolation
        key_blocks.set_slider_range(new_key, key.slider_min, key.slider_max)
        new_keys.append(new_key)
    if is_absolute:
        block, new_block = keys[0].id_data, target.data.shape_keys
        new_block.use_relative, new_block.eval_time = False, block.eval_time
        new_block.reference_key.interpolation = block.reference_key.interpolation
    return new_keys


def _write_offsets(
    target: Object, keys: list[ShapeKey], new_keys: list[ShapeKey], offsets: NDArray[Any]
) -> None:
    """A key stays relative to another one, unless that is not transferred or they form a cycle."""
    index_of_name = {key.name: index for index, key in enumerate(keys)}
    parents = [
        index_of_name.get(k.relative_key.name) if k.id_data.use_relative else None for k in keys
    ]
    order = [index for index, parent in enumerate(parents) if parent is None]
    relatives = {}
    for parent in order:
        for index in (index for index, other in enumerate(parents) if other == parent):
            relatives[new_keys[index].name] = new_keys[parent].name
            order.append(index)
    order += set(range(len(keys))) - set(order)
    local = (meshes.transform_offsets_to_local(target.matrix_world, offsets[i]) for i in order)
    key_blocks.write_keys(target, [new_keys[index].name for index in order], local, relatives)


def _pair_data_blocks(sources: Character, targets: Character, parts: NDArray[Any]) -> dict[ID, ID]:
    """Map the objects and rigs of `sources` to those of `targets`, by the index in `parts`."""
    replacements = {source: targets[part] for source, part in zip(sources, parts, strict=True)}
    rig = next(filter(None, map(find_rig, targets)), None)
    for source_rig in filter(None, map(find_rig, sources)):
        if rig:
            replacements |= {source_rig: rig, source_rig.data: rig.data}
    return replacements


def _copy_animation(
    sources: Character,
    target: Object,
    keys: list[ShapeKey],
    paths: dict[str, str],
    animated: set[str],
    replacements: dict[ID, ID],
) -> set[ID]:
    """Leaves the target's `animated` paths alone. Returns the source's blocks that are read."""
    new_block, drivers, replacements = target.data.shape_keys, [], dict(replacements)
    retained = set()
    for source in sources:
        replacements[source.data] = replacements[source].data
        if block := source.data.shape_keys:
            replacements[block] = new_block
    for block in dict.fromkeys(key.id_data for key in keys):
        own = {key.path_from_id(): key for key in keys if key.id_data == block}
        own = {path: key for path, key in own.items() if paths[path] not in animated}
        if block.use_relative:
            drivers += key_animation.copy_animation(block, new_block, {p: paths[p] for p in own})
        elif new_block.use_relative:
            for path, key in own.items():
                key_animation.drive_by_evaluation_time(new_block.path_resolve(paths[path]), key)
                retained.add(block)
        elif "eval_time" not in animated:
            drivers += key_animation.copy_animation(block, new_block, {"eval_time": "eval_time"})
    return retained | key_animation.retarget_drivers(drivers, replacements, paths)


def _read_world_keys(context: Context, obj: Object, names: list[str]) -> tuple[Any, Any]:
    """Return the undeformed evaluated vertices (m, 3) and each key's offsets (k, m, 3)."""
    vertex_count = meshes.count_evaluated_vertices(context, obj)
    keys, basis = key_blocks.list_keys(obj), key_blocks.read_basis(obj)
    groups = [name for name in {key.vertex_group for key in keys} if name in obj.vertex_groups]
    columns = vertex_groups.read_weights(context, obj, groups, base=True)
    masks = {name: weights[:, None] for name, weights in zip(groups, columns, strict=True)}
    deltas: Any = (key_blocks.read_offsets(key) * masks.get(key.vertex_group, 1) for key in keys)
    if meshes.has_generated_topology(context, obj):
        generators = meshes.list_modifiers(obj, deforming=False)
        shapes = [basis, *(basis + delta for delta in deltas)]
        basis, *shapes = key_blocks.evaluate_shapes(context, obj, generators, vertex_count, shapes)
        deltas = (shape - basis for shape in shapes)
    linear = np.array(obj.matrix_world, np.float32)[:3, :3]
    offsets = np.zeros((len(names), vertex_count, 3), np.float32)
    for key, delta in zip(keys, deltas, strict=True):
        offsets[names.index(key.name)] = delta @ linear.T
    return meshes.transform_to_world(obj, basis), offsets
