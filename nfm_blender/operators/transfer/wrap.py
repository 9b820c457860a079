"""Wrap."""

from typing import Any

import numpy as np
from bpy.props import BoolProperty
from bpy.types import Context, Object
from numpy.typing import NDArray

from ...client.scheduler import Task
from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene import key_blocks, meshes, mirror_modifier, skin_weights, wrapped_copy
from ...scene.armature import actions, attachment
from ...scene.armature.skeleton import get_source_rig
from ...scene.grouping import find_rig
from ...scene.multi_object import iterate_parts, require_meshes
from ...scene.references import ObjectRef
from ...scene.selection import Character, Pair
from ...scene.transaction import Transaction, override_attribute
from ...storage import match_storage
from .. import preview, requests
from ..base import JobOperator
from .rig import add_clips, create_rig, stream_clips


class Wrap(JobOperator):
    """Fit a copy of the source, with its faces, UVs and weights, onto the target's surface"""

    bl_idname = "nfm.wrap"
    bl_label = "Wrap"
    icon = "MOD_SHRINKWRAP"
    per_character = True

    hide_target: BoolProperty(
        name="Hide Target", description="Hide the target, which the copy coincides with"
    )
    rig: BoolProperty(
        name="Rig",
        description="Fit a copy of the source's armature inside the copy, with its actions",
        default=True,
    )

    def build_request(self, context: Context, pair: Pair) -> Request:
        require_meshes(pair.sources, "faces")
        # Under a Mirror modifier, the stored reverse match covers only one half of the copy.
        is_reverse = not mirror_modifier.has_mirror(*pair.sources)
        request = requests.create_request(context, pair, "wrap", reverse=is_reverse)
        if is_reverse:
            request.add_surface("target", meshes.read_evaluated_surface(context, pair.targets))
        else:
            requests.add_surfaces(request, context, pair)
        requests.add_mask(request, context, "target", pair.targets, base=not is_reverse)
        with wrapped_copy.create_templates(context, pair.sources) as templates:
            role = "source" if is_reverse else "template"
            request.add_surface(role, meshes.read_evaluated_surface(context, templates))
            request.options[f"{role}.name"] = meshes.format_names(pair.sources)
            requests.add_mask(request, context, role, templates)
            rigs = {rig for source in pair.sources if (rig := find_rig(source))}
            with override_attribute(list({rig.data for rig in rigs}), "pose_position", "REST"):
                request.arrays["rest"] = meshes.read_evaluated_surface(context, templates).vertices
                request.arrays["offsets"], request.options["keys"] = _read_keys(templates)
            if self.rig and len(rigs) == 1 and _has_bone_weights(context, templates):
                (rig,) = rigs
                groups = requests.add_skin(request, context, templates, rig)
                add_clips(request, rig, groups, has_animation=True)
        return request

    def stream_input(self, context: Context, request: Request, sources: list[ObjectRef]) -> Task:
        if request.state:
            yield from stream_clips(request, sources)

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        arrays, is_mirrored = result.arrays, result.options["is_mirrored"]
        copies = tuple(
            wrapped_copy.create_copy(context, source, pair.target, is_mirrored)
            for source in pair.sources
        )
        sizes = [rows.stop - rows.start for _, rows in iterate_parts(copies)]
        key_sizes = np.repeat(sizes, [len(key_blocks.list_keys(copy)) for copy in copies])
        if (sum(sizes), key_sizes.sum()) != (len(arrays["vertices"]), len(arrays["offsets"])):
            raise OperatorError(f'"{meshes.format_names(pair.sources)}" has changed. Try again.')
        replacements = dict(zip(pair.sources, copies, strict=True))
        if result.state:
            replacements[get_source_rig(pair.sources)] = _attach_rig(
                context, pair, copies, result, txn
            )
        elif self.rig and any(map(find_rig, pair.sources)):
            txn.notes.append("The copy has no rig: that needs weights for exactly one armature.")
        wrapped_copy.retarget_drivers(replacements)
        offsets = iter(np.split(arrays["offsets"], np.cumsum(key_sizes)))
        for copy, rows in iterate_parts(copies):
            match_storage.clear_match(copy)
            copy.nfm.pins.clear()
            preview.remove_preview(copy)
            key_offsets = [next(offsets) for _ in key_blocks.list_keys(copy)]
            wrapped_copy.write_shapes(context, copy, arrays["vertices"][rows], key_offsets)
        txn.on_commit(lambda: preview.hide_preview(context))
        if self.hide_target:
            txn.on_commit(lambda: [target.hide_set(True) for target in pair.targets])
        return f'"{meshes.format_names(copies)}" lies on "{meshes.format_names(pair.targets)}".'


def _has_bone_weights(context: Context, parts: Character) -> bool:
    arrays = skin_weights.read_sparse_weights(context, parts)[1]
    return "bones" in arrays and bool(arrays["bones"][arrays["groups"]].any())


def _attach_rig(
    context: Context, pair: Pair, copies: Character, result: Result, txn: Transaction
) -> Object:
    """The actions get muted NLA tracks, since a playing one would move `copies` off the target."""
    rig, retargeted = create_rig(context, pair, result, f"{copies[0].name} Rig")
    actions.clear_actions(rig)
    actions.assign_actions(rig, retargeted)
    bones = skin_weights.list_deforming_bones(rig)
    for source, copy in zip(pair.sources, copies, strict=True):
        if bone := skin_weights.find_parent_bone(source):
            for name in bones.intersection(copy.vertex_groups.keys()):
                copy.vertex_groups.remove(copy.vertex_groups[name])
            copy.vertex_groups.new(name=bone).add(range(len(copy.data.vertices)), 1, "REPLACE")
    group_names = [{g.name: g.name for g in copy.vertex_groups} for copy in copies]
    attachment.attach_parts(copies, rig, pair.sources, group_names, txn)
    txn.notes.append(f'Its armature is "{rig.name}".')
    return rig


def _read_keys(parts: Character) -> tuple[NDArray[Any], list[tuple[str, int, int]]]:
    """Return the concatenated world-space offsets of all keys, and each one's name and rows."""
    offsets, keys = [np.empty((0, 3), np.float32)], []
    for obj, rows in iterate_parts(parts):
        linear, basis = np.array(obj.matrix_world, np.float32)[:3, :3], key_blocks.read_basis(obj)
        for key in key_blocks.list_keys(obj):
            offsets.append((key_blocks.read_key(key) - basis) @ linear.T)
            keys.append((key.name, rows.start, rows.stop))
    return np.concatenate(offsets), keys
