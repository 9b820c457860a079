"""Resolves the selection into source and target characters.

A selected mesh stands for itself, or for its whole character if the user has marked one. An
armature or an empty stands for its visible meshes, unless some of those are selected. The selection
must then split into two characters, of which the active one is the target. With a locked source,
every other selected character is a target.
"""

from dataclasses import dataclass

import bpy
from bpy.types import Context, Object

from ..errors import OperatorError
from . import grouping
from .grouping import Character as Character
from .grouping import find_rig as find_rig
from .grouping import get_hierarchy_path, sort_parts
from .meshes import SHAPE_TYPES, format_names

CONTAINER_TYPES = {"ARMATURE", "EMPTY"}


@dataclass(frozen=True)
class Pair:
    sources: Character
    targets: Character
    error: str = ""  # why a job must skip this pair, if it must

    @property
    def target(self) -> Object:
        return self.targets[0]


def get_selected_pairs(context: Context) -> list[Pair]:
    fixed, ungrouped = _read_selection(context)
    if sources := get_locked_source(context):
        targets = [tuple(obj for obj in group if obj not in sources) for group in fixed]
        targets += grouping.group_targets([o for o in ungrouped if o not in sources], sources)
        if not any(targets):
            raise OperatorError("Select one or more targets, or unlock the source.")
        return [Pair(sources, t) for t in sorted(filter(None, targets), key=format_names)]
    partitions = (fixed + groups for groups in grouping.iterate_partitions(ungrouped, fixed))
    if len(fixed) + len(ungrouped) < 2:
        raise OperatorError("Select two meshes: first the source, then Shift-click the target.")
    if not (characters := next((groups for groups in partitions if len(groups) == 2), None)):
        raise OperatorError(
            "The selected objects do not split into one source and one target. Select the parts "
            "of one character and click Mark Character. For many targets, lock the source."
        )
    (first, second), active = characters, get_active_shape(context)
    if active not in first + second:
        raise OperatorError("Shift-click the target, so that it is the active object.")
    return [Pair(second, first) if active in first else Pair(first, second)]


def get_selected_shapes(context: Context) -> list[Object]:
    """Return the meshes and point clouds that the selected objects stand for."""
    fixed, ungrouped = _read_selection(context)
    return list(sort_parts([*ungrouped, *(obj for group in fixed for obj in group)]))


def get_active_shape(context: Context) -> Object | None:
    active = context.active_object
    if active and active.type in CONTAINER_TYPES:
        return next(
            (obj for obj in get_selected_shapes(context) if _contains_object(active, obj)), None
        )
    return active if active and active.type in SHAPE_TYPES else None


def get_locked_source(context: Context) -> Character:
    settings = context.scene.nfm
    if not is_present(locked := settings.source):
        return ()
    parts = [part.object for part in settings.source_parts if is_present(part.object)]
    if not (parts := parts or list_parts(context, locked)):
        raise OperatorError(f'The locked source "{locked.name}" has no mesh. Choose another.')
    return sort_parts(parts)


def list_parts(context: Context, obj: Object) -> list[Object]:
    """Return the meshes and point clouds that `obj` stands for."""
    if obj.type in CONTAINER_TYPES:
        return [part for part in _list_visible_shapes(context) if _contains_object(obj, part)]
    if obj.type not in SHAPE_TYPES:
        return []
    mark = obj.nfm.character
    visible = _list_visible_shapes(context) if mark else []
    return [obj, *(part for part in visible if part.nfm.character == mark and part != obj)]


def find_omitted_parts(context: Context, pairs: list[Pair]) -> list[Object]:
    """Find visible objects outside `pairs` that share a rig or parent with just one character."""
    characters = {group for pair in pairs for group in (pair.sources, pair.targets)}
    roots = [root for c in characters for root in {get_hierarchy_path(obj)[0] for obj in c}]
    included = {obj for character in characters for obj in character}
    is_locked = is_present(context.scene.nfm.source)
    complete = [
        c for c in characters if c[0].nfm.character or (is_locked and c == pairs[0].sources)
    ]
    open_roots = {root for root in roots if roots.count(root) == 1}
    open_roots -= {get_hierarchy_path(obj)[0] for character in complete for obj in character}
    others = (obj for obj in _list_visible_shapes(context) if obj not in included)
    return [obj for obj in others if get_hierarchy_path(obj)[0] in open_roots]


def is_present(obj: Object | None) -> bool:
    """A deleted object stays in `bpy.data` for as long as a property points to it."""
    if obj is None:
        return False
    # The first lookup is fast; the second iterates over every collection in Python.
    return bpy.context.view_layer.objects.get(obj.name) == obj or bool(obj.users_collection)


def _read_selection(context: Context) -> tuple[list[Character], list[Object]]:
    """Return the characters that a mark or a selected container fixes, and the other shapes."""
    shapes = [obj for obj in context.selected_objects if obj.type in SHAPE_TYPES]
    marked = {obj.nfm.character: obj for obj in shapes if obj.nfm.character}
    fixed = [sort_parts(list_parts(context, obj)) for obj in marked.values()]
    covered = {item for obj in shapes for item in _list_containers(obj)}
    containers = [obj for obj in context.selected_objects if obj.type in CONTAINER_TYPES]
    for container in sorted(containers, key=lambda obj: len(grouping.list_ancestors(obj))):
        if container not in covered:
            assigned = {obj for group in fixed for obj in group}
            if parts := sort_parts(set(list_parts(context, container)) - assigned):
                fixed += grouping.split_by_rig(parts)
                covered.update(item for obj in parts for item in _list_containers(obj))
    return fixed, list(sort_parts(obj for obj in shapes if not obj.nfm.character))


def _list_containers(obj: Object) -> list[Object]:
    return [*get_hierarchy_path(obj), *grouping.list_ancestors(obj), find_rig(obj)]


def _contains_object(container: Object, obj: Object) -> bool:
    if container.type == "ARMATURE":
        return find_rig(obj) == container
    return container in _list_containers(obj)


def _list_visible_shapes(context: Context) -> list[Object]:
    objects = filter(None, context.view_layer.objects)  # None until an update, after a deletion
    return [obj for obj in objects if obj.type in SHAPE_TYPES and obj.visible_get()]
