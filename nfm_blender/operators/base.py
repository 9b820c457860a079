"""The base of operators that run a job: modal when invoked from the UI, blocking from a script."""

from contextlib import closing
from typing import ClassVar

import bpy
from bpy.types import Context, Event, Operator

from ..client.scheduler import TIME_SLICE
from ..client.session import session
from ..errors import OperatorError, OutdatedMatchError
from ..feedback import poll_with_message, report_error, set_status_text, show_outdated_popup
from .job import Job, JobSteps, require_valid_pair


class JobOperator(JobSteps, Operator):
    bl_options: ClassVar[set[str]] = {"UNDO"}

    @classmethod
    @poll_with_message
    def poll(cls, context: Context) -> None:
        session.require_idle()
        errors = []
        for pair in cls.get_pairs(context):
            try:
                return require_valid_pair(pair)
            except OperatorError as error:
                errors.append(error)
        raise errors[0]

    def execute(self, context: Context) -> set[str]:
        try:
            with closing(Job(self, context)) as job:
                job.wait()
                self._apply_and_report(context, job, restore_mode=True)
        except OperatorError as error:
            return report_error(self, error)
        return {"FINISHED"}

    def invoke(self, context: Context, event: Event) -> set[str]:
        if bpy.app.background:
            return self.execute(context)
        try:
            self._job = Job(self, context)
        except OutdatedMatchError as error:
            show_outdated_popup(context, str(error))
            return {"CANCELLED"}
        except OperatorError as error:
            return report_error(self, error)
        timer = context.window_manager.event_timer_add(TIME_SLICE, window=context.window)
        self._job.on_close.callback(lambda: bpy.context.window_manager.event_timer_remove(timer))
        self._job.on_close.callback(lambda: set_status_text(bpy.context, None))
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> set[str]:
        job = self._job
        if job.cancel_requested or (event.type, event.value) == ("ESC", "PRESS"):
            job.close()
            self.report({"INFO"}, "Cancelled. Nothing was changed.")
            return {"CANCELLED"}
        if event.type != "TIMER":
            # Block input while frames are read: the scene is not on the user's frame.
            return {"RUNNING_MODAL" if job.input_progress else "PASS_THROUGH"}
        must_close = True
        try:
            if not job.poll() or self._is_user_dragging(context):
                must_close = False
                stage, fraction = job.progress
                set_status_text(context, f"{job.label}: {stage} {fraction:.0%}. Esc cancels.")
                return {"PASS_THROUGH"}
            # An undo step pushed in Edit Mode would record only the edited mesh.
            self._apply_and_report(context, job, restore_mode=False)
        except OperatorError as error:
            return report_error(self, error)
        finally:
            if must_close:
                job.close()
        return {"FINISHED"}

    def cancel(self, context: Context) -> None:
        """Blender calls this when it opens another file or closes the window."""
        self._job.close()

    def _apply_and_report(self, context: Context, job: Job, *, restore_mode: bool) -> None:
        """A failed target is a warning: an error would raise in scripts, and skip the undo step."""
        message = job.apply_results(context, restore_mode=restore_mode)
        is_clean = all(verdict.level == "INFO" for verdict in job.verdicts)
        self.report({"INFO" if is_clean else "WARNING"}, message)

    def _is_user_dragging(self, context: Context) -> bool:
        """Whether a transform or a brush stroke is in progress, whose data must not change."""
        return any(
            other.bl_idname != self.bl_idname and other.bl_options & {"BLOCKING", "MACRO"}
            for window in context.window_manager.windows
            for other in window.modal_operators
        )


class CancelJob(Operator):
    """Stop the running job and leave the scene unchanged (Esc)"""

    bl_idname = "nfm.cancel"
    bl_label = "Cancel"
    bl_options: ClassVar[set[str]] = {"INTERNAL"}

    def execute(self, context: Context) -> set[str]:
        if session.active_job:
            session.active_job.cancel_requested = True
        return {"FINISHED"}
