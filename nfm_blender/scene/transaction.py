"""Atomic changes to the scene."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import bpy
from bpy.types import ID, Context, Mesh, Object
from mathutils import Matrix

from ..errors import OperatorError
from .meshes import retain_modifiers

ID_TYPES = (
    "objects",
    "armatures",
    "meshes",
    "pointclouds",
    "materials",
    "images",
    "actions",
    "node_groups",
)


class Transaction:
    """A context manager that rolls back its changes if the block raises.

    New data-blocks are detected. Register any other change first: `edit_mesh` or `on_rollback`.
    """

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._rollback = ExitStack()
        self._commit_callbacks: list[Callable[[], Any]] = []
        self._backups: dict[ID, ID] = {}
        self._initial_uids = {block.session_uid for block in _list_blocks()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: Any) -> None:
        if error is None:
            bpy.data.batch_remove(list(self._backups.values()))
            for callback in self._commit_callbacks:
                callback()
        else:
            self._rollback.close()
            created = [b for b in _list_blocks() if b.session_uid not in self._initial_uids]
            bpy.data.batch_remove(created)

    def on_rollback(self, callback: Callable[[], Any]) -> None:
        self._rollback.callback(callback)

    def on_commit(self, callback: Callable[[], Any]) -> None:
        """Defer `callback`, which must not fail, until the block has succeeded."""
        self._commit_callbacks.append(callback)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        """Set a property, and restore it on rollback."""
        previous = getattr(owner, name)
        self._rollback.callback(
            setattr, owner, name, previous.copy() if isinstance(previous, Matrix) else previous
        )
        setattr(owner, name, value)

    def list_created_objects(self) -> list[Object]:
        return [obj for obj in bpy.data.objects if obj.session_uid not in self._initial_uids]

    def edit_mesh(self, obj: Object) -> Mesh:
        """Return the mesh of `obj` for writing. Added modifiers are rolled back as well.

        A linked or multi-user mesh is copied first.
        """
        require_editable(obj)
        modifiers, data = obj.modifiers.keys(), obj.data
        self.on_rollback(lambda: retain_modifiers(obj, modifiers))
        if is_linked(data) or data.users - data.use_fake_user > 1:
            obj.data = data.copy()
            self.on_rollback(lambda: setattr(obj, "data", data))
            self.notes.append(f'"{obj.name}" now has its own copy of its mesh.')
        elif data.session_uid in self._initial_uids and data not in self._backups:
            self._backups[data] = data.copy()  # its arrays are copy-on-write
            self.on_rollback(lambda: self._restore_backup(data))
        return obj.data

    def _restore_backup(self, data: ID) -> None:
        backup, name = self._backups[data], data.name
        backup.use_fake_user = data.use_fake_user
        keys = getattr(backup, "shape_keys", None)
        keys_name = data.shape_keys.name if keys else ""
        data.user_remap(backup)
        bpy.data.batch_remove([data])
        backup.name = name
        if keys:
            keys.name = keys_name
        self._initial_uids.add(backup.session_uid)


def is_linked(block: ID) -> bool:
    return bool(block.library or block.override_library)


def require_editable(obj: Object) -> None:
    if is_linked(obj):
        raise OperatorError(
            f'"{obj.name}" is linked from another file, so it is read-only. Use '
            "Object > Relations > Make Local."
        )


@contextmanager
def enter_object_mode(context: Context, *, restore: bool = True) -> Iterator[None]:
    """Flush Edit or Sculpt Mode to the mesh. An error restores the mode even without `restore`."""
    active = context.view_layer.objects.active
    mode = active.mode if active else "OBJECT"
    if mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    must_restore = True
    try:
        yield
        must_restore = restore
    finally:
        if must_restore and mode != "OBJECT" and context.view_layer.objects.active == active:
            bpy.ops.object.mode_set(mode=mode)


@contextmanager
def override_attribute(items: Sequence[Any], name: str, value: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for item in items:
            stack.callback(setattr, item, name, getattr(item, name))
            setattr(item, name, value)
        yield


def _list_blocks() -> list[ID]:
    return [block for id_type in ID_TYPES for block in getattr(bpy.data, id_type)]
