"""Other tools on the same pair. Both shapes have the same position and orientation."""

from collections.abc import Callable
from pathlib import Path

import bpy
import numpy as np

from benchmarks.timing.measure import MeshPair, Metrics, time_call
from benchmarks.timing.operators import create_scene
from engine import examples
from engine.core.arrays import Ints
from nfm_blender.scene import meshes


def time_data_transfer(pair: MeshPair, _: Path) -> Metrics:
    """Nearest face, interpolated: Blender transfers the source's rest positions as colors."""
    source, target = create_scene(pair)
    colors = np.c_[pair.source.rest + 2, np.ones(len(pair.source.rest))]
    source.data.color_attributes.new("Rest", "FLOAT_COLOR", "POINT").data.foreach_set(
        "color", colors.ravel()
    )
    target.data.color_attributes.new("Rest", "FLOAT_COLOR", "POINT")
    modifier = target.modifiers.new("Transfer", "DATA_TRANSFER")
    modifier.object, modifier.use_vert_data = source, True
    modifier.data_types_verts, modifier.vert_mapping = {"COLOR_VERTEX"}, "POLYINTERP_NEAREST"
    metrics = time_call(lambda _: bpy.ops.object.modifier_apply(modifier=modifier.name))[0]
    transferred = meshes.read_array(
        target.data.color_attributes["Rest"].data, "color", np.float32, 4
    )
    return metrics | {
        "error": examples.compute_position_error(transferred[:, :3] - 2, pair.source, pair.target)
    }


def time_pyfm(pair: MeshPair, _: Path) -> Metrics:
    """Functional maps from WKS, then ZoomOut, with the settings of pyFM's own first example."""
    from pyFM.functional import FunctionalMapping
    from pyFM.mesh import TriMesh

    def solve(_: object) -> Ints:
        shapes = (TriMesh(fox.vertices, fox.triangles) for fox in (pair.source, pair.target))
        model = FunctionalMapping(*shapes)
        model.preprocess(descr_type="WKS", subsample_step=2)
        model.fit(K=30, w_descr=1, w_lap=0.1, w_dcomm=1, w_orient=1)
        return model.get_p2p(model.zoomout_refine(nit=16, step=5))

    metrics, vertex = time_call(solve)
    return metrics | {
        "error": examples.compute_position_error(pair.source.rest[vertex], pair.source, pair.target)
    }


CASES: dict[str, Callable[..., Metrics]] = {"data_transfer": time_data_transfer, "pyfm": time_pyfm}
