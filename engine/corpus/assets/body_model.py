"""Human bodies of any age and build, and facial expressions, from the `anny` body model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix

from ...core.arrays import Floats
from ...geometry import mesh, topology
from ..rig import Rig

REFERENCE_PHENOTYPE = {"age": 0.6}


class BodyModel:
    """Every body has area 1."""

    def __init__(self) -> None:
        import anny  # an optional extra, and slow to import

        self.model = anny.Anny(local_changes="default", facial_actions="all", skinning_method="lbs")
        self.model.to(torch.float32)
        self.bone_names: list[str] = list(self.model.bone_labels)
        weights, bones = self.model.vertex_bone_weights, self.model.vertex_bone_indices
        self._skin_vertices, triangles = topology.extract_largest_component(
            self.model.faces.numpy(), len(weights)
        )
        rows = np.repeat(np.arange(len(weights)), weights.shape[1])
        matrix = csr_matrix(
            (weights.numpy().ravel(), (rows, bones.numpy().ravel())),
            (len(weights), len(self.bone_names)),
        )
        empty, parents = np.empty((0, 3)), np.array(self.model.bone_parents)
        self.reference = Rig(empty, triangles, matrix[self._skin_vertices], empty, parents, empty)
        self.reference = self._evaluate(phenotype_kwargs=REFERENCE_PHENOTYPE)

    def sample_body(self, rng: np.random.Generator) -> Rig:
        phenotype = {name: rng.beta(1.5, 1.5) for name in self.model.phenotype_labels}
        phenotype["gender"] = rng.beta(0.5, 0.5)
        phenotype["age"] = rng.uniform(0, 0.4) if rng.random() < 0.3 else rng.uniform(0.45, 1)
        names = rng.choice(self.model.local_change_labels, 40, replace=False)
        changes = {name: rng.uniform(-0.7, 0.7) for name in names}
        return self._evaluate(phenotype_kwargs=phenotype, local_changes_kwargs=changes)

    def compute_expressions(self) -> dict[str, Floats]:
        """(n, 3) the displacement of the reference body by each facial action."""
        expressions = {}
        for name in self.model.facial_action_labels:
            body = self._evaluate(phenotype_kwargs=REFERENCE_PHENOTYPE, facial_actions={name: 1.0})
            # An open mouth changes the area, and with it the scale. The root joint does not move.
            ratio = np.linalg.norm(self.reference.joints[1]) / np.linalg.norm(body.joints[1])
            expressions[name] = (ratio * body.points - self.reference.points).round(5)
        return expressions

    @torch.no_grad()
    def _evaluate(self, **parameters: Any) -> Rig:
        body = self.model(**parameters)
        points = body["rest_vertices"][0].double().numpy()[self._skin_vertices]
        size = np.sqrt(mesh.compute_total_area(points, self.reference.triangles))
        joints = body["rest_bone_heads"][0].double().numpy()
        return replace(self.reference, points=points / size, joints=joints / size)
