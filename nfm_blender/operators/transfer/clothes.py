"""Fit Clothes."""

from typing import Any

import numpy as np
from bpy.types import Context, Object
from mathutils import Matrix
from numpy.typing import NDArray

from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene import group_references, key_blocks, meshes, multi_object, selection, skin_weights
from ...scene.armature import binding
from ...scene.grouping import get_hierarchy_path
from ...scene.mirror_modifier import (
    apply_mirror,
    copy_mirrored_keys,
    create_mirrored_cages,
    has_mirror,
)
from ...scene.references import reference_objects, resolve_objects
from ...scene.selection import Character, Pair, find_rig
from ...scene.transaction import Transaction, is_linked
from ...storage import match_storage
from ..base import JobOperator
from ..requests import create_request

SEARCH_MARGIN = 0.3  # of the source's extent


class FitClothes(JobOperator):
    """Copy the selected garments, or all that lie on the source, onto the target, with weights"""

    bl_idname = "nfm.fit_clothes"
    bl_label = "Fit Clothes"
    icon = "MOD_CLOTH"

    @classmethod
    def get_pairs(cls, context: Context) -> list[Pair]:
        """A selected mesh is a garment if it has no match, or is bound to its own source's rig."""
        active, pairs = selection.get_active_shape(context), []
        for obj in filter(match_storage.has_match, selection.get_selected_shapes(context)):
            pair = match_storage.get_pair(obj)
            if obj == active or find_rig(obj) not in set(map(find_rig, pair.sources)) - {None}:
                pairs.append(pair)
        sources = {obj for pair in pairs for obj in pair.sources}
        pairs = [pair for pair in dict.fromkeys(pairs) if sources.isdisjoint(pair.targets)]
        return pairs or [match_storage.get_active_pair(context)]

    def build_request(self, context: Context, pair: Pair) -> Request:
        multi_object.require_meshes(pair.sources + pair.targets, "clothes")
        request = create_request(context, pair, "clothes", reverse=True)
        request.add_surface("source", meshes.read_base_surface(context, pair.sources))
        request.add_surface("target", meshes.read_evaluated_surface(context, pair.targets))
        selected = set(selection.get_selected_shapes(context))
        targets = {obj for other in self.get_pairs(context) for obj in other.targets}
        candidates = (*pair.sources, *_find_nearby_meshes(context, pair, selected, targets))
        with create_mirrored_cages(context, candidates) as cages:
            request.add_surface("clothes", meshes.read_evaluated_surface(context, cages))
            counts = [meshes.count_evaluated_vertices(context, cage) for cage in cages]

        has_target_weights = any(obj.vertex_groups for obj in pair.targets)
        body = pair.targets if has_target_weights else pair.sources
        names, arrays = skin_weights.read_sparse_weights(context, body)
        request.add_surface("body", meshes.read_evaluated_surface(context, body))
        request.arrays |= arrays
        request.options |= {
            "clothes.name": meshes.format_names([o for o in candidates if o in selected] or body),
            "source_parts": [i if i < len(pair.sources) else -1 for i in range(len(candidates))],
            "is_selected": [obj in selected for obj in candidates],
            "groups": len(names),
            "has_target_weights": has_target_weights,
        }
        request.state = reference_objects(candidates), counts, names, has_target_weights
        return request

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        references, counts, names, has_target_weights = result.state
        indices, arrays = result.options["garments"], result.arrays
        garments = resolve_objects([references[index] for index in indices])
        slices = multi_object.compute_slices(counts[index] for index in indices)
        rig = next(filter(None, map(find_rig, pair.targets)), None) if has_target_weights else None
        bones = skin_weights.list_deforming_bones(rig, *map(find_rig, pair.sources))
        for garment, rows in zip(garments, slices, strict=True):
            copy = _copy_garment(context, garment, pair)
            if meshes.count_vertices(copy.data) != rows.stop - rows.start:
                raise OperatorError(f'"{garment.name}" has changed. Click Fit Clothes again.')
            _move_copy(context, copy, pair, arrays["positions"][rows], arrays["linear"][rows])
            # Weights that an artist painted are better than new ones from the same skeleton.
            if names and (has_target_weights or bones.isdisjoint(copy.vertex_groups.keys())):
                for name in bones - group_references.find_used_groups(copy):
                    if group := copy.vertex_groups.get(name):
                        copy.vertex_groups.remove(group)
                groups = skin_weights.write_groups(
                    context, copy, names, arrays, rows, txn, bones=bones
                )
                if rig:
                    binding.parent_to_rig(context, copy, rig, copy.matrix_world.copy(), (), txn)
                    stack = binding.replace_armature_modifiers(copy, rig, pair.targets, groups, txn)
                    binding.remove_pose(context, copy, stack)
        garment_name, target_name = map(meshes.format_names, (garments, pair.targets))
        return f'"{target_name}" has a fitted copy of "{garment_name}".'


def _find_nearby_meshes(
    context: Context, pair: Pair, selected: set[Object], targets: set[Object]
) -> Character:
    """Return the other meshes that are `selected`, or within the source's bounds."""
    bounds = np.concatenate([_compute_world_bounds(obj) for obj in pair.sources])
    margin = SEARCH_MARGIN * np.ptp(bounds, axis=0).max()
    low, high = bounds.min(axis=0) - margin, bounds.max(axis=0) + margin
    target_roots = {get_hierarchy_path(obj)[0] for obj in targets}
    target_roots -= {get_hierarchy_path(obj)[0] for obj in pair.sources}

    def is_candidate(obj: Object) -> bool:
        if obj.type != "MESH" or not obj.data.polygons or obj in targets or obj in pair.sources:
            return False
        corners = _compute_world_bounds(obj)
        is_near = bool(((corners >= low) & (corners <= high)).all())
        if get_hierarchy_path(obj)[0] in target_roots:  # such as an earlier fitted copy
            return False
        return obj in selected or is_near

    return tuple(filter(is_candidate, context.visible_objects))


def _compute_world_bounds(obj: Object) -> NDArray[Any]:
    return meshes.transform_to_world(obj, np.array(obj.bound_box))


def _copy_garment(context: Context, garment: Object, pair: Pair) -> Object:
    """Return a copy with its own mesh. Mirror is applied, since the target may be asymmetric."""
    copy = garment.copy()
    copy = copy.make_local(clear_liboverride=True) if is_linked(copy) else copy
    copy.name, copy.nfm.character = f"{garment.name} on {pair.target.name}", None
    match_storage.clear_match(copy)
    multi_object.find_collection(context, pair.target).objects.link(copy)
    if has_mirror(garment):
        apply_mirror(context, garment, copy)
        copy_mirrored_keys(context, garment, copy)
    else:
        data = garment.data.copy()
        copy.data = data.make_local(clear_liboverride=True) if is_linked(data) else data
    copy.select_set(False)
    return copy


def _move_copy(
    context: Context, copy: Object, pair: Pair, vertices: NDArray[Any], linear: NDArray[Any]
) -> None:
    """Detach `copy` from the source, and put it at the world `vertices`."""
    context.view_layer.update()
    matrix = copy.matrix_world.copy()
    skinning = [m.name for m in binding.list_armature_modifiers(copy) if m.show_viewport]
    if skinning and key_blocks.list_keys(copy):  # the pose turns the keys' offsets too
        jacobians, rotation = binding.measure_jacobians(context, copy, skinning), matrix.to_3x3()
        linear = linear @ np.array(rotation) @ jacobians @ np.linalg.pinv(rotation)
    for modifier in list(copy.modifiers):
        links = {getattr(modifier, name, None) for name in ("object", "target")}
        if modifier.type == "ARMATURE" or not links.isdisjoint(pair.sources):
            copy.modifiers.remove(modifier)
    points = meshes.read_base_surface(context, [copy]).vertices
    translations = vertices - np.einsum("nij,nj->ni", linear, points)

    copy.constraints.clear()
    copy.animation_data_clear()
    copy.parent, copy.parent_type, copy.matrix_parent_inverse = pair.target, "OBJECT", Matrix()
    # The object takes the change of size, so that a modifier's thickness scales as well.
    scale = Matrix.Scale(float(np.cbrt(abs(np.linalg.det(linear[0])))), 4)
    origin = Matrix.Translation(pair.target.matrix_world.translation)
    copy.matrix_parent_inverse = pair.target.matrix_world.inverted_safe()
    copy.matrix_basis = origin @ scale @ matrix.to_3x3().to_4x4()
    context.view_layer.update()
    binding.move_vertices(copy, matrix, np.concatenate([linear, translations[..., None]], axis=2))
