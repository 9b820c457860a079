"""Drive the panel in a real Blender window: click, progress, Esc, pins, undo. Takes screenshots.

    xvfb-run -a -s "-screen 0 1280x800x24" blender --factory-startup --enable-event-simulate \\
        -p 0 0 1280 800 --python benchmarks/ui_test.py -- --engine .venv/bin/python --out out/ui

It needs ImageMagick's `import`. It exits with 1 if a check fails.
"""

import argparse
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import addon_utils
import bpy
import numpy as np
from bpy_extras.view3d_utils import location_3d_to_region_2d
from mathutils import Euler

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES_SCRIPT = """
import sys, numpy
from engine import examples
source, target = examples.fox("stand", 6000, 0), examples.fox("leap", 5000, 1)
numpy.savez(sys.argv[1], Source=source.vertices, Source_faces=source.triangles,
    Target=target.vertices, Target_faces=target.triangles,
    truth=examples.true_match(source, target).reverse.vertex)
"""

Steps = Iterator[None]
"""Each `yield` lets Blender handle events and draw."""

failed_checks: list[str] = []


class WindowDriver:
    """Simulates mouse and keyboard input, and takes screenshots."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self.mouse = (0, 0)
        self.button_rows: dict[str, list[int]] = {}

    @property
    def area(self) -> Any:
        return max(self.window.screen.areas, key=lambda area: area.width * area.height)

    @property
    def window(self) -> Any:
        return bpy.context.window_manager.windows[0]

    def get_region(self, region_type: str) -> Any:
        return next(region for region in self.area.regions if region.type == region_type)

    def override_context(self, region_type: str = "WINDOW") -> Any:
        return bpy.context.temp_override(
            window=self.window, area=self.area, region=self.get_region(region_type)
        )

    def move_mouse(self, x: float, y: float) -> Steps:
        self.mouse = (round(x), round(y))
        self.window.event_simulate("MOUSEMOVE", "NOTHING", x=self.mouse[0], y=self.mouse[1])
        yield

    def press_key(self, key: str, **modifiers: bool) -> Steps:
        for value in ("PRESS", "RELEASE"):
            self.window.event_simulate(key, value, x=self.mouse[0], y=self.mouse[1], **modifiers)
            yield

    def click_button(self, command: str) -> Steps:
        """Scan the sidebar downwards until the button under the mouse has this Python command."""
        sidebar = self.get_region("UI")
        for y in (
            *self.button_rows.get(command, ()),
            *range(sidebar.y + sidebar.height - 120, 0, -17),
        ):
            for offset in (0, 1):  # the first move may only leave the previous button
                yield from self.move_mouse(sidebar.x + 0.45 * sidebar.width + offset, y)
            with self.override_context("UI"):
                if not bpy.ops.ui.copy_python_command_button.poll():
                    continue
                bpy.ops.ui.copy_python_command_button()
            if command in bpy.context.window_manager.clipboard:
                self.button_rows[command] = [y]
                yield from self.press_key("LEFTMOUSE")
                return
        raise AssertionError(f"The sidebar has no button for {command}")

    def click_vertex(self, name: str, vertex: int) -> Steps:
        obj, view = bpy.data.objects[name], self.get_region("WINDOW")
        position = obj.matrix_world @ obj.data.vertices[vertex].co
        x, y = location_3d_to_region_2d(view, view.data, position)
        yield from self.move_mouse(view.x + x, view.y + y)
        yield from self.press_key("LEFTMOUSE")

    def park_mouse(self) -> Steps:
        """Move the mouse to an empty part of the viewport."""
        yield from self.move_mouse(self.area.x + 60, self.area.y + 40)

    def save_screenshot(self, name: str) -> Steps:
        yield from wait_seconds(0.4)
        path = self.output_directory / f"window-{name}.jpg"
        subprocess.run(["import", "-window", "root", "-quality", "82", path], check=True)


def wait_seconds(duration: float) -> Steps:
    deadline = time.monotonic() + duration
    yield from wait_until(lambda: time.monotonic() > deadline)


def wait_until(condition: Callable[[], Any], timeout: float = 180) -> Steps:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"Timed out after {timeout} seconds"
        yield


def check_that(description: str, passed: Any) -> None:
    print("ok    " if passed else "FAILED", description, flush=True)
    if not passed:
        failed_checks.append(description)


def set_up_scene(driver: WindowDriver, arrays: Any) -> Steps:
    bpy.data.batch_remove(bpy.data.objects)
    for name, y in (("Source", -1.1), ("Target", 1.1)):
        mesh = bpy.data.meshes.new(name)
        mesh.from_pydata(arrays[name].tolist(), [], arrays[f"{name}_faces"].tolist())
        mesh.shade_smooth()
        obj = bpy.data.objects.new(name, mesh)
        obj.location.y = y
        bpy.context.scene.collection.objects.link(obj)
    with driver.override_context():
        bpy.ops.screen.screen_full_area()
    yield from wait_seconds(0.5)
    space = driver.area.spaces.active
    space.show_region_ui, space.show_region_toolbar, space.show_gizmo = True, False, False
    for part in ("cursor", "text", "floor", "axis_x", "axis_y", "object_origins"):
        setattr(space.overlay, f"show_{part}", False)
    space.region_3d.view_rotation = Euler((1.35, 0, 1.4)).to_quaternion()
    space.region_3d.view_location, space.region_3d.view_distance = (0, 0.65, 0.7), 4.1
    yield from wait_seconds(1)
    driver.get_region("UI").active_panel_category = "Shape Match"
    driver.area.tag_redraw()
    with driver.override_context():
        bpy.ops.ed.undo_push(message="Set up")


def find_clickable_vertices(driver: WindowDriver, ground_truth: Any) -> list[int]:
    """Return three distant source vertices that are visible on both shapes."""
    eye = driver.get_region("WINDOW").data.view_matrix.inverted().translation

    def is_clickable(name: str, index: int) -> bool:
        obj = bpy.data.objects[name]
        vertex, origin = obj.data.vertices[index], eye - obj.location
        direction = (vertex.co - origin).normalized()
        return (
            vertex.normal.dot(direction) < -0.8
            and (obj.ray_cast(origin, direction)[1] - vertex.co).length < 1e-3
        )

    candidates = [
        v
        for v in range(0, len(ground_truth), 7)
        if is_clickable("Source", v) and is_clickable("Target", ground_truth[v])
    ]
    positions = np.array([bpy.data.objects["Source"].data.vertices[v].co for v in candidates])
    return [
        candidates[i]
        for i in (positions[:, 1].argmin(), positions[:, 2].argmin(), positions[:, 1].argmax())
    ]


def run_scenario(driver: WindowDriver, arrays: Any) -> Steps:
    from nfm_blender.client.session import session
    from nfm_blender.scene.meshes import parse_vertex_count
    from nfm_blender.storage import match_colors, match_storage
    from nfm_blender.ui import preview_overlay

    def get_target() -> Any:
        return bpy.data.objects["Target"]

    def is_previewed() -> bool:
        return bool(get_target().nfm.match.version and bpy.context.scene.nfm.view)

    def compute_color_error() -> float:
        pair = match_storage.get_pair(get_target())
        colors = dict(match_colors.iterate_colors(bpy.context, pair, match_colors.MATCH_VIEW))
        source, target = colors[pair.sources[0]], colors[pair.target]
        return float(np.abs(source - target[arrays["truth"]])[:, :3].mean())

    def run_operator(command: str) -> Steps:
        yield from driver.click_button(command)
        check_that(f"{command} runs in the background", session.active_job)
        yield from driver.park_mouse()
        yield from wait_until(lambda: not session.active_job)

    yield from set_up_scene(driver, arrays)
    yield from wait_until(lambda: session.status)
    check_that("opening the panel warms the engine", "device" in session.status)
    assert session.worker
    worker_process = session.worker.process
    yield from driver.save_screenshot("start")
    pins = find_clickable_vertices(driver, arrays["truth"])
    yield from driver.click_vertex("Source", pins[0])
    with driver.override_context():
        get_target().select_set(True)
        bpy.context.view_layer.objects.active = get_target()
        bpy.ops.ed.undo_push(message="Select")
    check_that("both shapes are selected", all(obj.select_get() for obj in bpy.data.objects))

    bpy.context.scene.nfm.quality = "best"
    yield from driver.click_button("nfm.match_shapes")
    yield from wait_until(lambda: not session.active_job or session.active_job.progress[1] > 0.2)
    check_that("progress is shown while events are handled", session.active_job)
    yield from driver.save_screenshot("progress")
    yield from driver.press_key("ESC")
    yield from wait_seconds(3)
    check_that("Esc cancels and changes nothing", not session.active_job and not is_previewed())

    bpy.context.scene.nfm.quality = "balanced"
    yield from run_operator("nfm.match_shapes")
    check_that("corresponding points have the same colour", compute_color_error() < 0.05)
    check_that("the worker was reused", session.worker.process is worker_process)
    yield from driver.save_screenshot("match")
    check_that("the colours are drawn on both shapes", len(preview_overlay._drawables) == 2)
    yield from driver.press_key("Z", ctrl=True)
    check_that(
        "one undo reverts the match",
        not is_previewed() and not get_target().nfm.match.version,
    )
    yield from driver.press_key("Z", ctrl=True, shift=True)
    check_that("redo restores the match", is_previewed())

    yield from driver.click_button("NFM Confidence")
    check_that("confidence is shown", "Confidence" in bpy.context.scene.nfm.view)
    yield from driver.park_mouse()
    yield from driver.save_screenshot("confidence")

    yield from run_operator("nfm.flip")
    check_that(
        "the flip mirrors the match", get_target().nfm.match.flipped and compute_color_error() > 0.1
    )
    yield from driver.click_button("nfm.pick_pins")
    for vertex in pins:
        yield from driver.click_vertex("Source", vertex)
        yield from driver.click_vertex("Target", arrays["truth"][vertex])
    yield from driver.save_screenshot("pins")
    yield from driver.press_key("RET")
    picked = [(pin.source.vertex, pin.target.vertex) for pin in get_target().nfm.pins]
    check_that(
        f"pins snap to the clicked vertices: {picked}",
        picked == [(v, arrays["truth"][v]) for v in pins],
    )
    yield from driver.press_key("Z", ctrl=True)
    check_that("undo removes the pins", not get_target().nfm.pins)
    yield from driver.press_key("Z", ctrl=True, shift=True)
    yield from run_operator("nfm.match_again")
    check_that("three pins repair the mirrored match", compute_color_error() < 0.05)
    check_that("and release the Flip button", not get_target().nfm.match.flipped)
    yield from driver.save_screenshot("pinned")

    get_target().nfm.pins.clear()
    bpy.context.scene.nfm.mirror_pins = True
    yield from driver.click_button("nfm.pick_pins")
    yield from driver.click_vertex("Source", pins[1])
    yield from driver.click_vertex("Target", arrays["truth"][pins[1]])
    yield from driver.press_key("RET")
    yield from wait_until(lambda: not session.active_job)
    check_that("a pin on a paw is mirrored", len(get_target().nfm.pins) == 2)
    bpy.context.scene.nfm.mirror_pins = False

    def add_vertex() -> None:
        get_target().data.vertices.add(1)
        get_target().data.update()
        with driver.override_context():
            bpy.ops.ed.undo_push(message="Add a vertex")

    def count_matched_vertices() -> int:
        return parse_vertex_count(get_target().nfm.match.targets[0].edited)

    bpy.context.scene.nfm.quality = "fast"
    add_vertex()
    yield from driver.click_button("nfm.wrap")
    yield from driver.save_screenshot("outdated")
    yield from driver.press_key("M")
    yield from wait_until(lambda: not session.active_job)
    check_that("a changed mesh opens the Match Again popup", count_matched_vertices() == 5001)
    add_vertex()
    with driver.override_context():
        bpy.ops.object.mode_set(mode="EDIT")
        bpy.ops.ed.undo_push(message="Edit Mode")
    yield from run_operator("nfm.match_shapes")
    check_that("a match from Edit Mode is kept", count_matched_vertices() == 5002)
    yield from driver.press_key("Z", ctrl=True)
    check_that("and is one undo step", count_matched_vertices() == 5001)
    yield from driver.press_key("Z", ctrl=True, shift=True)

    bpy.context.scene.nfm.quality = "best"
    yield from driver.click_button("nfm.match_shapes")
    yield from driver.park_mouse()
    yield from driver.press_key("G")
    yield from wait_until(lambda: not session.active_job or session.active_job.poll())
    yield from wait_seconds(1)
    check_that("a result waits while something is dragged", session.active_job)
    yield from driver.press_key("RIGHTMOUSE")
    yield from wait_until(lambda: not session.active_job)
    bpy.context.scene.nfm.quality = "fast"
    yield from run_operator("nfm.wrap")
    check_that("a transfer runs from the panel", len(bpy.data.objects) == 3)

    bpy.data.objects.remove(next(obj for obj in bpy.data.objects if " on " in obj.name))
    bpy.context.scene.frame_end = 20_000
    with driver.override_context():
        bpy.ops.nfm.transfer_pose("INVOKE_DEFAULT", animation=True)
    yield from wait_until(lambda: bpy.context.scene.frame_current > 200)
    yield from driver.press_key("Z", ctrl=True)
    check_that(
        "frames are read while the window is drawn",
        session.active_job and session.active_job.input_progress,
    )
    yield from driver.save_screenshot("frames")
    yield from driver.press_key("ESC")
    check_that(
        "Esc restores the frame", not session.active_job and bpy.context.scene.frame_current == 1
    )
    check_that("other keys were blocked", len(bpy.data.objects) == 2)
    bpy.context.scene.frame_end = 5
    with driver.override_context():
        bpy.ops.nfm.transfer_pose("INVOKE_DEFAULT", animation=True)
    yield from wait_until(lambda: not session.active_job)
    check_that("a frame range is baked", len(get_target().data.shape_keys.key_blocks) == 6)

    get_target().nfm.pins.clear()
    get_target().data = bpy.data.meshes.new("Cloud")
    get_target().data.from_pydata(arrays["Target"].tolist(), [], [])
    with driver.override_context():
        bpy.ops.object.select_all(action="SELECT")
        bpy.context.view_layer.objects.active = get_target()
    yield from driver.click_button("nfm.pick_pins")
    yield from driver.click_vertex("Source", pins[0])
    yield from driver.click_vertex("Target", arrays["truth"][pins[0]])
    yield from driver.press_key("RET")
    on_cloud = arrays["Target"][[get_target().nfm.pins[0].target.vertex, arrays["truth"][pins[0]]]]
    check_that("a pin snaps to a point cloud", np.ptp(on_cloud, axis=0).max() < 0.03)
    yield from run_operator("nfm.match_shapes")
    yield from driver.save_screenshot("cloud")

    void = bpy.data.objects.new("Void", bpy.data.meshes.new("Void"))
    bpy.context.scene.collection.objects.link(void)
    bpy.context.scene.nfm.source = bpy.data.objects["Source"]
    void.select_set(True)
    yield from run_operator("nfm.match_shapes")
    failures = [verdict.level == "ERROR" for verdict in session.verdicts]
    check_that("each target gets a verdict", failures == [False, True])
    yield from driver.save_screenshot("verdicts")

    yield from driver.click_button("nfm.match_shapes")
    bpy.ops.wm.read_homefile(use_empty=True)
    yield from wait_seconds(1)
    check_that("opening another file ends the job", not session.active_job)
    with bpy.context.temp_override(window=driver.window):
        bpy.ops.nfm.copy_diagnostics()
    check_that("diagnostics are copied", "torch: " in bpy.context.window_manager.clipboard)
    worker_directory = session.worker.directory
    addon_utils.disable("nfm_blender", default_set=True)
    check_that(
        "disabling leaves no process or file",
        worker_process.poll() is not None and not worker_directory.exists(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", required=True, help="a Python with the engine's dependencies")
    parser.add_argument("--out", type=Path, required=True, help="the directory for screenshots")
    arguments = parser.parse_args(sys.argv[sys.argv.index("--") + 1 :])
    python, output_directory = os.path.abspath(arguments.engine), arguments.out.absolute()
    output_directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        [python, "-c", EXAMPLES_SCRIPT, output_directory / "shapes.npz"],
        cwd=ROOT,
        check=True,
    )

    sys.path.insert(0, str(ROOT))
    preferences = bpy.context.preferences
    preferences.use_preferences_save = preferences.view.show_splash = False
    preferences.view.show_tooltips = False
    preferences.system.viewport_aa = "FXAA"
    addon_utils.enable("nfm_blender", default_set=True)
    preferences.addons["nfm_blender"].preferences.python = python
    driver = WindowDriver(output_directory)
    steps = run_scenario(driver, dict(np.load(output_directory / "shapes.npz")))

    def advance_scenario() -> float | None:
        try:
            next(steps)
        except StopIteration:
            if failed_checks:
                os._exit(1)
            bpy.ops.wm.quit_blender()
            return None
        except Exception:
            traceback.print_exc()
            list(driver.save_screenshot("failure"))
            os._exit(1)
        return 0.02

    bpy.app.timers.register(advance_scenario, first_interval=1, persistent=True)


try:
    main()
except BaseException:
    traceback.print_exc()
    os._exit(1)
