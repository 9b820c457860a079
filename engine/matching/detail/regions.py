"""Find the regions of a shape that have more detail than its proxy, and crop them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from ...core.arrays import Bools, Floats, Ints
from ...core.shape import Shape
from ...geometry import linalg, mesh, topology
from ...registration import icp
from ...registration.deformable_shape import HostSurface
from ...registration.proxy_map import ProxyMap

MAX_REGION_COUNT = 3
CANDIDATE_COUNT = 6
RADIUS = 0.15
DETAIL_FLOOR = 0.3  # a forearm has about this much
MIN_DETAIL_AREA = 0.002
MIN_POINTS_PER_PROXY_VERTEX = 2.5
MAX_MEASURED_TRIANGLES = 100_000
MAX_REMESH_DEVIATION = 0.5  # of the coarser mesh's vertex spacing
MIN_SHAPE_DIFFERENCE = 0.0025


class Region(NamedTuple):
    center: int
    """The source proxy vertex that identifies the region."""
    distances: tuple[Floats, Floats]
    """From the center to each proxy vertex of the source and of the target, over `RADIUS`."""


def compute_detail(host: HostSurface) -> Floats:
    """(n,) per proxy vertex: 0 on a plane, and 1 where the normals take every direction.

    It comes from the second moments of the input's normals around each sample. Being blind to
    their sign, it ignores the lining of clothes.
    """
    surface, proxy = host.surface, host.proxy
    triangles = surface.triangles[:: len(surface.triangles) // MAX_MEASURED_TRIANGLES + 1]
    vectors = mesh.compute_area_vectors(surface.points, triangles)
    products = (vectors[:, :, None] * linalg.normalize(vectors)[:, None]).reshape(-1, 9)
    samples = proxy.vertex_to_sample[proxy.surface_to_vertex[triangles[:, 0]]]
    moments = linalg.segment_sum(samples, products, proxy.sizes.sample_count).reshape(-1, 3, 3)
    values = np.linalg.eigvalsh(moments).clip(0)
    return (1.5 * values[:, :2].sum(axis=1) / (values.sum(axis=1) + 1e-20))[proxy.vertex_to_sample]


def find_regions(source: HostSurface, target: HostSurface, backward: ProxyMap) -> list[Region]:
    """Geodesic balls around the source's peaks of detail, where the target has detail too."""
    source_detail, target_detail = compute_detail(source), compute_detail(target)
    areas, images = source.proxy.areas, cKDTree(source.proxy.points).query(backward.images)[1]
    graph = mesh.build_distance_graph(source.proxy.points, source.proxy.edges)
    excess = areas * (source_detail - DETAIL_FLOOR).clip(0)
    remaining, candidates = _smooth(source, excess, 25), list[tuple[float, Region]]()
    while len(candidates) < CANDIDATE_COUNT and remaining.max() > 0:
        center, distances = _center_region(graph, int(remaining.argmax()), excess)
        on_source = distances.clip(max=3 * RADIUS) / RADIUS
        on_target = _smooth(target, on_source[images], 3)
        remaining[remaining.argmax()] = remaining[on_source < 2.3] = 0
        amount = min(
            excess @ (on_source < 1),
            target.proxy.areas @ ((target_detail - DETAIL_FLOOR).clip(0) * (on_target < 1)),
        )
        is_resolved = _is_resolved(source, on_source < 1) and _is_resolved(target, on_target < 1)
        is_new = all(other.distances[0][center] > 1 for _, other in candidates)
        candidates.append((amount * is_resolved * is_new, Region(center, (on_source, on_target))))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [region for amount, region in candidates[:MAX_REGION_COUNT] if amount > MIN_DETAIL_AREA]


def differs_in_shape(
    region: Region, hosts: tuple[HostSurface, HostSurface], maps: tuple[ProxyMap, ProxyMap]
) -> bool:
    """Whether rigid `maps` leave more distance in `region` than tessellation explains.

    So it is with two faces on one body. A remesh may drop eyeballs, so both directions must agree.
    """
    masks, spacings = [distances < 1 for distances in region.distances], []
    for host, mask in zip(hosts, masks, strict=True):
        point_count = np.count_nonzero(mask[host.proxy.surface_to_vertex])
        spacings.append(np.sqrt(host.proxy.areas[mask].sum() / point_count))
    for side in (1, 0):
        other, mask, linear = hosts[1 - side], masks[side], maps[side].jacobians[0]
        normals = linalg.normalize(hosts[side].proxy.normals[mask] @ linear.T)
        found = icp.build_surface_search(other.locator)(maps[side].images[mask], normals)
        spacing = max(spacings[1 - side], spacings[side] * linalg.norm(linear[0]))
        distance = np.quantile(linalg.norm(found.offsets), 0.9)
        if distance < max(MAX_REMESH_DEVIATION * spacing, MIN_SHAPE_DIFFERENCE):
            return False
    return True


def _center_region(graph: csr_matrix, peak: int, weights: Floats) -> tuple[int, Floats]:
    """The weighted geodesic median of the detail around `peak`, and the distances from it."""
    members = np.flatnonzero(dijkstra(graph, indices=peak, limit=RADIUS) < RADIUS)
    options = members[:: len(members) // 40 + 1]
    distances = dijkstra(graph[members][:, members], indices=np.searchsorted(members, options))
    center = int(options[(distances**2 @ weights[members]).argmin()])
    return center, dijkstra(graph, indices=center)


def crop_surface(host: HostSurface, is_inside: Bools) -> tuple[Ints, Shape]:
    """The surface's points and triangles around some proxy vertices, in proxy coordinates."""
    surface = host.surface
    corner_counts = is_inside[host.proxy.surface_to_vertex][surface.triangles].sum(axis=1)
    points, triangles = topology.remove_unreferenced(
        surface.triangles[corner_counts > 1], len(surface.points)
    )
    return points, Shape(host.points[points], triangles)


def _is_resolved(host: HostSurface, is_inside: Bools) -> bool:
    """Whether the input has enough vertices there for a finer match to find more."""
    point_count = np.count_nonzero(is_inside[host.proxy.surface_to_vertex])
    return bool(point_count > max(MIN_POINTS_PER_PROXY_VERTEX * is_inside.sum(), 100))


def _smooth(host: HostSurface, values: Floats, iteration_count: int) -> Floats:
    smoothing = topology.build_smoothing_matrix(host.proxy.edges, len(values))
    for _ in range(iteration_count):
        values = smoothing @ values
    return values
