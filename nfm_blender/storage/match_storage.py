"""The match as it is stored on each target object.

The arrays are one `.npz` in a byte property. `match.*` maps the object's base vertices onto the
evaluated source, and `reverse.*` the source's base vertices onto the evaluated target. In a
character of several objects, the first part holds `reverse.*`. If the target has a Mirror modifier,
that part also holds `halves.*`: `match.*` for the whole character, with the modifier applied.

Format 2 adds optional data. Where modifiers generate the topology, `evaluated.*` and
`reverse.evaluated_confidence` color the preview. Parts with vertices in no face have `point_order`
signatures. Meshes no longer hold the preview: see `migration`.

In format 3, `reverse.*` of a large pair has `DEFERRED_FIELDS`: see `engine.worker.deferred_match`.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from zipfile import BadZipFile

import bpy
import numpy as np
from bpy.types import Context, Object

from ..client.worker import Result
from ..errors import OperatorError, OutdatedMatchError
from ..scene import grouping, meshes, point_order, selection
from ..scene.multi_object import compute_slices
from ..scene.selection import Character, Pair, is_present

VERSION = 3
ARRAY_FIELDS = ("face", "corners", "barycentric", "confidence")
DEFERRED_FIELDS = ("points", "normals", "confidence", "target_vertices", "target_ignored")
EVALUATED_FIELDS = ("evaluated.vertex", "evaluated.confidence")
SIGNATURE_FIELDS = ("base_points", "evaluated_points")
ARCHIVE_ERRORS = (BadZipFile, EOFError, KeyError, TypeError, ValueError)
SCALAR_FIELDS = ("flipped", "score", "doubtful", "summary")


class TopologyHashes(NamedTuple):
    base: str
    evaluated: str
    base_points: bytes = b""  # a `point_order` signature
    evaluated_points: bytes = b""  # empty unless modifiers generate the topology


def compute_hashes(context: Context, obj: Object) -> TopologyHashes:
    base, base_points = meshes.hash_topology(obj.data), point_order.compute_signature(obj.data)
    if not meshes.has_generated_topology(context, obj):
        return TopologyHashes(base, base, base_points)
    data = meshes.evaluate_mesh(context, obj)
    evaluated_points = point_order.compute_signature(data)
    return TopologyHashes(base, meshes.hash_topology(data), base_points, evaluated_points)


def compute_base_slices(hashes: list[TopologyHashes]) -> list[slice]:
    """Return the rows of each part's base vertices in the arrays of the whole character."""
    return compute_slices(meshes.parse_vertex_count(part.base) for part in hashes)


def save_match(
    pair: Pair, sources: list[TopologyHashes], targets: list[TopologyHashes], result: Result
) -> None:
    """Store the `result` of the match job, with the hashes taken when it was requested."""
    arrays, slices = result.arrays, compute_base_slices(targets)
    evaluated_slices = compute_slices(meshes.parse_vertex_count(h.evaluated) for h in targets)
    for index, (target, rows) in enumerate(zip(pair.targets, slices, strict=True)):
        part_arrays = {f"match.{name}": arrays[f"match.{name}"][rows] for name in ARRAY_FIELDS}
        if "evaluated.vertex" in arrays and targets[index].evaluated != targets[index].base:
            part_arrays |= {k: arrays[k][evaluated_slices[index]] for k in EVALUATED_FIELDS}
        if index == 0:
            part_arrays |= {k: v for k, v in arrays.items() if k.startswith(("reverse", "halves"))}
        np.savez(buffer := io.BytesIO(), **part_arrays)
        clear_match(target)
        match = target.nfm.match
        match["arrays"] = buffer.getvalue()
        for role, hashes in (("sources", sources), ("targets", targets)):
            for obj, part_hashes in zip(getattr(pair, role), hashes, strict=True):
                part = getattr(match, role).add()
                part.object = None if obj == target else obj
                part.edited, part.seen = part_hashes.base, part_hashes.evaluated
                for name in SIGNATURE_FIELDS:
                    is_checked = index == 0 or role == "sources" or obj == target
                    if is_checked and (signature := getattr(part_hashes, name)):
                        part[name] = signature
        match.part, match.notes = index, "\n".join(result.options["notes"])
        for name in SCALAR_FIELDS:
            setattr(match, name, result.options[name])
        match.version = VERSION
        target.update_tag(refresh={"DATA"})  # invalidates the preview


def copy_match(pair: Pair, copies: Character) -> None:
    """Store the match of `pair` on `copies`: its targets with their Mirror modifiers applied."""
    match = pair.target.nfm.match
    arrays = _unpack_arrays(pair.target, "halves", "match")
    arrays |= _unpack_arrays(pair.target, "reverse", "reverse")
    options = {name: getattr(match, name) for name in SCALAR_FIELDS}
    options["notes"] = match.notes.splitlines()
    sources = [
        TopologyHashes(part.edited, part.seen, *(part.get(name, b"") for name in SIGNATURE_FIELDS))
        for part in match.sources
    ]
    targets = [
        TopologyHashes(
            meshes.hash_topology(o.data), part.seen, point_order.compute_signature(o.data)
        )
        for o, part in zip(copies, match.targets, strict=True)
    ]
    save_match(Pair(pair.sources, copies), sources, targets, Result(arrays, options))


def clear_match(target: Object) -> None:
    match = target.nfm.match
    match.sources.clear()
    match.targets.clear()
    match.pop("arrays", None)
    match.version, match.flipped, match.doubtful = 0, False, False


def has_match(obj: Object) -> bool:
    return obj.nfm.match.version != 0


def get_sources(target: Object) -> Character:
    """Return the stored source objects, with None for any that is no longer in the file."""
    return tuple(part.object for part in target.nfm.match.sources)


def get_pair(target: Object) -> Pair:
    """Return the pair in which `target` was matched."""
    match = target.nfm.match
    if not has_match(target):
        raise OperatorError(f'"{target.name}" has no match yet. Click Match Shapes first.')
    if match.version not in range(1, VERSION + 1):
        raise OperatorError(
            f'The match of "{target.name}" has format {match.version}, and this add-on reads '
            f"formats 1 to {VERSION}. Update the add-on, or click Match Shapes."
        )
    sources = get_sources(target)
    if not sources or not all(map(is_present, sources)):
        raise OperatorError(
            f'The source that "{target.name}" was matched to has been deleted. Select a source '
            "and the target, and click Match Shapes."
        )
    return Pair(sources, list_parts(target))


def list_parts(target: Object) -> Character:
    """Return the remaining objects of the character in which `target` was matched."""
    match = target.nfm.match
    parts = [target if i == match.part else part.object for i, part in enumerate(match.targets)]
    return tuple(obj for index, obj in enumerate(parts) if _is_part(obj, index, match))


def get_active_pair(context: Context) -> Pair:
    active = selection.get_active_shape(context)
    if active is None or active not in selection.get_selected_shapes(context):
        raise OperatorError("Select a target that has been matched.")
    return get_pair(active)


def get_matched_pairs(context: Context, per_character: bool) -> list[Pair]:
    """Pair the characters of the selected parts with their source, whole or object by object.

    A selected character that is not matched to that source gives a pair with an `error`.
    """
    sources = selection.get_locked_source(context) or get_active_pair(context).sources
    pairs, visited, unmatched = [], set(sources), []
    for target in selection.get_selected_shapes(context):
        if target in visited:
            continue
        if not has_match(target) or set(get_sources(target)) != set(sources):
            unmatched.append(target)
            continue
        pair = get_pair(target)
        visited.update(pair.targets)
        pairs += [pair] if per_character else [Pair(pair.sources, (obj,)) for obj in pair.targets]
    for targets in grouping.group_targets(unmatched, sources):
        target_name, source_name = map(meshes.format_names, (targets, sources))
        error = f'"{target_name}" is not matched to "{source_name}". Click Match Shapes first.'
        pairs.append(Pair(sources, targets, error))
    if not pairs:
        raise OperatorError("Select one or more targets, or unlock the source.")
    return list(dict.fromkeys(pairs))


def load_match(context: Context, pair: Pair, reverse: bool = False) -> tuple[dict[str, Any], int]:
    """Return `match.*` of `pair.target`, and the vertex count of the surface that it maps onto."""
    match = pair.target.nfm.match
    if reverse:
        _require_all_parts(pair)
        domain, codomain = (pair.sources, match.sources), (pair.targets, match.targets)
    else:
        domain = (pair.target,), [match.targets[match.part]]
        codomain = pair.sources, match.sources
    for obj, part in zip(*domain, strict=True):
        _require_topology(obj, obj.data, part.edited, part.get("base_points", b""))
    for obj, part in zip(*codomain, strict=True):
        evaluated = meshes.evaluate_mesh(context, obj)
        _require_topology(obj, evaluated, part.seen, part.get("evaluated_points", b""))
        if signature := part.get("base_points"):
            _require_topology(obj, obj.data, part.edited, signature)
    row_count = sum(meshes.parse_vertex_count(part.edited) for part in domain[1])
    arrays = _load_arrays(pair.target, "reverse" if reverse else "match", row_count)
    return arrays, sum(meshes.parse_vertex_count(part.seen) for part in codomain[1])


def load_evaluated_match(context: Context, target: Object) -> list[Any]:
    """Return the source vertex and the confidence of each evaluated vertex, if they are stored."""
    match = target.nfm.match
    is_current = (
        meshes.hash_topology(meshes.evaluate_mesh(context, target))
        == match.targets[match.part].seen
    )
    return _read_optional_arrays(target, EVALUATED_FIELDS) if is_current else []


def load_source_confidence(pair: Pair, *, base: bool) -> tuple[list[int], Any]:
    """Return the row count of each source, and the confidence of its evaluated or base vertices."""
    parts = pair.target.nfm.match.sources
    if not base and (
        arrays := _read_optional_arrays(pair.target, ["reverse.evaluated_confidence"])
    ):
        return [meshes.parse_vertex_count(part.seen) for part in parts], arrays[0]
    counts = [meshes.parse_vertex_count(part.edited) for part in parts]
    return counts, _load_arrays(pair.target, "reverse", sum(counts))["match.confidence"]


def load_mirrored_match(pair: Pair, row_count: int) -> dict[str, Any]:
    """Return `match.*` for the `row_count` vertices of the targets with Mirror applied."""
    _require_all_parts(pair)
    try:
        return _load_arrays(pair.target, "halves", row_count)
    except OutdatedMatchError:
        raise OutdatedMatchError(
            f'The match of "{meshes.format_names(pair.targets)}" lacks the half that its Mirror '
            "modifier adds. Match again."
        ) from None


def find_changed_object(target: Object) -> Object | None:
    """Find an object whose vertex count has changed since the match. Fast enough for drawing."""
    match = target.nfm.match
    parts = [(target, part) for part in match.targets[match.part : match.part + 1]]
    for obj, part in parts + [(part.object, part) for part in match.sources if part.object]:
        if meshes.count_vertices(obj.data) != meshes.parse_vertex_count(part.edited):
            return obj
    return None


@bpy.app.handlers.persistent
def release_deleted_objects(*_: Any) -> None:
    """Clear pointers to deleted objects, which would otherwise be saved with the file."""
    successors: dict[Object, Object] = {}
    for obj in bpy.data.objects:
        if not obj.library and obj.is_property_set("nfm"):
            for entry in (*obj.nfm.match.sources, *obj.nfm.match.targets, *obj.nfm.pins):
                if entry.object and not is_present(entry.object):
                    entry.object = None
            if (mark := obj.nfm.character) and not is_present(mark):
                obj.nfm.character = successors.setdefault(mark, obj) if is_present(obj) else None
    for settings in (scene.nfm for scene in bpy.data.scenes if not scene.library):
        if settings.source and not is_present(settings.source):
            settings.source = None
        for entry in settings.source_parts:
            if entry.object and not is_present(entry.object):
                entry.object = None


def _is_part(obj: Object | None, index: int, match: Any) -> bool:
    """Whether `obj` is still part `index` of `match`: not deleted, cleared or rematched."""
    if obj is None or not is_present(obj):
        return False
    other = obj.nfm.match
    return (other.part, len(other.targets), other.score) == (index, len(match.targets), match.score)


def _require_all_parts(pair: Pair) -> None:
    match, name = pair.target.nfm.match, meshes.format_names(pair.targets)
    if len(pair.targets) != len(match.targets) or match.part != 0:
        raise OutdatedMatchError(f'Parts of "{name}" were deleted or rematched. Match again.')


def _require_topology(obj: Object, data: Any, expected_hash: str, signature: bytes) -> None:
    if meshes.hash_topology(data) != expected_hash:
        message = f'The topology of "{obj.name}" has changed since the match. Match again.'
        raise OutdatedMatchError(message)
    if point_order.is_reordered(data, signature):
        message = f'The points of "{obj.name}" were reordered or replaced since the match.'
        raise OutdatedMatchError(f"{message} Match again.")


def _unpack_arrays(target: Object, stored_prefix: str, prefix: str) -> dict[str, Any]:
    with np.load(io.BytesIO(target.nfm.match["arrays"])) as archive:
        fields = DEFERRED_FIELDS if f"{stored_prefix}.points" in archive else ARRAY_FIELDS
        return {f"{prefix}.{name}": archive[f"{stored_prefix}.{name}"] for name in fields}


def _read_optional_arrays(target: Object, names: Sequence[str]) -> list[Any]:
    with suppress(*ARCHIVE_ERRORS), np.load(io.BytesIO(target.nfm.match["arrays"])) as archive:
        return [archive[name] for name in names]
    return []


def _load_arrays(target: Object, stored_prefix: str, row_count: int) -> dict[str, Any]:
    with suppress(*ARCHIVE_ERRORS):
        arrays = _unpack_arrays(target, stored_prefix, "match")
        expected_shapes = [(row_count,), (row_count, 3), (row_count, 3), (row_count,)]
        if "match.points" in arrays:
            count = sum(meshes.parse_vertex_count(part.seen) for part in target.nfm.match.targets)
            expected_shapes = [*expected_shapes[1:], (count, 3), (count,)]
        if [array.shape for array in arrays.values()] == expected_shapes:
            return arrays
    raise OutdatedMatchError(f'The match stored on "{target.name}" is damaged. Match again.')
