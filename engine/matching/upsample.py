"""From a map between two proxies to a barycentric point for every input vertex."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from ..core.arrays import Floats, Ints, release_freed_memory
from ..core.match import Match
from ..core.shape import Shape
from ..geometry import linalg, mesh
from ..geometry.linalg import transform_vectors
from ..proxy.remesh import Proxy
from ..registration.deformable_shape import HostSurface
from ..registration.proxy_map import ProxyMap, compute_continuity_weights
from .projection import MappedPoints, map_in_threads, project_points

NEIGHBOR_COUNT = 7
LARGE_POINT_COUNT = 200_000


class Correction(NamedTuple):
    """A finer result for the points `indices`, to be blended in with `weights`."""

    indices: Ints
    mapped: MappedPoints
    weights: Floats


class MapInterpolator:
    """Blends the affine maps of the proxy vertices around each point of `domain`."""

    def __init__(self, proxy_map: ProxyMap, domain: HostSurface) -> None:
        proxy, (images, jacobians, confidence) = domain.proxy, proxy_map
        self.domain, rings = domain, _find_one_rings(proxy)
        distances = linalg.norm(images[rings] - images[:, None])
        self._weights = compute_continuity_weights(distances) * (rings >= 0)
        translations = images - transform_vectors(jacobians, proxy.points)
        values = np.c_[jacobians.reshape(-1, 9), translations, confidence]
        self._normals, self._vertices = domain.surface.normals, domain.point_to_proxy
        self._points, self._values = proxy.points[rings], values[rings]

    def map_points(self, indices: Ints) -> MappedPoints:
        domain = self.domain
        points, vertices = domain.points[indices], self._vertices[indices]
        is_loose = indices >= len(domain.surface.points)
        normals = self._normals.take(indices, axis=0, mode="clip")
        normals[is_loose] = domain.proxy.normals[vertices[is_loose]]
        offsets = points[:, None] - self._points.take(vertices, axis=0)
        kernel = 1 / (linalg.dot(offsets, offsets) + 1e-4)
        weights = self._weights.take(vertices, axis=0) * kernel * kernel * kernel
        weights /= weights.sum(axis=1, keepdims=True)
        values = (weights[:, None] @ self._values.take(vertices, axis=0))[:, 0]
        jacobians = values[:, :9].reshape(-1, 3, 3)
        normals = linalg.normalize(transform_vectors(jacobians, normals))
        return MappedPoints(
            transform_vectors(jacobians, points) + values[:, 9:12], normals, values[:, 12]
        )


def map_all_points(
    proxy_map: ProxyMap, corrections: Sequence[Correction], domain: HostSurface
) -> MappedPoints:
    """The points of `domain` in the other shape's proxy coordinates."""
    function = MapInterpolator(proxy_map, domain).map_points
    mapped = MappedPoints(*map_in_threads(function, len(domain.points), torch.get_num_threads()))
    for indices, finer, weights in corrections:
        for values, replacement in zip(mapped, finer, strict=True):
            values[indices] += (weights * (replacement - values[indices]).T).T
    return mapped


def map_vertices(
    proxy_map: ProxyMap,
    corrections: Sequence[Correction],
    target: tuple[Shape, HostSurface],
    source: HostSurface,
) -> MappedPoints:
    """`upsample_match` up to the projection: each vertex of `target`, in input coordinates."""
    shape, domain = target
    mapped = map_all_points(proxy_map, corrections, domain)
    points, normals, confidence = (values.take(domain.vertex_to_point, 0) for values in mapped)
    return MappedPoints(source.to_input(points), normals, (confidence * ~shape.ignored).clip(0, 1))


def upsample_match(
    proxy_map: ProxyMap,
    corrections: Sequence[Correction],
    target: tuple[Shape, HostSurface],
    source: tuple[Shape, HostSurface],
) -> Match:
    """A point on `source` for each vertex of `target`, whose proxy `proxy_map` starts from."""
    (target_shape, domain), (source_shape, codomain) = target, source
    if len(domain.points) + len(codomain.points) > LARGE_POINT_COUNT:
        release_freed_memory()
    with ThreadPoolExecutor(1) as pool:  # a k-d tree is built on one core
        locator = pool.submit(lambda: codomain.locator)
        mapped = map_all_points(proxy_map, corrections, domain)
    locations = project_points(
        mapped, source_shape, codomain.surface, locator.result(), torch.get_num_threads()
    )
    rows = domain.vertex_to_point
    confidence = (mapped.confidence[rows] * ~target_shape.ignored).clip(0, 1)
    del mapped
    face, corners, weights = (values.take(rows, axis=0) for values in locations)
    return Match(face, corners, weights, confidence, len(source_shape.vertices))


def _find_one_rings(proxy: Proxy) -> Ints:
    """(n, NEIGHBOR_COUNT + 1) each vertex and its nearest adjacent vertices, padded with -1."""
    loops = np.repeat(np.arange(len(proxy.points)), 2).reshape(-1, 2)
    edges = np.r_[loops, proxy.edges, proxy.edges[:, ::-1]]
    edges = edges[
        np.argsort(edges[:, 0] + np.tanh(mesh.compute_edge_lengths(proxy.points, edges)) / 2)
    ]
    rank = np.arange(len(edges)) - np.searchsorted(edges[:, 0], edges[:, 0])
    rings, kept = np.full((len(loops), NEIGHBOR_COUNT + 1), -1), rank <= NEIGHBOR_COUNT
    rings[edges[kept, 0], rank[kept]] = edges[kept, 1]
    return rings
