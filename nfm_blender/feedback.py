"""Feedback from operators: poll messages, error reports, the status bar and popups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from bpy.types import Context, Operator

from .errors import OperatorError


@dataclass(frozen=True)
class Verdict:
    """The outcome of a job for one target."""

    level: str  # "INFO", "WARNING" for a doubtful match, or "ERROR"
    sentences: tuple[str, ...]

    @classmethod
    def from_error(cls, name: str, error: Exception) -> Self:
        prefix = "" if f'"{name}"' in str(error) else f'"{name}": '
        return cls("ERROR", (f"{prefix}{error}",))


def poll_with_message(check: Callable[[Any, Context], None]) -> Callable[[Any, Context], bool]:
    """Convert a `check` that raises OperatorError into a `poll` that shows it as the tooltip."""

    def poll(cls: Any, context: Context) -> bool:
        try:
            check(cls, context)
        except OperatorError as error:
            cls.poll_message_set(str(error))
            return False
        return True

    return poll


def report_error(operator: Operator, error: Exception | str) -> set[str]:
    operator.report({"ERROR"}, str(error))
    return {"CANCELLED"}


def redraw_panels(context: Context) -> None:
    for area in (area for window in context.window_manager.windows for area in window.screen.areas):
        for region in area.regions:
            if area.type == "PREFERENCES" or (area.type, region.type) == ("VIEW_3D", "UI"):
                region.tag_redraw()


def set_status_text(context: Context, text: str | None) -> None:
    if context.workspace:
        context.workspace.status_text_set(text)
    redraw_panels(context)


def show_outdated_popup(context: Context, message: str) -> None:
    def draw(menu: Any, _: Context) -> None:
        menu.layout.operator_context = "INVOKE_DEFAULT"
        menu.layout.label(text=message)
        menu.layout.operator("nfm.match_again", icon="FILE_REFRESH")

    context.window_manager.popup_menu(draw, title="The match is out of date", icon="ERROR")
