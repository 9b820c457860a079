"""The jobs of Transfer Weights, Bind and Fit Clothes."""

from typing import Any

import numpy as np

from .. import transfer
from ..core.arrays import Bools
from ..core.errors import InputError
from ..core.progress import ProgressCallback
from ..core.shape import Shape
from ..geometry.welded_mesh import weld_shape
from ..transfer.rig.weights import infer_bone_groups
from ..transfer.skinning import clothes, contact
from .cache import WorkerCache
from .messages import Message, unpack_shape
from .rigs import unpack_skeleton
from .weight_arrays import pack_weights, unpack_weights


def run_weights(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    pair = cache.get_pair(request)
    progress("Transferring weights", 0.2)
    weights = unpack_weights(request, pair[0])
    bones = request.arrays.get("bones", infer_bone_groups(weights))
    return Message(pack_weights(transfer.transfer_weights(*pair, weights, bones), bones))


def run_bind(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    pair, skeleton, bones = (
        cache.get_pair(request),
        unpack_skeleton(request),
        request.arrays["bones"],
    )
    progress("Binding", 0.2)
    groups = zip(request.options["group_names"], bones, strict=True)
    indices = np.array([skeleton.names.index(name) if is_bone else -1 for name, is_bone in groups])
    weights, posed = unpack_weights(request, pair[0]), request.arrays["posed"]
    binding = transfer.bind_to_skeleton(*pair, skeleton, weights, indices, posed)
    arrays = pack_weights(binding.weights, bones)
    if binding.transforms is not None:
        arrays |= {"transforms": binding.transforms, "placement": binding.placement}
    return Message(arrays, {"is_posed": binding.is_posed, "merged_count": binding.merged_count})


def run_clothes(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    """The match is the reverse one. The shape "clothes" has one part for each candidate."""
    source, target, reverse = cache.get_pair(request)
    progress("Finding the garments", 0.1)
    candidates = unpack_shape(request, "clothes")
    is_garment, is_body = _choose_garments(source, candidates, request.options)
    garments = clothes.extract_part(candidates, is_garment[candidates.parts])
    progress("Fitting", 0.3)
    fitted = clothes.fit_through_reverse(source, target, reverse, garments, is_body)
    arrays = {"positions": fitted.vertices, "linear": fitted.linear}
    if request.options["groups"]:
        progress("Transferring weights", 0.8)
        body = unpack_shape(request, "body")
        if request.options["has_target_weights"]:
            garments = Shape(fitted.vertices, garments.triangles, name=garments.name)
        weights = unpack_weights(request, body)
        bones = request.arrays.get("bones", infer_bone_groups(weights))
        weights = transfer.transfer_weights_in_place(body, garments, weights, bones)
        arrays |= pack_weights(weights, bones)
    return Message(arrays, {"garments": np.flatnonzero(is_garment).tolist()})


def _choose_garments(
    source: Shape, candidates: Shape, options: dict[str, Any]
) -> tuple[Bools, Bools]:
    """Which of the `candidates` to fit, and which vertices of the source are its body.

    "source_parts" has each candidate's part index in the source, or -1.
    """
    parts, is_selected = np.array(options["source_parts"]), np.array(options["is_selected"])
    is_covering = clothes.find_covering_parts(source)
    is_external, is_garment = parts < 0, is_covering[parts] & (parts >= 0)
    # Of a source that is selected only in part, any part but the main one is meant as a garment.
    is_optional = is_external | is_garment
    if not is_selected[~is_external].all():
        is_optional = parts != clothes.sort_parts_by_size(source)[0]
    if (is_selected & is_optional).any():
        return is_selected & is_optional, ~is_covering[source.parts]
    body = contact.Body(weld_shape(source))
    for index in np.flatnonzero(is_external):
        garment = clothes.extract_part(candidates, candidates.parts == index)
        is_garment[index] = clothes.measure_garment(body, garment).is_outside
    if not is_garment.any():
        raise InputError(
            f'No garment lies on "{source.name}". Select the garments, and then Shift-click the '
            "target."
        )
    return is_garment, ~is_covering[source.parts]
