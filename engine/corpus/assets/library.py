"""The asset file: human bodies as principal components, and rigged creatures with their labels."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from ...core.arrays import Floats
from ..characters.skeleton import HumanSkeleton
from ..rig import Rig

ASSET_FILE = "assets.npz"
HUMAN = "person"
MAX_CLIP_FRAMES = 120
# Keys under a creature's name: its positions on the reference human, or its cross-species table.
HUMAN_LABELS, QUADRUPED_LABELS = "on_person", "kin"


def pack_rig(name: str, rig: Rig) -> dict[str, Floats]:
    arrays = {
        "points": rig.points.astype(np.float64 if name == HUMAN else np.float16),
        "triangles": rig.triangles.astype(np.int32),
        "weights": np.rint(255 * rig.weights.toarray()).astype(np.uint8),
        "joints": rig.joints,
        "parents": rig.parents,
        "clips": rig.clips[:: max(1, len(rig.clips) // MAX_CLIP_FRAMES)].astype(np.float16),
    }
    return {f"{name}/{key}": array for key, array in arrays.items()}


def compute_own_labels(rig: Rig) -> Floats:
    """(n, 12) for a rig that belongs to no family: rest positions and normals, twice."""
    return np.tile(np.c_[rig.points, rig.normals], 2)


class AssetLibrary:
    def __init__(self, path: Path) -> None:
        self._file = np.load(path)
        self._rigs: dict[str, tuple[Rig, Floats]] = {}
        names = sorted({key.split("/")[0] for key in self._file if "/" in key} - {HUMAN})
        self.quadrupeds = [name for name in names if f"{name}/{QUADRUPED_LABELS}" in self._file]
        self.humanoids = [name for name in names if f"{name}/{HUMAN_LABELS}" in self._file]
        self.creatures = [name for name in names if name not in self.quadrupeds + self.humanoids]

    @cached_property
    def skeleton(self) -> HumanSkeleton:
        return HumanSkeleton(self._file["bone_names"].tolist(), self.get_rig(HUMAN)[0])

    @cached_property
    def _body_space(self) -> list[Floats]:
        keys = ("body_mean", "body_components", "body_coefficients")
        return [self._file[key].astype(np.float32) for key in keys]

    @cached_property
    def _expressions(self) -> tuple[Floats, Floats]:
        return self._file["expression_names"], self._file["expressions"]

    def sample_body(self, rng: np.random.Generator) -> Rig:
        """A blend of two stored bodies."""
        mean, components, coefficients = self._body_space
        first, second = rng.choice(coefficients, 2)
        rows = mean + (first + rng.uniform(-0.2, 0.4) * (second - first)) @ components
        reference = self.get_rig(HUMAN)[0]
        points, joints = np.split(rows.reshape(-1, 3).astype(float), [len(reference.points)])
        return replace(reference, points=points, joints=joints)

    def sample_expression(self, rng: np.random.Generator) -> Floats:
        """(n, 3) a displacement of the body. One face in four has closed eyes."""
        names, displacements = self._expressions
        weights = rng.random(len(names)) * (rng.random(len(names)) < rng.choice([0, 0.03, 0.1]))
        weights[np.char.startswith(names, "eyeBlink")] = rng.choice([0, 0, 0, 1]) + rng.normal(
            0, 0.1
        )
        return np.einsum("e,enc->nc", weights, displacements)

    def get_rig(self, name: str) -> tuple[Rig, Floats]:
        """A rig and its (n, 12) labels: position and normal on itself, then on its family's."""
        if name not in self._rigs:
            points, triangles, weights, joints, parents, clips = (
                self._file[f"{name}/{key}"]
                for key in ("points", "triangles", "weights", "joints", "parents", "clips")
            )
            weights = csr_matrix(weights / weights.sum(axis=1, keepdims=True))
            rig = Rig(
                points.astype(float),
                triangles.astype(int),
                weights,
                joints,
                parents,
                clips.astype(float),
            )
            self._rigs[name] = rig, self._compute_labels(name, rig)
        return self._rigs[name]

    def _compute_labels(self, name: str, rig: Rig) -> Floats:
        labels = compute_own_labels(rig)
        if name in self.humanoids:
            human = self.get_rig(HUMAN)[0]
            positions = self._file[f"{name}/{HUMAN_LABELS}"].astype(float)
            labels[:, 6:] = np.c_[
                positions, human.normals[cKDTree(human.points).query(positions)[1]]
            ]
        elif name in self.quadrupeds:
            table = self._file[f"{name}/{QUADRUPED_LABELS}"].astype(float)
            weights = [1] * 3 + [0.012] * 3
            rows = table[cKDTree(table[:, :6] * weights).query(labels[:, :6] * weights)[1]]
            labels[:, 6:] = np.c_[rows[:, 6:9] + rig.points - rows[:, :3], rows[:, 9:]]
        return labels
