"""An armature as arrays. The objects that its constraints target count as further bones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from bpy.types import Context, Object, PoseBone
from numpy.typing import NDArray

from ...errors import OperatorError
from .. import meshes
from ..grouping import Character, find_rig

HELPER_TYPES = {"EMPTY", "CURVE"}
LIMIT_CONSTRAINTS = {"LIMIT_ROTATION", "LIMIT_LOCATION", "LIMIT_SCALE"}


def get_source_rig(sources: Character) -> Object:
    rigs, name = set(map(find_rig, sources)) - {None}, meshes.format_names(sources)
    if not rigs:
        raise OperatorError(
            f'"{name}" has no armature. Select the rigged character first, then Shift-click the '
            "one that needs a rig."
        )
    if len(rigs) > 1:
        raise OperatorError(f'"{name}" has several armatures. Join them, or match one part.')
    return rigs.pop()


def read_skeleton(rig: Object) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arrays and the options of a request. Matrices are in world space."""
    bones, helpers = [bone.bone for bone in rig.pose.bones], list_helpers(rig)
    if not bones:
        raise OperatorError(f'"{rig.name}" has no bones. Choose a source with a skeleton.')
    indices = {bone.name: index for index, bone in enumerate(bones)}
    indices |= {helper: len(bones) + index for index, helper in enumerate(helpers)}
    matrices = [rig.matrix_world @ bone.matrix_local for bone in bones]
    matrices += [helper.matrix_world.normalized() for helper in helpers]
    lengths = [bone.length for bone in bones]
    lengths += [np.median(lengths) * rig.matrix_world.median_scale] * len(helpers)
    parents = [indices[bone.parent.name] if bone.parent else -1 for bone in bones]
    constrained, poles, chains = set(), [], []
    for bone, constraint in iterate_constraints(rig):
        chain = [indices[item.name] for item in list_chain(bone, constraint)]
        if constraint.type not in LIMIT_CONSTRAINTS:
            constrained.update(chain)
        if constraint.type == "IK":
            chains.append(chain)
            pole = constraint.pole_target
            if (key := constraint.pole_subtarget if pole == rig else pole) in indices:
                poles.append((indices[key], chain[0]))
    arrays = {
        "skeleton.parents": np.array(parents + [-1] * len(helpers)),
        "skeleton.matrices": np.array(matrices),
        "skeleton.lengths": np.array(lengths),
    }
    options = {
        "names": [item.name for item in (*bones, *helpers)],
        "hinges": [index for index, bone in enumerate(bones) if not bone.use_inherit_rotation],
        "constrained": sorted(constrained),
        "poles": poles,
        "ik_chains": chains,
    }
    return arrays, {"skeleton": options}


def read_poses(context: Context, rig: Object) -> NDArray[Any]:
    """Return the (b, 4, 4) world matrices of the evaluated bones."""
    evaluated = rig.evaluated_get(context.evaluated_depsgraph_get())
    matrices = meshes.read_array(evaluated.pose.bones, "matrix", np.float32, 16)
    return np.array(evaluated.matrix_world) @ matrices.reshape(-1, 4, 4).transpose(0, 2, 1)


def iterate_constraints(rig: Object) -> Iterator[tuple[PoseBone, Any]]:
    return ((bone, constraint) for bone in rig.pose.bones for constraint in bone.constraints)


def iterate_constraint_targets(rig: Object) -> Iterator[tuple[Any, str]]:
    """Yield the owner and the name of every property of a constraint that holds an object."""
    for _, constraint in iterate_constraints(rig):
        for owner in (constraint, *getattr(constraint, "targets", ())):
            for name in ("target", "pole_target", "space_object"):
                if getattr(owner, name, None):
                    yield owner, name


def list_helpers(rig: Object) -> list[Object]:
    """Return the empties and curves that the constraints of `rig` target."""
    targets = (getattr(owner, name) for owner, name in iterate_constraint_targets(rig))
    return list(dict.fromkeys(obj for obj in targets if obj.type in HELPER_TYPES))


def list_chain(bone: PoseBone, constraint: Any) -> list[PoseBone]:
    """Return the bones that `constraint` poses, parents first."""
    if constraint.type not in {"IK", "SPLINE_IK"}:
        return [bone]
    chain = [bone, *bone.parent_recursive][not getattr(constraint, "use_tail", True) :]
    return chain[: constraint.chain_count or None][::-1] or [bone]
