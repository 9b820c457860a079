"""One context per match: when it is reused, and what it takes from the match."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from engine import Shape, transfer
from engine.geometry import welded_mesh
from engine.transfer.context import get_context
from tests.engine.transfer.fixtures import compute_aligned_error, create_grid, match_closest_points

EDITS = {
    "source": lambda source, target, match: source.vertices[0].fill(0.1),
    "target": lambda source, target, match: target.vertices[0].fill(0.1),
    "mask": lambda source, target, match: target.ignored[:5].fill(True),
    "confidence": lambda source, target, match: match.confidence[:5].fill(0),
    "barycentric": lambda source, target, match: match.barycentric.fill(1 / 3),
}


def create_pair():
    source, target = create_grid(4)[0], create_grid(3)[0]
    return source, target, match_closest_points(source, target.vertices)


@pytest.mark.parametrize("edit", EDITS)
def test_context_is_reused_until_an_input_is_edited(edit):
    source, target, match = pair = create_pair()
    uv, context = create_grid(4)[1], get_context(*pair)
    transfer.transfer_uv(*pair, uv)
    assert get_context(*create_pair()[:2], match) is context
    EDITS[edit](*pair)
    assert get_context(*pair) is not context
    expected = transfer.transfer_uv(source, target, replace(match), uv)
    assert np.array_equal(transfer.transfer_uv(*pair, uv), expected)


def test_transfers_leave_the_context_unchanged(source, target, truth, source_uv):
    def run_transfers(get_match):
        shapes = source.shape, target.shape
        return [
            transfer.transfer_uv(*shapes, get_match(), source_uv),
            transfer.transfer_pose(*shapes, get_match()),
            transfer.transfer_shape_keys(*shapes, get_match(), source.rest[None]),
            transfer.transfer_weights(*shapes, get_match(), np.abs(source.rest)).toarray(),
        ]

    run_transfers(lambda: truth)
    results = run_transfers(lambda: truth), run_transfers(lambda: replace(truth))
    assert all(map(np.array_equal, *results))


def test_transfer_after_a_match_does_not_clean_again(source, target, matched, monkeypatch):
    monkeypatch.delattr(welded_mesh, "clean_shape")
    for pair in (
        (source.shape, target.shape, matched),
        (target.shape, source.shape, matched.reverse),
    ):
        colors = transfer.transfer_colours(*pair, pair[0].vertices)
        assert colors == pytest.approx(pair[2].matrix @ pair[0].vertices)


def test_mirrored_flag_is_used_where_winding_cannot_tell(source, target):
    match = replace(match_closest_points(source.shape, target.rest * [-1, 1, 1]), mirrored=True)
    posed = transfer.transfer_pose(source.shape, Shape(target.vertices), match)
    assert compute_aligned_error(posed, target.rest) < 0.025


def test_mesh_transfers_do_not_import_torch():
    script = """
import sys
from engine import examples, transfer
from engine.worker import matching, transfers
source, target = examples.fox("stand", 300), examples.fox("walk", 300, seed=1)
pair = source.shape, target.shape, examples.true_match(source, target)
transfer.wrap(*pair), transfer.transfer_uv(*pair, transfer.unwrap(source.shape))
matching.WorkerCache().get_matcher().get_surfaces()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
