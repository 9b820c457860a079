"""Partitions objects into characters, by their marks, rigs, parents, collections and bounds."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import takewhile

import bpy
import numpy as np
from bpy.types import Collection, Object

from .meshes import transform_to_world

Character = tuple[Object, ...]

MAX_LOOSE_COUNT = 200  # the contact test is quadratic, and runs on every redraw
CONTACT_MARGIN = 0.01  # of a bounding box's diagonal
MAX_SMALLEST_PART = 0.5  # relative size; if no object is smaller, each is a whole character


def find_rig(obj: Object) -> Object | None:
    for modifier in obj.modifiers:
        if modifier.type == "ARMATURE" and modifier.object:
            return modifier.object
    return next((a for a in list_ancestors(obj) if a.type == "ARMATURE"), None)


def list_ancestors(obj: Object) -> list[Object]:
    """Return the parents of `obj`, nearest first."""
    return [obj.parent, *list_ancestors(obj.parent)] if obj.parent else []


def get_hierarchy_path(obj: Object) -> list[Object]:
    """Return the objects from the root down to `obj`. Its rig counts as its parent."""
    ancestors, rig = list_ancestors(obj), find_rig(obj)
    if rig and rig not in ancestors and obj not in list_ancestors(rig):
        ancestors = [rig, *list_ancestors(rig)]
    return [*reversed(ancestors), obj]


def sort_parts(objects: Iterable[Object]) -> Character:
    return tuple(sorted(set(objects), key=lambda obj: obj.name_full))


def split_by_rig(parts: Character) -> list[Character]:
    """Objects on different rigs are different characters, whatever else they have in common."""
    if len(set(map(find_rig, parts)) - {None}) < 2:
        return [parts]
    return merge_groups([(obj,) for obj in parts], lambda obj: find_rig(obj) or obj)


def merge_groups(groups: list[Character], get_key: Callable[[Object], Hashable]) -> list[Character]:
    """Merge the `groups` whose first objects have equal keys."""
    merged: dict[Hashable, list[Object]] = {}
    for group in groups:
        merged.setdefault(get_key(group[0]), []).extend(group)
    return list(map(sort_parts, merged.values()))


def iterate_partitions(objects: list[Object], fixed: list[Character]) -> Iterator[list[Character]]:
    """Yield the plausible groupings of `objects`, strongest evidence first."""
    singles = [(obj,) for obj in objects]
    yield singles
    yield merge_groups(singles, lambda obj: find_rig(obj) or obj)
    paths = [get_hierarchy_path(obj) for obj in (*objects, *(group[0] for group in fixed))]
    by_parent = _group_by_parent(objects, _find_common_prefix(paths))
    yield by_parent
    yield _group_by_collection(by_parent, fixed)
    yield _group_by_contact(by_parent, lambda _: False)
    yield _group_by_contact(by_parent, lambda _: True)


def group_targets(objects: list[Object], sources: Character) -> list[Character]:
    """Partition `objects` into any number of characters. What holds `sources` groups nothing."""
    shared_parents = {item for obj in sources for item in get_hierarchy_path(obj)}
    shared_collections = {bpy.context.scene.collection, *map(_get_collection, sources)}
    groups = _group_by_parent(objects, shared_parents)
    return _group_by_contact(groups, lambda collection: collection not in shared_collections)


def _group_by_parent(objects: list[Object], excluded: set[Object]) -> list[Character]:
    def find_root(obj: Object) -> Object:
        path = (item for item in get_hierarchy_path(obj) if item not in excluded)
        root, rig = next(path, obj), find_rig(obj)
        return rig if rig in excluded else root

    groups = merge_groups([(obj,) for obj in objects], find_root)
    return [character for group in groups for character in split_by_rig(group)]


def _group_by_collection(groups: list[Character], fixed: list[Character]) -> list[Character]:
    """Group by the outermost collection that does not contain all of `groups` and `fixed`."""
    root = bpy.context.scene.collection
    parents = {child: c for c in (root, *root.children_recursive) for child in c.children}

    def get_path(obj: Object) -> list[Collection]:
        path = [_get_collection(obj)]
        while path[0] in parents:
            path.insert(0, parents[path[0]])
        return path

    paths = {group[0]: get_path(group[0]) for group in groups + fixed}
    depth = len(_find_common_prefix(list(paths.values())))
    # An object that is directly in the common collection is its own key.
    merged = merge_groups(groups, lambda obj: [*paths[obj], obj][depth])
    return [character for group in merged for character in split_by_rig(group)]


def _group_by_contact(
    groups: list[Character], is_dedicated: Callable[[Collection], bool]
) -> list[Character]:
    """Merge the unrigged single objects of one collection whose bounding boxes touch.

    Objects of similar size stay separate, as a row of bodies does. In a collection that
    `is_dedicated` they do so only if they coincide, as bodies imported at the origin do.
    """
    loose = [group for group in groups if len(group) == 1 and not find_rig(group[0])]
    if len(loose) > MAX_LOOSE_COUNT:
        return groups
    characters = [group for group in groups if group not in loose]
    for objects in merge_groups(loose, _get_collection):
        corners = np.array([transform_to_world(obj, np.array(obj.bound_box)) for obj in objects])
        low, high = corners.min(axis=1), corners.max(axis=1)
        sizes = np.linalg.norm(high - low, axis=1)
        labels = _label_touching_boxes(low, high, CONTACT_MARGIN * sizes[:, None])
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            reference_size = sizes[rows].max()
            if is_dedicated(_get_collection(objects[0])):
                reference_size = np.linalg.norm(high[rows].max(axis=0) - low[rows].min(axis=0))
            parts = tuple(objects[row] for row in rows)
            is_one = sizes[rows].min() < MAX_SMALLEST_PART * reference_size
            characters += [parts] if is_one else [(obj,) for obj in parts]
    return characters


def _label_touching_boxes(low: np.ndarray, high: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Return the connected component of each of the (n, 3) boxes. An empty box is isolated."""
    touches = ((low - margin)[:, None] <= high + margin).all(axis=2) & (margin > 0)
    labels = np.arange(len(low))
    for index, row in enumerate(touches & touches.T):
        labels[np.isin(labels, labels[row])] = labels[index]
    return labels


def _get_collection(obj: Object) -> Collection:
    return obj.users_collection[0]


def _find_common_prefix(paths: Sequence[list[Hashable]]) -> set[Hashable]:
    levels = takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))
    return {level[0] for level in levels}
