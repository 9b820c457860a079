"""Builds the parts of a request that several operators share."""

import bpy
import numpy as np
from bpy.types import Context, Object

from ..client.worker import Request
from ..errors import OperatorError
from ..scene import meshes, skin_weights, vertex_groups
from ..scene.armature import skeleton
from ..scene.selection import Character, Pair
from ..storage.match_storage import load_match


def create_request(context: Context, pair: Pair, job: str, reverse: bool = False) -> Request:
    """Create a request with the stored match of all target parts, or its `reverse`."""
    part_pairs = [pair] if reverse else [Pair(pair.sources, (obj,)) for obj in pair.targets]
    parts, counts = zip(*(load_match(context, part, reverse) for part in part_pairs), strict=True)
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Request(job, arrays, {"match.source_count": counts[0]})


def get_model_path(context: Context) -> str:
    """Return the absolute path of the scene's model, or "" for the shipped one."""
    return context.scene.nfm.model and bpy.path.abspath(context.scene.nfm.model)


def add_surfaces(request: Request, context: Context, pair: Pair) -> None:
    """Add the surfaces that the forward match relates: the evaluated source and the base target."""
    request.add_surface("source", meshes.read_evaluated_surface(context, pair.sources))
    request.add_surface("target", meshes.read_base_surface(context, pair.targets))


def add_mask(
    request: Request, context: Context, role: str, objects: Character, *, base: bool = False
) -> None:
    """Add which evaluated or `base` vertices the engine must ignore."""
    if any(obj.nfm.mask for obj in objects):
        masks = [vertex_groups.read_mask(context, obj, base) for obj in objects]
        request.arrays[f"{role}.ignored"] = np.concatenate(masks)


def add_skin(request: Request, context: Context, sources: Character, rig: Object) -> list[str]:
    """Add the skeleton of `rig` and the weights of `sources`. Returns the names of the groups."""
    groups, weights = skin_weights.read_sparse_weights(context, sources)
    arrays, options = skeleton.read_skeleton(rig)
    request.arrays |= {"bones": np.zeros(len(groups), bool)} | weights | arrays
    request.options |= options | {"groups": len(groups), "group_names": groups}
    return groups


def require_bone_weights(request: Request, sources: Character, rig: Object) -> None:
    """Reject a `request` in which `add_skin` found no weight for any bone."""
    if not request.arrays["bones"][request.arrays["groups"]].any():
        raise OperatorError(
            f'"{meshes.format_names(sources)}" has no weights for the bones of '
            f'"{rig.name}". Parent it to that armature With Automatic Weights.'
        )
