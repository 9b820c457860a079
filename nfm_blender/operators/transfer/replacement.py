"""Replaces a target with a copy when a transfer has to change its topology."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import bpy
from bpy.types import Context, Object

from ...client.worker import Request
from ...scene import meshes
from ...scene.mirror_modifier import apply_mirror, copy_mirrored_keys, has_mirror
from ...scene.multi_object import find_collection
from ...scene.selection import Character, Pair
from ...scene.transaction import Transaction
from ...storage import match_storage


def replace_target(context: Context, target: Object, suffix: str, txn: Transaction) -> Object:
    """Return a copy that still shares the mesh. On commit it is selected, and `target` hidden."""
    copy = target.copy()
    copy.name = f"{target.name} {suffix}"
    match_storage.clear_match(copy)
    find_collection(context, target).objects.link(copy)

    def select_copy() -> None:
        if context.view_layer.objects.active == target:
            context.view_layer.objects.active = copy
        copy.select_set(target.select_get())
        target.select_set(False)
        target.hide_set(True)

    txn.on_commit(select_copy)
    txn.notes.append(f'"{target.name}" is unchanged, and hidden.')
    return copy


def replace_mirrored_targets(context: Context, pair: Pair, txn: Transaction) -> Character:
    """Return the targets, each mirrored one replaced by a matched copy with Mirror applied."""
    targets = list(pair.targets)
    for index, obj in enumerate(pair.targets):
        if has_mirror(obj):
            targets[index] = copy = replace_target(context, obj, "whole", txn)
            apply_mirror(context, obj, copy)
            copy_mirrored_keys(context, obj, copy)
            txn.notes.append(f'"{copy.name}" has the Mirror modifier applied.')
    if has_mirror(*pair.targets):
        txn.on_commit(lambda: match_storage.copy_match(pair, tuple(targets)))
    return tuple(targets)


@contextmanager
def simulate_replacement(context: Context, pair: Pair, request: Request) -> Iterator[Character]:
    """Yield a temporary result of `replace_mirrored_targets`, and put its match in `request`."""
    if not has_mirror(*pair.targets):
        yield pair.targets
        return
    with ExitStack() as mesh_cleanup, ExitStack() as object_cleanup:
        targets = list(pair.targets)
        for index, obj in enumerate(pair.targets):
            if has_mirror(obj):
                copy = object_cleanup.enter_context(meshes.create_temporary_copy(context, obj))
                apply_mirror(context, obj, copy)
                mesh_cleanup.callback(bpy.data.batch_remove, [copy.data])
                copy_mirrored_keys(context, obj, copy)
                targets[index] = copy
        row_count = sum(meshes.count_vertices(obj.data) for obj in targets)
        request.arrays |= match_storage.load_mirrored_match(pair, row_count)
        yield tuple(targets)
    request.options["target.name"] = meshes.format_names(pair.targets)
