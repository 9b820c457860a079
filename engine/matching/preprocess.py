"""Everything that depends on one shape alone: its surface, proxy, spectra and network inputs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from ..core.device import CPU
from ..core.shape import Shape
from ..geometry.linalg import REFLECT_X
from ..geometry.welded_mesh import clean_shape
from ..network.dino import compute_image_features
from ..network.inputs import InputRequirements, Inputs, compute_inputs
from ..proxy.remesh import DEFAULT_SIZES, ProxySizes, build_proxy
from ..proxy.spectra import compute_spectra
from ..registration.deformable_shape import DeformableShape, HostSurface


@dataclass(frozen=True, eq=False)
class PreprocessedShape(DeformableShape):
    inputs: Inputs
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """Features and crops, which every pair with this shape reuses."""

    @cached_property
    def reflected(self) -> "PreprocessedShape":
        """The mirror image in x, with the same vertices in the same order."""
        surface, proxy = self.host.surface, self.proxy
        host = HostSurface(
            replace(
                surface,
                points=surface.points * REFLECT_X,
                triangles=surface.triangles[:, ::-1],
                center=surface.center * REFLECT_X,
                is_flipped=~surface.is_flipped,
            ),
            replace(proxy, points=proxy.points * REFLECT_X, normals=proxy.normals * REFLECT_X),
            self.host.loose_vertices * REFLECT_X,
        )
        return PreprocessedShape(host, self.basis, self.inputs.reflect())


def preprocess_shape(
    shape: Shape,
    requirements: InputRequirements = InputRequirements(),  # noqa: B008
    device: torch.device = CPU,
    sizes: ProxySizes = DEFAULT_SIZES,
) -> PreprocessedShape:
    surface = clean_shape(shape)
    proxy = build_proxy(surface, sizes)
    spectra = compute_spectra(proxy, requirements.eigenpairs, device)
    inputs = compute_inputs(proxy, spectra).to(device)
    if requirements.image_backbone:
        features = compute_image_features(surface, proxy, requirements.image_backbone, device)
        inputs = inputs._replace(descriptors=torch.cat([inputs.descriptors, features], dim=1))
    host = HostSurface(surface, proxy, shape.vertices[surface.point_of_vertex < 0])
    return PreprocessedShape(host, spectra.vectors.to(device), inputs)
