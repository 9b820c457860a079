"""The network's inputs. The descriptors are invariant to translation and rotation."""

from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..geometry.device_ops import upload
from ..proxy.remesh import Proxy
from ..proxy.spectra import EIGENPAIR_COUNT, Spectra

DESCRIPTOR_COUNT = 85


class InputRequirements(NamedTuple):
    """What preprocessing must compute for a model."""

    eigenpairs: int = EIGENPAIR_COUNT
    image_backbone: str | None = None


class Inputs(NamedTuple):
    """One shape, or a batch along a leading axis. Values are at the proxy's s samples."""

    points: Tensor  # (s, 3)
    normals: Tensor  # (s, 3)
    descriptors: Tensor  # (s, DESCRIPTOR_COUNT), then image features if the model reads them
    basis: Tensor  # (s, k), Φ
    gradients: Tensor  # (2, s, k)
    eigenvalues: Tensor  # (k,)
    areas: Tensor  # (s,), the area that each sample represents
    analysis: Tensor  # (k, s), Φ†: from values at the samples to coefficients

    @staticmethod
    def from_dict(tensors: dict[str, Tensor]) -> "Inputs":
        return Inputs(*(tensors[name].float() for name in Inputs._fields))

    def reflect(self) -> "Inputs":
        flip = upload([-1.0, 1, 1], self.points.device)
        points, normals = self.points * flip, self.normals * flip
        return self._replace(points=points, normals=normals, gradients=self.gradients.flip(-3))

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(tensor.to(device) for tensor in self))


Tensors = TypeVar("Tensors", bound=tuple[Tensor, ...])


def stack_tuples(shapes: list[Tensors]) -> Tensors:
    """Named tuples of tensors as one, along a new leading axis."""
    return type(shapes[0])(*map(torch.stack, zip(*shapes, strict=True)))


def compute_inputs(proxy: Proxy, spectra: Spectra) -> Inputs:
    sample_count = proxy.sizes.sample_count
    values, device = spectra.values, spectra.values.device
    signals = upload(np.c_[proxy.points, proxy.normals, proxy.boundary], device)
    points, normals, boundary = signals[:sample_count].split([3, 3, 1], dim=1)
    basis, gradients = spectra.vectors[:sample_count], spectra.gradients
    areas = upload(np.bincount(proxy.vertex_to_sample, proxy.areas), device)
    coefficients = spectra.vectors.T @ (upload(proxy.areas[:, None], device) * signals)
    times = torch.logspace(-3.3, -0.8, 6, device=device)
    smoothed = basis @ (_compute_decay(times[:, None] * values)[:, :, None] * coefficients)
    offsets = (points - smoothed[..., :3]) / times.sqrt()[:, None, None]
    descriptors = [
        _compute_kernel_signatures(basis, values),
        *_decompose_vectors(offsets, normals),
        *_decompose_vectors(smoothed[..., 3:6], normals),
        boundary,
        10 * smoothed[:4, :, 6].T.clamp(0, 0.3),
        *_compute_local_moments(points, normals, areas),
    ]
    weighted = basis.T * areas
    analysis = (
        torch.linalg.inv_ex(weighted @ basis + 1e-3 * torch.eye(len(values), device=device)).inverse
        @ weighted
    )
    return Inputs(
        points, normals, torch.cat(descriptors, dim=1), basis, gradients, values, areas, analysis
    )


def _compute_decay(exponents: Tensor) -> Tensor:
    """exp(-x), clamped above the denormal range, where CPUs are very slow."""
    return exponents.clamp(max=30).neg_().exp_()


def _decompose_vectors(vectors: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """(scales, n, 3) vectors to their (n, scales) normal parts and lengths."""
    return (vectors * normals).sum(dim=-1).T, vectors.norm(dim=-1).T


def _compute_kernel_signatures(basis: Tensor, values: Tensor) -> Tensor:
    """(n, 24) log heat and wave kernel signatures, at the same times and energies on any shape."""
    heat = torch.logspace(-2.8, -0.7, 8, device=values.device)[:, None] * values
    energies = torch.linspace(2.0, 7.0, 16, device=values.device)[:, None]
    wave = ((energies - (values + 1).log()) ** 2) / (2 * 0.3**2)
    exponents = torch.cat([heat, wave])
    filters = _compute_decay(exponents - exponents.amin(dim=1, keepdim=True))
    return (basis.square() @ filters.T / filters.sum(dim=1) + 0.03).log()


def _compute_local_moments(points: Tensor, normals: Tensor, areas: Tensor) -> list[Tensor]:
    """Eight (n, 4) moments of the surface within four radii in space.

    Holes and fused limbs change the spectrum everywhere, but these only locally.
    """
    radii = upload([0.24, 0.12, 0.06, 0.03], points.device)
    products = (points[:, :, None] * points[:, None]).flatten(1)
    heights = (points * normals).sum(dim=1, keepdim=True)
    terms = torch.cat([torch.ones_like(heights), points, normals, heights, products], dim=1)
    squared = torch.cdist(points, points).square_()
    sums = torch.stack([_compute_decay(squared / r**2) @ (areas[:, None] * terms) for r in radii])
    mass, means = sums[..., 0], sums[..., 1:] / sums[..., :1]
    center, normal = means[..., :3], means[..., 3:6]
    covariance = means[..., 7:].unflatten(-1, (3, 3)) - center[..., None] * center[..., None, :]
    scale = radii[:, None]
    return [
        (mass / (torch.pi * scale**2) + 0.01).log().T,
        *_decompose_vectors((points - center) / scale[..., None], normals),
        *_decompose_vectors(normal, normals),
        ((means[..., 6] - (center * normal).sum(dim=-1)) / scale).T,
        ((covariance * normals[:, :, None] * normals[:, None]).sum(dim=(-1, -2)) / scale**2).T,
        (covariance.flatten(-2).norm(dim=-1) / scale**2).T,
    ]
