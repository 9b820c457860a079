"""Training examples: a degraded subject, with the network's inputs and a label at each sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from ..core.arrays import Floats
from ..core.shape import Shape
from ..geometry import mesh
from ..geometry.closest_point import SurfaceLocator, interpolate_barycentric
from ..geometry.welded_mesh import clean_shape
from ..network.inputs import compute_inputs
from ..proxy.remesh import CROP_SIZES, DEFAULT_SIZES, ProxySizes, build_proxy
from ..proxy.spectra import compute_spectra
from . import degradation
from .assets.library import AssetLibrary
from .subjects import CLOSE_UPS, Subject, generate_subjects, normalize_subject

CLOUD_POINT_COUNT = 5000


class Kind(NamedTuple):
    """How often a kind is drawn, and the probability of each degradation."""

    weight: float
    fusion: float
    partiality: float
    decimation: float = 0.0
    point_cloud: float = 0.0


KINDS = {
    "person": Kind(12, 0.35, 0.4, 0.1, 0.15),
    "contact": Kind(12, 1.0, 0.05),
    "dressed": Kind(12, 0.45, 0.08, 0.35),
    "cartoon": Kind(7, 0.5, 0.05, 0.3),
    "toy": Kind(6, 0.6, 0.03, 0.2),
    "plush": Kind(6, 0.55, 0.0, 0.3),
    "robot": Kind(2.5, 0.4, 0.03),
    "humanoid": Kind(2, 0.3, 0.15),
    "quadruped": Kind(16, 0.3, 0.3, 0.15),
    "creature": Kind(3, 0.3, 0.35),
    "procedural": Kind(6, 0.25, 0.4),
    "hybrid": Kind(3.5, 0.15, 0.55),
    "person_fragment": Kind(5, 0.1, 1.0),
    "quadruped_fragment": Kind(6, 0.05, 1.0),
    "head": Kind(4, 0.4, 0.0, 0.25),
    "face": Kind(2, 0.4, 0.0, 0.15),
    "hand": Kind(5, 0.25, 0.0, 0.45),
    "foot": Kind(0.8, 0.4, 0.0, 0.3),
    "muzzle": Kind(1.2, 0.0, 0.0, 0.3),
}


@dataclass(frozen=True, eq=False)
class Example:
    kind: str
    subject: Subject
    shape: Shape
    is_partial: bool

    def compute_labels(self, points: Floats, normals: Floats) -> Floats:
        """(q, 12) the subject's labels at `points` of the degraded shape."""
        subject = self.subject
        locator = SurfaceLocator(subject.points, subject.triangles, 0.005)
        triangle, barycentric = locator.locate(points, normals)
        return interpolate_barycentric(subject.labels, subject.triangles[triangle], barycentric)

    def to_tensors(self, sizes: ProxySizes = DEFAULT_SIZES) -> dict[str, Tensor]:
        surface = clean_shape(self.shape)
        proxy = build_proxy(surface, sizes)
        inputs = compute_inputs(proxy, compute_spectra(proxy))
        count = len(inputs.points)
        samples = proxy.points[:count] / proxy.scale * surface.size + surface.center
        labels = torch.from_numpy(self.compute_labels(samples, proxy.normals[:count]))
        tensors = inputs._asdict() | {"labels": labels}
        return {name: tensor.half().contiguous() for name, tensor in tensors.items()}


def sample_kind(rng: np.random.Generator) -> str:
    weights = np.array([kind.weight for kind in KINDS.values()])
    return str(rng.choice(list(KINDS), p=weights / weights.sum()))


def sample_sizes(kind: str, rng: np.random.Generator) -> ProxySizes:
    """Close-ups are mostly matched as the zoom's crops, and `fast` lies between the two sizes."""
    probability = 0.55 if kind in (*CLOSE_UPS, "muzzle") else 0.1
    return CROP_SIZES if rng.random() < probability else DEFAULT_SIZES


def generate_examples(
    kind: str, library: AssetLibrary, rng: np.random.Generator
) -> Iterator[Example]:
    for subject in generate_subjects(kind, library, rng):
        yield _degrade_subject(kind, normalize_subject(subject), rng)


def _degrade_subject(kind: str, subject: Subject, rng: np.random.Generator) -> Example:
    is_fused, is_partial, is_decimated, is_cloud = rng.random(4) < KINDS[kind][1:]
    points, triangles = subject.points, subject.triangles
    # Geodesic cuts need one connected surface.
    if is_fused or (is_partial and kind in ("dressed", "cartoon", "toy", "robot")):
        closed = degradation.cap_boundary(points, triangles)
        points, triangles = degradation.fuse_surface(*closed, rng.uniform(0.007, 0.013))
    if subject.crop_distances is not None:
        distances = subject.crop_distances[cKDTree(subject.points).query(points)[1]]
        triangles = triangles[(distances < 1)[triangles].all(axis=1)]
    if is_decimated:
        points, triangles = degradation.decimate_surface(
            points, triangles, rng.uniform(0.015, 0.05)
        )
    is_fragment = kind.endswith("fragment")
    if is_fragment and rng.random() < (0.55 if kind == "person_fragment" else 0.2):
        tip = subject.points[(subject.labels[:, :3] @ rng.normal(size=3)).argmax()]
        vertex = cKDTree(points).query(tip)[1]
        fraction = 0.05 * 5 ** rng.random()
        points, triangles = degradation.cut_extremity(points, triangles, vertex, fraction, rng)
    elif is_partial:
        remove = degradation.cut_by_plane if rng.random() < 0.4 else degradation.erode_holes
        fraction = rng.uniform(0.28, 0.65) if is_fragment else rng.uniform(0.4, 0.93)
        points, triangles = remove(points, triangles, fraction, rng)
    points = points + rng.normal(0, rng.choice([1e-5, 1e-4, 5e-4]), points.shape)
    if is_cloud and not is_partial:
        cloud = mesh.sample_surface(points, triangles, CLOUD_POINT_COUNT)[1] @ points
        return Example(kind, subject, Shape(cloud), False)
    return Example(kind, subject, Shape(points, triangles), bool(is_partial))
