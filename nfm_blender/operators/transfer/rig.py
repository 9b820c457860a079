"""Transfer Rig."""

import numpy as np
from bpy.props import BoolProperty
from bpy.types import Action, Context, Object

from ...client.scheduler import Task
from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene import key_animation, meshes, multi_object, skin_weights
from ...scene.armature import actions, attachment, fitted_copy, skeleton
from ...scene.references import ObjectRef, resolve_objects
from ...scene.selection import Pair
from ...scene.transaction import Transaction
from ..base import JobOperator
from ..requests import add_skin, create_request, require_bone_weights
from .replacement import replace_mirrored_targets, simulate_replacement

MAX_LISTED_BONES = 4


class TransferRig(JobOperator):
    """Fit a copy of the source's armature inside the target, with its weights and actions"""

    bl_idname = "nfm.transfer_rig"
    bl_label = "Transfer Rig"
    icon = "ARMATURE_DATA"
    per_character = True

    animation: BoolProperty(
        name="Actions",
        description="Retarget the source's actions and NLA tracks to the new armature",
        default=True,
    )

    def build_request(self, context: Context, pair: Pair) -> Request:
        multi_object.require_meshes(pair.sources + pair.targets, "vertex groups")
        request, rig = create_request(context, pair, "rig"), skeleton.get_source_rig(pair.sources)
        groups = add_skin(request, context, pair.sources, rig)
        require_bone_weights(request, pair.sources, rig)
        request.add_surface("source", multi_object.read_rest_surface(context, pair.sources))
        with (
            attachment.suspend_old_animation(context, pair.targets),
            simulate_replacement(context, pair, request) as targets,
        ):
            request.add_surface("target", meshes.read_base_surface(context, targets))
        add_clips(request, rig, groups, self.animation)
        return request

    def stream_input(self, context: Context, request: Request, sources: list[ObjectRef]) -> Task:
        return stream_clips(request, sources)

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        arrays, (groups, _, clips) = result.arrays, result.state
        rig, retargeted = create_rig(context, pair, result, _name_rig(pair))
        actions.assign_actions(rig, retargeted)
        if not clips:
            actions.clear_actions(rig)
        deforming = skin_weights.list_deforming_bones(rig)
        with attachment.suspend_old_animation(context, pair.targets):
            targets = replace_mirrored_targets(context, pair, txn)
            group_names = []
            for obj, rows in multi_object.iterate_parts(targets):
                attachment.apply_old_pose(context, obj, txn)
                group_names.append(
                    skin_weights.write_groups(
                        context, obj, groups, arrays, rows, txn, bones=deforming
                    )
                )
            attachment.attach_parts(targets, rig, pair.sources, group_names, txn)
        if missing := result.options["missing"]:
            more = " and more" * (len(missing) > MAX_LISTED_BONES)
            names = ", ".join(missing[:MAX_LISTED_BONES]) + more
            txn.notes.append(f'The target has no part for {names}; in "{rig.name}" they are inert.')
        source = skeleton.get_source_rig(pair.sources)
        txn.on_commit(lambda: key_animation.redirect_drivers(targets, source, rig))
        name = meshes.format_names(targets)
        return f'"{name}" has the armature "{rig.name}", with {len(clips)} actions.'


def add_clips(request: Request, rig: Object, groups: list[str], has_animation: bool) -> None:
    """After `add_skin`, complete `request` for `stream_clips` and `create_rig`."""
    clips = actions.find_clips(rig) if has_animation else {}
    request.state = groups, request.options["skeleton"]["names"], list(clips)
    request.options |= {
        "roles": list(clips.values()),
        "rotation_modes": actions.list_rotation_modes(rig),
    }
    request.arrays["armature"] = np.array(rig.matrix_world)
    request.arrays["is_local"] = np.array([b.bone.use_local_location for b in rig.pose.bones])


def stream_clips(request: Request, sources: list[ObjectRef]) -> Task:
    clips = request.state[2]
    for index, clip in enumerate(clips):
        yield "Reading actions", index / len(clips)
        rig = skeleton.get_source_rig(resolve_objects(sources))
        names = (f"{name}.{index}" for name in ("frames", "samples", "is_keyed"))
        request.arrays |= zip(names, actions.sample_clip(rig, clip), strict=True)


def create_rig(
    context: Context, pair: Pair, result: Result, name: str
) -> tuple[Object, dict[actions.Clip, Action]]:
    """Return the fitted armature and the retargeted actions, which the caller must assign."""
    arrays, (_, bone_names, clips) = result.arrays, result.state
    source = skeleton.get_source_rig(pair.sources)
    if skeleton.read_skeleton(source)[1]["skeleton"]["names"] != bone_names:
        raise OperatorError(f'The bones of "{source.name}" have changed. Try again.')
    collection = multi_object.find_collection(context, pair.target)
    rig = fitted_copy.create_fitted_copy(context, source, collection, name, arrays)
    # Before the next evaluation, in which the source's actions would move the copy.
    retargeted = {
        clip: actions.write_clip(
            rig, clip, *(arrays[f"{n}.{index}"] for n in ("frames", "samples", "is_keyed"))
        )
        for index, clip in enumerate(clips)
    }
    return rig, retargeted


def _name_rig(pair: Pair) -> str:
    parent = pair.target.parent
    is_named_by_parent = len(pair.targets) > 1 and parent and parent.type == "EMPTY"
    return f"{(parent if is_named_by_parent else pair.target).name} Rig"
