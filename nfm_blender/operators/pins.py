"""Adding, mirroring and removing pins."""

from typing import ClassVar

import bpy
import numpy as np
from bpy.props import IntProperty
from bpy.types import Context, Object, Operator

from ..client.session import session
from ..client.worker import Request, Result
from ..errors import OperatorError
from ..feedback import poll_with_message, report_error
from ..scene import meshes
from ..scene.selection import Character, Pair
from ..scene.transaction import Transaction, enter_object_mode, require_editable
from ..storage import pin_storage
from . import requests
from .base import JobOperator


class PinOperator(Operator):
    bl_options: ClassVar[set[str]] = {"UNDO"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        session.require_idle()
        for target in pin_storage.get_current_pair(context).targets:
            require_editable(target)


class AddPin(PinOperator):
    """Pin a vertex of the source to one of the target, both indexed after their modifiers"""

    bl_idname = "nfm.add_pin"
    bl_label = "Add Pin"
    bl_options: ClassVar[set[str]] = {"UNDO", "INTERNAL"}

    source_vertex: IntProperty(name="Source Vertex", description="A vertex index of the source")
    target_vertex: IntProperty(name="Target Vertex", description="The corresponding target vertex")

    def execute(self, context: Context) -> set[str]:
        pair = pin_storage.get_current_pair(context)
        try:
            with enter_object_mode(context):
                source = _locate_vertex(context, pair.sources, self.source_vertex)
                target = _locate_vertex(context, pair.targets, self.target_vertex)
                pin_storage.add_pin(context, *source, *target)
        except OperatorError as error:
            return report_error(self, error)
        if context.scene.nfm.mirror_pins:
            bpy.ops.nfm.mirror_pins()
        return {"FINISHED"}


class MirrorPins(JobOperator):
    """Add the symmetric counterpart of each pin that lacks one, on both shapes and in any pose"""

    bl_idname = "nfm.mirror_pins"
    bl_label = "Mirror Pins"

    @classmethod
    def get_pairs(cls, context: Context) -> list[Pair]:
        if not pin_storage.list_pins(pair := pin_storage.get_current_pair(context)):
            raise OperatorError("There is no pin to mirror. Click Pick Pins first.")
        return [pair]

    def build_request(self, context: Context, pair: Pair) -> Request:
        pins = np.array(pin_storage.resolve_pins(context, pair))
        request = Request(
            "mirror_pins", {"pins": pins}, {"model": requests.get_model_path(context)}
        )
        for role, objects in (("source", pair.sources), ("target", pair.targets)):
            request.add_surface(role, meshes.read_evaluated_surface(context, objects))
            requests.add_mask(request, context, role, objects)
        return request

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        pins = [
            (*_locate_vertex(context, pair.sources, s), *_locate_vertex(context, pair.targets, t))
            for s, t in result.arrays["pins"].tolist()
        ]
        for pin in pins:
            pin_storage.add_pin(context, *pin)
        if count := result.options["failure_count"]:
            txn.notes.append(f"No symmetric point was found for {count}; pick those yourself.")
        return f'Mirrored pins added to "{meshes.format_names(pair.targets)}": {len(pins)}.'


class RemovePin(PinOperator):
    """Remove this pin"""

    bl_idname = "nfm.remove_pin"
    bl_label = "Remove Pin"

    index: IntProperty(name="Pin", description="Its index in the list, from 0; -1 is the last")

    def execute(self, context: Context) -> set[str]:
        pins = pin_storage.list_pins(pin_storage.get_current_pair(context))
        if not -len(pins) <= self.index < len(pins):
            return report_error(self, f"There is no pin {self.index}; the pair has {len(pins)}.")
        target, pin = pins[self.index]
        target.nfm.pins.remove(list(target.nfm.pins).index(pin))
        target.update_tag()  # redraws the markers
        return {"FINISHED"}


def _locate_vertex(context: Context, objects: Character, vertex: int) -> tuple[Object, int]:
    """Convert a `vertex` index of the whole character to an object and an index within it."""
    start, name = 0, meshes.format_names(objects)
    for obj in objects:
        count = meshes.count_evaluated_vertices(context, obj)
        if 0 <= vertex - start < count:
            return obj, vertex - start
        start += count
    raise OperatorError(f'"{name}" has no vertex {vertex}. Give an index from 0 to {start - 1}.')
