"""Transfer UVs."""

from typing import Any

import bmesh
import numpy as np
from bpy.props import BoolProperty
from bpy.types import Context, Mesh
from numpy.typing import NDArray

from ...client.worker import Request, Result
from ...errors import OperatorError
from ...scene import meshes, multi_object
from ...scene.references import resolve_uids
from ...scene.selection import Pair
from ...scene.shading import nodes, normals, slots, uv_maps
from ...scene.transaction import Transaction
from .. import preview, requests
from ..base import JobOperator
from .replacement import replace_target


class TransferUV(JobOperator):
    """Give the target the source's UV maps and materials, with no face across a seam"""

    bl_idname = "nfm.transfer_uv"
    bl_label = "Transfer UVs"
    icon = "UV"

    cut: BoolProperty(
        name="Cut Along Seams",
        description="Add edges to a copy of the target, so that seams lie exactly as on the source",
    )
    all_maps: BoolProperty(
        name="All UV Maps",
        description="Transfer every UV map of the source, not only the rendered one",
        default=True,
    )
    materials: BoolProperty(
        name="Materials", description="Assign the source's materials as well", default=True
    )
    overwrite: BoolProperty(
        name="Replace",
        description="Replace UV maps of the same name and the material slots, and cut the target "
        "itself instead of a copy",
    )

    def build_request(self, context: Context, pair: Pair) -> Request:
        multi_object.require_meshes(pair.sources + pair.targets, "UVs")
        request = requests.create_request(context, pair, "uv")
        requests.add_surfaces(request, context, pair)
        evaluated = [meshes.evaluate_mesh(context, source) for source in pair.sources]
        names = [name for mesh in evaluated if (name := uv_maps.get_render_uv_name(mesh))][:1]
        if not names:
            source_name = meshes.format_names(pair.sources)
            raise OperatorError(f'"{source_name}" has no UV map. Unwrap it first.')
        if self.all_maps:
            others = [m.name for mesh in evaluated for m in mesh.uv_layers if not m.active_render]
            names = list(dict.fromkeys(names + others))
        replaceable = pair.target.data.uv_layers if self.overwrite else ()
        uv_maps.require_uv_capacity(pair.target, sum(name not in replaceable for name in names))
        maps = [uv_maps.read_evaluated_uv(context, pair.sources, name) for name in ["", *names[1:]]]
        materials, request.arrays["materials"] = slots.read_materials(context, pair.sources)
        request.arrays["uv"], request.options["cut"] = np.stack(maps), self.cut
        request.state = names, [material and material.session_uid for material in materials]
        return request

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        target, (names, material_uids) = pair.target, result.state
        maps, material_indices = result.arrays["uv"], result.arrays["materials"]
        if self.cut and not self.overwrite:
            target = replace_target(context, target, "cut", txn)
            target.data = target.data.copy()
        mesh = txn.edit_mesh(target)
        if self.cut:
            with normals.preserve_normals(mesh):
                corners, faces = _cut_mesh(mesh, result.arrays)
            maps, material_indices = maps[:, corners], material_indices[faces]
        layer_names = {
            name: uv_maps.write_uv(target, name, uv, self.overwrite)
            for name, uv in zip(names, maps, strict=True)
        }
        uv_maps.activate_uv(mesh, layer_names[names[0]])
        if self.materials:
            originals = resolve_uids("materials", material_uids)
            materials = [nodes.remap_material(m, target.name, layer_names) for m in originals]
            slots.assign_materials(target, materials, material_indices, self.overwrite)
        txn.on_commit(lambda: preview.hide_preview(context))
        return f'"{target.name}" has the source\'s UVs as "{layer_names[names[0]]}".'


def _cut_mesh(mesh: Mesh, cut: dict[str, Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Split the edges and faces that `cut` lists, preserving all layers and shape keys.

    Returns the engine's index of each corner and each face, since BMesh orders them differently.
    """
    bm = bmesh.new()
    try:
        bm.from_mesh(mesh)
        vertices = bm.verts[:]
        for (a, b), fraction in zip(cut["edges"].tolist(), cut["fractions"].tolist(), strict=True):
            edge = bm.edges.get((vertices[a], vertices[b]))
            vertices.append(bmesh.utils.edge_split(edge, vertices[a], fraction)[1])
        for a, b in cut["chords"].tolist():
            endpoints = vertices[a], vertices[b]
            for face in set(endpoints[0].link_faces) & set(endpoints[1].link_faces):
                if bm.edges.get(endpoints) not in face.edges[:]:
                    bmesh.utils.face_split(face, *endpoints)
        bm.to_mesh(mesh)
    finally:
        bm.free()
    mesh_corners, mesh_sizes = meshes.read_polygons(mesh)
    keys = _encode_half_edges(cut["corners"], cut["sizes"])
    queries, order = _encode_half_edges(mesh_corners, mesh_sizes), np.argsort(keys)
    corners = order[np.searchsorted(keys[order], queries).clip(max=len(keys) - 1)]
    corner_faces = np.repeat(np.arange(len(cut["sizes"])), cut["sizes"])
    return corners, corner_faces[corners[np.cumsum(mesh_sizes) - mesh_sizes]]


def _encode_half_edges(corners: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """Pack each corner's vertex and the next vertex of its face into one int64."""
    stops = np.cumsum(sizes)
    next_vertices = np.roll(corners, -1)
    next_vertices[stops - 1] = corners[stops - sizes]
    return corners.astype(np.int64) << 32 | next_vertices
