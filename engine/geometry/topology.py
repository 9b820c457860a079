"""Connectivity of triangles (t, 3) and edges (e, 2)."""

import numpy as np
from scipy.sparse import coo_matrix, csr_matrix
from scipy.sparse.csgraph import connected_components, laplacian

from ..core.arrays import Bools, Floats, Ints, map_chunks


def get_half_edges(triangles: Ints) -> Ints:
    """(3t, 2): row 3f + i runs from corner i of face f to the next corner."""
    return triangles.take([0, 1, 1, 2, 2, 0], axis=1).reshape(-1, 2)


def encode_edges(edges: Ints) -> Ints:
    """One integer per edge, the same in both directions."""
    a, b = edges.T.astype(np.int64, copy=False)
    keys = np.minimum(a, b)
    keys <<= 32
    keys |= np.maximum(a, b)
    return keys


def encode_half_edges(triangles: Ints) -> Ints:
    """(3t,) the keys of `get_half_edges`."""
    return map_chunks(lambda t: encode_edges(get_half_edges(t)).reshape(-1, 3), triangles).ravel()


def decode_edges(keys: Ints) -> Ints:
    return map_chunks(lambda chunk: np.stack([chunk >> 32, chunk & 0xFFFFFFFF], axis=1), keys)


def deduplicate_edges(edges: Ints) -> Ints:
    """Each edge once, without self-loops."""
    keys = map_chunks(encode_edges, edges)[edges[:, 0] != edges[:, 1]]
    keys.sort()
    return decode_edges(keys[_find_run_starts(keys)])


def get_edges(triangles: Ints) -> Ints:
    return deduplicate_edges(get_half_edges(triangles))


def get_edges_and_boundary(triangles: Ints) -> tuple[Ints, Ints]:
    """Each edge once, and the edges that have only one triangle."""
    keys = encode_half_edges(triangles)
    keys.sort()
    is_first = _find_run_starts(keys)
    keys, boundary = keys[is_first], keys[is_first & np.roll(is_first, -1)]
    return decode_edges(keys), decode_edges(boundary)


def _find_run_starts(keys: Ints) -> Bools:
    is_start = np.ones(len(keys), bool)
    is_start[1:] = keys[1:] != keys[:-1]
    return is_start


def build_adjacency(edges: Ints, count: int, weights: Floats | None = None) -> csr_matrix:
    """(count, count) symmetric, from edges listed once."""
    weights = np.ones(len(edges)) if weights is None else weights
    return csr_matrix((np.tile(weights, 2), np.r_[edges, edges[:, ::-1]].T), (count, count))


def build_laplacian(edges: Ints, count: int, weights: Floats | None = None) -> csr_matrix:
    """(count, count) the graph Laplacian, which is positive semidefinite."""
    return csr_matrix(laplacian(build_adjacency(edges, count, weights)))


def build_smoothing_matrix(edges: Ints, count: int) -> csr_matrix:
    """(count, count): averages values over each vertex and its neighbors."""
    loops = np.repeat(np.arange(count), 2).reshape(-1, 2)
    graph = build_adjacency(np.r_[edges, loops], count)
    return csr_matrix(graph.multiply(1 / graph.sum(axis=1)))


def label_components(edges: Ints, count: int) -> Ints:
    """(count,) the connected component of each vertex, numbered in order of lowest vertex."""
    # Contracting a spanning forest first leaves scipy a small fraction of the edges.
    a, b = edges.T
    vertices = np.arange(count)
    parents = vertices.copy()
    parents[np.maximum(a, b)] = np.minimum(a, b)
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    is_root = parents == vertices
    trees, tree_count = (np.cumsum(is_root, dtype=np.int32) - 1)[parents], int(is_root.sum())
    a, b = trees[a], trees[b]
    links = np.flatnonzero(a != b)
    graph = coo_matrix((np.ones(len(links), bool), (a[links], b[links])), (tree_count,) * 2)
    return connected_components(graph, directed=False)[1].astype(np.int64)[trees]


def find_boundary_vertices(triangles: Ints, count: int) -> Bools:
    return np.bincount(get_edges_and_boundary(triangles)[1].ravel(), minlength=count) > 0


def find_unique_triangles(triangles: Ints) -> Ints:
    """The rows that have three different corners, one for each such set of corners.

    They come sorted by their lowest corner, which keeps later passes local in memory.
    """
    a, b, c = triangles.T
    valid = np.flatnonzero((a != b) & (b != c) & (c != a))

    def encode_corners(rows: Ints) -> Ints:
        a, b, c = triangles.take(rows, axis=0).T.astype(np.int64, copy=False)
        low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
        return np.stack([low << 32 | high, a + b + c - low - high], axis=1)

    ends, middle = map_chunks(encode_corners, valid).T
    # An edge has few triangles, so the second sort finds its keys nearly sorted.
    order = np.argsort(ends)
    keys = np.cumsum(_find_run_starts(ends[order])) << 32 | middle[order]
    second_order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(_find_run_starts(keys[second_order]))
    order = order[second_order]
    return valid[order if len(starts) == len(order) else np.minimum.reduceat(order, starts)]


def remove_unreferenced(triangles: Ints, count: int) -> tuple[Ints, Ints]:
    """The referenced vertices, and the triangles reindexed to them."""
    used = np.zeros(count, bool)
    used[triangles] = True
    return np.flatnonzero(used), (np.cumsum(used) - 1)[triangles]


def extract_largest_component(triangles: Ints, count: int) -> tuple[Ints, Ints]:
    """The component with the most triangles, as `remove_unreferenced` returns it."""
    labels = label_components(get_half_edges(triangles), count)[triangles[:, 0]]
    return remove_unreferenced(triangles[labels == np.bincount(labels).argmax()], count)


def build_incidence_matrix(edges: Ints, count: int) -> csr_matrix:
    """(e, count): signed, +1 at each edge's first endpoint and -1 at its second."""
    signs, starts = np.tile([1.0, -1.0], len(edges)), np.arange(0, edges.size + 1, 2)
    return csr_matrix((signs, edges.flatten(), starts), (len(edges), count))
