"""Jobs with many targets: independent failures, verdicts and shared input."""

from contextlib import closing

import bpy
import pytest

from nfm_blender.client.session import session
from nfm_blender.errors import OperatorError
from nfm_blender.operators import transfer
from nfm_blender.operators.job import Job
from nfm_blender.operators.matching import MatchSteps
from nfm_blender.storage import match_storage
from tests.addon.scenes import add_mesh, assert_rejected, select_objects, take_snapshot
from tests.addon.transfer_scenes import add_grid, store_closest_point_match


class MatchShapesSteps(MatchSteps):
    bl_label = "Match Shapes"


@pytest.fixture
def grids(addon):
    """Three selected targets that are matched to a locked source."""
    source, targets = add_grid("Source", 3), [add_grid(name, 4) for name in "ABC"]
    source.vertex_groups.new(name="Group").add(range(16), 1, "REPLACE")
    for target in targets:
        store_closest_point_match(source, target)
    bpy.context.scene.nfm.source = source
    select_objects(*targets)
    return targets


def list_levels():
    return [verdict.level for verdict in session.verdicts]


def test_failed_match_keeps_other_targets(grids):
    match_storage.clear_match(grids[0])
    select_objects(grids[0], void := add_mesh("Void", []))
    assert bpy.ops.nfm.match_shapes() == {"FINISHED"}
    assert match_storage.has_match(grids[0]) and not match_storage.has_match(void)
    assert list_levels() == ["INFO", "ERROR"]
    assert '"Void" has no vertices' in session.verdicts[1].sentences[0]
    assert bpy.ops.nfm.transfer_weights() == {"FINISHED"}
    assert "Group" in grids[0].vertex_groups
    assert '"Void" is not matched' in session.verdicts[1].sentences[0]


def test_failures_at_each_stage_are_independent(grids, monkeypatch):
    apply_result = transfer.TransferWeights.apply_result

    def fail_on_second_target(operator, context, pair, *arguments):
        report = apply_result(operator, context, pair, *arguments)
        if pair.target.name == "B":
            raise OperatorError("It failed late.")
        return report

    monkeypatch.setattr(transfer.TransferWeights, "apply_result", fail_on_second_target)
    grids[0].data.vertices.add(1)
    before = take_snapshot()
    assert bpy.ops.nfm.transfer_weights() == {"FINISHED"}
    assert [take_snapshot()[name] == before[name] for name in "ABC"] == [True, True, False]
    assert list_levels() == ["ERROR", "ERROR", "INFO"]
    assert session.verdicts[1].sentences == ('"B": It failed late.',)
    select_objects(*grids[:2])
    assert_rejected(bpy.ops.nfm.transfer_weights, 'topology of "A".*failed late')


def test_transfer_repeats_doubtful_verdict(grids):
    grids[1].nfm.match.doubtful, grids[1].nfm.match.summary = True, "Doubtful match."
    bpy.ops.nfm.transfer_weights()
    assert list_levels() == ["INFO", "WARNING", "INFO"]
    assert session.verdicts[1].sentences[-1] == '"B": Doubtful match.'


def test_source_is_held_once_and_killed_worker_fails_one_target(grids):
    with closing(Job(MatchShapesSteps(), bpy.context)) as job:
        assert len({id(item.request.arrays["source.vertices"]) for item in job._items}) == 1
        session.worker.process.kill()
        job.wait()
        job.apply_results(bpy.context)
    assert list_levels() == ["ERROR", "INFO", "INFO"]
