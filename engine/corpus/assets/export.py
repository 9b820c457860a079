"""Write the asset file, after which generating examples needs neither Blender nor `anny`."""

from pathlib import Path
from typing import Any

import numpy as np

from ... import api
from ...core.arrays import Floats
from ...core.atomic_write import write_atomically
from ...core.shape import Shape
from .body_model import BodyModel
from .creatures import load_creatures
from .cross_species import compute_cross_species_tables
from .library import HUMAN, HUMAN_LABELS, QUADRUPED_LABELS, pack_rig

BODY_COUNT = 300
COMPONENT_COUNT = 80
HEAD_WEIGHT = 4.0  # keeps facial variation among the principal components
HUMANOID_PREFIXES = ("human-", "Smooth_", "Animated_", "AnimationLibrary", "Zombie")


def export_assets(creature_directory: Path, path: Path) -> None:
    model, rigs = BodyModel(), load_creatures(creature_directory)
    reference = model.reference
    arrays: dict[str, Any] = pack_rig(HUMAN, reference) | _compress_bodies(model)
    for name, rig in rigs.items():
        arrays |= pack_rig(name, rig)
        if name.startswith(HUMANOID_PREFIXES):  # model-labeled, by the current model
            source, target = (Shape(x.points, x.triangles) for x in (reference, rig))
            match = api.match(source, target, "best")
            if not match.doubtful:
                arrays[f"{name}/{HUMAN_LABELS}"] = np.half(match.matrix @ reference.points)
    for name, table in compute_cross_species_tables(rigs).items():
        arrays[f"{name}/{QUADRUPED_LABELS}"] = np.half(table)
    with write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)


def _compress_bodies(model: BodyModel) -> dict[str, Floats]:
    rng, reference = np.random.default_rng(0), model.reference
    bodies = (model.sample_body(rng) for _ in range(BODY_COUNT))
    rows = np.array([np.r_[body.points, body.joints].ravel() for body in bodies])
    neck_height = reference.joints[model.bone_names.index("neck01"), 2]
    is_head = np.r_[reference.points, reference.joints][:, 2] > neck_height
    weights = np.repeat(np.where(is_head, HEAD_WEIGHT, 1), 3)
    left, values, right = np.linalg.svd((rows - rows.mean(axis=0)) * weights, full_matrices=False)
    expressions = model.compute_expressions()
    return {
        "bone_names": np.array(model.bone_names),
        "body_mean": rows.mean(axis=0),
        "body_coefficients": (left * values)[:, :COMPONENT_COUNT],
        "body_components": (right[:COMPONENT_COUNT] / weights).astype(np.float16),
        "expression_names": np.array(list(expressions)),
        "expressions": np.array(list(expressions.values()), np.float16),
    }
