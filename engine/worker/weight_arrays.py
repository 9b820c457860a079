"""The serialization of vertex groups."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from ..core.arrays import Bools
from ..core.shape import Shape
from ..transfer.rig.weights import quantize_weights
from .messages import Message

WEIGHT_LEVEL_COUNT = 1024  # Blender needs one call for each distinct weight in a group


def unpack_weights(request: Message, source: Shape) -> csr_matrix:
    arrays = request.arrays
    entries = arrays["weights"].astype(np.float64), (arrays["vertices"], arrays["groups"])
    return csr_matrix(entries, (len(source.vertices), request.options["groups"]))


def pack_weights(weights: csr_matrix, bones: Bools) -> dict[str, Any]:
    columns = quantize_weights(weights, bones, WEIGHT_LEVEL_COUNT).tocsc()
    return {"starts": columns.indptr, "vertices": columns.indices, "weights": columns.data}
