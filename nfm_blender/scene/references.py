"""References to data-blocks that survive renaming and undo, which invalidates bpy pointers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import bpy

from ..errors import OperatorError
from .meshes import SHAPE_TYPES, hash_topology
from .point_order import compute_signature, is_reordered
from .selection import Character, is_present


@dataclass(frozen=True)
class ObjectRef:
    uid: int
    name: str
    topology_hash: str
    point_signature: bytes


def reference_objects(objects: Character) -> list[ObjectRef]:
    return [
        ObjectRef(obj.session_uid, obj.name, hash_topology(obj.data), compute_signature(obj.data))
        for obj in objects
    ]


def resolve_objects(references: list[ObjectRef]) -> Character:
    """Return the referenced objects, unless one has been deleted or has changed its topology."""
    by_uid = {obj.session_uid: obj for obj in bpy.data.objects}
    for ref in references:
        obj = by_uid.get(ref.uid)
        if obj is None or not is_present(obj):
            raise OperatorError(f'"{ref.name}" was deleted during the job, so nothing was changed.')
        has_topology = obj.type in SHAPE_TYPES and hash_topology(obj.data) == ref.topology_hash
        if not has_topology or is_reordered(obj.data, ref.point_signature):
            raise OperatorError(f'"{obj.name}" was edited during the job. Try again.')
    return tuple(by_uid[ref.uid] for ref in references)


def resolve_uids(id_type: str, uids: Sequence[int | None]) -> list[Any]:
    """Look up each `session_uid` in the `bpy.data` collection `id_type`. None stays None."""
    by_uid = {None: None} | {block.session_uid: block for block in getattr(bpy.data, id_type)}
    if not all(uid in by_uid for uid in uids):
        raise OperatorError(f"One of the source's {id_type} was deleted during the job. Try again.")
    return [by_uid[uid] for uid in uids]
