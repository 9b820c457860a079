"""Transfer Weights, and binding to the source's armature."""

import numpy as np
from bpy.props import BoolProperty
from bpy.types import Context, Object
from mathutils import Matrix

from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene import key_blocks, meshes, multi_object, skin_weights
from ...scene.armature import binding
from ...scene.selection import Character, Pair, find_rig
from ...scene.transaction import Transaction, override_attribute
from ..base import JobOperator
from ..requests import add_skin, add_surfaces, create_request, require_bone_weights
from .pose import POSE_KEY, read_unposed_surface
from .replacement import replace_mirrored_targets, simulate_replacement

REST_KEY = "NFM Rest"  # in files that version 0.1 has bound


class TransferWeights(JobOperator):
    """Give the target the source's vertex groups, normalised, smoothed where confidence is low"""

    bl_idname = "nfm.transfer_weights"
    bl_label = "Transfer Weights"
    icon = "GROUP_VERTEX"
    per_character = True

    bind: BoolProperty(
        name="Bind to Armature",
        description="Let the source's own armature deform the target. Clothes that lie on the "
        "source stay where they are; a character is moved into the armature's rest pose",
    )
    overwrite: BoolProperty(
        name="Replace Same Names",
        description="Replace the target's vertex groups of the same name instead of keeping both",
    )

    def build_request(self, context: Context, pair: Pair) -> Request:
        multi_object.require_meshes(pair.sources + pair.targets, "vertex groups")
        if self.bind:
            return self._build_bind_request(context, pair)
        request = create_request(context, pair, "weights")
        names, arrays = skin_weights.read_sparse_weights(context, pair.sources)
        if not names:
            name = meshes.format_names(pair.sources)
            raise OperatorError(f'"{name}" has no vertex groups. Choose a source that has weights.')
        request.arrays |= arrays
        request.state, request.options["groups"] = (names, False), len(names)
        add_surfaces(request, context, pair)
        return request

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        names, matrices = result.state[0], [obj.matrix_world.copy() for obj in pair.targets]
        bones = skin_weights.list_deforming_bones(*map(find_rig, pair.sources))
        targets = replace_mirrored_targets(context, pair, txn) if self.bind else pair.targets
        options = {"bones": bones, "bind": self.bind, "overwrite": self.overwrite}
        groups = [
            skin_weights.write_groups(context, obj, names, result.arrays, rows, txn, **options)
            for obj, rows in multi_object.iterate_parts(targets)
        ]
        report = f'"{meshes.format_names(targets)}" has {len(names)} new vertex groups'
        if not self.bind:
            return f"{report}."
        rig = _bind_parts(context, Pair(pair.sources, targets), matrices, groups, result, txn)
        if count := result.options["merged_count"]:
            txn.notes.append(
                f'{count} bones of "{rig.name}" are too far from the target\'s joints, so their '
                "parents have their weights. Transfer Rig fits every bone."
            )
        return f'{report}, and is bound to "{rig.name}".'

    def _build_bind_request(self, context: Context, pair: Pair) -> Request:
        request, rig = create_request(context, pair, "bind"), _get_single_rig(pair.sources)
        names = add_skin(request, context, pair.sources, rig)
        require_bone_weights(request, pair.sources, rig)
        request.state = names, len(self.get_pairs(context)) > 1
        request.add_surface("source", multi_object.read_rest_surface(context, pair.sources))
        request.arrays["posed"] = meshes.read_evaluated_surface(context, pair.sources).vertices
        with (
            simulate_replacement(context, pair, request) as targets,
            override_attribute(binding.list_armature_modifiers(*targets), "show_viewport", False),
        ):
            surface = read_unposed_surface(context, targets, POSE_KEY, REST_KEY)
            request.add_surface("target", surface)
        return request


def _bind_parts(
    context: Context,
    pair: Pair,
    matrices: list[Matrix],
    groups: list[dict[str, str]],
    result: Result,
    txn: Transaction,
) -> Object:
    """Returns the armature. `matrices` are those of the targets before any of them moved."""
    rig, transforms = _get_single_rig(pair.sources), result.arrays.get("transforms")
    placement = result.arrays.get("placement", np.eye(4))
    if transforms is not None and result.state[1]:  # many characters must not share one location
        offset = np.linalg.inv(placement)
        rig = binding.create_rig_instance(context, rig, pair.target, Matrix(offset.tolist()))
        transforms, placement = offset[:3, :3] @ transforms, np.eye(4)
        transforms[..., 3] += offset[:3, 3]
    parts = zip(multi_object.iterate_parts(pair.targets), matrices, groups, strict=True)
    for (obj, rows), matrix, group_names in parts:
        key_blocks.unpin_key(obj, txn)
        for key in key_blocks.list_keys(obj, (POSE_KEY, REST_KEY)):
            key.mute = True
            if key.name.startswith(REST_KEY):
                obj.shape_key_remove(key)
        new_matrix = Matrix(placement.tolist()) @ matrix
        binding.parent_to_rig(context, obj, rig, new_matrix, pair.sources, txn)
        binding.move_vertices(
            obj, matrix, np.eye(4)[:3] if transforms is None else transforms[rows]
        )
        modifiers = binding.replace_armature_modifiers(obj, rig, pair.sources, group_names, txn)
        if result.options["is_posed"]:
            binding.remove_pose(context, obj, modifiers)
    return rig


def _get_single_rig(sources: Character) -> Object:
    rigs = set(map(find_rig, sources)) - {None}
    if len(rigs) != 1:
        raise OperatorError(
            f'"{meshes.format_names(sources)}" has no single armature to bind to. Disable Bind to '
            "Armature, or give the source an Armature modifier."
        )
    return rigs.pop()
