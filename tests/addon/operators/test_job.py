"""Scene changes, cancellation and failures while a job runs."""

from contextlib import closing

import bpy
import pytest

from nfm_blender.client.session import session
from nfm_blender.errors import OperatorError
from nfm_blender.operators.job import Job
from nfm_blender.operators.matching import MatchSteps
from nfm_blender.storage import match_storage
from tests.addon.scenes import add_example, select_objects, take_snapshot, wait_until


class MatchShapesSteps(MatchSteps):
    bl_label = "Match Shapes"


@pytest.fixture
def job(foxes):
    """A match job that is running asynchronously."""
    bpy.ops.ed.undo_push(message="Start")
    with closing(Job(MatchShapesSteps(), bpy.context)) as job:
        yield job


def finish_job(job):
    job.wait()
    return job.apply_results(bpy.context)


def test_job_survives_rename_reselection_and_undo(job, foxes):
    select_objects()
    foxes[0].location.x = 3
    bpy.ops.ed.undo_push(message="Move")
    bpy.ops.ed.undo()
    bpy.data.objects["Target"].name = "Source.001"
    with pytest.raises(RuntimeError, match="Match Shapes is running"):
        bpy.ops.nfm.match_shapes()
    assert '"Source.001"' in finish_job(job)
    assert match_storage.get_pair(bpy.data.objects["Source.001"]).sources == (
        bpy.data.objects["Source"],
    )


@pytest.mark.parametrize("side", [0, 1])
def test_deleting_object_aborts_job(job, foxes, source, side):
    name = foxes[side].name
    bpy.data.objects.remove(foxes[side])
    add_example(name, source)
    before = take_snapshot()
    with pytest.raises(OperatorError, match=f'"{name}" was deleted'):
        finish_job(job)
    assert take_snapshot() == before


def test_editing_object_aborts_job(job, foxes):
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.mesh.primitive_plane_add()
    with pytest.raises(OperatorError, match='"Target" was edited'):
        finish_job(job)
    assert foxes[1].mode == "EDIT" and not match_storage.has_match(foxes[1])


def test_opening_file_aborts_job(job, tmp_path):
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "same.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "same.blend"))
    before = take_snapshot()
    with pytest.raises(OperatorError, match="nothing was changed"):
        finish_job(job)
    assert take_snapshot() == before


def test_cancel_keeps_worker_and_deletes_files(foxes):
    bpy.context.scene.nfm.quality = "best"
    before = take_snapshot()
    with closing(Job(MatchShapesSteps(), bpy.context)) as job:
        wait_until(lambda: job.poll() or job.progress[1] > 0)
        assert not job.poll() and job.progress[0] != "Waiting for the engine"
    running_worker = session.worker
    wait_until(lambda: [path.name for path in running_worker.directory.iterdir()] == ["log"])
    assert take_snapshot() == before
    bpy.ops.nfm.match_shapes(quality="fast")
    assert session.worker is running_worker


def test_failure_in_apply_result_rolls_back(matched_foxes, source):
    class FailingSteps(MatchShapesSteps):
        def apply_result(self, context, pair, result, txn):
            super().apply_result(context, pair, result, txn)
            raise MemoryError

    matched_foxes[1].shape_key_add(name="Basis")
    before = take_snapshot()
    with closing(Job(FailingSteps(), bpy.context)) as job, pytest.raises(MemoryError):
        finish_job(job)
    assert take_snapshot() == before


def test_killed_worker_is_reported_and_restarted(job, foxes):
    killed_worker, before = session.worker, take_snapshot()
    killed_worker.process.kill()
    with pytest.raises(OperatorError, match="memory ran out"):
        finish_job(job)
    job.close()
    assert take_snapshot() == before and not killed_worker.directory.exists()
    assert bpy.ops.nfm.match_shapes() == {"FINISHED"}
