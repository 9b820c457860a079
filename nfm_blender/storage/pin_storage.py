"""Pins: corresponding vertices that the user has chosen. They are stored on the target."""

from itertools import accumulate
from typing import Any

import numpy as np
from bpy.types import Context, Object

from ..errors import OperatorError
from ..scene import meshes, selection
from ..scene.selection import Character, Pair
from . import match_storage


def get_current_pair(context: Context) -> Pair:
    """Return the selected pair with the active target, or else that target's stored pair."""
    active = selection.get_active_shape(context)
    try:
        pairs = selection.get_selected_pairs(context)
    except OperatorError:
        if not (active and match_storage.has_match(active)):
            raise
        return match_storage.get_pair(active)
    return next((pair for pair in pairs if active in pair.targets), pairs[0])


def list_pins(pair: Pair) -> list[tuple[Object, Any]]:
    """Return each pin of `pair`, with the target object that stores it."""
    return [(t, pin) for t in pair.targets for pin in t.nfm.pins if pin.object in pair.sources]


def add_pin(
    context: Context, source: Object, source_vertex: int, target: Object, target_vertex: int
) -> None:
    """Add a pin, replacing any that shares a vertex with it."""
    pins = target.nfm.pins
    for index, pin in reversed(list(enumerate(pins))):
        shares_vertex = pin.source.vertex == source_vertex or pin.target.vertex == target_vertex
        if pin.object == source and shares_vertex:
            pins.remove(index)
    pin = pins.add()
    pin.object, pin.source.vertex, pin.target.vertex = source, source_vertex, target_vertex
    for endpoint, obj in ((pin.source, source), (pin.target, target)):
        evaluated = meshes.evaluate_mesh(context, obj)
        endpoint.topology = meshes.hash_topology(evaluated)
        endpoint.position = evaluated.attributes["position"].data[endpoint.vertex].vector


def resolve_pins(context: Context, pair: Pair) -> list[tuple[int, int]]:
    """Return (source vertex, target vertex) of each pin, indexing the evaluated characters."""
    if not (pins := list_pins(pair)):
        return []
    sources = _resolve_endpoints(context, pair.sources, [(p.object, p.source) for _, p in pins])
    targets = _resolve_endpoints(context, pair.targets, [(obj, p.target) for obj, p in pins])
    return list(zip(sources, targets, strict=True))


def _resolve_endpoints(context: Context, objects: Character, endpoints: list[Any]) -> list[int]:
    evaluated = {obj: meshes.evaluate_mesh(context, obj) for obj in objects}
    hashes = {obj: meshes.hash_topology(data) for obj, data in evaluated.items()}
    starts = list(accumulate(map(meshes.count_vertices, evaluated.values()), initial=0))
    indices = []
    for obj, endpoint in endpoints:
        vertex, data = endpoint.vertex, evaluated[obj]
        has_changed = endpoint.topology != hashes[obj]
        if meshes.count_vertices(data) and (has_changed or not getattr(data, "polygons", None)):
            offsets = meshes.read_positions(data) - np.array(endpoint.position, "f4")
            distances = np.einsum("nc,nc->n", offsets, offsets)
            # In a reordered cloud, another index holds the exact position.
            if has_changed or distances.min() == 0 < distances[vertex]:
                vertex = int(distances.argmin())
        indices.append(starts[objects.index(obj)] + vertex)
    return indices
