"""Priors that decide between matches which the features cannot tell apart."""

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from ...core.arrays import Floats, Ints
from ...geometry import linalg, mesh
from ...geometry.device_ops import compute_mean, upload
from ...registration import rigid
from ...registration.arap import OrientedPoints
from ...registration.coarse import add_proximity_logits
from ...registration.deformable_shape import DeformableShape, Landmarks
from ..preprocess import PreprocessedShape

MAX_PIN_PENALTY = 70.0  # twice the logit of a perfect match, so that a pin outweighs the network
MAX_PRIOR_PENALTY = 35.0
ALIGNMENT_RADIUS = 0.03
ORIENTATION_RADIUS = 0.3  # in standard deviations of each axis
POSITION_RADIUS = 0.1
SEED_RANKS = ((0, 0, 0, 0), (1, 0, 0, 0), (2, 0, 0, 0), (0, 0, 1, 0))
HEAT_SIGNATURE_COUNT = 8


def compute_geodesics(shape: DeformableShape, samples: Ints) -> Floats:
    """(p, s) graph distances from each of `samples` to each sample."""
    patches = shape.coarse_patches
    return dijkstra(mesh.build_distance_graph(patches.points, patches.edges), indices=samples)


def compute_pin_penalty(
    shapes: tuple[DeformableShape, DeformableShape],
    pins: tuple[Landmarks, Landmarks],
    radius: float,
    area_ratio: float = 1.0,
) -> Tensor:
    """(moving, fixed) negative log-likelihoods: corresponding samples are equally far from a pin.

    A pin's effect decays beyond `radius`: fused limbs and other proportions change distances.
    """
    moving, fixed = (
        upload(compute_geodesics(shape, own.samples), shape.device)
        for shape, own in zip(shapes, pins, strict=True)
    )
    penalty = moving.new_zeros(moving.shape[1], fixed.shape[1])
    for a, b in zip(moving[:, :, None], fixed * area_ratio**0.5, strict=True):
        distance = torch.minimum(a, b)
        limit = MAX_PIN_PENALTY / (1 + (distance / radius).square().square())
        penalty += torch.minimum(((a - b) / (0.04 + 0.25 * distance)).square(), limit)
    return penalty


def transform_samples(shape: DeformableShape, pose: rigid.Similarity) -> OrientedPoints:
    (points, normals), (linear, translation) = shape.proxy.oriented_samples, pose
    points, normals = points @ linear.T + translation, linalg.normalize(normals @ linear.T)
    tensors = upload(points[None], shape.device), upload(normals[None], shape.device)
    return OrientedPoints(*tensors, shape.coarse.rest.areas)


def compute_alignment_prior(
    aligned: OrientedPoints, fixed: OrientedPoints, radius: float = ALIGNMENT_RADIUS
) -> Tensor:
    """(moving, fixed) logits that favor what is nearest, relative to each column's best."""
    logits = add_proximity_logits(aligned.points.new_zeros(1), aligned, fixed, radius)[0]
    return (logits - logits.amax(dim=0)).clamp(min=-MAX_PRIOR_PENALTY)


def compute_orientation_prior(moving: DeformableShape, fixed: DeformableShape) -> Tensor:
    """For two shapes that stand and face alike: the top matches the top, and the left the left."""

    def standardize(shape: OrientedPoints) -> OrientedPoints:
        offsets = shape.points - compute_mean(shape.points, shape.areas)
        deviations = compute_mean(offsets.square(), shape.areas).sqrt()
        return shape._replace(points=offsets / (deviations + 0.3 * deviations.amax()))

    return compute_alignment_prior(
        standardize(moving.coarse.rest), standardize(fixed.coarse.rest), ORIENTATION_RADIUS
    )


def compute_isometry_priors(moving: PreprocessedShape, fixed: PreprocessedShape) -> list[Tensor]:
    """For isometric shapes, one prior for each of several symmetric solutions.

    A few distant samples are matched in turn, by their heat kernel signatures and consistently
    with their geodesic distances to the earlier ones. That cannot tell a map from its reflection,
    as among the corners of a sheet, so the runners-up are followed too.
    """
    seeds = [int(compute_geodesics(fixed, np.array([0])).argmax())]
    while len(seeds) < len(SEED_RANKS[0]):
        seeds.append(int(compute_geodesics(fixed, np.array(seeds)).min(axis=0).argmax()))
    on_fixed, device = compute_geodesics(fixed, np.array(seeds)), moving.device
    signatures = [shape.inputs.descriptors[:, :HEAT_SIGNATURE_COUNT] for shape in (fixed, moving)]
    costs = 10 * torch.cdist(signatures[0][upload(seeds, device)], signatures[1]).cpu().numpy()
    priors = []
    for ranks in SEED_RANKS:
        on_moving = np.empty((0, costs.shape[1]))
        for index, (seed, rank) in enumerate(zip(seeds, ranks, strict=True)):
            expected = on_fixed[:index, seed, None]
            errors = costs[index] + (((on_moving - expected) / (0.02 + 0.05 * expected)) ** 2).sum(
                axis=0
            )
            for _ in range(rank + 1):
                distances = compute_geodesics(moving, errors.argmin(keepdims=True))
                errors[distances[0] < 0.3] = np.inf
            on_moving = np.r_[on_moving, distances]
        differences = torch.cdist(upload(on_moving.T, device), upload(on_fixed.T, device))
        priors.append(-(differences / 0.06).square().clamp(max=MAX_PIN_PENALTY))
    return priors
