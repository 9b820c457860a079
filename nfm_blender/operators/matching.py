"""Match Shapes, and the operators that rematch a pair."""

import numpy as np
from bpy.props import EnumProperty
from bpy.types import Context

from ..client.session import session
from ..client.worker import Request, Result
from ..scene import meshes, mirror_modifier, selection
from ..scene.selection import Character, Pair
from ..scene.transaction import Transaction
from ..storage import match_storage, pin_storage
from ..storage.match_colors import CONFIDENCE_VIEW, MATCH_VIEW
from ..storage.match_storage import TopologyHashes, compute_base_slices
from ..storage.properties import QUALITIES
from . import preview, requests
from .base import JobOperator
from .job import JobSteps

LOW_CONFIDENCE = 0.25  # of a part, on average


class MatchSteps(JobSteps):
    toggles_flip = False

    @classmethod
    def get_pairs(cls, context: Context) -> list[Pair]:
        return selection.get_selected_pairs(context)

    def get_quality(self, context: Context) -> str:
        return context.scene.nfm.quality

    def build_request(self, context: Context, pair: Pair) -> Request:
        same_source = match_storage.get_sources(pair.target) == pair.sources
        options = {
            "quality": self.get_quality(context),
            "model": requests.get_model_path(context),
            "pins": pin_storage.resolve_pins(context, pair),
            "flip": (same_source and pair.target.nfm.match.flipped) != self.toggles_flip,
        }
        request = Request("match", options=options)
        source_hashes = _add_character(request, context, "source", pair.sources)
        request.state = source_hashes, _add_character(request, context, "target", pair.targets)
        if mirror_modifier.has_mirror(*pair.targets):
            with mirror_modifier.create_mirrored_cages(context, pair.targets) as cages:
                request.add_surface("target.halves", meshes.read_evaluated_surface(context, cages))
                counts = [meshes.count_evaluated_vertices(context, cage) for cage in cages]
            request.options["target.halves.counts"] = counts
        return request

    def apply_result(self, context: Context, pair: Pair, result: Result, txn: Transaction) -> str:
        result.options["notes"] += _describe_doubtful_parts(pair, result)
        source_hashes, target_hashes = result.state
        txn.on_commit(lambda: match_storage.save_match(pair, source_hashes, target_hashes, result))
        is_doubtful = result.options["doubtful"] or any(
            verdict.level == "WARNING" for verdict in session.active_job.verdicts
        )
        view = CONFIDENCE_VIEW if is_doubtful else MATCH_VIEW
        txn.on_commit(lambda: preview.show_preview(context, view))
        sentences = [result.options["summary"], *result.options["notes"]]
        return f'"{meshes.format_names(pair.targets)}": {" ".join(sentences)}'


class MatchShapes(MatchSteps, JobOperator):
    """Find where each point of the target (active) lies on the source (selected), in any pose"""

    bl_idname = "nfm.match_shapes"
    bl_label = "Match Shapes"

    quality: EnumProperty(
        name="Quality",
        description="How long to search. Defaults to the panel's setting",
        items=QUALITIES,
        default="balanced",
        options={"SKIP_SAVE"},
    )

    def get_quality(self, context: Context) -> str:
        is_set = self.properties.is_property_set("quality")
        return self.quality if is_set else context.scene.nfm.quality


class MatchAgain(MatchSteps, JobOperator):
    """Match the selected targets to their source again, with the current meshes, pins and masks"""

    bl_idname = "nfm.match_again"
    bl_label = "Match Again"

    @classmethod
    def get_pairs(cls, context: Context) -> list[Pair]:
        return match_storage.get_matched_pairs(context, per_character=True)


class FlipMatch(MatchSteps, JobOperator):
    """Match the active target again with its left and right exchanged"""

    bl_idname = "nfm.flip"
    bl_label = "Flip Left and Right"
    toggles_flip = True

    @classmethod
    def get_pairs(cls, context: Context) -> list[Pair]:
        return [match_storage.get_active_pair(context)]


def _add_character(
    request: Request, context: Context, role: str, objects: Character
) -> list[TopologyHashes]:
    hashes = [match_storage.compute_hashes(context, obj) for obj in objects]
    request.add_surface(role, meshes.read_evaluated_surface(context, objects))
    request.options[f"{role}.counts"] = [meshes.parse_vertex_count(h.evaluated) for h in hashes]
    requests.add_mask(request, context, role, objects)
    if any(h.evaluated != h.base for h in hashes):
        request.add_surface(f"{role}.cage", meshes.read_base_surface(context, objects))
        request.options[f"{role}.cage.counts"] = [meshes.parse_vertex_count(h.base) for h in hashes]
    return hashes


def _describe_doubtful_parts(pair: Pair, result: Result) -> list[str]:
    """Return a note that names the target's parts of low confidence, if some but not all are."""
    confidence = result.arrays["match.confidence"] / np.iinfo(np.uint16).max
    parts = zip(pair.targets, compute_base_slices(result.state[1]), strict=True)
    names = [
        f'"{obj.name}"'
        for obj, rows in parts
        if rows.stop > rows.start and confidence[rows].mean() < LOW_CONFIDENCE
    ]
    return [f"Confidence is low on {', '.join(names)}."] * (0 < len(names) < len(pair.targets))
